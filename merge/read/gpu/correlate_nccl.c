/* The NCCL correlator of correlate.h.
 *
 * The probe records an operation as its enqueue and several "pieces": reports from NCCL's channels
 * and proxy. From those, this makes a "run": the slice in which the operation ran on the GPU.
 *
 * The first sort brings together all that one launch recorded, including the kernel with the
 * launch's correlation id. A launch that NCCL reports from another thread, such as a graph replay,
 * has no correlation id. A second sort pairs those launches with kernels by time. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/model/nccl_events.h"
#include "merge/read/gpu/correlate.h"
#include "merge/read/gpu/nccl_graphs.h"
#include "merge/read/gpu/nccl_members.h"
#include "merge/read/gpu/nccl_receivers.h"
#include "merge/read/gpu/nccl_times.h"

/* A launch's time comes from reports, which can be late but hardly early. Its kernel began at most
 * LATE_NS before that time, usually within USUALLY_LATE_NS, and at most EARLY_NS after it. */
#define EARLY_NS (20 * NS_PER_US)
#define USUALLY_LATE_NS (2 * NS_PER_MS)
#define LATE_NS (100 * NS_PER_MS)

/* The part of the second sort's share of the budget that goes to the receivers' sort. */
#define RECEIVERS_PERCENT 2

/* The order of one operation's events in the first sort. A launch's kernel comes after all its
 * operations. */
enum nccl_part {
    PART_ENQUEUE,
    PART_PIECE,
    PART_SEND,
    PART_COUNT,
};

#define KERNEL_ORDER UINT64_MAX

struct nccl_correlator {
    struct trace *trace;
    const struct event_sink *sink;
    struct sorter *by_launch, *by_time;
    struct nccl_members members;
    struct nccl_graphs graphs;
    struct nccl_receivers receivers;
    nccl_runs runs; /* those of the current launch */
    /* That of the last run; it is held until the run's pieces have been read. */
    struct event enqueue;
    bool has_enqueue;
    int64_t posted_ns;             /* when the proxy was given that operation, or INT64_MAX */
    ARRAY(struct event) unclaimed; /* kernels that have no launch yet, by start */
    size_t first_unclaimed;
    struct map has_kernels; /* the set of processes that have kernels in the second sort */
    int64_t untimed;
    bool has_sends, has_unreported_broadcasts;
};

struct nccl_correlator *nccl_correlator_create(struct trace *trace,
                                               const struct sort_budget *budget)
{
    struct nccl_correlator *nccl = calloc(1, sizeof(*nccl));

    if (!nccl)
        return NULL;
    nccl->trace = nccl->members.trace = nccl->graphs.trace = trace;
    nccl->by_launch = sorter_create(budget, CORRELATE_PERCENT);
    nccl->by_time = sorter_create(budget, CORRELATE_PERCENT - RECEIVERS_PERCENT);
    nccl->receivers.sorter = sorter_create(budget, RECEIVERS_PERCENT);
    if (nccl->by_launch && nccl->by_time && nccl->receivers.sorter)
        return nccl;
    nccl_correlator_destroy(nccl);
    return NULL;
}

void nccl_correlator_destroy(struct nccl_correlator *nccl)
{
    if (!nccl)
        return;
    sorter_destroy(nccl->by_launch);
    sorter_destroy(nccl->by_time);
    nccl_members_free(&nccl->members);
    nccl_graphs_free(&nccl->graphs);
    sorter_destroy(nccl->receivers.sorter);
    map_free(&nccl->has_kernels);
    free(nccl->runs.items);
    free(nccl->unclaimed.items);
    free(nccl);
}

static enum nccl_part part_of(const struct event *event)
{
    if (event_op(event) == OP_NETWORK)
        return PART_SEND;
    return has_field(event, FIELD_GROUP) ? PART_ENQUEUE : PART_PIECE;
}

static int take_nccl_event(struct nccl_correlator *nccl, const struct event *event,
                           struct error *err)
{
    uint64_t operation = (uint64_t)field_or_0(event, FIELD_OPERATION);
    enum nccl_part part = part_of(event);

