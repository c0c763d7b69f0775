#include "merge/read/common/demangle.h"

#include <demangle.h>
#include <stdlib.h>

uint32_t demangle_name(struct string_table *names, struct map *cache, uint32_t name)
{
    struct map_slot *slot = map_insert(cache, name);

    if (slot && !slot->number) {
        char *plain = cplus_demangle_v3(string_table_get(names, name), DMGL_PARAMS | DMGL_ANSI);

        slot->number = plain ? string_table_add_string(names, plain) : name;
        free(plain);
    }
    return slot ? (uint32_t)slot->number : name;
}
