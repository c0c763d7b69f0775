/* The first sort brings together what one launch recorded: each operation's enqueueing and pieces,
 * and the kernel with the launch's correlation id. A launch that NCCL reports from another thread,
 * like a graph's replay, has no such id, so a second sort pairs those with kernels by their times.
 */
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

/* A launch's time is learned from reports that come late, but never early. Its kernel began at
 * most LATE_NS before it, and usually within USUALLY_LATE_NS. */
#define EARLY_NS (20 * NS_PER_US)
#define USUALLY_LATE_NS (2 * NS_PER_MS)
#define LATE_NS (100 * NS_PER_MS)

/* Of the share of the second sort. */
#define RECEIVERS_PERCENT 2

/* The order of an operation's events in the first sort. Its kernel follows all operations. */
enum part {
    PART_ENQUEUE,
    PART_PIECE,
    PART_SEND,
    PART_COUNT,
};

#define KERNEL_PLACE UINT64_MAX

struct nccl_correlator {
    struct trace *trace;
    const struct event_sink *sink;
    struct sorter *by_launch, *by_time;
    struct nccl_members members;
    struct nccl_graphs graphs;
    struct nccl_receivers *receivers;
    struct nccl_times runs; /* of one launch */
    struct event enqueue;   /* of the last of those, until its pieces have been read */
    bool has_enqueue;
    int64_t posted_ns;             /* when its proxy got it, or INT64_MAX */
    ARRAY(struct event) unclaimed; /* kernels, by start */
    size_t first_unclaimed;
    struct map has_kernels; /* the processes that have some left for the second sort */
    int64_t untimed;
    bool has_sends, has_unreported_broadcasts;
};

struct nccl_correlator *nccl_correlator_create(struct trace *trace,
                                               const struct sort_budget *budget)
{
    struct nccl_correlator *ties = calloc(1, sizeof(*ties));

    if (!ties)
        return NULL;
    ties->trace = trace;
    ties->by_launch = sorter_create(budget, CORRELATE_PERCENT);
    ties->by_time = sorter_create(budget, CORRELATE_PERCENT - RECEIVERS_PERCENT);
    ties->receivers = nccl_receivers_create(budget, RECEIVERS_PERCENT);
    if (ties->by_launch && ties->by_time && ties->receivers)
        return ties;
    nccl_correlator_destroy(ties);
    return NULL;
}

void nccl_correlator_destroy(struct nccl_correlator *ties)
{
    if (!ties)
        return;
    sorter_destroy(ties->by_launch);
    sorter_destroy(ties->by_time);
    nccl_members_free(&ties->members);
    nccl_graphs_free(&ties->graphs);
    nccl_receivers_destroy(ties->receivers);
    map_free(&ties->has_kernels);
    free(ties->runs.all.items);
    free(ties->unclaimed.items);
    free(ties);
}

static enum part part_of(const struct event *event)
{
    if (event_op(event) == OP_NETWORK)
        return PART_SEND;
    return fields_has(&event->fields, FIELD_GROUP) ? PART_ENQUEUE : PART_PIECE;
}

static int take_nccl_event(struct nccl_correlator *ties, const struct event *event,
                           struct error *err)
{
    uint64_t operation = (uint64_t)correlate_field(event, FIELD_OPERATION);
    enum part part = part_of(event);

    /* A call of ncclGroupEnd that returned. */
    if (fields_has(&event->fields, FIELD_ENQUEUED) &&
        !(event->fields.present & (FIELD_BIT(FIELD_OPERATION) | FIELD_BIT(FIELD_UNFINISHED))))
        return 1;
    if (part == PART_ENQUEUE && !nccl_members_learn(&ties->members, ties->trace, event))
        return error_no_memory(err);
    ties->has_sends |= part == PART_SEND;
    if (part == PART_SEND)
        nccl_receivers_expect(ties->receivers, event);
    if (event->shape == SHAPE_MARK && operation)
        return 1;
    struct sort_key key = {{correlate_process(ties->trace, event),
                            operation >> OPERATION_PLACE_BITS,
                            (uint16_t)operation * PART_COUNT + part}};
    int rc = sorter_add_event(ties->by_launch, key, event, err);

