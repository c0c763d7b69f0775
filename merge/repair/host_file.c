#include "merge/repair/host_file.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/model/job_identity.h"
#include "base/text.h"

#define SPACE " \t\f\v"
#define SEPARATORS ",;"
#define DIGITS "0123456789"

/* The longest name in the DNS has 253 bytes. */
#define NAME_BYTES 256

/* The keys of Open MPI's host files, and the others that MPICH's may have. */
static const char *const count_keys[] = {"slots", "cpu", "count", NULL};
static const char *const limit_keys[] = {
    "max_slots", "max-slots", "slots_max", "slots-max", "max_cpu",   "max-cpu", "cpu_max",
    "cpu-max",   "max_count", "max-count", "count_max", "count-max", NULL,
};
static const char *const ignored_keys[] = {"username", "user_name", "user-name", "port",
                                           "user",     "binding",   "ifhn",      NULL};

struct host_word {
    char text[NAME_BYTES];
};

struct host_parser {
    struct host_file *file;
    struct error *err;
    const char *at;
    int line;
    size_t first_of_line; /* the current line's first entry */
    size_t first;   /* the first entry of the latest host or pattern, which a count applies to */
    bool has_count; /* those entries already have a count */
    bool has_bare_count; /* some host is followed by a bare number */
    int spaced_line;     /* the first line with only spaces between two hosts, or 0 */
};

void host_file_free(struct host_file *file)
{
    string_table_free(&file->names);
    free(file->entries.items);
}

static bool is_among(const char *word, const char *const *keys)
{
    for (; *keys; keys++) {
        if (!strcasecmp(word, *keys))
            return true;
    }
    return false;
}

/* Also true for a fraction, so that it is rejected as a count rather than taken for a host. An IPv4
 * address has more than one dot. */
static bool is_number(const char *word)
{
    return *word && !word[strspn(word, DIGITS ".")] && strchr(word, '.') == strrchr(word, '.');
}

static bool is_ipv6(const char *word)
{
    struct in6_addr address;
    return inet_pton(AF_INET6, word, &address) == 1;
}

/* Accepts the letters of any script, but not the special spaces, dashes and quotes that word
 * processors insert. */
static bool is_letter_or_digit(uint32_t code)
{
    if (code < 0x80)
        return isalnum((int)code);
    return (code >= 0xc0 && code < 0x2000) || (code >= 0x3040 && code < 0xfe00);
}

static bool is_host_name(const char *name)
{
    const char *at = name;

    while (*at) {
        bool is_first = at == name;
        uint32_t code = text_take_character(&at);

        if (!is_letter_or_digit(code) && (is_first || (code != '-' && code != '_' && code != '.')))
            return is_ipv6(name);
    }
    return at > name;
}

/* Skips spaces, and returns whether the line ends there. */
static bool is_at_end(struct host_parser *parser)
{
    parser->at += strspn(parser->at, SPACE);
    return !*parser->at;
}

/* Skips spaces, and consumes the next character if it is one of `signs`. */
static bool take_sign(struct host_parser *parser, const char *signs)
{
    if (is_at_end(parser) || !strchr(signs, *parser->at))
        return false;
    parser->at++;
    return true;
}

/* The length of the word at `text`. Colons in an IPv6 address and commas in brackets do not end
 * it. */
static size_t size_of_word(const char *text)
{
    char address[INET6_ADDRSTRLEN];
    size_t size = strcspn(text, SPACE SEPARATORS);

    text_copy(address, MIN(size + 1, sizeof(address)), text);
    if (size < sizeof(address) && is_ipv6(address))
        return size;
    for (size = 0;; size += strcspn(text + size, "]")) {
        size += strcspn(text + size, SPACE SEPARATORS ":*=[");
        if (text[size] != '[')
            return size;
    }
}

static struct host_word word_at(const char *text, size_t size)
{
    struct host_word word;

    text_copy(word.text, MIN(size + 1, sizeof(word.text)), text);
    return word;
}

static int take_number(struct host_parser *parser, const char *after, int64_t *number)
{
    parser->at += strspn(parser->at, SPACE);
    const char *start = parser->at;

    *number = text_take_number(&parser->at);
    if (*number >= 0 && strchr(SPACE SEPARATORS "=", *parser->at))
        return 0;
    return error_set(parser->err, -EINVAL,
                     "'%s' must be followed by a whole number of up to 18 digits, not '%.40s'",
                     after, start);
}

