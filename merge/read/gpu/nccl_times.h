/* Works out when the operations of one launch ran: by their channels' times if those can be
 * trusted, or else by their kernel's, or else by their network steps.
 *
 * A run begins as a copy of its operation's enqueueing. Until it is settled, it keeps what its
 * pieces have told in fields that mean something else afterwards. */
#ifndef MERGE_READ_GPU_NCCL_TIMES_H
#define MERGE_READ_GPU_NCCL_TIMES_H

#include "merge/trace.h"

struct nccl_times {
    ARRAY(struct event) all;
};

/* Adds one of the slices that base/model/nccl_events.h lists, but NCCL_AMENDED. */
void nccl_run_add_piece(struct event *run, const struct event *piece, const char *name);

/* Gives the enqueue its enum nccl_open_proxy, if one applies. */
void nccl_run_note_open_proxy(const struct event *run, struct event *enqueue);

/* What the channels of the launch's finished runs span. */
struct nccl_extent {
    int64_t host_start_ns, gpu_start_ns, gpu_ns;
    bool known;
};

struct nccl_extent nccl_times_extent(const struct nccl_times *runs);
bool nccl_extent_fits(struct nccl_extent extent, const struct event *kernel);
void nccl_times_distrust(struct nccl_times *runs);

/* When the launch was reported, and the span of its network steps if all of them are done. */
struct nccl_traffic {
    int64_t told_ns, start_ns, end_ns;
    bool known;
};

struct nccl_traffic nccl_times_traffic(const struct nccl_times *runs);

/* Gives each run its times, and drops those that have not begun. `kernel` may be NULL. */
void nccl_times_settle(struct nccl_times *runs, const struct trace *trace,
                       const struct event *kernel);

static inline bool nccl_run_is_untimed(const struct event *run)
{
    return fields_get(&run->fields, FIELD_SLACK_NS, 0) == SLACK_UNKNOWN;
}

#endif
