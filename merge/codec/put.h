/* Fast formatting of numbers into memory that the caller has reserved. Each function returns the
 * end of what it wrote. */
#ifndef MERGE_CODEC_PUT_H
#define MERGE_CODEC_PUT_H

#include "base/buffer.h"

/* The room that any number needs, even as microseconds, including three bytes past its end that may
 * be overwritten. */
#define PUT_MAX_NUMBER_BYTES 24

#define PUT(at, literal) ((char *)mempcpy(at, "" literal, sizeof(literal) - 1))

static inline char *put_start(const struct buffer *buffer)
{
    return buffer->data + buffer->size;
}

static inline void put_end(struct buffer *buffer, const char *end)
{
    buffer->size = (size_t)(end - buffer->data);
}

/* For each number: its three digits, and how many of them are leading zeroes. */
extern const char put_digits[1000][4];

/* These two write a number under 1000: with leading zeroes, and without. */
static inline char *put_three_digits(char *at, uint64_t number)
{
    return (char *)memcpy(at, put_digits[number], 4) + 3;
}

static inline char *put_first_digits(char *at, uint64_t number)
{
    int zeroes = (unsigned char)put_digits[number][3];

    /* The last rows have no leading zeroes, so this copy stays inside the table. */
    return (char *)memcpy(at, (const char *)put_digits + 4 * number + zeroes, 4) + 3 - zeroes;
}

/* Writes a number of 10^9 or more. */
char *put_large(char *at, uint64_t number);

static inline char *put_unsigned(char *at, uint64_t number)
{
    uint32_t small = (uint32_t)number;

    if (number < 1000)
        return put_first_digits(at, small);
    if (number < 1000000)
        return put_three_digits(put_first_digits(at, small / 1000), small % 1000);
    if (number >= 1000000000)
        return put_large(at, number);
    at = put_three_digits(put_first_digits(at, small / 1000000), small / 1000 % 1000);
    return put_three_digits(at, small % 1000);
}

static inline char *put_int(char *at, int64_t value)
{
    return value < 0 ? put_unsigned(PUT(at, "-"), -(uint64_t)value)
                     : put_unsigned(at, (uint64_t)value);
}

/* Writes a time, which must not be negative, in microseconds with three decimals. */
static inline char *put_microseconds(char *at, int64_t ns)
{
    return put_three_digits(PUT(put_unsigned(at, (uint64_t)ns / 1000), "."), (uint64_t)ns % 1000);
}

#endif
