/* Puts users' text into JSON, terminals and shell commands so that it stays text, and formats
 * quantities for people. Bytes that are not UTF-8 become U+FFFD. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* A JSON string, with its quotes. */
void text_add_json(struct buffer *out, const char *text);

/* Control characters are written as \xNN. */
void text_add_printable(struct buffer *out, const char *text);

/* One word of a shell command, quoted if it needs to be. */
void text_add_shell_word(struct buffer *out, const char *text);

/* Numbers as runs, such as "0-3,8". */
void text_add_ranges(struct buffer *out, const int *numbers, size_t count);

/* Writes one code point as UTF-8 and returns its length. */
size_t text_encode_utf8(uint32_t code, char out[4]);

bool text_ends_with(const char *text, const char *suffix);

/* Copies as much as fits, always terminated. */
void text_copy(char *out, size_t capacity, const char *text);

/* Returned by value, so that several can be arguments of one printf. */
struct quantity {
    char text[32];
};

struct quantity text_bytes(double bytes);
struct quantity text_rate(double bytes_per_s);
struct quantity text_duration(double ns);
struct quantity text_count(int64_t count);

/* The ending of a regular plural. */
static inline const char *text_plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

#endif
