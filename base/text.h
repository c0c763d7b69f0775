/* Text helpers: escaping for JSON, terminals and shell commands; UTF-8; small parsers; and
 * quantities formatted for people.
 *
 * The escaping functions make untrusted text safe to show. Bytes that are not UTF-8 become U+FFFD.
 * Control characters are escaped, and so are invisible characters and those that reorder text, such
 * as U+202E. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include "base/buffer.h"

#define TEXT_UTF8_BOM "\xef\xbb\xbf"

/* Appends the text as a JSON string, with its quotes. */
void text_add_json(struct buffer *out, const char *text);

/* Appends the text for a terminal, with escapes such as \x1b and \u202e. */
void text_add_printable(struct buffer *out, const char *text);

/* Appends the text as one word of a shell command, quoted if necessary. The result is printable,
 * and the shell reads it back as exactly the original bytes. */
void text_add_shell_word(struct buffer *out, const char *text);

/* Appends the numbers as ranges, such as "0-3,8". */
void text_add_ranges(struct buffer *out, const int *numbers, size_t count);

/* The same, but "0-24:8" stands for 0, 8, 16 and 24, and "3-0:1" for 3, 2, 1 and 0. */
void text_add_strided_ranges(struct buffer *out, const int *numbers, size_t count);

struct text_range {
    int64_t first, last, stride;
};

/* Parses one range in either form, and advances past its comma. The result has first <= last,
 * unless the text is malformed, which gives an empty range. */
struct text_range text_take_range(const char **text);

/* Writes one code point as UTF-8 and returns its length. */
size_t text_encode_utf8(uint32_t code, char out[4]);

/* The length of the well-formed UTF-8 sequence that begins the text, or 0. */
size_t text_sequence_length(const char *text);

#define TEXT_NOT_UTF8 UINT32_MAX

/* Decodes one code point and advances past it. For an invalid byte, advances by one and returns
 * TEXT_NOT_UTF8. */
uint32_t text_take_character(const char **text);

static inline bool text_is_high_surrogate(uint32_t unit)
{
    return unit >> 10 == 0xd800 >> 10;
}

/* Combines the high surrogate in *code with `low` into one code point. False if `low` is not a low
 * surrogate. */
static inline bool text_join_surrogates(uint32_t *code, uint32_t low)
{
    if (low >> 10 != 0xdc00 >> 10)
        return false;
    *code = 0x10000 + ((*code & 0x3ff) << 10 | (low & 0x3ff));
    return true;
}

/* What follows the prefix, or NULL if the text does not start with it. */
static inline const char *text_after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

/* Parses the digits at *text and advances past them. -1 if there are none, or more than 18. */
int64_t text_take_number(const char **text);

/* The number that directly follows the first `marker` in the text, or -1. */
int64_t text_number_after(const char *text, const char *marker);

/* Removes the version suffixes from a CUDA function's name, such as cudaMemcpy_v3020. */
void text_remove_versions(char *name);

bool text_ends_with(const char *text, const char *suffix);

/* Copies as much as fits, and always adds the terminator. */
void text_copy(char *out, size_t capacity, const char *text);

/* A formatted number, such as "1.50 GB". Returned by value, so that one printf can take several. */
struct quantity {
    char text[32];
};

struct quantity text_bytes(double bytes);
struct quantity text_rate(double bytes_per_s);
struct quantity text_duration(double ns);
struct quantity text_flops(double flops);
struct quantity text_count(int64_t count);

/* "s", unless the count is 1. */
static inline const char *text_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
