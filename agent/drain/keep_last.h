/* The detail that a node holds back under --keep-last: a file for each batch, beside the rings. It
 * keeps the last so many seconds, and as many before the last communication, for a hang. */
#ifndef AGENT_DRAIN_KEEP_LAST_H
#define AGENT_DRAIN_KEEP_LAST_H

#include "agent/drain/dropped_detail.h"
#include "base/model/shm_budget.h"

#define KEEP_LAST_MAX_BYTES (INT64_C(256) << 20)

struct held_batch {
    uint64_t number; /* of the batch with its summary */
    int64_t first_ns, last_ns;
    int64_t bytes;
    ARRAY(Ct__Gap) gaps; /* what its loss would be, for each process */
};

/* Set `directory`; the rest starts as zeroes. */
struct keep_last {
    const char *directory;
    ARRAY(struct held_batch) held; /* oldest first */
    int64_t bytes;
    int64_t expired_ns; /* the end of the latest batch that had to go */
    struct dropped_detail dropped;
    struct columns_writer *summary;
    ARRAY(Ct__Process) processes;
    ARRAY(Ct__Process *) listed;
    struct buffer events, packed;
};

/* Leaves the files. */
void keep_last_free(struct keep_last *recent);

/* Finds what an earlier agent held, up to the last batch that it spooled. */
void keep_last_resume(struct keep_last *recent, uint64_t spooled);

/* Removes what a killed agent held for a batch that it did not spool. */
void keep_last_discard(const struct keep_last *recent, uint64_t number);

struct keep_last_limits {
    int64_t now_ns, keep_ns;
    int64_t communicated_ns; /* when a process here last did */
    struct shm_budget budget;
};

/* Just before the draft is finished: holds back all but its summary, and drops older detail to stay
 * within the limits. */
int keep_last_hold(struct keep_last *recent, struct batch_builder *batch,
                   const struct keep_last_limits *limits, struct error *err);

/* The time before a hang. */
void keep_last_span_before(int64_t communicated_ns, int64_t keep_ns, int64_t *from_ns,
                           int64_t *until_ns);

/* Makes `out` the held batch as the source's next. */
int keep_last_load(const struct keep_last *recent, size_t at, struct batch_source *source,
                   struct buffer *out, struct error *err);

/* Drops the batches whose files have been removed. */
void keep_last_check_files(struct keep_last *recent, int64_t keep_ns);

/* Forgets a batch, and with `remove` its file too. */
void keep_last_forget(struct keep_last *recent, size_t at, bool remove);

#endif
