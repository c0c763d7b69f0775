#include "base/string_table.h"

#include <stdlib.h>

#include "base/hash.h"

void string_table_free(struct string_table *table)
{
    buffer_free(&table->text);
    free(table->offsets.items);
    free(table->slots);
    *table = (struct string_table){0};
}

void string_table_clear(struct string_table *table)
{
    if (table->offsets.count)
        memset(table->slots, 0, table->slot_count * sizeof(*table->slots));
    table->text.size = 0;
    table->offsets.count = 0;
}

static uint32_t *slot_for(const struct string_table *table, const char *text, size_t size_bytes)
{
    for (size_t at = hash_bytes(text, size_bytes);; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];

        if (!*slot || (string_table_size(table, *slot) == size_bytes &&
                       !memcmp(string_table_get(table, *slot), text, size_bytes)))
            return slot;
    }
}

static bool grow_slots(struct string_table *table)
{
    size_t count = MAX(table->slot_count * 2, 64);
    uint32_t *slots = calloc(count, sizeof(*slots));

    if (!slots)
        return false;
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    for (uint32_t id = 1; id <= table->offsets.count; id++)
        *slot_for(table, string_table_get(table, id), string_table_size(table, id)) = id;
    return true;
}

uint32_t string_table_add(struct string_table *table, const char *text, size_t size_bytes)
{
    size_bytes = size_bytes ? strnlen(text, size_bytes) : 0;
    if (!size_bytes)
        return 0;
    if (table->offsets.count >= table->slot_count / 2 && !grow_slots(table))
        goto fail;

    uint32_t *slot = slot_for(table, text, size_bytes);
    if (*slot)
        return *slot;
    if (table->text.size + size_bytes >= UINT32_MAX ||
        !buffer_reserve(&table->text, size_bytes + 1) ||
        !ARRAY_PUSH(table->offsets, (uint32_t)table->text.size))
        goto fail;
    buffer_add(&table->text, text, size_bytes);
    buffer_add_char(&table->text, '\0');
    return *slot = (uint32_t)table->offsets.count;

fail:
    table->text.failed = true;
    return 0;
}

uint32_t string_table_add_string(struct string_table *table, const char *string)
{
    return string_table_add(table, string, strlen(string));
}
