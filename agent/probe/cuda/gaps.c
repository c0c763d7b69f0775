#include "agent/probe/cuda/gaps.h"

#include "agent/probe/capture.h"
#include "base/array.h"
#include "base/clock.h"

/* As FIELD_THREAD: the event concerns the whole process, not the thread that records it. */
#define NO_THREAD 0

static struct label gap_name = LABEL_LASTING("no GPU events");

static struct label causes[] = {
    [GAP_OTHER_PROFILER] = LABEL_LASTING("another profiler"),
    [GAP_CUPTI_FAILED] = LABEL_LASTING("CUPTI failed"),
    [GAP_LATE_START] = LABEL_LASTING("late start"),
    [GAP_FORCED_FLUSH] = LABEL_LASTING("forced flush"),
    [GAP_EARLIER_LAUNCHES] = LABEL_LASTING("earlier launches"),
};

/* A stream whose unfinished work lost its records to a forced flush. The work is counted as lost
 * only once the stream moves on. If it hangs, it would never have got times anyway, and reporting a
 * loss would cast doubt on the diagnosis of the hang. */
struct stalled_stream {
    int64_t context, stream;
    int64_t launched_ns; /* the earliest possible time of the launch */
    int64_t seen_ns;     /* when the work was last seen unfinished */
    uint64_t count;
};

/* The atomics are relaxed: CUPTI runs a flush's callbacks between the flush's start and its
 * return. */
static struct {
    _Atomic uint64_t open_gap;
    _Atomic(enum cupti_flush) flush;
    _Atomic int64_t delivered_ns;
    atomic_bool saw_untimed; /* this flush has delivered a record without times */
    int64_t enabled_ns;      /* when CUPTI was turned on in a running job */
    /* The earliest start of GPU work since then, or INT64_MAX before any. It is 0 unless
     * cupti_gap_check_first_work() still has to record the gap up to that work. */
    _Atomic int64_t first_work_ns;
    pthread_mutex_t lock; /* guards the members below */
    struct stalled_stream stalled[64];
    _Atomic size_t stalled_count;
} gaps = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void describe_gap(struct fields *fields, enum cupti_gap_cause cause)
{
    fields_start(fields, FIELD_THREAD, NO_THREAD);
    recorder_set_name(fields, FIELD_CAUSE, &causes[cause]);
}

void cupti_gap_open(enum cupti_gap_cause cause, int64_t from_ns)
{
    struct fields fields;

    if (LOAD_RELAXED(gaps.open_gap))
        return;
    describe_gap(&fields, cause);
    STORE_RELAXED(gaps.open_gap, recorder_begin(CATEGORY_TRACER, &gap_name, from_ns, &fields));
}

void cupti_gap_close(void)
{
    recorder_end_now(LOAD_RELAXED(gaps.open_gap));
    STORE_RELAXED(gaps.open_gap, 0);
}

bool cupti_gap_is_open(void)
{
    return LOAD_RELAXED(gaps.open_gap);
}

void cupti_gap_record(enum cupti_gap_cause cause, int64_t from_ns, int64_t until_ns)
{
    struct fields fields;

    describe_gap(&fields, cause);
    recorder_slice(CATEGORY_TRACER, &gap_name, from_ns, until_ns, &fields);
}

void cupti_gap_await_first_work(int64_t enabled_ns)
{
    gaps.enabled_ns = enabled_ns;
    STORE_RELAXED(gaps.first_work_ns, INT64_MAX);
}

void cupti_gap_check_first_work(int64_t delivered_ns)
{
    int64_t first_work_ns = LOAD_RELAXED(gaps.first_work_ns);

    if (!first_work_ns || first_work_ns > delivered_ns)
        return;
    STORE_RELAXED(gaps.first_work_ns, 0);
    int64_t from_ns = capture_first_recorded_ns(gaps.enabled_ns);

    if (from_ns < first_work_ns)
        cupti_gap_record(GAP_EARLIER_LAUNCHES, from_ns, first_work_ns);
}

/* This function and the next two need the lock. */
static struct stalled_stream *find_stalled(const struct fields *work)
{
    for (size_t i = 0; i < LOAD_RELAXED(gaps.stalled_count); i++) {
        if (gaps.stalled[i].context == work->value[FIELD_CONTEXT] &&
            gaps.stalled[i].stream == work->value[FIELD_STREAM])
            return &gaps.stalled[i];
    }
    return NULL;
}