    /* Drop a call of ncclGroupEnd that returned. Only one that did not is of interest. */
    if (has_field(event, FIELD_ENQUEUED) &&
        !(event->fields.present & (FIELD_BIT(FIELD_OPERATION) | FIELD_BIT(FIELD_UNFINISHED))))
        return 1;
    if (part == PART_ENQUEUE && !nccl_members_learn(&nccl->members, event))
        return error_no_memory(err);
    nccl->has_sends |= part == PART_SEND;
    if (part == PART_SEND)
        nccl_receivers_expect(&nccl->receivers, event);
    if (event->shape == SHAPE_MARK && operation)
        return 1;
    struct sort_key key = {{correlate_process(nccl->trace, event),
                            operation >> OPERATION_PLACE_BITS,
                            (uint16_t)operation * PART_COUNT + part}};
    int rc = sorter_add_event(nccl->by_launch, key, event, err);

    return rc < 0 ? rc : 1;
}

int nccl_correlator_take(struct nccl_correlator *nccl, const struct event *event, struct error *err)
{
    bool is_kernel = is_kernel_of_nccl(nccl->trace, event);

    if (!is_kernel && event->category != CATEGORY_NCCL && event->category != CATEGORY_TRACER)
        return 0;
    if (!nccl_graphs_learn(&nccl->graphs, event))
        return error_no_memory(err);
    if (!is_kernel)
        return event->category == CATEGORY_NCCL ? take_nccl_event(nccl, event, err) : 0;
    int64_t launch = launch_of_correlation(field_or_0(event, FIELD_CORRELATION));
    struct sort_key key = {{correlate_process(nccl->trace, event), (uint64_t)launch, KERNEL_ORDER}};

    return sorter_add_event(nccl->by_launch, key, event, err);
}

static int deliver(const struct nccl_correlator *nccl, struct event *event, struct error *err)
{
    return nccl->sink->take(nccl->sink->context, event, err);
}

/* Moves a run to the NCCL track beside its kernel's stream or, without a kernel, to its
 * communicator's. Returns false when out of memory. */
static bool move_to_track(struct nccl_correlator *nccl, struct event *run,
                          const struct event *kernel)
{
    struct trace *trace = nccl->trace;
    uint64_t key = kernel ? kernel->track : hash_pair((uint64_t)field_or_0(run, FIELD_GROUP), 0);
    int64_t track = trace_track(trace, trace_rank_of(trace, run), TRACK_NCCL, key);

    if (track < 0)
        return false;
    if (!trace->tracks.items[track].name) {
        struct path name =
            kernel
                ? path_format("%s NCCL", trace_name(trace, trace->tracks.items[kernel->track].name))
                : path_format("NCCL %016llx", (unsigned long long)field_or_0(run, FIELD_GROUP));

        trace->tracks.items[track].name = string_table_add_string(&trace->names, name.text);
    }
    run->track = (uint32_t)track;
    return true;
}

static int deliver_runs(struct nccl_correlator *nccl, const struct event *kernel, struct error *err)
{
    int rc = 0;

    nccl_times_settle(&nccl->runs, nccl->trace, kernel);
    for (size_t i = 0; i < nccl->runs.count && rc == 0; i++) {
        struct event *run = &nccl->runs.items[i];

        nccl->untimed += nccl_run_is_untimed(run) && !has_field(run, FIELD_UNFINISHED);
        nccl->has_unreported_broadcasts |=
            event_op(run) == OP_BROADCAST && !has_field(run, FIELD_ALGORITHM);
        rc = nccl_receivers_add_start(&nccl->receivers, run, run->start_ns, err);
        if (rc == 0)
            rc = move_to_track(nccl, run, kernel) ? deliver(nccl, run, err) : error_no_memory(err);
    }
    nccl->runs.count = 0;
    return rc;
}

/* Passes a launch without a kernel to the second sort, where it comes after every kernel that could
 * be its own. One that has no times to pair by is delivered at once. */
static int defer_runs(struct nccl_correlator *nccl, struct sort_key launch, struct error *err)
{
    struct nccl_extent extent = nccl_times_extent(&nccl->runs);
    struct nccl_traffic traffic = nccl_times_traffic(&nccl->runs);
    int rc = 0;

    if (!(extent.known || traffic.known) || !launch_is_counted((int64_t)launch.part[1]))
        return deliver_runs(nccl, NULL, err);
    int64_t begun_ns = extent.known ? extent.host_start_ns : traffic.start_ns;
    struct sort_key key = {{launch.part[0], (uint64_t)(begun_ns + EARLY_NS), launch.part[1]}};

    for (size_t i = 0; i < nccl->runs.count && rc == 0; i++)
        rc = sorter_add_event(nccl->by_time, key, &nccl->runs.items[i], err);
    nccl->runs.count = 0;
    return rc;
}

