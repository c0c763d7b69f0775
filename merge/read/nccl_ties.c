/* The first sort brings together what one launch recorded: each operation's enqueueing and runs,
 * and the kernel with the launch's correlation id. A graph's replay has no such id, so a second
 * sort pairs those launches with their kernels in the order in which both ran on the GPU. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "merge/read/gpu_ties.h"

/* A launch's time is learned from reports that come late, but never early. Its kernel began at
 * most LATE_NS before it, and usually within USUALLY_LATE_NS. */
#define EARLY_NS (20 * NS_PER_US)
#define USUALLY_LATE_NS (2 * NS_PER_MS)
#define LATE_NS (100 * NS_PER_MS)

/* By how much a kernel can outlast its operations, or seem shorter on the GPU's coarse clock. */
#define KERNEL_LONGER_NS (50 * NS_PER_US)
#define KERNEL_SHORTER_NS (4 * NS_PER_US)
#define KERNEL_LONGER_DIVISOR 50

#define KERNEL_PLACE UINT64_MAX

struct nccl_ties {
    struct trace *trace;
    const struct event_sink *sink;
    struct sorter *by_launch, *by_time;
    struct map members;            /* job ranks plus one, by group and rank in it */
    struct map sizes;              /* one more than the highest rank seen, by group */
    ARRAY(struct event) runs;      /* of one launch */
    ARRAY(struct event) unclaimed; /* kernels, by start */
    size_t first_unclaimed;
    struct map has_kernels; /* the processes that have some left for the second sort */
    int64_t untimed;
};

struct nccl_ties *nccl_ties_create(struct trace *trace, const struct sort_budget *budget)
{
    struct nccl_ties *ties = calloc(1, sizeof(*ties));

    if (!ties)
        return NULL;
    ties->trace = trace;
    ties->by_launch = sorter_create(budget, GPU_TIES_PERCENT);
    ties->by_time = sorter_create(budget, GPU_TIES_PERCENT);
    if (ties->by_launch && ties->by_time)
        return ties;
    nccl_ties_destroy(ties);
    return NULL;
}

void nccl_ties_destroy(struct nccl_ties *ties)
{
    if (!ties)
        return;
    sorter_destroy(ties->by_launch);
    sorter_destroy(ties->by_time);
    map_free(&ties->members);
    map_free(&ties->sizes);
    map_free(&ties->has_kernels);
    free(ties->runs.items);
    free(ties->unclaimed.items);
    free(ties);
}

static int64_t field_of(const struct event *event, enum field field)
{
    return fields_get(&event->fields, field, 0);
}

static uint64_t member_key(const struct event *event, enum field rank)
{
    return hash_pair((uint64_t)field_of(event, FIELD_GROUP), (uint64_t)field_of(event, rank));
}

static bool learn_member(struct nccl_ties *ties, const struct event *event)
{
    struct map_slot *member = map_insert(&ties->members, member_key(event, FIELD_GROUP_RANK));
    struct map_slot *size = map_insert(&ties->sizes, (uint64_t)field_of(event, FIELD_GROUP));

    if (!member || !size)
        return false;
    member->number = trace_rank_of(ties->trace, event) + 1;
    size->number = MAX(size->number, (uint32_t)field_of(event, FIELD_GROUP_RANK) + UINT64_C(1));
    return true;
}

int nccl_ties_take(struct nccl_ties *ties, const struct event *event, struct error *err)
{
    struct sort_key key = {{gpu_ties_process(ties->trace, event)}};

    if (event->category == CATEGORY_KERNEL && trace_is_nccl_kernel(ties->trace, event->name)) {
        key.part[1] = (uint64_t)field_of(event, FIELD_CORRELATION);
        key.part[2] = KERNEL_PLACE;
        return sorter_add_event(ties->by_launch, key, event, err);
    }
    if (event->category != CATEGORY_NCCL)
        return 0;
    /* Network steps may be sent on another rank's behalf. */
    if (fields_has(&event->fields, FIELD_GROUP_RANK) && event_op(event) != OP_NETWORK &&
        !learn_member(ties, event))
        return error_no_memory(err);
    if (event->shape != SHAPE_SLICE)
        return 0;

    uint64_t operation = (uint64_t)field_of(event, FIELD_OPERATION);
    key.part[1] = operation >> OPERATION_PLACE_BITS;
    key.part[2] = operation << 1 | !fields_has(&event->fields, FIELD_ENQUEUED);
    int rc = sorter_add_event(ties->by_launch, key, event, err);
    return rc < 0 ? rc : 1;
}

