/* Kernels' names as people write them. */
#ifndef MERGE_READ_COMMON_DEMANGLE_H
#define MERGE_READ_COMMON_DEMANGLE_H

#include "base/map.h"
#include "base/string_table.h"

/* Returns `name` itself if it is not mangled. `cache` is the caller's, and starts empty. */
uint32_t demangle_name(struct string_table *names, struct map *cache, uint32_t name);

#endif
