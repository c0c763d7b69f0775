/* Creates the file of this process's ring, and grows it. The file is sparse: a part gets address
 * space and memory only when it is first needed, and only if the node's budget has room
 * (shm_budget.h). No descriptor stays open, so a job that closes all its descriptors is still
 * traced.
 *
 * Not thread-safe, except where stated. These functions do not call malloc(), and may change
 * errno. */
#ifndef AGENT_PROBE_RING_FILE_H
#define AGENT_PROBE_RING_FILE_H

#include "agent/probe/ring.h"

/* Chunks are mapped in extents of 2, 4, 8 ... chunks. This many extents cover RING_MAX_BYTES. */
#define RING_EXTENTS 15

/* All zeroes until ring_file_create() succeeds. */
struct ring_file {
    struct ring_header *header;
    const char *directory;
    bool is_outside;           /* it was created next to the agent's directory, and unlinked */
    size_t table_backed_bytes; /* of the header and the chunk table */

    char *names; /* mapped from the name table's first page boundary */
    size_t names_used_bytes, names_backed_bytes, names_mapped_bytes;

    char *extents[RING_EXTENTS];

    /* What others use of the file system, as last measured. */
    int64_t foreign_bytes;
    int64_t measured_until_ns, measured_until_bytes; /* measure again at this time or ring size */
    int64_t refused_until_ns; /* after the budget had no room, when to ask again */
};

/* Returns 0 or -errno: -ENOENT if no trace is running, and -EDQUOT if the budget has no room. */
int ring_file_create(struct ring_file *file);

/* Adds one more chunk to those in use. It starts free, and not yet backed by memory. False if the
 * ring cannot grow. */
bool ring_file_add_chunk(struct ring_file *file);

/* Backs at least the first `bytes` of a chunk with memory. The calling thread must have claimed
 * it. */
bool ring_file_back_chunk(struct ring_file *file, uint32_t index, size_t bytes);

/* The address of a chunk's records. The chunk must be in use. Thread-safe. */
char *ring_file_chunk_bytes(const struct ring_file *file, uint32_t index);

/* Copies a text into the name table and returns its offset. Returns -ENOSPC if the table is full,
 * and -EAGAIN if it cannot grow at present. An `is_optional` name may only use the first half of
 * the table, which keeps the rest for names that cannot be stored inline. */
int64_t ring_file_add_name(struct ring_file *file, const char *text, bool is_optional);

#endif
