#include "analysis/links/occupancy.h"

#include <stdlib.h>

#include "base/heap.h"

/* Kinds of record that are not activities, but share their bits in the sort key. */
enum {
    CHECK = ACTIVITY_COUNT,
    RELEASE,
};

/* The last word of a key has the kind of record in its top bits, and the end below. */
#define END_BITS 60
#define MAX_END_NS ((INT64_C(1) << END_BITS) - 1)

_Static_assert(RELEASE < 1 << (64 - END_BITS), "the kinds must fit in a key");

struct lock_release {
    int64_t time_ns;
    int64_t holder;
};

struct sample_check {
    struct link_sample sample;
    int64_t until_ns;
    int64_t inside_before_ns; /* the rank's total time in the library when the sample began */
};

/* The state of one rank at now_ns. */
struct rank_sweep {
    int64_t now_ns;
    int64_t until_ns[ACTIVITY_COUNT]; /* the latest end among the intervals begun so far */
    int64_t total_ns[ACTIVITY_COUNT];
    int64_t waiting_ns, overlap_ns;
    bool has_gpu_work;
    int64_t idle_ns, gap_ns;         /* of the GPU: between its work so far, and since the last */
    struct lock_release releases[2]; /* the latest, and the latest by another holder */
};

struct occupancy {
    struct sorter *sorter;
    struct rank_sweep sweep;
    ARRAY(struct sample_check) open; /* a heap, with the one that ends first on top */
    struct links *links;
};

struct occupancy *occupancy_create(const struct sort_budget *budget, int percent)
{
    struct occupancy *occupancy = calloc(1, sizeof(*occupancy));

    if (occupancy && (occupancy->sorter = sorter_create(budget, percent)))
        return occupancy;
    free(occupancy);
    return NULL;
}

void occupancy_destroy(struct occupancy *occupancy)
{
    if (!occupancy)
        return;
    sorter_destroy(occupancy->sorter);
    free(occupancy->open.items);
    free(occupancy);
}

/* An interval is stored entirely in its sort key. A release has its holder in place of an end. */
static struct sort_key key_of(uint32_t rank, unsigned activity, int64_t start_ns, int64_t end_ns)
{
    return (struct sort_key){{rank, (uint64_t)start_ns,
                              (uint64_t)activity << END_BITS | (uint64_t)MIN(end_ns, MAX_END_NS)}};
}

int occupancy_add(struct occupancy *occupancy, uint32_t rank, enum activity activity,
                  int64_t start_ns, int64_t end_ns, struct error *err)
{
    return sorter_add(occupancy->sorter, key_of(rank, activity, start_ns, end_ns), "", 0, err);
}

int occupancy_add_release(struct occupancy *occupancy, uint32_t owner, uint32_t holder,
                          int64_t time_ns, struct error *err)
{
    return sorter_add(occupancy->sorter, key_of(owner, RELEASE, time_ns, holder), "", 0, err);
}

int occupancy_check(struct occupancy *occupancy, uint32_t rank, int64_t until_ns,
                    const struct link_sample *sample, struct error *err)
{
    until_ns = CLAMP(until_ns, sample->start_ns, sample->end_ns);
    return sorter_add(occupancy->sorter, key_of(rank, CHECK, sample->start_ns, until_ns), sample,
                      sizeof(*sample), err);
}

/* Until when the GPU is not known to be idle. */
static int64_t gpu_until_ns(const struct rank_sweep *sweep)
{
    const int64_t *until = sweep->until_ns;
    return MAX(MAX(until[ACTIVITY_COMPUTE], until[ACTIVITY_COMM]),
               MAX(until[ACTIVITY_GPU_MEMORY], until[ACTIVITY_UNRECORDED]));
}

/* How much of the time from now to to_ns lies before until_ns. */
static int64_t covered(const struct rank_sweep *sweep, int64_t until_ns, int64_t to_ns)
{
    return CLAMP(until_ns, sweep->now_ns, to_ns) - sweep->now_ns;
}

/* Moves the sweep to to_ns. Every interval that begins before then has been seen, so each activity
 * simply lasts until its latest end. */
static void advance(struct rank_sweep *sweep, int64_t to_ns)
{
    const int64_t *until = sweep->until_ns;
    int64_t blocked_until_ns = MIN(until[ACTIVITY_IN_LIBRARY], until[ACTIVITY_AWAITING]);

    for (int activity = 0; activity < ACTIVITY_COUNT; activity++)
        sweep->total_ns[activity] += covered(sweep, until[activity], to_ns);
    sweep->waiting_ns += covered(sweep, MAX(blocked_until_ns, until[ACTIVITY_GPU_AWAITING]), to_ns);
    sweep->overlap_ns += covered(sweep, MIN(until[ACTIVITY_COMPUTE], until[ACTIVITY_COMM]), to_ns);
    sweep->gap_ns += to_ns - sweep->now_ns - covered(sweep, gpu_until_ns(sweep), to_ns);
    sweep->now_ns = to_ns;
}

