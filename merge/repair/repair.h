/* Makes one run of other tools' traces, once their readers have imported them. */
#ifndef MERGE_REPAIR_REPAIR_H
#define MERGE_REPAIR_REPAIR_H

#include "merge/read/common/reader.h"
#include "merge/read/import/import.h"

/* The store of the same run, if there is one. Its clocks are then the ones that count. */
struct live {
    void *store;
    int64_t shift_ns; /* for its events, since the traces may begin earlier */

    /* By rank, from its events as they are read. */
    ARRAY(struct live_rank) ranks;
};

/* From the first start to the last end, of GPU work and of CUDA calls. */
struct live_rank {
    int64_t first_ns[2], last_ns[2];
    bool has_nccl;
};

/* Chooses the run, and fills in the trace's ranks, hosts and times. `live` may be NULL. */
int repair_resolve(struct import *import, const struct input_request *request, struct live *live,
                   struct error *err);

/* Shifts one of the store's events, and notes what it covers. */
void repair_watch_live(struct live *live, const struct trace *trace, struct event *event);

/* After all of those. What the store has too is left out. */
int repair_deliver(struct import *import, const struct live *live, const struct event_sink *sink,
                   struct error *err);

#endif