static void set_job_rank(const struct nccl_ties *ties, struct event *event, enum field field,
                         enum field from)
{
    const struct map_slot *member = map_find(&ties->members, member_key(event, from));

    if (member)
        fields_set(&event->fields, field, (int64_t)member->number - 1);
}

static void complete_fields(const struct nccl_ties *ties, struct event *event)
{
    const struct map_slot *size = map_find(&ties->sizes, (uint64_t)field_of(event, FIELD_GROUP));
    enum op op = event_op(event);

    if (op == OP_SEND || op == OP_RECV || op == OP_NETWORK) {
        set_job_rank(ties, event, op == OP_RECV ? FIELD_DST : FIELD_SRC, FIELD_GROUP_RANK);
        set_job_rank(ties, event, op == OP_RECV ? FIELD_SRC : FIELD_DST, FIELD_PEER);
        return;
    }
    if (fields_has(&event->fields, FIELD_PEER))
        set_job_rank(ties, event, FIELD_ROOT, FIELD_PEER);
    event->fields.present &= ~FIELD_BIT(FIELD_PEER);
    /* NCCL before 2.27 does not give the size. */
    if (!fields_has(&event->fields, FIELD_GROUP_SIZE) && size)
        fields_set(&event->fields, FIELD_GROUP_SIZE, (int64_t)size->number);
    if (op == OP_ALLGATHER || op == OP_REDUCE_SCATTER)
        fields_set(&event->fields, FIELD_BYTES,
                   (int64_t)((uint64_t)field_of(event, FIELD_BYTES) *
                             (uint64_t)field_of(event, FIELD_GROUP_SIZE)));
}

static bool has_run(const struct event *run)
{
    return fields_has(&run->fields, FIELD_GPU_NS) || fields_has(&run->fields, FIELD_UNFINISHED);
}

static bool is_untimed(const struct event *run)
{
    return field_of(run, FIELD_SLACK_NS) == SLACK_UNKNOWN;
}