    return rc < 0 ? rc : 1;
}

int nccl_correlator_take(struct nccl_correlator *ties, const struct event *event, struct error *err)
{
    bool is_kernel =
        event->category == CATEGORY_KERNEL && trace_is_nccl_kernel(ties->trace, event->name);

    if (!is_kernel && event->category != CATEGORY_NCCL && event->category != CATEGORY_TRACER)
        return 0;
    if (!nccl_graphs_learn(&ties->graphs, ties->trace, event))
        return error_no_memory(err);
    if (!is_kernel)
        return event->category == CATEGORY_NCCL ? take_nccl_event(ties, event, err) : 0;
    int64_t launch = launch_of_correlation(correlate_field(event, FIELD_CORRELATION));
    struct sort_key key = {{correlate_process(ties->trace, event), (uint64_t)launch, KERNEL_PLACE}};

    return sorter_add_event(ties->by_launch, key, event, err);
}

static int deliver(const struct nccl_correlator *ties, struct event *event, struct error *err)
{
    return ties->sink->take(ties->sink->context, event, err);
}

static bool move_to_track(struct nccl_correlator *ties, struct event *run,
                          const struct event *kernel)
{
    struct trace *trace = ties->trace;
    uint64_t key =
        kernel ? kernel->track : hash_pair((uint64_t)correlate_field(run, FIELD_GROUP), 0);
    int64_t track = trace_track(trace, trace_rank_of(trace, run), TRACK_NCCL, key);

    if (track < 0)
        return false;
    if (!trace->tracks.items[track].name)
        trace->tracks.items[track].name = string_table_add_string(
            &trace->names,
            kernel
                ? path_format("%s NCCL", trace_name(trace, trace->tracks.items[kernel->track].name))
                      .text
                : path_format("NCCL %016llx", (unsigned long long)correlate_field(run, FIELD_GROUP))
                      .text);
    run->track = (uint32_t)track;
    return true;
}

static int deliver_runs(struct nccl_correlator *ties, const struct event *kernel, struct error *err)
{
    int rc = 0;

    nccl_times_settle(&ties->runs, ties->trace, kernel);
    for (size_t i = 0; i < ties->runs.all.count && rc == 0; i++) {
        struct event *run = &ties->runs.all.items[i];

        ties->untimed += nccl_run_is_untimed(run) && !fields_has(&run->fields, FIELD_UNFINISHED);
        ties->has_unreported_broadcasts |=
            event_op(run) == OP_BROADCAST && !fields_has(&run->fields, FIELD_ALGORITHM);
        rc = nccl_receivers_add_start(ties->receivers, run, run->start_ns, err);
        if (rc == 0)
            rc = move_to_track(ties, run, kernel) ? deliver(ties, run, err) : error_no_memory(err);
    }
    ties->runs.all.count = 0;
    return rc;
}

/* A launch without its kernel goes to the second sort, after every kernel that can be its own. */
static int defer_runs(struct nccl_correlator *ties, struct sort_key launch, struct error *err)
{
    struct nccl_extent extent = nccl_times_extent(&ties->runs);
    struct nccl_traffic traffic = nccl_times_traffic(&ties->runs);
    int rc = 0;

    if (!(extent.known || traffic.known) || !launch_is_counted((int64_t)launch.part[1]))
        return deliver_runs(ties, NULL, err);
    int64_t begun_ns = extent.known ? extent.host_start_ns : traffic.start_ns;
    struct sort_key key = {{launch.part[0], (uint64_t)(begun_ns + EARLY_NS), launch.part[1]}};

    for (size_t i = 0; i < ties->runs.all.count && rc == 0; i++)
        rc = sorter_add_event(ties->by_time, key, &ties->runs.all.items[i], err);
    ties->runs.all.count = 0;
    return rc;
}

