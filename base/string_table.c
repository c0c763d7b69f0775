#include "base/string_table.h"

#include <stdlib.h>

#include "base/hash.h"

void string_table_free(struct string_table *names)
{
    buffer_free(&names->text);
    free(names->offsets.items);
    free(names->slots);
    *names = (struct string_table){0};
}

void string_table_clear(struct string_table *names)
{
    if (names->offsets.count)
        memset(names->slots, 0, names->slot_count * sizeof(*names->slots));
    names->text.size = 0;
    names->offsets.count = 0;
}

static uint32_t *slot_for(const struct string_table *names, const char *text, size_t size_bytes)
{
    for (size_t at = hash_bytes(text, size_bytes);; at++) {
        uint32_t *slot = &names->slots[at & (names->slot_count - 1)];

        if (!*slot || (string_table_size(names, *slot) == size_bytes &&
                       !memcmp(string_table_get(names, *slot), text, size_bytes)))
            return slot;
    }
}

static bool grow_slots(struct string_table *names)
{
    size_t count = MAX(names->slot_count * 2, 64);
    uint32_t *slots = calloc(count, sizeof(*slots));

    if (!slots)
        return false;
    free(names->slots);
    names->slots = slots;
    names->slot_count = count;
    for (uint32_t id = 1; id <= names->offsets.count; id++)
        *slot_for(names, string_table_get(names, id), string_table_size(names, id)) = id;
    return true;
}

uint32_t string_table_add(struct string_table *names, const char *text, size_t size_bytes)
{
    size_bytes = size_bytes ? strnlen(text, size_bytes) : 0;
    if (!size_bytes)
        return 0;
    if (names->offsets.count >= names->slot_count / 2 && !grow_slots(names))
        goto fail;

    uint32_t *slot = slot_for(names, text, size_bytes);
    if (*slot)
        return *slot;
    if (names->text.size + size_bytes >= UINT32_MAX ||
        !buffer_reserve(&names->text, size_bytes + 1) ||
        !ARRAY_PUSH(names->offsets, (uint32_t)names->text.size))
        goto fail;
    buffer_add(&names->text, text, size_bytes);
    buffer_add_char(&names->text, '\0');
    return *slot = (uint32_t)names->offsets.count;

fail:
    names->text.failed = true;
    return 0;
}

uint32_t string_table_add_string(struct string_table *names, const char *string)
{
    return string_table_add(names, string, strlen(string));
}