static void distrust(struct event *run)
{
    run->fields.present &= ~(FIELD_BIT(FIELD_GPU_START_NS) | FIELD_BIT(FIELD_GPU_NS));
    fields_set(&run->fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
}

/* Widens the operation's run by one more time that it was at work. */
static void add_piece(struct event *run, const struct event *piece)
{
    bool first = !has_run(run), finished = fields_has(&piece->fields, FIELD_GPU_NS);
    int64_t start_ns = CLAMP(field_of(piece, FIELD_GPU_START_NS), 0, 2 * EVENT_MAX_NS);
    int64_t took_ns = CLAMP(field_of(piece, FIELD_GPU_NS), 0, EVENT_MAX_NS / 2),
            end_ns = start_ns + took_ns;
    int64_t host_end_ns = piece->end_ns - CLAMP(field_of(piece, FIELD_SLACK_NS), 0, piece->end_ns);
    int64_t host_start_ns = finished ? MAX(host_end_ns - took_ns, 0) : piece->start_ns;

    /* When its counters have slipped, NCCL reports an earlier operation's times, or none. */
    if (finished && (is_untimed(run) || !start_ns || (first && host_end_ns < run->start_ns))) {
        distrust(run);
        return;
    }
    run->start_ns = first ? host_start_ns : MIN(run->start_ns, host_start_ns);
    run->end_ns = first ? host_end_ns : MAX(run->end_ns, host_end_ns);
    if (!finished) {
        fields_set(&run->fields, FIELD_UNFINISHED, 1);
        return;
    }
    if (fields_has(&run->fields, FIELD_GPU_NS)) {
        end_ns = MAX(end_ns, field_of(run, FIELD_GPU_START_NS) + field_of(run, FIELD_GPU_NS));
        start_ns = MIN(start_ns, field_of(run, FIELD_GPU_START_NS));
    }
    fields_set(&run->fields, FIELD_GPU_START_NS, start_ns);
    fields_set(&run->fields, FIELD_GPU_NS, MIN(end_ns - start_ns, EVENT_MAX_NS / 2));
}

/* Of the launch's finished runs. */
struct extent {
    int64_t host_start_ns, gpu_start_ns, gpu_ns;
    bool known;
};

static struct extent extent_of(const struct nccl_ties *ties)
{
    struct extent extent = {INT64_MAX, INT64_MAX, 0, false};
    int64_t gpu_end_ns = 0;

    for (const struct event *run = ties->runs.items; run < ARRAY_END(ties->runs); run++) {
        if (!fields_has(&run->fields, FIELD_GPU_NS))
            continue;
        extent.host_start_ns = MIN(extent.host_start_ns, run->start_ns);
        extent.gpu_start_ns = MIN(extent.gpu_start_ns, field_of(run, FIELD_GPU_START_NS));
        gpu_end_ns =
            MAX(gpu_end_ns, field_of(run, FIELD_GPU_START_NS) + field_of(run, FIELD_GPU_NS));
        extent.gpu_ns = gpu_end_ns - extent.gpu_start_ns;
        extent.known = true;
    }
    return extent;
}

static bool could_hold(const struct event *kernel, struct extent extent)
{
    int64_t longer_ns = kernel->end_ns - kernel->start_ns - extent.gpu_ns;
    int64_t margin_ns = extent.gpu_ns / KERNEL_LONGER_DIVISOR;

    return kernel->shape == SHAPE_SLICE && longer_ns >= -KERNEL_SHORTER_NS - margin_ns &&
           longer_ns <= KERNEL_LONGER_NS + margin_ns;
}

static bool move_to_track(struct nccl_ties *ties, struct event *run, const struct event *kernel)
{
    struct trace *trace = ties->trace;
    uint64_t key = kernel ? kernel->track : hash_pair((uint64_t)field_of(run, FIELD_GROUP), 0);
    int64_t track = trace_track(trace, trace_rank_of(trace, run), TRACK_NCCL, key);

    if (track < 0)
        return false;
    if (!trace->tracks.items[track].name)
        trace->tracks.items[track].name = names_add_string(
            &trace->names,
            kernel
                ? path_format("%s NCCL", trace_name(trace, trace->tracks.items[kernel->track].name))
                      .text
                : path_format("NCCL %016llx", (unsigned long long)field_of(run, FIELD_GROUP)).text);
    run->track = (uint32_t)track;
    return true;
}

/* CUPTI places a kernel better than the reports place its runs, so they move with it. */
static void place_run(struct event *run, const struct event *kernel, struct extent extent)
{
    const uint64_t inherited = FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_DEVICE) |
                               FIELD_BIT(FIELD_STREAM) | FIELD_BIT(FIELD_GRAPH) |
                               FIELD_BIT(FIELD_GRAPH_NODE);

    if (fields_has(&run->fields, FIELD_GPU_NS) && !fields_has(&run->fields, FIELD_UNFINISHED)) {
        if (kernel)
            run->start_ns =
                kernel->start_ns +
                MIN(field_of(run, FIELD_GPU_START_NS) - extent.gpu_start_ns, EVENT_MAX_NS / 2);
        run->start_ns = MIN(run->start_ns, EVENT_MAX_NS / 2);
        run->end_ns = run->start_ns + field_of(run, FIELD_GPU_NS);
    } else if (kernel) {
        /* The kernel has ended, even if the last reports never came. */
        run->start_ns = kernel->start_ns;
        run->end_ns = kernel->end_ns;
        run->fields.present &= ~(FIELD_BIT(FIELD_UNFINISHED) | FIELD_BIT(FIELD_SLACK_NS));
    }
    FIELDS_EACH (field, kernel ? kernel->fields.present & inherited : 0)
        fields_set(&run->fields, field, kernel->fields.value[field]);
    run->fields.present &= ~(FIELD_BIT(FIELD_GPU_START_NS) | FIELD_BIT(FIELD_GPU_NS));
}

