/* Writes groups of batches to a store and waits for the disk, on a thread of its own, so that the
 * next group can gather meanwhile. One thread calls all of this. */
#ifndef COLLECTOR_JOB_COMMIT_THREAD_H
#define COLLECTOR_JOB_COMMIT_THREAD_H

#include "store/segment.h"

/* Set the first three. The committer has all of it, and the writer, until commit_thread_wait(). */
struct store_commit {
    struct segment_writer *writer;
    struct buffer frames;
    bool syncs; /* these and all earlier frames are to survive a power cut */

    struct segment_place end; /* moves only if the frames were written */
    int rc;
    struct error err;
};

struct commit_thread;

/* NULL on failure. */
struct commit_thread *commit_thread_create(void);

/* Once it is idle. */
void commit_thread_destroy(struct commit_thread *committer);

void commit_thread_start(struct commit_thread *committer, struct store_commit *commit);
bool commit_thread_is_done(struct commit_thread *committer);
void commit_thread_wait(struct commit_thread *committer);

#endif
