#include "agent/probe/python/source_line.h"

#include "agent/probe/python/own_memory.h"
#include "base/array.h"
#include "base/hash.h"

#define CACHED_LINES 2048
#define MAX_CHARACTERS 128
#define MAX_TABLE_BYTES (1 << 20)

/* The largest pool of Python's allocator. */
#define POOL_BYTES 16384

/* An address can be reused by another code object, so the key has the object's members too. */
struct line_key {
    uintptr_t code, file, name, line_table;
    int64_t first_line, offset_bytes;
};

static struct cached_line {
    struct line_key key;
    struct source_line line;
} cache[CACHED_LINES];

static bool read_key(const struct python_build *build, uintptr_t code, int64_t offset_bytes,
                     struct line_key *key)
{
    const struct python_layout *layout = build->layout;
    char copy[CODE_BYTES];

    if (!own_memory_read(code, copy, sizeof(copy)) ||
        layout_pointer(copy, OBJECT_TYPE) != build->code_type)
        return false;
    *key = (struct line_key){code,
                             layout_pointer(copy, layout->code.file),
                             layout_pointer(copy, layout->code.name),
                             layout_pointer(copy, layout->code.line_table),
                             layout_int(copy, layout->code.first_line),
                             offset_bytes};
    /* In a freed object, the count of references is 0 or links to a block of the same pool. */
    uintptr_t references = layout_pointer(copy, OBJECT_REFERENCES);

    return references && (references ^ code) >= POOL_BYTES;
}

/* Writes a character as UTF-8, and returns its end. Those that would break up a stack's text, and
 * surrogates, become '?'. */
static char *put_character(char *at, uint32_t character)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};

    if (character < ' ' || character == ';' || character >> 11 == 0x1b || character > 0x10ffff)
        character = '?';
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);

    *at++ = (char)(leads[more] | character >> 6 * more);
    while (more--)
        *at++ = (char)(0x80 | (character >> 6 * more & 0x3f));
    return at;
}

struct str_text {
    char text[4 * MAX_CHARACTERS + 1];
};

/* Reads the last MAX_CHARACTERS of a str. */
static bool read_str(const struct python_build *build, uintptr_t str, struct str_text *out)
{
    char head[STR_STATE + 1], data[4 * MAX_CHARACTERS], *at = out->text;

    if (!own_memory_read(str, head, sizeof(head)) ||
        layout_pointer(head, OBJECT_TYPE) != build->str_type)
        return false;
    size_t length = layout_pointer(head, OBJECT_LENGTH), count = MIN(length, MAX_CHARACTERS);
    size_t width = (uint8_t)head[STR_STATE] >> 2 & 7;
    bool is_compact = head[STR_STATE] & 0x20, is_ascii = head[STR_STATE] & 0x40;
    uintptr_t first = str + (is_ascii ? build->layout->str.ascii : build->layout->str.other);

    if (!is_compact || width > 4 ||
        !own_memory_read(first + (length - count) * width, data, count * width))
        return false;
    for (size_t i = 0; i < count; i++) {
        uint32_t character = 0;

        memcpy(&character, data + i * width, width);
        at = put_character(at, character);
    }
    *at = '\0';
    return true;
}

/* The unread part of a line table. */
struct table_reader {
    uintptr_t at, end;
};

/* Returns 0 at the end. */
static uint8_t next_byte(struct table_reader *table)
{
    uint8_t byte = 0;

    if (table->at < table->end && !own_memory_read_cached(table->at++, &byte, 1))
        table->at = table->end;
    return byte;
}

/* Up to 3.10 a table has pairs of bytes: the steps in the offset and in the line. In 3.10 the line
 * changes before the offset does, and -128 marks code without a line. */
static int64_t lines_in_pairs(struct table_reader *table, int64_t offset_bytes, bool is_3_10)
{
    int64_t lines = 0;

    for (int64_t reached = 0; table->at < table->end && reached <= offset_bytes;) {
        reached += next_byte(table);
        int step = (next_byte(table) ^ 0x80) - 0x80;

        if (is_3_10 ? step != -128 : reached <= offset_bytes)
            lines += step;
    }
    return lines;
}