/* Adds a run as a copy of its enqueue. Returns NULL when out of memory. */
static struct event *begin_run(struct nccl_correlator *nccl, const struct event *enqueue)
{
    if (!ARRAY_PUSH(nccl->runs, *enqueue))
        return NULL;
    struct event *run = &nccl->runs.items[nccl->runs.count - 1];

    run->shape = SHAPE_SLICE;
    run->name = (uint32_t)field_or_0(enqueue, FIELD_FUNCTION);
    run->fields.present &= ~(FIELD_BIT(FIELD_ENQUEUED) | FIELD_BIT(FIELD_FUNCTION));
    return run;
}

/* Returns the run of the current operation if the event belongs to that, or else NULL. */
static struct event *run_of(const struct nccl_correlator *nccl, const struct event *event)
{
    if (!nccl->has_enqueue ||
        field_or_0(&nccl->enqueue, FIELD_OPERATION) != field_or_0(event, FIELD_OPERATION))
        return NULL;
    return &nccl->runs.items[nccl->runs.count - 1];
}

static int deliver_enqueue(struct nccl_correlator *nccl, struct error *err)
{
    const struct event *run = run_of(nccl, &nccl->enqueue);

    if (!run)
        return 0;
    nccl_run_note_open_proxy(run, &nccl->enqueue);
    nccl->has_enqueue = false;
    int rc = nccl->posted_ns == INT64_MAX
                 ? 0
                 : nccl_receivers_add_start(&nccl->receivers, run, nccl->posted_ns, err);

    return rc < 0 ? rc : deliver(nccl, &nccl->enqueue, err);
}

static int take_enqueue(struct nccl_correlator *nccl, struct event *event, struct error *err)
{
    int rc = deliver_enqueue(nccl, err);

    nccl_members_regroup(&nccl->members, event);
    nccl_members_complete(&nccl->members, event);
    if (rc < 0)
        return rc;
    if (!has_field(event, FIELD_ENQUEUED) || !has_field(event, FIELD_OPERATION))
        return deliver(nccl, event, err);
    if (!begin_run(nccl, event))
        return error_no_memory(err);
    nccl->enqueue = *event;
    nccl->has_enqueue = true;
    nccl->posted_ns = INT64_MAX;
    return 0;
}

/* Takes over the corrected sequence number and tag from an NCCL_AMENDED piece. */
static void renumber(struct event *event, const struct event *amendment)
{
    const uint64_t numbers = FIELD_BIT(FIELD_SEQ) | FIELD_BIT(FIELD_TAG);

    event->fields.present &= ~numbers;
    FIELD_BITS_EACH (field, amendment->fields.present & numbers)
        fields_set(&event->fields, field, amendment->fields.value[field]);
}

static void take_piece(struct nccl_correlator *nccl, const struct event *piece)
{
    const char *name = trace_name(nccl->trace, piece->name);
    struct event *run = run_of(nccl, piece);

    /* A piece is useless without its enqueue, which has already been counted as lost. */
    if (!run)
        return;
    if (!strcmp(name, NCCL_POSTED))
        nccl->posted_ns = MIN(nccl->posted_ns, piece->start_ns);
    if (strcmp(name, NCCL_AMENDED) != 0) {
        nccl_run_add_piece(run, piece, name);
    } else if (has_field(piece, FIELD_CANCELLED)) {
        nccl->runs.count--;
        nccl->has_enqueue = false;
    } else {
        renumber(run, piece);
        renumber(&nccl->enqueue, piece);
    }
}

static int take_send(struct nccl_correlator *nccl, struct event *send, struct error *err)
{
    const struct event *run = run_of(nccl, send);

    if (run)
        fields_set(&send->fields, FIELD_GROUP, field_or_0(run, FIELD_GROUP));
    nccl_members_complete(&nccl->members, send);
    int rc = run ? nccl_receivers_add_send(&nccl->receivers, run, send, err) : 0;

    return rc == 0 ? deliver(nccl, send, err) : MIN(rc, 0);
}

