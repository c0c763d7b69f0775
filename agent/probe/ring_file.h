/* Creates this process's ring, and makes it grow. The file is sparse: a part of it gets addresses
 * and memory only when it is first needed, and only if the node's budget has room (shm_budget.h).
 * No descriptor stays open, so a job cannot end its trace by closing them all.
 *
 * The caller makes these calls one at a time. They allocate nothing, and may change errno. */
#ifndef AGENT_PROBE_RING_FILE_H
#define AGENT_PROBE_RING_FILE_H

#include "agent/probe/ring.h"

/* The chunks are mapped in extents of 2, 4, 8 and so on. This many cover RING_MAX_BYTES. */
#define RING_EXTENTS 15

/* All zeroes before it is created. */
struct ring_file {
    struct ring_header *header;
    const char *directory;
    bool is_outside;           /* it was made beside the agent's directory, and has no name */
    size_t table_backed_bytes; /* with the header */

    char *names; /* from the name table's first whole page */
    size_t names_used_bytes, names_backed_bytes, names_mapped_bytes;

    char *extents[RING_EXTENTS];

    int64_t foreign_bytes;                           /* of the file system, as last measured */
    int64_t measured_until_ns, measured_until_bytes; /* that holds until this time, or this size */
    int64_t refused_until_ns; /* the budget had no room, and is not asked again before */
};

/* Returns 0 or -errno: -ENOENT if there is no trace to take part in, -EDQUOT without room in the
 * budget. */
int ring_file_create(struct ring_file *file);

/* Puts one more chunk into use: free, and without memory as yet. */
bool ring_file_add_chunk(struct ring_file *file);

/* Gives memory to at least so many bytes of a chunk that the calling thread has claimed. */
bool ring_file_back_chunk(struct ring_file *file, uint32_t index, size_t bytes);

/* Where a chunk in use has its records. Any thread may call this at any time. */
char *ring_file_chunk_bytes(const struct ring_file *file, uint32_t index);

/* Copies a text into the name table and returns its offset there. Returns -ENOSPC if the table is
 * full, and -EAGAIN if it cannot grow now. An `is_optional` one leaves half of it to others. */
int64_t ring_file_add_name(struct ring_file *file, const char *text, bool is_optional);

#endif