static int64_t next_signed_varint(struct table_reader *table)
{
    int64_t value = 0;
    uint8_t byte = 0x40;

    for (int shift = 0; byte & 0x40 && shift < 36; shift += 6) {
        byte = next_byte(table);
        value |= (int64_t)(byte & 0x3f) << shift;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* From 3.11, an entry begins with the only one of its bytes that has the top bit set. That byte has
 * the entry's form, and the number of instructions that it covers. */
static int64_t lines_in_locations(struct table_reader *table, int64_t offset_bytes)
{
    enum {
        SAME_LINE = 10,
        NO_COLUMNS = 13,
        LONG_FORM = 14
    };
    int64_t lines = 0;

    for (int64_t reached = 0; table->at < table->end && reached <= offset_bytes;) {
        int byte = next_byte(table), form = byte >> 3 & 15;

        if (!(byte & 0x80))
            continue;
        reached += 2 * (int64_t)((byte & 7) + 1);
        if (form == NO_COLUMNS || form == LONG_FORM)
            lines += next_signed_varint(table);
        else if (form >= SAME_LINE && form < NO_COLUMNS)
            lines += form - SAME_LINE;
    }
    return lines;
}

static bool read_line(const struct python_build *build, const struct line_key *key, int *line)
{
    char head[BYTES_DATA];
    int minor = build->layout->minor;

    if (!own_memory_read(key->line_table, head, sizeof(head)) ||
        layout_pointer(head, OBJECT_TYPE) != build->bytes_type)
        return false;
    uintptr_t start = key->line_table + BYTES_DATA;
    size_t size_bytes = layout_pointer(head, OBJECT_LENGTH);
    struct table_reader table = {start, start + MIN(size_bytes, MAX_TABLE_BYTES)};
    int64_t lines = minor >= 11 ? lines_in_locations(&table, key->offset_bytes)
                                : lines_in_pairs(&table, key->offset_bytes, minor == 10);

    *line = (int)(key->first_line + lines);
    return true;
}

static const char *short_path(const char *path)
{
    const char *slash = strrchr(path, '/');

    if (slash && !strcmp(slash, "/__init__.py"))
        slash = memrchr(path, '/', (size_t)(slash - path));
    return slash ? slash + 1 : path;
}

/* Copies as many whole characters as fit. */
static void copy_cut(char *out, size_t room_bytes, const char *text)
{
    size_t size = strnlen(text, room_bytes - 1);

    while (size && (text[size] & 0xc0) == 0x80)
        size--;
    memcpy(out, text, size);
    out[size] = '\0';
}

/* Python's own tracebacks leave out its import machinery too. From 3.13, it puts a frame of the
 * file "__init__" around some constructors. */
static bool is_hidden(const char *path)
{
    return strstr(path, "/_clustertrace_hooks/") || strstr(path, "<frozen importlib._bootstrap") ||
           !strcmp(path, "__init__");
}

static bool describe(const struct python_build *build, const struct line_key *key,
                     struct source_line *out)
{
    struct str_text path, name;
    struct line_key after;

    /* If the code was freed meanwhile, its strings may by now hold the job's data. */
    if (!read_str(build, key->file, &path) || !read_str(build, key->name, &name) ||
        !read_line(build, key, &out->line) ||
        !read_key(build, key->code, key->offset_bytes, &after) ||
        memcmp(key, &after, sizeof(after)) != 0)
        return false;
    copy_cut(out->file, sizeof(out->file), short_path(path.text));
    copy_cut(out->function, sizeof(out->function), name.text);
    out->is_hidden = is_hidden(path.text);
    return true;
}

bool source_line_find(const struct python_build *build, uintptr_t code, int64_t offset_bytes,
                      struct source_line *out)
{
    struct cached_line *slot = &cache[hash_pair(code, (uint64_t)offset_bytes) % CACHED_LINES];
    struct line_key key;

    if (!read_key(build, code, offset_bytes, &key))
        return false;
    if (!memcmp(&slot->key, &key, sizeof(key))) {
        *out = slot->line;
        return true;
    }
    if (!describe(build, &key, out))
        return false;
    *slot = (struct cached_line){key, *out};
    return true;
}