static void distrust_all(struct nccl_ties *ties)
{
    for (size_t i = 0; i < ties->runs.count; i++)
        distrust(&ties->runs.items[i]);
}

static int compare_starts(const void *left, const void *right)
{
    const struct event *a = left, *b = right;

    return a->start_ns != b->start_ns
               ? COMPARE(a->start_ns, b->start_ns)
               : COMPARE(field_of(a, FIELD_OPERATION), field_of(b, FIELD_OPERATION));
}

/* NCCL stamps a batch of operations together, so any of them may have been done much earlier. */
static void mark_shared_times(struct nccl_ties *ties)
{
    struct event *runs = ties->runs.items;
    int64_t until_ns = 0;

    ARRAY_SORT(ties->runs, compare_starts);
    for (size_t i = 0; i < ties->runs.count; i++) {
        bool shares = runs[i].start_ns < until_ns ||
                      (i + 1 < ties->runs.count && runs[i + 1].start_ns < runs[i].end_ns);

        if (shares && !is_untimed(&runs[i]))
            fields_set(&runs[i].fields, FIELD_SLACK_NS, runs[i].end_ns - runs[i].start_ns);
        until_ns = MAX(until_ns, runs[i].end_ns);
    }
}

/* An operation that NCCL would have timed, and that has neither a kernel nor a run, never started.
 */
static int deliver_runs(struct nccl_ties *ties, const struct event *kernel, struct error *err)
{
    struct extent extent = extent_of(ties);
    size_t kept = 0;
    int rc = 0;

    if (kernel && extent.known && !could_hold(kernel, extent))
        distrust_all(ties);
    for (size_t i = 0; i < ties->runs.count; i++) {
        struct event *run = &ties->runs.items[i];

        if (!kernel && !has_run(run) && !is_untimed(run))
            continue;
        place_run(run, kernel, extent);
        ties->untimed += is_untimed(run);
        ties->runs.items[kept++] = *run;
    }
    ties->runs.count = kept;
    mark_shared_times(ties);
    for (size_t i = 0; i < kept && rc == 0; i++) {
        struct event *run = &ties->runs.items[i];

        rc = move_to_track(ties, run, kernel) ? ties->sink->take(ties->sink->context, run, err)
                                              : error_no_memory(err);
    }
    ties->runs.count = 0;
    return rc;
}

/* A launch without its kernel goes to the second sort, after every kernel that can be its own. */
static int defer_runs(struct nccl_ties *ties, struct sort_key launch, struct error *err)
{
    struct extent extent = extent_of(ties);
    int rc = 0;

    if (!extent.known || launch.part[1] < OPERATION_FIRST_COUNTED)
        return deliver_runs(ties, NULL, err);
    struct sort_key key = {
        {launch.part[0], (uint64_t)(extent.host_start_ns + EARLY_NS), launch.part[1]}};

    for (size_t i = 0; i < ties->runs.count && rc == 0; i++)
        rc = sorter_add_event(ties->by_time, key, &ties->runs.items[i], err);
    ties->runs.count = 0;
    return rc;
}

static int take_in_launch(struct nccl_ties *ties, struct sort_key key, struct event *event,
                          struct error *err)
{
    struct event *last = ties->runs.count ? &ties->runs.items[ties->runs.count - 1] : NULL;

    if (event->category == CATEGORY_KERNEL && last)
        return deliver_runs(ties, event, err);
    if (event->category == CATEGORY_KERNEL && !map_insert(&ties->has_kernels, key.part[0]))
        return error_no_memory(err);
    if (event->category == CATEGORY_KERNEL)
        return sorter_add_event(ties->by_time,
                                (struct sort_key){{key.part[0], (uint64_t)event->start_ns, 0}},
                                event, err);
    if (!fields_has(&event->fields, FIELD_OP)) {
        /* Without its enqueueing, which has been counted as lost, a run says nothing. */
        if (last && field_of(last, FIELD_OPERATION) == field_of(event, FIELD_OPERATION))
            add_piece(last, event);
        return 0;
    }