static int take_kernel(struct nccl_correlator *nccl, uint64_t process, const struct event *kernel,
                       struct error *err)
{
    int rc = deliver_enqueue(nccl, err);

    if (rc < 0)
        return rc;
    if (nccl->runs.count)
        return deliver_runs(nccl, kernel, err);
    if (!map_insert(&nccl->has_kernels, process))
        return error_no_memory(err);
    return sorter_add_event(
        nccl->by_time, (struct sort_key){{process, (uint64_t)kernel->start_ns, 0}}, kernel, err);
}

static int take_in_launch(struct nccl_correlator *nccl, uint64_t process, struct event *event,
                          struct error *err)
{
    if (event->category == CATEGORY_KERNEL)
        return take_kernel(nccl, process, event, err);
    if (part_of(event) == PART_ENQUEUE)
        return take_enqueue(nccl, event, err);
    if (part_of(event) == PART_SEND)
        return take_send(nccl, event, err);
    take_piece(nccl, event);
    return 0;
}

static int end_launch(struct nccl_correlator *nccl, struct sort_key launch, struct error *err)
{
    int rc = deliver_enqueue(nccl, err);
    return rc < 0 ? rc : defer_runs(nccl, launch, err);
}

static int join_launches(struct nccl_correlator *nccl, struct error *err)
{
    struct sort_key launch = {{0}};
    struct sorted_record record;
    int rc = sorter_rewind(nccl->by_launch, err);

    while (rc == 0 && (rc = sorter_next(nccl->by_launch, &record, err)) > 0) {
        struct event event;

        record.key.part[2] = 0;
        rc = sort_key_equal(launch, record.key) ? 0 : end_launch(nccl, launch, err);
        launch = record.key;
        event_unpack(&event, record.data);
        if (rc == 0)
            rc = take_in_launch(nccl, launch.part[0], &event, err);
    }
    return rc < 0 ? rc : end_launch(nccl, launch, err);
}

/* Finds a launch's kernel by the duration of its channels. It takes the earliest that fits among
 * the kernels within USUALLY_LATE_NS, or else the latest that fits before those. */
static struct event *find_by_channels(const struct nccl_correlator *nccl, struct nccl_extent extent)
{
    struct event *chosen = NULL;

    for (size_t i = nccl->unclaimed.count; i-- > nccl->first_unclaimed;) {
        struct event *kernel = &nccl->unclaimed.items[i];

        if (extent.host_start_ns - kernel->start_ns > (chosen ? USUALLY_LATE_NS : LATE_NS))
            break;
        if (nccl_extent_fits(extent, kernel))
            chosen = kernel;
    }
    return chosen;
}

/* Finds a launch's kernel by its network steps. The kernel begins after the launch is reported, and
 * is running when the first step is written. Of several such kernels, this takes the one whose
 * times fit the steps best. A late proxy may see the steps only after the kernel has ended, so such
 * kernels are a last resort. */
static struct event *find_by_traffic(const struct nccl_correlator *nccl,
                                     struct nccl_traffic traffic)
{
    struct event *chosen = NULL;
    int64_t least_ns = INT64_MAX;

    for (size_t i = nccl->unclaimed.count; i-- > nccl->first_unclaimed;) {
        struct event *kernel = &nccl->unclaimed.items[i];
        int64_t over_ns = traffic.start_ns - kernel->end_ns;
        int64_t misfit_ns = llabs(traffic.start_ns - kernel->start_ns) / 2 +
                            llabs(traffic.end_ns - kernel->end_ns) / 2;

        if (kernel->start_ns < traffic.reported_ns - EARLY_NS)
            break;
        if (kernel->shape != SHAPE_SLICE || over_ns > LATE_NS)
            continue;
        if (over_ns > 0 || kernel->start_ns > traffic.start_ns)
            misfit_ns += EVENT_MAX_NS;
        if (misfit_ns < least_ns) {
            least_ns = misfit_ns;
            chosen = kernel;
        }
    }
    return chosen;
}

