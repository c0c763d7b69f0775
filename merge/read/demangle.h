/* Kernels' names as people write them. */
#ifndef MERGE_READ_DEMANGLE_H
#define MERGE_READ_DEMANGLE_H

#include "base/map.h"
#include "base/names.h"

/* Returns `name` itself if it is not mangled. `cache` is the caller's, and starts empty. */
uint32_t demangle_name(struct names *names, struct map *cache, uint32_t name);

#endif