/* Returns NULL when out of memory. */
static struct event *begin_run(struct nccl_correlator *ties, const struct event *enqueue)
{
    if (!ARRAY_PUSH(ties->runs.all, *enqueue))
        return NULL;
    struct event *run = &ties->runs.all.items[ties->runs.all.count - 1];

    run->shape = SHAPE_SLICE;
    run->name = (uint32_t)correlate_field(enqueue, FIELD_FUNCTION);
    run->fields.present &= ~(FIELD_BIT(FIELD_ENQUEUED) | FIELD_BIT(FIELD_FUNCTION));
    return run;
}

/* The run of the operation at hand, if the event belongs to that. */
static struct event *run_of(const struct nccl_correlator *ties, const struct event *event)
{
    if (!ties->has_enqueue ||
        correlate_field(&ties->enqueue, FIELD_OPERATION) != correlate_field(event, FIELD_OPERATION))
        return NULL;
    return &ties->runs.all.items[ties->runs.all.count - 1];
}

static int deliver_enqueue(struct nccl_correlator *ties, struct error *err)
{
    const struct event *run = run_of(ties, &ties->enqueue);

    if (!run)
        return 0;
    nccl_run_note_open_proxy(run, &ties->enqueue);
    ties->has_enqueue = false;
    int rc = ties->posted_ns == INT64_MAX
                 ? 0
                 : nccl_receivers_add_start(ties->receivers, run, ties->posted_ns, err);

    return rc < 0 ? rc : deliver(ties, &ties->enqueue, err);
}

static int take_enqueue(struct nccl_correlator *ties, struct event *event, struct error *err)
{
    int rc = deliver_enqueue(ties, err);

    nccl_members_regroup(&ties->members, ties->trace, event);
    nccl_members_complete(&ties->members, event);
    if (rc < 0)
        return rc;
    if (!fields_has(&event->fields, FIELD_ENQUEUED) || !fields_has(&event->fields, FIELD_OPERATION))
        return deliver(ties, event, err);
    if (!begin_run(ties, event))
        return error_no_memory(err);
    ties->enqueue = *event;
    ties->has_enqueue = true;
    ties->posted_ns = INT64_MAX;
    return 0;
}

static void renumber(struct event *event, const struct event *amendment)
{
    const uint64_t numbers = FIELD_BIT(FIELD_SEQ) | FIELD_BIT(FIELD_TAG);

    event->fields.present &= ~numbers;
    FIELD_BITS_EACH (field, amendment->fields.present & numbers)
        fields_set(&event->fields, field, amendment->fields.value[field]);
}

static void take_piece(struct nccl_correlator *ties, const struct event *piece)
{
    const char *name = trace_name(ties->trace, piece->name);
    struct event *run = run_of(ties, piece);

    /* Without its enqueueing, which has been counted as lost, a piece says nothing. */
    if (!run)
        return;
    if (!strcmp(name, NCCL_POSTED))
        ties->posted_ns = MIN(ties->posted_ns, piece->start_ns);
    if (strcmp(name, NCCL_AMENDED) != 0) {
        nccl_run_add_piece(run, piece, name);
    } else if (fields_has(&piece->fields, FIELD_CANCELLED)) {
        ties->runs.all.count--;
        ties->has_enqueue = false;
    } else {
        renumber(run, piece);
        renumber(&ties->enqueue, piece);
    }
}

static int take_send(struct nccl_correlator *ties, struct event *send, struct error *err)
{
    const struct event *run = run_of(ties, send);

    if (run)
        fields_set(&send->fields, FIELD_GROUP, correlate_field(run, FIELD_GROUP));
    nccl_members_complete(&ties->members, send);
    int rc = run ? nccl_receivers_add_send(ties->receivers, run, send, err) : 0;

    return rc == 0 ? deliver(ties, send, err) : MIN(rc, 0);
}

