/* The detail that a node holds back under --keep-last: a file for each batch, beside the rings. It
 * keeps the last so many seconds, and as many before the last communication, for a hang. */
#ifndef AGENT_RECENT_H
#define AGENT_RECENT_H

#include "agent/dropped_detail.h"
#include "base/shm_budget.h"

#define RECENT_MAX_BYTES (INT64_C(256) << 20)

struct held_batch {
    uint64_t number; /* of the batch with its summary */
    int64_t first_ns, last_ns;
    int64_t bytes;
    ARRAY(Ct__Gap) gaps; /* what its loss would be, for each process */
};

/* Set `directory`; the rest starts as zeroes. */
struct recent {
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
void recent_free(struct recent *recent);

/* Finds what an earlier agent held, up to the last batch that it spooled. */
void recent_resume(struct recent *recent, uint64_t spooled);

/* Removes what a killed agent held for a batch that it did not spool. */
void recent_disown(const struct recent *recent, uint64_t number);

struct recent_limits {
    int64_t now_ns, keep_ns;
    int64_t communicated_ns; /* when a process here last did */
    struct shm_budget budget;
};

/* Just before the draft is finished: holds back all but its summary, and drops older detail to stay
 * within the limits. */
int recent_hold(struct recent *recent, struct draft_batch *draft,
                const struct recent_limits *limits, struct error *err);

/* The time before a hang. */
void recent_span_before(int64_t communicated_ns, int64_t keep_ns, int64_t *from_ns,
                        int64_t *until_ns);

/* Makes `out` the held batch as the source's next. */
int recent_load(const struct recent *recent, size_t at, struct batch_source *source,
                struct buffer *out, struct error *err);

/* Drops the batches whose files have been removed. */
void recent_check_files(struct recent *recent, int64_t keep_ns);

/* Forgets a batch, and with `remove` its file too. */
void recent_forget(struct recent *recent, size_t at, bool remove);

#endif