static bool ends_first(const void *a, const void *b)
{
    return ((const struct sample_check *)a)->until_ns < ((const struct sample_check *)b)->until_ns;
}

/* Like advance(), but also completes the checks that end on the way. */
static int sweep_to(struct occupancy *occupancy, int64_t to_ns, struct error *err)
{
    struct rank_sweep *sweep = &occupancy->sweep;
    int rc = 0;

    while (rc == 0 && occupancy->open.count && occupancy->open.items[0].until_ns <= to_ns) {
        struct sample_check check = occupancy->open.items[0];

        HEAP_POP(occupancy->open, ends_first);
        advance(sweep, check.until_ns);
        int64_t inside_ns = sweep->total_ns[ACTIVITY_IN_LIBRARY] - check.inside_before_ns;
        int64_t away_ns = check.until_ns - check.sample.start_ns - inside_ns;
        bool released_last = sweep->releases[0].holder == check.sample.origin;

        /* A get or put also made no progress while another rank held the lock. */
        if (check.sample.origin >= 0)
            away_ns = MAX(away_ns, sweep->releases[released_last].time_ns - check.sample.start_ns);
        check.sample.attended = away_ns <= check.sample.allowance_ns;
        rc = links_add(occupancy->links, &check.sample, err);
    }
    advance(sweep, to_ns);
    return rc;
}

static int finish_rank(struct occupancy *occupancy, struct rank_totals *totals, struct error *err)
{
    const struct rank_sweep *sweep = &occupancy->sweep;
    int rc = sweep_to(occupancy, EVENT_MAX_NS, err);

    totals->wait_ns = sweep->waiting_ns;
    if (sweep->has_gpu_work) {
        totals->compute_ns = sweep->total_ns[ACTIVITY_COMPUTE];
        totals->comm_ns = sweep->total_ns[ACTIVITY_COMM];
        totals->overlap_ns = sweep->overlap_ns;
        if (!totals->is_trimmed)
            totals->idle_ns = sweep->idle_ns;
    }
    return rc;
}

static int take_record(struct occupancy *occupancy, const struct sorted_record *record,
                       struct error *err)
{
    struct rank_sweep *sweep = &occupancy->sweep;
    unsigned activity = record->key.part[2] >> END_BITS;
    int64_t end_ns = (int64_t)record->key.part[2] & MAX_END_NS;
    int rc = sweep_to(occupancy, (int64_t)record->key.part[1], err);

    if (activity == RELEASE) {
        if (sweep->releases[0].holder != end_ns)
            sweep->releases[1] = sweep->releases[0];
        sweep->releases[0] = (struct lock_release){sweep->now_ns, end_ns};
        return rc;
    }
    if (activity == CHECK) {
        struct sample_check check = {*(const struct link_sample *)record->data, end_ns,
                                     sweep->total_ns[ACTIVITY_IN_LIBRARY]};
        return rc < 0 || HEAP_PUSH(occupancy->open, &check, ends_first) ? rc : error_no_memory(err);
    }
    if (activity >= ACTIVITY_COMPUTE) {
        sweep->idle_ns += sweep->has_gpu_work ? sweep->gap_ns : 0;
        sweep->gap_ns = 0;
        sweep->has_gpu_work = true;
    }
    sweep->until_ns[activity] = MAX(sweep->until_ns[activity], end_ns);
    return rc;
}

int occupancy_run(struct occupancy *occupancy, struct rank_totals *ranks, struct links *links,
                  struct error *err)
{
    struct rank_totals *current = NULL;
    struct sorted_record record;
    int rc = sorter_rewind(occupancy->sorter, err);

    occupancy->links = links;
    while (rc == 0 && (rc = sorter_next(occupancy->sorter, &record, err)) > 0) {
        rc = 0;
        if (current != &ranks[record.key.part[0]]) {
            rc = current ? finish_rank(occupancy, current, err) : 0;
            current = &ranks[record.key.part[0]];
            occupancy->sweep = (struct rank_sweep){0};
        }
        if (rc == 0)
            rc = take_record(occupancy, &record, err);
    }
    return rc < 0 || !current ? rc : finish_rank(occupancy, current, err);
}