static int add_host(struct host_parser *parser, const char *name)
{
    struct host_file *file = parser->file;
    const char *after_user = strchr(name, '@');

    name = after_user ? after_user + 1 : name;
    if (!is_host_name(name) || is_among(name, count_keys))
        return error_set(parser->err, -EINVAL,
                         "'%s' is not a host name; write HOST, HOST:RANKS or HOST slots=RANKS, and "
                         "begin a comment with #",
                         name);
    if (file->entries.count == JOB_MAX_RANKS)
        return error_set(parser->err, -E2BIG, "there are more hosts than the limit of %d ranks",
                         JOB_MAX_RANKS);
    struct host_entry entry = {string_table_add_string(&file->names, name), parser->line, -1, -1};

    return entry.name && ARRAY_PUSH(file->entries, entry) ? 0 : error_no_memory(parser->err);
}

static int refuse_long_name(struct host_parser *parser, const struct host_word *name)
{
    return error_set(parser->err, -EINVAL, "'%.40s...' is too long for a host name", name->text);
}

/* Adds every host that consists of the first `size` bytes of `name` and an expansion of the
 * pattern. As in Slurm, a range's first number sets the width of all its numbers. */
static int expand(struct host_parser *parser, struct host_word *name, size_t size,
                  const char *pattern, const char *end)
{
    for (; pattern < end && *pattern != '['; pattern++) {
        if (size + 1 == NAME_BYTES)
            return refuse_long_name(parser, name);
        name->text[size++] = *pattern;
    }
    name->text[size] = '\0';
    if (pattern == end)
        return add_host(parser, name->text);
    const char *closer = memchr(pattern, ']', (size_t)(end - pattern));

    for (const char *at = pattern; at != closer;) {
        at += 1 + strspn(at + 1, SPACE);
        int width = (int)strspn(at, DIGITS);
        int64_t first = text_take_number(&at), last = first;

        if (*at == '-') {
            at++;
            last = text_take_number(&at);
        }
        if (!closer || first < 0 || last < first || (at != closer && *at != ','))
            return error_set(parser->err, -EINVAL,
                             "'%.*s' is not a list of rising ranges, such as [01-04,07]",
                             (int)MIN(end - pattern, 40), pattern);
        if (last - first >= JOB_MAX_RANKS)
            return error_set(parser->err, -E2BIG,
                             "the range %lld-%lld has more hosts than the limit of %d ranks",
                             (long long)first, (long long)last, JOB_MAX_RANKS);
        for (int64_t number = first; number <= last; number++) {
            size_t longer = size + (size_t)snprintf(name->text + size, NAME_BYTES - size, "%0*lld",
                                                    width, (long long)number);
            int rc = longer < NAME_BYTES ? expand(parser, name, longer, closer + 1, end)
                                         : refuse_long_name(parser, name);

            if (rc < 0)
                return rc;
        }
    }
    return 0;
}

static int take_hosts(struct host_parser *parser)
{
    struct host_word name;
    const char *start = parser->at;

    /* Where there is no word, the message shows what there is instead. */
    parser->at += size_of_word(start) ? size_of_word(start) : strlen(start);
    parser->first = parser->file->entries.count;
    parser->has_count = false;
    return expand(parser, &name, 0, start, parser->at);
}

/* Reads a number of ranks for the latest hosts. A limit, such as max_slots, is used only if no
 * count is given. */
static int take_count(struct host_parser *parser, const char *after, bool is_limit)
{
    struct host_file *file = parser->file;
    int64_t count;
    int rc = take_number(parser, after, &count);

    if (rc < 0)
        return rc;
    if (file->entries.count == parser->first_of_line)
        return error_set(parser->err, -EINVAL, "no host comes before the number %lld",
                         (long long)count);
    if (parser->has_count && !is_limit)
        return error_set(parser->err, -EINVAL, "%s has two numbers of ranks; give it one",
                         string_table_get(&file->names, ARRAY_END(file->entries)[-1].name));
    for (size_t i = parser->first; i < file->entries.count && !parser->has_count; i++)
        file->entries.items[i].count = count;
    parser->has_count |= !is_limit;
    return 0;
}

static int take_setting(struct host_parser *parser, const char *key)
{
    if (is_among(key, count_keys) || is_among(key, limit_keys)) {
        parser->file->has_slots = true;
        return take_count(parser, key, is_among(key, limit_keys));
    }
    if (!is_among(key, ignored_keys))
        return error_set(parser->err, -EINVAL,
                         "'%s=' is not a setting of a host; give its ranks as slots=RANKS", key);
    parser->at += strspn(parser->at, SPACE);
    parser->at += strcspn(parser->at, SPACE);
    return 0;
}

