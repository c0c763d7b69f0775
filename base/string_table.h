/* Interns strings: equal strings get the same small id, counted from 1. Id 0 is the empty string.
 * All zeroes is an empty table. Not thread-safe. */
#ifndef BASE_STRING_TABLE_H
#define BASE_STRING_TABLE_H

#include "base/array.h"
#include "base/buffer.h"

struct string_table {
    struct buffer text;      /* all strings with their terminators, in the order of their ids */
    ARRAY(uint32_t) offsets; /* where in `text` the string with id i + 1 starts */
    uint32_t *slots;         /* a hash table of ids */
    size_t slot_count;
};

void string_table_free(struct string_table *table);
void string_table_clear(struct string_table *table);

/* Returns the string's id. The text ends at its first NUL, if it has one. When out of memory,
 * returns 0 and sets table->text.failed. */
uint32_t string_table_add(struct string_table *table, const char *text, size_t size_bytes);
uint32_t string_table_add_string(struct string_table *table, const char *string);

/* Valid until the next addition. An unknown id gives the empty string. */
static inline const char *string_table_get(const struct string_table *table, uint64_t id)
{
    return id && id <= table->offsets.count ? table->text.data + table->offsets.items[id - 1] : "";
}

static inline size_t string_table_size(const struct string_table *table, uint64_t id)
{
    if (!id || id > table->offsets.count)
        return 0;
    size_t end = id < table->offsets.count ? table->offsets.items[id] : table->text.size;

    return end - table->offsets.items[id - 1] - 1;
}

#endif
