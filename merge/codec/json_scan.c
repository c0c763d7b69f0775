#include "merge/codec/json_scan.h"

#include <ctype.h>
#include <strings.h>

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include "base/text.h"

#define MAX_KEY_BYTES 200

/* How far to search for the end of a string that has unescaped quotes. */
#define MAX_REPAIRED_BYTES 65536

#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define HOT static inline __attribute__((always_inline))

static const char *fail(struct json_scan *scan, enum json_fault fault, const char *at)
{
    scan->fault = fault;
    scan->fault_at = at;
    return NULL;
}

/* This is vectorised because indentation makes up half of some traces. */
HOT const char *skip_blanks(const char *at)
{
#if defined(__SSE2__)
    for (;; at += 16) {
        __m128i blanks = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)at), _mm_set1_epi8(' '));
        unsigned others = (unsigned)_mm_movemask_epi8(blanks) ^ 0xffff;

        if (others)
            return at + __builtin_ctz(others);
    }
#else
    while (*at == ' ')
        at++;
    return at;
#endif
}

HOT const char *skip_space(const char *at, unsigned *flags)
{
    if ((unsigned char)*at > ' ')
        return at;
    if (*at == ' ' && (unsigned char)at[1] > ' ')
        return at + 1;
    for (; json_scan_is_space(*at); at = skip_blanks(at + 1))
        *flags |= *at == '\n' || *at == '\r' ? JSON_LINE_BREAKS : 0;
    return at;
}

