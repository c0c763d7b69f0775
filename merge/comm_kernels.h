/* Recognises by their names the GPU kernels that communicate: NCCL's, and those of libraries such
 * as DeepEP and NVSHMEM. One table lists them, and the user can put more rows before it. Not
 * thread-safe. */
#ifndef MERGE_COMM_KERNELS_H
#define MERGE_COMM_KERNELS_H

#include "base/error.h"
#include "base/id_cache.h"
#include "base/model/fields.h"
#include "base/string_table.h"

/* The variable that names the file with the user's rows. */
#define COMM_KERNELS_VARIABLE "CLUSTERTRACE_COMM_KERNELS"

enum kernel_role {
    ROLE_COMPUTES,
    ROLE_MOVES, /* it moves data, perhaps after waiting for other ranks */
    ROLE_WAITS, /* it only waits for other ranks, or signals to them */
};

/* What is known about the kernels of one name. */
struct comm_kernel {
    enum kernel_role role;

    /* OP_NONE if the name has to tell. OP_COLLECTIVE if it deals with some peers, which need not
     * run the same kernel. */
    enum op op;

    /* Both are 0 for NCCL. Kernels with the same `series` run in the same order on all ranks of
     * their group, and partners have the same `function`. */
    uint32_t series, function;
};

/* All zeroes has only the built-in rows. */
struct comm_kernels {
    ARRAY(struct comm_kernel_row) added;
    struct string_table texts; /* of the added rows */
    ARRAY(struct comm_kernel) known;
    struct id_cache by_name; /* indexes into `known` plus one, or COMM_KERNELS_COMPUTES */
};

#define COMM_KERNELS_COMPUTES UINT32_MAX

void comm_kernels_free(struct comm_kernels *kernels);

/* Adds the rows of a file, whose lines are "LIBRARY KIND PATTERN". An error names the line. */
int comm_kernels_read(struct comm_kernels *kernels, const char *path, struct error *err);

/* Looks a kernel up by its name, mangled or not, and caches the answer under `id`. Sets *failed
 * when out of memory. */
struct comm_kernel comm_kernels_find(struct comm_kernels *kernels, const struct string_table *names,
                                     uint32_t id, bool *failed);

/* A fast path for the above: whether it has already found that this kernel only computes. */
static inline bool comm_kernels_known_to_compute(const struct comm_kernels *kernels, uint32_t id)
{
    return id < kernels->by_name.numbers.count &&
           kernels->by_name.numbers.items[id] == COMM_KERNELS_COMPUTES;
}

#endif