/* Parses what follows "rank" in a rankfile: "3=HOST slot=...". */
static int take_rank(struct host_parser *parser)
{
    struct host_file *file = parser->file;
    int64_t rank;
    int rc = take_number(parser, "rank", &rank);

    if (rc == 0 && take_sign(parser, "=") && !is_at_end(parser))
        rc = take_hosts(parser);
    if (rc < 0)
        return rc;
    if (file->entries.count != parser->first_of_line + 1)
        return error_set(parser->err, -EINVAL, "a rank needs one host, as in rank 0=HOST slot=0");
    ARRAY_END(file->entries)[-1].rank = rank;
    return 0;
}

static int take_item(struct host_parser *parser, bool follows_separator)
{
    const char *start = parser->at;
    size_t size = size_of_word(start);
    struct host_word word = word_at(start, size);

    if (!size && take_sign(parser, ":*"))
        return take_count(parser, word_at(start, 1).text, false);
    if (is_number(word.text)) {
        parser->has_bare_count = true;
        return take_count(parser, "HOST", false);
    }
    parser->at += size;
    if (take_sign(parser, "="))
        return take_setting(parser, word.text);
    if (!follows_separator && !parser->spaced_line)
        parser->spaced_line = parser->line;
    parser->at = start;
    return take_hosts(parser);
}

static int take_line(struct host_parser *parser)
{
    parser->first_of_line = parser->file->entries.count;
    if (!strcmp(word_at(parser->at, strcspn(parser->at, SPACE)).text, "rank")) {
        parser->at += strlen("rank");
        return take_rank(parser);
    }
    int rc = 0;

    for (bool follows_separator = true; rc == 0 && !is_at_end(parser);) {
        bool is_separator = take_sign(parser, SEPARATORS);

        if (!is_separator)
            rc = take_item(parser, follows_separator);
        follows_separator = is_separator;
    }
    return rc;
}

/* Overwrites comments with spaces, but keeps their line breaks. Open MPI also allows C's
 * comments. */
static void blank_comments(char *text)
{
    while (*text) {
        const char *closer = text_after(text, "/*") ? strstr(text + 2, "*/") : NULL;
        size_t size = 0;

        if (closer)
            size = (size_t)(closer + 2 - text);
        else if (*text == '#' || text_after(text, "//"))
            size = strcspn(text, "\r\n");
        else if (text_after(text, "/*"))
            return;
        for (size_t i = 0; i < size; i++) {
            if (text[i] != '\r' && text[i] != '\n')
                text[i] = ' ';
        }
        text += MAX(size, 1);
    }
}

/* Rejects a list whose lines differ in form. A heading, or a table's other columns, would otherwise
 * be read as more hosts. */
static int check_form(const struct host_parser *parser)
{
    struct host_file *file = parser->file;
    const struct host_entry *first = file->entries.items;

    file->bad_line = 0;
    if (!file->entries.count)
        return error_set(parser->err, -EINVAL, "it names no host");
    for (const struct host_entry *entry = first; entry < ARRAY_END(file->entries); entry++) {
        file->bad_line = entry->line;
        if ((entry->rank < 0) != (first->rank < 0))
            return error_set(parser->err, -EINVAL,
                             "only some lines have the form rank N=HOST; give it to all or none");
        if (parser->has_bare_count && entry->count < 0)
            return error_set(parser->err, -EINVAL,
                             "'%s' has no number of ranks, while other hosts have; give it one, or "
                             "remove it if it is not a host",
                             string_table_get(&file->names, entry->name));
    }
    file->bad_line = parser->spaced_line;
    if (parser->spaced_line && first->line != ARRAY_END(file->entries)[-1].line)
        return error_set(parser->err, -EINVAL,
                         "it has several names; put each host on a line of its own, and begin a "
                         "comment with #");
    file->bad_line = 0;
    return 0;
}

int host_file_parse(struct host_file *file, char *text, struct error *err)
{
    struct host_parser parser = {.file = file, .err = err};

    blank_comments(text);
    while (*text) {
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (text_after(end, "\r\n") ? 2 : *end != '\0');

        *end = '\0';
        parser.at = text + strspn(text, SPACE);
        file->bad_line = ++parser.line;
        int rc = take_line(&parser);

        if (rc < 0)
            return rc;
        text = next;
    }
    return check_form(&parser);
}
