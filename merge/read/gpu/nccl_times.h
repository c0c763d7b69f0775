/* Works out when the operations of one NCCL launch ran on the GPU. It uses the times of their
 * channels if those can be trusted, or else their kernel's, or else those of their network steps.
 *
 * A "run" begins as a copy of its operation's enqueue. Until nccl_times_settle(), it keeps what its
 * pieces have reported in fields that mean something else afterwards. */
#ifndef MERGE_READ_GPU_NCCL_TIMES_H
#define MERGE_READ_GPU_NCCL_TIMES_H

#include "merge/trace.h"

/* The runs of one launch. */
typedef ARRAY(struct event) nccl_runs;

/* Adds one of the slices that base/model/nccl_events.h lists, except NCCL_AMENDED. */
void nccl_run_add_piece(struct event *run, const struct event *piece, const char *name);

/* If the run's proxy operation never ended, gives the enqueue an enum nccl_open_proxy. */
void nccl_run_note_open_proxy(const struct event *run, struct event *enqueue);

/* The interval that the channels of the launch's finished runs span. */
struct nccl_extent {
    int64_t host_start_ns, gpu_start_ns, gpu_ns;
    bool known;
};

struct nccl_extent nccl_times_extent(const nccl_runs *runs);
/* Whether the kernel is unclaimed, and about as long as that. */
bool nccl_extent_fits(struct nccl_extent extent, const struct event *kernel);
/* Discards the channels' times of all runs, as stale. */
void nccl_times_distrust(nccl_runs *runs);

/* When the launch was reported, and the interval of its network steps. It is known only if all of
 * those are done. */
struct nccl_traffic {
    int64_t reported_ns, start_ns, end_ns;
    bool known;
};

struct nccl_traffic nccl_times_traffic(const nccl_runs *runs);

/* Gives each run its final times, and drops those that have not begun. `kernel` may be NULL. */
void nccl_times_settle(nccl_runs *runs, const struct trace *trace, const struct event *kernel);

static inline bool nccl_run_is_untimed(const struct event *run)
{
    return fields_get(&run->fields, FIELD_SLACK_NS, 0) == SLACK_UNKNOWN;
}

#endif