    complete_fields(ties, event);
    if (fields_has(&event->fields, FIELD_ENQUEUED)) {
        if (!ARRAY_PUSH(ties->runs, *event))
            return error_no_memory(err);
        last = &ties->runs.items[ties->runs.count - 1];
        last->name = (uint32_t)field_of(event, FIELD_FUNCTION);
        last->fields.present &= ~(FIELD_BIT(FIELD_ENQUEUED) | FIELD_BIT(FIELD_FUNCTION));
    }
    return ties->sink->take(ties->sink->context, event, err);
}

static int join_launches(struct nccl_ties *ties, struct error *err)
{
    struct sort_key launch = {{0}};
    struct sorted_record record;
    int rc = sorter_rewind(ties->by_launch, err);

    while (rc == 0 && (rc = sorter_next(ties->by_launch, &record, err)) > 0) {
        struct event event;

        record.key.part[2] = 0;
        rc = sort_key_equal(launch, record.key) ? 0 : defer_runs(ties, launch, err);
        launch = record.key;
        event_unpack(&event, record.data);
        if (rc == 0)
            rc = take_in_launch(ties, launch, &event, err);
    }
    return rc < 0 ? rc : defer_runs(ties, launch, err);
}

/* The first that fits among the recent ones, or else the last before them. */
static int claim_kernel(struct nccl_ties *ties, struct error *err)
{
    struct extent extent = extent_of(ties);
    struct event *chosen = NULL;

    for (size_t i = ties->unclaimed.count; i-- > ties->first_unclaimed && ties->runs.count;) {
        struct event *kernel = &ties->unclaimed.items[i];

        if (extent.host_start_ns - kernel->start_ns > (chosen ? USUALLY_LATE_NS : LATE_NS))
            break;
        if (could_hold(kernel, extent))
            chosen = kernel;
    }
    /* Times that fit none of the kernels are not this launch's. */
    if (!chosen && ties->runs.count &&
        map_find(&ties->has_kernels, gpu_ties_process(ties->trace, ties->runs.items)))
        distrust_all(ties);
    int rc = deliver_runs(ties, chosen, err);

    /* A claimed kernel stays in the list, as a mark. */
    if (chosen)
        chosen->shape = SHAPE_MARK;
    return rc;
}

static bool remember_kernel(struct nccl_ties *ties, const struct event *kernel)
{
    struct event *all = ties->unclaimed.items;

    while (ties->first_unclaimed < ties->unclaimed.count &&
           (all[ties->first_unclaimed].shape != SHAPE_SLICE ||
            all[ties->first_unclaimed].start_ns < kernel->start_ns - LATE_NS))
        ties->first_unclaimed++;
    if (ties->first_unclaimed > ties->unclaimed.count / 2) {
        ties->unclaimed.count -= ties->first_unclaimed;
        memmove(all, all + ties->first_unclaimed, ties->unclaimed.count * sizeof(*all));
        ties->first_unclaimed = 0;
    }
    return ARRAY_PUSH(ties->unclaimed, *kernel);
}

static int pair_by_time(struct nccl_ties *ties, struct error *err)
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
                                              : !ARRAY_PUSH(ties->runs, event))
            rc = error_no_memory(err);
    }
    return rc < 0 ? rc : claim_kernel(ties, err);
}

int nccl_ties_finish(struct nccl_ties *ties, const struct event_sink *sink, struct error *err)
{
    ties->sink = sink;
    int rc = join_launches(ties, err);

    if (rc == 0)
        rc = pair_by_time(ties, err);
    if (ties->untimed)
        trace_note(ties->trace, "",
                   "%lld of NCCL's operations are counted but not timed, since NCCL's own times "
                   "for them are "
                   "missing or stale and their kernels are unknown; the rates of links do not "
                   "depend on them",
                   (long long)ties->untimed);
    return rc;
}
