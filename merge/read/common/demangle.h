/* Demangles the C++ names of kernels. */
#ifndef MERGE_READ_COMMON_DEMANGLE_H
#define MERGE_READ_COMMON_DEMANGLE_H

#include "base/map.h"
#include "base/string_table.h"

/* Takes and returns the id of a name in `names`. It returns `name` itself if that is not mangled.
 * `cache` belongs to the caller, and starts empty. */
uint32_t demangle_name(struct string_table *names, struct map *cache, uint32_t name);

#endif