/* Returns the first quote, backslash, control character or non-ASCII byte. */
HOT const char *find_special(const char *at)
{
#if defined(__SSE2__)
    for (;; at += 16) {
        __m128i block = _mm_loadu_si128((const __m128i *)at);
        __m128i marks = _mm_or_si128(_mm_cmpeq_epi8(block, _mm_set1_epi8('"')),
                                     _mm_cmpeq_epi8(block, _mm_set1_epi8('\\')));
        /* The comparison is signed, so it also matches the bytes from 0x80 up. */
        int found =
            _mm_movemask_epi8(_mm_or_si128(marks, _mm_cmplt_epi8(block, _mm_set1_epi8(' '))));

        if (found)
            return at + __builtin_ctz((unsigned)found);
    }
#else
    while ((signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    return at;
#endif
}

HOT const char *skip_digits(const char *at)
{
    while (json_scan_is_digit(*at))
        at++;
    return at;
}

static bool is_escape(const char *at)
{
    for (int i = 2; at[1] == 'u' && isxdigit((unsigned char)at[i]); i++) {
        if (i == 5)
            return true;
    }
    return at[1] && strchr(JSON_SCAN_ESCAPES, at[1]);
}

bool json_scan_is_at_key(const char *at, const char *const *keys)
{
    at = json_scan_past_space(at);
    if (*at++ != '"')
        return false;
    size_t size = (size_t)(find_special(at) - at);

    if (size > MAX_KEY_BYTES || at[size] != '"' || *json_scan_past_space(at + size + 1) != ':')
        return false;
    for (const char *const *key = keys; key && *key; key++) {
        if (strlen(*key) == size && !memcmp(*key, at, size))
            return true;
    }
    return !keys;
}

/* Skips the special character at `at`, which is not a quote, and flags what it is. */
static const char *take_special(const char *at, unsigned *flags)
{
    if (*at == '\\') {
        *flags |= is_escape(at) ? JSON_ESCAPES : JSON_STRAY_BACKSLASH;
        return at + 1 + (at[1] == '"' || at[1] == '\\');
    }
    size_t length = (signed char)*at < 0 ? text_sequence_length(at) : 0;

    *flags |= length ? 0 : JSON_BAD_BYTES;
    return at + MAX(length, 1);
}

static const char *finish_string(struct json_scan *scan, const char *at, unsigned *flags)
{
    for (; *at != '"'; at = find_special(take_special(at, flags))) {
        if (at >= scan->end)
            return fail(scan, JSON_SYNTAX, at);
    }
    return at;
}

/* `text` follows the opening quote. Returns the closing quote, or NULL. */
HOT const char *take_string(struct json_scan *scan, const char *text, unsigned *flags)
{
    const char *at = find_special(text);

    if (RARELY(*at != '"')) {
        unsigned found = 0;

        at = finish_string(scan, at, &found);
        *flags |= found;
    }
    if (RARELY((at ? at : scan->end) - text > JSON_MAX_STRING_BYTES))
        return fail(scan, JSON_TOO_LONG, text);
    return at;
}

static bool ends_member(const struct json_scan *scan, const char *at, int depth)
{
    at = json_scan_past_space(at);
    if (*at == ',')
        return json_scan_is_at_key(at + 1, depth == 1 ? scan->keys_after_quotes : NULL);
    return *at == '}' && *(at = json_scan_past_space(at + 1)) && strchr(",]}", *at);
}

/* Finds the end of a string that may have unescaped quotes. It also handles a Windows path whose
 * last backslash seems to escape the closing quote. */
static const char *take_string_with_quotes(struct json_scan *scan, const char *text, int depth,
                                           unsigned *flags)
{
    const char *at = text, *limit = text + MIN(scan->end - text, MAX_REPAIRED_BYTES);

    /* Every event has the key "ph", so a string that reaches it has run into the next event. */
    while ((at = find_special(at)) < limit && strncmp(at, "\"ph\"", 4) != 0) {
        if (*at == '"' && ends_member(scan, at + 1, depth))
            return at;
        if (*at == '\\' && at[1] == '"' && ends_member(scan, at + 2, depth)) {
            *flags |= JSON_STRAY_BACKSLASH;
            return at + 1;
        }
        *flags |= *at == '"' ? JSON_BARE_QUOTES : 0;
        at = *at == '"' ? at + 1 : take_special(at, flags);
    }
    return fail(scan, JSON_SYNTAX, at);
}

/* Returns the end of the number, or `text` if there is none. */
HOT const char *skip_number(const char *text)
{
    const char *at = text + (*text == '-');

    if (!json_scan_is_digit(*at))
        return text;
    at = *at == '0' ? at + 1 : skip_digits(at + 1);
    if (*at == '.' && json_scan_is_digit(at[1]))
        at = skip_digits(at + 2);
    if (RARELY((*at | 0x20) == 'e')) {
        const char *digits = at + 1 + (at[1] == '-' || at[1] == '+');
        at = json_scan_is_digit(*digits) ? skip_digits(digits) : at;
    }
    return at;
}

HOT bool surely_ends_number(char c)
{
    return c == ',' || (c | 0x20) == '}' || (unsigned char)c < ' ';
}

/* Scans any value that is neither a string nor a container. */
static const char *take_word(struct json_scan *scan, const char *text, bool holds_commas,
                             struct json_value *value)
{
    static const char *const literals[] = {
        [JSON_NULL] = "null", [JSON_FALSE] = "false", [JSON_TRUE] = "true"};
    const char *at = json_word_end(text, scan->end, holds_commas);
    const char *sign = text + (*text == '-' || *text == '+');

    if (at == text)
        return fail(scan, JSON_SYNTAX, at);
    value->size = (uint32_t)(at - text);
    value->type = JSON_NUMBER;
    if (at == skip_number(text))
        return at;
    for (size_t type = 0; type < ARRAY_LEN(literals); type++) {
        value->type = (enum json_type)type;
        if (json_text_is(value, literals[type]))
            return at;
    }
    value->type = JSON_WORD;
    value->flags = strncasecmp(sign, "inf", 3) != 0 && strncasecmp(sign, "nan", 3) != 0
                       ? JSON_BARE_WORD
                       : JSON_NOT_FINITE;
    return at;
}

/* Scans a value that is not a container, and fills in all of `value` but its key. */
HOT const char *take_scalar(struct json_scan *scan, const char *text, int depth, bool is_member,
                            struct json_value *value)
{
    unsigned flags = 0;
    const char *at;

    value->text = text;
    value->span = 1;
    value->flags = 0;
    if (*text == '"') {
        value->text = ++text;
        at = RARELY(scan->keys_after_quotes && is_member)
                 ? take_string_with_quotes(scan, text, depth, &flags)
                 : take_string(scan, text, &flags);
        if (RARELY(!at))
            return NULL;
        value->type = JSON_STRING;
        value->flags = (uint16_t)flags;
        value->size = (uint32_t)(at - text);
        return at + 1;
    }
    at = skip_number(text);
    if (RARELY(at == text || !surely_ends_number(*at) || scan->keys_after_quotes))
        return take_word(scan, text, scan->keys_after_quotes && is_member, value);
    value->type = JSON_NUMBER;
    value->size = (uint32_t)(at - text);
    return at;
}

/* Likewise for a container, whose value has the index `place`. Adding its members may move
 * `values`. */
static const char *take_container(struct json_scan *scan, const char *text, int depth,
                                  size_t place);

static inline bool opens_container(char c)
{
    return (c | 0x20) == '{';
}

/* On the second attempt, braces without a key inside are a bare word, such as {0, 1}. */
HOT bool is_container(const struct json_scan *scan, const char *at)
{
    if (RARELY(scan->keys_after_quotes && *at == '{'))
        return strchr("\",}", *json_scan_past_space(at + 1));
    return opens_container(*at);
}

/* Scans a key and its colon, and returns the start of the value. */
HOT const char *take_key(struct json_scan *scan, const char *at, struct json_value *member,
                         unsigned *flags)
{
    unsigned key_flags = 0;

    if (RARELY(*at != '"'))
        return fail(scan, JSON_SYNTAX, at);
    member->key = at + 1;
    if (RARELY(!(at = take_string(scan, at + 1, &key_flags))))
        return NULL;
    member->key_size = (uint32_t)(at - member->key);
    member->key_flags = (uint16_t)key_flags;
    *flags |= key_flags;
    if (RARELY(*++at != ':') && *(at = skip_space(at, flags)) != ':')
        return fail(scan, JSON_SYNTAX, at);
    return skip_space(at + 1, flags);
}

/* Scans one member. If it lies too deep to be recorded, it uses its slot in `values` only
 * meanwhile. */
HOT const char *take_member(struct json_scan *scan, const char *at, int depth, bool in_object,
                            unsigned *flags)
{
    size_t place = scan->values.count;

    if (RARELY(!ARRAY_RESERVE(scan->values, 1)))
        return fail(scan, JSON_NO_MEMORY, at);
    struct json_value *member = &scan->values.items[place];

    scan->values.count += depth <= scan->recorded_depth;
    if (!in_object) {
        member->key = "";
        member->key_size = member->key_flags = 0;
    } else if (RARELY(!(at = take_key(scan, at, member, flags)))) {
        return NULL;
    }
    if (is_container(scan, at))
        at = take_container(scan, at, depth + 1, place);
    else if (in_object && RARELY(*at == ',' || *at == '}'))
        *member = (struct json_value){
            member->key, at, member->key_size, 0, 1, JSON_NO_VALUE, member->key_flags, JSON_NULL};
    else
        at = take_scalar(scan, at, depth, in_object, member);
    if (at)
        *flags |= scan->values.items[place].flags;
    return at;
}

HOT const char *take_members(struct json_scan *scan, const char *at, int depth, bool in_object,
                             unsigned *flags)
{
    const char closer = in_object ? '}' : ']';

    for (at = skip_space(at, flags); *at != closer;) {
        if (RARELY(*at == ',')) {
            *flags |= JSON_STRAY_COMMA;
            at = skip_space(at + 1, flags);
            continue;
        }
        if (RARELY(!(at = take_member(scan, at, depth, in_object, flags))))
            return NULL;
        if (*at != ',' && *(at = skip_space(at, flags)) != ',')
            return *at == closer ? at : fail(scan, JSON_SYNTAX, at);
        at = skip_space(at + 1, flags);
        *flags |= *at == closer ? JSON_STRAY_COMMA : 0;
    }
    return at;
}

static const char *take_container(struct json_scan *scan, const char *text, int depth, size_t place)
{
    size_t before = scan->values.count;
    unsigned flags = 0;

    if (RARELY(depth > JSON_MAX_DEPTH))
        return fail(scan, JSON_TOO_DEEP, text);
    const char *at = *text == '{' ? take_members(scan, text + 1, depth, true, &flags)
                                  : take_members(scan, text + 1, depth, false, &flags);

    if (RARELY(!at))
        return NULL;
    struct json_value *value = &scan->values.items[place];

    if (depth > scan->recorded_depth)
        scan->hidden_flags |= flags;
    value->type = *text == '{' ? JSON_OBJECT : JSON_ARRAY;
    value->text = text;
    value->flags = (uint16_t)flags;
    value->size = (uint32_t)(at + 1 - text);
    value->span = (uint32_t)(scan->values.count - before + 1);
    return at + 1;
}

const char *json_scan_another_value(struct json_scan *scan, const char *text)
{
    size_t place = scan->values.count;

    scan->hidden_flags = 0;
    if (!ARRAY_PUSH(scan->values, (struct json_value){.key = ""}))
        return fail(scan, JSON_NO_MEMORY, text);
    return opens_container(*text) ? take_container(scan, text, 1, place)
                                  : take_scalar(scan, text, 0, false, &scan->values.items[place]);
}

const char *json_scan_value(struct json_scan *scan, const char *text)
{
    scan->values.count = 0;
    return json_scan_another_value(scan, text);
}

const char *json_scan_buffer(struct json_scan *scan, struct buffer *text)
{
    if (!buffer_reserve(text, JSON_SCAN_PADDING) || text->failed)
        return fail(scan, JSON_NO_MEMORY, NULL);
    memset(text->data + text->size, 0, JSON_SCAN_PADDING);
    scan->end = text->data + text->size;
    return json_scan_value(scan, text->data);
}
