/* Writes text where room has been reserved for it. Each function returns the end of what it wrote.
 */
#ifndef MERGE_WRITE_PUT_H
#define MERGE_WRITE_PUT_H

#include "base/buffer.h"

/* Of any number, also in microseconds. */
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

/* Of a number under 1000. */
static inline char *put_three_digits(char *at, uint32_t number)
{
    at[0] = (char)('0' + number / 100);
    at[1] = (char)('0' + number / 10 % 10);
    at[2] = (char)('0' + number % 10);
    return at + 3;
}

static inline char *put_int(char *at, int64_t value)
{
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    uint32_t groups[6];
    int count = 0;

    if (value < 0)
        *at++ = '-';
    for (; rest >= 1000; rest /= 1000)
        groups[count++] = (uint32_t)(rest % 1000);
    if (rest >= 100)
        *at++ = (char)('0' + (uint32_t)rest / 100);
    if (rest >= 10)
        *at++ = (char)('0' + (uint32_t)rest / 10 % 10);
    *at++ = (char)('0' + (uint32_t)rest % 10);
    while (count)
        at = put_three_digits(at, groups[--count]);
    return at;
}

/* With three decimals. The time is not negative. */
static inline char *put_microseconds(char *at, int64_t ns)
{
    return put_three_digits(PUT(put_int(at, ns / 1000), "."), (uint32_t)(ns % 1000));
}

#endif
