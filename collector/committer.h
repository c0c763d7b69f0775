/* Writes groups of batches to a store and waits for the disk, on a thread of its own, so that the
 * next group can gather meanwhile. One thread calls all of this. */
#ifndef COLLECTOR_COMMITTER_H
#define COLLECTOR_COMMITTER_H

#include "store/segment.h"

/* Set the first three. The committer has all of it, and the writer, until committer_wait(). */
struct commit {
    struct segment_writer *writer;
    struct buffer frames;
    bool syncs; /* these and all earlier frames are to survive a power cut */

    struct segment_place end; /* moves only if the frames were written */
    int rc;
    struct error err;
};

struct committer;

/* NULL on failure. */
struct committer *committer_create(void);

/* Once it is idle. */
void committer_destroy(struct committer *committer);

void committer_start(struct committer *committer, struct commit *commit);
bool committer_is_done(struct committer *committer);
void committer_wait(struct committer *committer);

#endif
