/* Implements --keep-last. Each batch is split into a summary, which is sent, and its detail, which
 * is held back in a file beside the rings. The node keeps the detail of the last `keep_ns`, and of
 * as long before the last communication, in case the job has hung. Single-threaded. */
#ifndef AGENT_DRAIN_KEEP_LAST_H
#define AGENT_DRAIN_KEEP_LAST_H

#include "agent/drain/dropped_detail.h"
#include "base/model/shm_budget.h"
#include "store/trim/range_summary.h"

#define KEEP_LAST_MAX_BYTES (INT64_C(256) << 20)

struct held_batch {
    uint64_t number; /* of the batch that carried its summary */
    int64_t first_ns, last_ns;
    int64_t bytes;
    ARRAY(Ct__Gap) gaps; /* for each process, the gap that dropping it would leave */
};

/* Set `directory`; the rest starts as zeroes. */
struct keep_last {
    const char *directory;
    ARRAY(struct held_batch) held; /* oldest first */
    int64_t bytes;
    int64_t expired_ns; /* the end of the latest batch that expired or was dropped */
    struct dropped_detail dropped;
    struct columns_writer *summary;
    struct range_summary ranges;
    ARRAY(Ct__Process) processes;
    ARRAY(Ct__Process *) listed;
    struct buffer events, packed;
};

/* Frees the memory, and leaves the files. */
void keep_last_free(struct keep_last *recent);

/* Loads the list of batches that an earlier agent held, up to the last one that it spooled. With
 * `remove`, deletes the file of the next batch, which the agent was killed before spooling. */
void keep_last_resume(struct keep_last *recent, uint64_t spooled, bool remove);

struct keep_last_limits {
    int64_t now_ns, keep_ns;
    int64_t communicated_ns; /* the last communication on this node, or 0 */
    struct shm_budget budget;
};

/* Call it just before the batch is finished. It moves the batch's detail into a file, leaves the
 * summary, and drops older detail to stay within the limits. */
int keep_last_hold(struct keep_last *recent, struct batch_builder *batch,
                   const struct keep_last_limits *limits, struct error *err);

/* The window to keep for a hang, given the time of the last communication. */
void keep_last_span_before(int64_t communicated_ns, int64_t keep_ns, int64_t *from_ns,
                           int64_t *until_ns);

/* Reads held batch `at` into `out`, renumbered as the next batch of `source`. */
int keep_last_load(const struct keep_last *recent, size_t at, struct batch_source *source,
                   struct buffer *out, struct error *err);

/* Drops the batches whose files have been removed. */
void keep_last_check_files(struct keep_last *recent, int64_t keep_ns);

/* Removes held batch `at` from the list, and with `remove` deletes its file. */
void keep_last_forget(struct keep_last *recent, size_t at, bool remove);

#endif