static int claim_kernel(struct nccl_correlator *nccl, struct error *err)
{
    if (!nccl->runs.count)
        return 0;
    struct nccl_extent extent = nccl_times_extent(&nccl->runs);
    struct nccl_traffic traffic = nccl_times_traffic(&nccl->runs);
    struct event *chosen = extent.known ? find_by_channels(nccl, extent) : NULL;

    /* Channel times that fit none of the kernels are stale, and belong to another launch. */
    if (!chosen && map_find(&nccl->has_kernels, correlate_process(nccl->trace, nccl->runs.items)))
        nccl_times_distrust(&nccl->runs);
    if (!chosen && traffic.known)
        chosen = find_by_traffic(nccl, traffic);
    int rc = deliver_runs(nccl, chosen, err);

    /* A kernel that has been claimed stays in the list, with its shape changed to say so. */
    if (chosen)
        chosen->shape = SHAPE_MARK;
    return rc;
}

/* Adds a kernel to the list, and forgets those that are claimed or too old to be. */
static bool remember_kernel(struct nccl_correlator *nccl, const struct event *kernel)
{
    struct event *all = nccl->unclaimed.items;

    while (nccl->first_unclaimed < nccl->unclaimed.count &&
           (all[nccl->first_unclaimed].shape != SHAPE_SLICE ||
            all[nccl->first_unclaimed].end_ns < kernel->start_ns - LATE_NS))
        nccl->first_unclaimed++;
    if (nccl->first_unclaimed > nccl->unclaimed.count / 2) {
        nccl->unclaimed.count -= nccl->first_unclaimed;
        memmove(all, all + nccl->first_unclaimed, nccl->unclaimed.count * sizeof(*all));
        nccl->first_unclaimed = 0;
    }
    return ARRAY_PUSH(nccl->unclaimed, *kernel);
}

/* Makes runs for the collectives that a graph's kernel replayed without NCCL reporting them. */
static int deliver_unreported(struct nccl_correlator *nccl, const struct event *kernel,
                              struct error *err)
{
    struct nccl_replay replay = nccl_graphs_replay(&nccl->graphs, kernel);
    struct event call;

    while (nccl_graphs_next_call(&replay, &call)) {
        nccl_members_regroup(&nccl->members, &call);
        nccl_members_complete(&nccl->members, &call);
        if (!begin_run(nccl, &call))
            return error_no_memory(err);
    }
    return deliver_runs(nccl, kernel, err);
}

static int pair_by_time(struct nccl_correlator *nccl, struct error *err)
{
    struct sort_key last = {{0}};
    struct sorted_record record;
    int rc = sorter_rewind(nccl->by_time, err);

    while (rc == 0 && (rc = sorter_next(nccl->by_time, &record, err)) > 0) {
        struct event event;

        rc = sort_key_equal(last, record.key) ? 0 : claim_kernel(nccl, err);
        if (last.part[0] != record.key.part[0])
            nccl->unclaimed.count = nccl->first_unclaimed = 0;
        last = record.key;
        event_unpack(&event, record.data);
        if (event.category == CATEGORY_KERNEL ? !remember_kernel(nccl, &event)
                                              : !ARRAY_PUSH(nccl->runs, event))
            rc = error_no_memory(err);
        if (rc == 0 && event.category == CATEGORY_KERNEL)
            rc = deliver_unreported(nccl, &event, err);
    }
    return rc < 0 ? rc : claim_kernel(nccl, err);
}

static void add_notes(const struct nccl_correlator *nccl)
{
    if (nccl->untimed)
        trace_note(nccl->trace, "",
                   "%lld of NCCL's operations are counted but not timed, since NCCL's own times "
                   "for them are missing or stale and their kernels are unknown; link bandwidths "
                   "do not depend on them",
                   (long long)nccl->untimed);
    if (!nccl->has_sends || !nccl->has_unreported_broadcasts)
        return;
    trace_note(nccl->trace, "",
               "link traffic leaves out NCCL's broadcasts, whose network steps NCCL does not "
               "report; to include them, set NCCL_ALLGATHERV_ENABLE=0 on every rank");
    trace_soften_note(nccl->trace);
}

int nccl_correlator_finish(struct nccl_correlator *nccl, const struct event_sink *sink,
                           struct error *err)
{
    nccl->sink = sink;
    if (!nccl_members_settle(&nccl->members))
        return error_no_memory(err);
    nccl_graphs_settle(&nccl->graphs);
    int rc = join_launches(nccl, err);

    if (rc == 0)
        rc = pair_by_time(nccl, err);
    if (rc == 0)
        rc = nccl_receivers_finish(&nccl->receivers, sink, err);
    add_notes(nccl);
    return rc;
}
