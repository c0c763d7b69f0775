/* Turns traces from other tools into one run. This is the entry point of merge/repair.
 *
 * Such traces often do not say which rank or host they are from, never say which events are one
 * transfer, and each has its own host's clock. Once the readers have staged them in a struct
 * import, repair_resolve() works all that out, in this order:
 *
 * 1. group_runs.h separates the files of different runs, and chooses one run.
 * 2. assign_ranks.h gives each process a rank and a host.
 * 3. infer_groups.h finds which ranks communicate, and pairing.h which of their operations are
 *    partners.
 * 4. align_hosts.h uses those pairs to estimate the offsets between the clocks.
 *
 * repair_deliver() then replays the events with the results. Not thread-safe. */
#ifndef MERGE_REPAIR_REPAIR_H
#define MERGE_REPAIR_REPAIR_H

#include "merge/read/common/input_request.h"
#include "merge/read/import/import.h"

/* A clustertrace store of the same run, if the inputs include one. Its clock alignment is then used
 * for the imported traces too. The caller frees ranks.items. */
struct live {
    void *store;
    int64_t shift_ns; /* added to the store's times, since the imported traces may begin earlier */

    /* By rank: what the store covers, filled in as its events are read. */
    ARRAY(struct live_rank) ranks;
};

/* The time that the store covers on one rank: [0] for GPU work, and [1] for CUDA calls. */
struct live_rank {
    int64_t first_ns[2], last_ns[2];
    bool has_nccl;
};

/* Chooses the run, and fills in the trace's ranks, hosts and times. `live` may be NULL. */
int repair_resolve(struct import *import, const struct input_request *request, struct live *live,
                   struct error *err);

/* Call it for each of the store's events. It shifts the event, and records the time that it
 * covers. */
void repair_watch_live(struct live *live, const struct trace *trace, struct event *event);

/* Passes the imported events to the sink, except those that the store has too. Call it after all
 * the store's events. */
int repair_deliver(struct import *import, const struct live *live, const struct event_sink *sink,
                   struct error *err);

/* Helpers of repair_deliver(). The first reads a source's operations into import->ops, in the order
 * of their events. The second copies what was inferred about one into its event, for the
 * matcher. */
int repair_load_operations(struct import *import, const struct import_source *source,
                           struct error *err);
void repair_describe_operation(const struct comm_op *operation, struct event *event);

#endif