static int take_kernel(struct nccl_correlator *ties, uint64_t process, const struct event *kernel,
                       struct error *err)
{
    int rc = deliver_enqueue(ties, err);

    if (rc < 0)
        return rc;
    if (ties->runs.all.count)
        return deliver_runs(ties, kernel, err);
    if (!map_insert(&ties->has_kernels, process))
        return error_no_memory(err);
    return sorter_add_event(
        ties->by_time, (struct sort_key){{process, (uint64_t)kernel->start_ns, 0}}, kernel, err);
}

static int take_in_launch(struct nccl_correlator *ties, uint64_t process, struct event *event,
                          struct error *err)
{
    if (event->category == CATEGORY_KERNEL)
        return take_kernel(ties, process, event, err);
    if (part_of(event) == PART_ENQUEUE)
        return take_enqueue(ties, event, err);
    if (part_of(event) == PART_SEND)
        return take_send(ties, event, err);
    take_piece(ties, event);
    return 0;
}

static int end_launch(struct nccl_correlator *ties, struct sort_key launch, struct error *err)
{
    int rc = deliver_enqueue(ties, err);
    return rc < 0 ? rc : defer_runs(ties, launch, err);
}

static int join_launches(struct nccl_correlator *ties, struct error *err)
{
    struct sort_key launch = {{0}};
    struct sorted_record record;
    int rc = sorter_rewind(ties->by_launch, err);

    while (rc == 0 && (rc = sorter_next(ties->by_launch, &record, err)) > 0) {
        struct event event;

        record.key.part[2] = 0;
        rc = sort_key_equal(launch, record.key) ? 0 : end_launch(ties, launch, err);
        launch = record.key;
        event_unpack(&event, record.data);
        if (rc == 0)
            rc = take_in_launch(ties, launch.part[0], &event, err);
    }
    return rc < 0 ? rc : end_launch(ties, launch, err);
}

/* The first that fits among the recent ones, or else the last before them. */
static struct event *find_by_channels(const struct nccl_correlator *ties, struct nccl_extent extent)
{
    struct event *chosen = NULL;

    for (size_t i = ties->unclaimed.count; i-- > ties->first_unclaimed;) {
        struct event *kernel = &ties->unclaimed.items[i];

        if (extent.host_start_ns - kernel->start_ns > (chosen ? USUALLY_LATE_NS : LATE_NS))
            break;
        if (nccl_extent_fits(extent, kernel))
            chosen = kernel;
    }
    return chosen;
}

/* A kernel begins after its launch is reported, and runs when its first step is written. Of several
 * such, it is the one that fits the steps best. A proxy that is late may see only one that is over.
 */
static struct event *find_by_traffic(const struct nccl_correlator *ties,
                                     struct nccl_traffic traffic)
{
    struct event *chosen = NULL;
    int64_t least_ns = INT64_MAX;