static void count_as_lost(struct stalled_stream *stalled, int64_t until_ns)
{
    recorder_count_lost(stalled->count);
    cupti_gap_record(GAP_FORCED_FLUSH, stalled->launched_ns, until_ns);
    NOTE_ONCE("GPU events are missing: work that was running or queued has no times, because "
              "CUPTI's records were forced out, as for a capture or a suspected hang; a longer "
              "--wait or --hang-after avoids that");
    STORE_RELAXED(gaps.stalled_count, LOAD_RELAXED(gaps.stalled_count) - 1);
    *stalled = gaps.stalled[LOAD_RELAXED(gaps.stalled_count)];
}

static void add_stalled(const struct fields *work, int64_t now_ns)
{
    struct stalled_stream *stalled = find_stalled(work);

    if (!stalled) {
        if (LOAD_RELAXED(gaps.stalled_count) == ARRAY_LEN(gaps.stalled))
            count_as_lost(gaps.stalled, now_ns);
        stalled = &gaps.stalled[LOAD_RELAXED(gaps.stalled_count)];
        STORE_RELAXED(gaps.stalled_count, LOAD_RELAXED(gaps.stalled_count) + 1);
        *stalled = (struct stalled_stream){work->value[FIELD_CONTEXT], work->value[FIELD_STREAM],
                                           .launched_ns = LOAD_RELAXED(gaps.delivered_ns)};
    }
    stalled->seen_ns = now_ns;
    stalled->count++;
}

static void mark_unfinished(const struct fields *work)
{
    static struct label name = LABEL_LASTING("unfinished GPU work");
    int64_t now_ns = clock_now_ns();
    struct fields fields = *work;

    fields.present &= FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_DEVICE) |
                      FIELD_BIT(FIELD_CONTEXT) | FIELD_BIT(FIELD_STREAM);
    fields_set(&fields, FIELD_THREAD, NO_THREAD);
    recorder_mark(CATEGORY_TRACER, &name, now_ns, &fields);
    pthread_mutex_lock(&gaps.lock);
    add_stalled(work, now_ns);
    pthread_mutex_unlock(&gaps.lock);
}

void cupti_gap_take_untimed(const struct fields *work)
{
    enum cupti_flush flush = LOAD_RELAXED(gaps.flush);

    STORE_RELAXED(gaps.saw_untimed, true);
    if (flush == FLUSH_DISCARD)
        return;
    if (flush == FLUSH_OVERDUE && work) {
        mark_unfinished(work);
        return;
    }
    recorder_count_lost(1);
    if (flush == FLUSH_LAST)
        NOTE_ONCE("GPU events are missing: work that had not finished at exit or at "
                  "cudaDeviceReset has no times; synchronise the GPU before that");
    else if (flush == FLUSH_ORDINARY)
        NOTE_ONCE("GPU events are missing: CUPTI gave records no times, as it does when it is "
                  "short of GPU memory; leave some free, or for many graph replays use "
                  "--cuda-graph-trace graph");
}

void cupti_gap_see_work(const struct fields *work, int64_t start_ns)
{
    int64_t first_ns = LOAD_RELAXED(gaps.first_work_ns);

    while (start_ns < first_ns &&
           !atomic_compare_exchange_weak(&gaps.first_work_ns, &first_ns, start_ns))
        continue;
    if (!LOAD_RELAXED(gaps.stalled_count))
        return;
    pthread_mutex_lock(&gaps.lock);
    struct stalled_stream *stalled = find_stalled(work);

    if (stalled && start_ns > stalled->seen_ns)
        count_as_lost(stalled, start_ns);
    pthread_mutex_unlock(&gaps.lock);
}

void cupti_gap_begin_flush(enum cupti_flush flush, int64_t delivered_ns)
{
    STORE_RELAXED(gaps.delivered_ns, delivered_ns);
    STORE_RELAXED(gaps.saw_untimed, false);
    STORE_RELAXED(gaps.flush, flush);
}

bool cupti_gap_end_flush(void)
{
    /* After a final flush, no later work can show whether the stalled streams moved on. */
    enum cupti_flush flush = LOAD_RELAXED(gaps.flush);
    bool is_final = flush == FLUSH_LAST || flush == FLUSH_DISCARD;

    pthread_mutex_lock(&gaps.lock);
    while (is_final && LOAD_RELAXED(gaps.stalled_count))
        count_as_lost(gaps.stalled, clock_now_ns());
    pthread_mutex_unlock(&gaps.lock);
    STORE_RELAXED(gaps.flush, FLUSH_ORDINARY);
    return LOAD_RELAXED(gaps.saw_untimed);
}