    for (size_t i = ties->unclaimed.count; i-- > ties->first_unclaimed;) {
        struct event *kernel = &ties->unclaimed.items[i];
        int64_t over_ns = traffic.start_ns - kernel->end_ns;
        int64_t misfit_ns = llabs(traffic.start_ns - kernel->start_ns) / 2 +
                            llabs(traffic.end_ns - kernel->end_ns) / 2;

        if (kernel->start_ns < traffic.told_ns - EARLY_NS)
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

static int claim_kernel(struct nccl_correlator *ties, struct error *err)
{
    if (!ties->runs.all.count)
        return 0;
    struct nccl_extent extent = nccl_times_extent(&ties->runs);
    struct nccl_traffic traffic = nccl_times_traffic(&ties->runs);
    struct event *chosen = extent.known ? find_by_channels(ties, extent) : NULL;

    /* Times that fit none of the kernels are not this launch's. */
    if (!chosen &&
        map_find(&ties->has_kernels, correlate_process(ties->trace, ties->runs.all.items)))
        nccl_times_distrust(&ties->runs);
    if (!chosen && traffic.known)
        chosen = find_by_traffic(ties, traffic);
    int rc = deliver_runs(ties, chosen, err);

    /* A claimed kernel stays in the list, as a mark. */
    if (chosen)
        chosen->shape = SHAPE_MARK;
    return rc;
}

static bool remember_kernel(struct nccl_correlator *ties, const struct event *kernel)
{
    struct event *all = ties->unclaimed.items;

    while (ties->first_unclaimed < ties->unclaimed.count &&
           (all[ties->first_unclaimed].shape != SHAPE_SLICE ||
            all[ties->first_unclaimed].end_ns < kernel->start_ns - LATE_NS))
        ties->first_unclaimed++;
    if (ties->first_unclaimed > ties->unclaimed.count / 2) {
        ties->unclaimed.count -= ties->first_unclaimed;
        memmove(all, all + ties->first_unclaimed, ties->unclaimed.count * sizeof(*all));
        ties->first_unclaimed = 0;
    }
    return ARRAY_PUSH(ties->unclaimed, *kernel);
}

/* Makes runs of what the kernel replayed without a word from NCCL. */
static int deliver_unreported(struct nccl_correlator *ties, const struct event *kernel,
                              struct error *err)
{
    struct nccl_replay replay = nccl_graphs_replay(&ties->graphs, ties->trace, kernel);
    struct event call;

    while (nccl_graphs_next_call(&replay, &call)) {
        nccl_members_regroup(&ties->members, ties->trace, &call);
        nccl_members_complete(&ties->members, &call);
        if (!begin_run(ties, &call))
            return error_no_memory(err);
    }
    return deliver_runs(ties, kernel, err);
}

static int pair_by_time(struct nccl_correlator *ties, struct error *err)
{
    struct sort_key last = {{0}};
    struct sorted_record record;
    int rc = sorter_rewind(ties->by_time, err);

    while (rc == 0 && (rc = sorter_next(ties->by_time, &record, err)) > 0) {
        struct event event;

        rc = sort_key_equal(last, record.key) ? 0 : claim_kernel(ties, err);
        if (last.part[0] != record.key.part[0])
            ties->unclaimed.count = ties->first_unclaimed = 0;
        last = record.key;
        event_unpack(&event, record.data);
        if (event.category == CATEGORY_KERNEL ? !remember_kernel(ties, &event)
                                              : !ARRAY_PUSH(ties->runs.all, event))
            rc = error_no_memory(err);
        if (rc == 0 && event.category == CATEGORY_KERNEL)
            rc = deliver_unreported(ties, &event, err);
    }
    return rc < 0 ? rc : claim_kernel(ties, err);
}

static void add_notes(const struct nccl_correlator *ties)
{
    if (ties->untimed)
        trace_note(ties->trace, "",
                   "%lld of NCCL's operations are counted but not timed, since NCCL's own times "
                   "for them are missing or stale and their kernels are unknown; the rates of "
                   "links do not depend on them",
                   (long long)ties->untimed);
    if (!ties->has_sends || !ties->has_unreported_broadcasts)
        return;
    trace_note(ties->trace, "",
               "the bytes of links leave out NCCL's broadcasts, whose network steps it does not "
               "report; NCCL_ALLGATHERV_ENABLE=0 on every rank has it report them");
    trace_soften_note(ties->trace);
}

int nccl_correlator_finish(struct nccl_correlator *ties, const struct event_sink *sink,
                           struct error *err)
{
    ties->sink = sink;
    if (!nccl_members_settle(&ties->members, ties->trace))
        return error_no_memory(err);
    nccl_graphs_settle(&ties->graphs, ties->trace);
    int rc = join_launches(ties, err);

    if (rc == 0)
        rc = pair_by_time(ties, err);
    if (rc == 0)
        rc = nccl_receivers_finish(ties->receivers, sink, err);
    add_notes(ties);
    return rc;
}
