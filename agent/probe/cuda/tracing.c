#include "agent/probe/cuda/tracing.h"

#include <pthread.h>

#include "agent/probe/capture.h"
#include "agent/probe/cuda/activity_buffers.h"
#include "agent/probe/cuda/activity_kinds.h"
#include "agent/probe/cuda/correlation.h"
#include "agent/probe/cuda/event.h"
#include "agent/probe/cuda/late_work.h"
#include "agent/probe/cuda/libraries/buffer_pool.h"
#include "agent/probe/cuda/libraries/driver.h"
#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"
#include "base/clock.h"

/* CUPTI stays on this long after a window, so that closely spaced windows do not toggle it. */
#define LINGER_NS (400 * NS_PER_MS)

/* The longest that CUPTI stays on after a window, waiting for work that has not been delivered. */
#define LONGEST_LINGER_NS (60 * NS_PER_S)

/* How long a thread of the job waits for the lock. The job's profiler waits longer, because its
 * call fails without it. */
#define JOB_WAIT_S 1
#define PROFILER_WAIT_S 30

/* Well above the number of activity kinds, which is about 70 in CUDA 13. */
#define KINDS 256

/* The atomics are sequentially consistent. The other members need the lock. It is held during calls
 * into CUPTI, so CUPTI's buffer callbacks must never take it. */
static struct {
    pthread_mutex_t lock;
    atomic_bool lock_is_stuck;
    atomic_bool is_alive, driver_is_ready;
    atomic_bool is_on;        /* the probe's activity kinds are enabled */
    _Atomic uint64_t armings; /* how often on_window_near() has been called */
    uint64_t armings_seen;
    int64_t polled_ns;
    int64_t unwanted_ns; /* since when no window has been open or near, or 0 */
    int64_t delivered_ns;
    uint32_t flush_requests_seen;
    bool watches_clock;
    bool was_taken_over;
} tracing = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct {
    bool has_cupti;
    bool enabled[KINDS];
    size_t enabled_count;
    CUpti_TimestampCallbackFunc clock;
} profiler;

static uint64_t CUPTIAPI read_clock(void)
{
    return (uint64_t)clock_now_ns();
}

/* CUPTI's default clock, for a profiler that sets none. CUPTI has no call that restores the
 * default. */
static uint64_t CUPTIAPI read_default_clock(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)clock_timespec_ns(now);
}

/* False on timeout. After one timeout, the short waits are skipped until the lock is found free
 * again. */
static bool lock_within(int seconds)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    if (!tracing.lock_is_stuck || seconds > JOB_WAIT_S)
        deadline.tv_sec += seconds;
    bool is_locked = pthread_mutex_timedlock(&tracing.lock, &deadline) == 0;

    tracing.lock_is_stuck = !is_locked;
    return is_locked;
}

static void unlock(void)
{
    pthread_mutex_unlock(&tracing.lock);
}

bool cupti_tracing_is_alive(void)
{
    return tracing.is_alive && cuda_driver_borrow();
}

void cupti_tracing_abandon(void)
{
    tracing.is_alive = false;
}

static bool cupti_has_other_clock(void)
{
    int64_t before_ns = clock_now_ns();
    uint64_t time_ns;

    if (cupti.read_clock(&time_ns) != CUPTI_SUCCESS)
        return false;
    /* The margin allows for a CUPTI that rounds or caches its readings. */
    return (int64_t)time_ns < before_ns - NS_PER_S || (int64_t)time_ns > clock_now_ns() + NS_PER_S;
}

/* Whether the probe may use CUPTI's records now. A profiler that bypasses other_profiler.c replaces
 * our callbacks without notice, and can be detected only by its clock. There is no way to tell when
 * it has finished, so the probe then gives CUPTI up for good. */
static bool holds_cupti(void)
{
    if (!tracing.is_alive || profiler.has_cupti)
        return false;
    if (!tracing.watches_clock || !cupti_has_other_clock())
        return true;
    activity_kinds_leave_to_kineto();
    tracing.was_taken_over = true;
    cupti_tracing_abandon();
    recorder_note("GPU events are missing: a profiler in the job, such as torch.profiler, took "
                  "over CUPTI for good; it can share CUPTI only if it links libcupti and the probe "
                  "is in LD_PRELOAD");
    return false;
}

static int turn_on(struct error *err)
{
    int rc = tracing.is_on ? 0 : activity_kinds_enable(err);

    if (rc == 0 && tracing.driver_is_ready)
        activity_kinds_enable_unified();
    if (!tracing.is_on)
        tracing.delivered_ns = clock_now_ns();
    /* If a profiler has just had CUPTI, its gap already covers this. */
    if (!tracing.is_on && tracing.is_alive && !cupti_gap_is_open())
        cupti_gap_await_first_work(tracing.delivered_ns);
    tracing.is_on = rc == 0;
    return rc;
}

static void flush(enum cupti_flush how)
{
    int64_t delivered_ns = activity_buffers_flush(how);

    tracing.delivered_ns = MAX(tracing.delivered_ns, delivered_ns);
    cupti_gap_check_first_work(tracing.delivered_ns);
}

/* Forces a flush, since work in progress is not guaranteed to get its times once CUPTI is off. */
static void turn_off(enum cupti_flush how)
{
    tracing.is_on = false;
    activity_kinds_disable();
    flush(how);
    /* Calls from now on are not recorded, but their ids are known to exceed all those so far. */
    capture_note_call(clock_now_ns(), correlation_highest() + 1);
}

static void open_gap(int64_t from_ns)
{
    bool by_profiler = profiler.has_cupti || tracing.was_taken_over;

    cupti_gap_open(by_profiler ? GAP_OTHER_PROFILER : GAP_CUPTI_FAILED, from_ns);
    if (profiler.has_cupti)
        NOTE_ONCE("GPU events are missing while a profiler in the job, such as torch.profiler, "
                  "records them; they are in its own trace");
}

/* If a window is open or near, turns CUPTI on, or opens a gap if that is impossible. Returns
 * whether a window is open or near. */
static bool follow_windows(void)
{
    int64_t now_ns = clock_now_ns();
    bool is_near = capture_is_near(now_ns);
    struct error err;

    if (is_near && holds_cupti() && turn_on(&err) < 0) {
        cupti_tracing_abandon();
        recorder_note("no GPU events: %s", err.message);
    }
    if (is_near && (!tracing.is_alive || profiler.has_cupti))
        open_gap(tracing.is_on ? tracing.delivered_ns : now_ns);
    else
        cupti_gap_close();
    tracing.is_on = tracing.is_on && tracing.is_alive;
    return is_near;
}

static void follow_windows_for_job(void)
{
    KEEP_ERRNO;

    if (cupti_tracing_is_alive() && lock_within(JOB_WAIT_S)) {
        follow_windows();
        unlock();
    }
}

/* Runs on the job's thread, because its very next launch may belong to the window. */
static void on_window_near(void)
{
    /* turn_off_if_due() accesses these two in the opposite order, so at least one of the two
     * functions sees the other's change. */
    tracing.armings++;
    if (!tracing.is_on)
        follow_windows_for_job();
}

void cupti_tracing_driver_is_ready(void)
{
    tracing.driver_is_ready = true;
    follow_windows_for_job();
}

/* CUPTI's default thread id is derived from pthread_self(), but the other sources use gettid(). */
static int set_clock_and_threads(struct error *err)
{
    int rc = cupti_result_check(cupti.set_clock(read_clock),
                                "cuptiActivityRegisterTimestampCallback", err);

    if (rc == 0)
        rc = cupti_result_check(cupti.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM),
                                "cuptiSetThreadIdType", err);
    return rc;
}

int cupti_tracing_start(struct error *err)
{
    pthread_mutex_lock(&tracing.lock);
    int rc = set_clock_and_threads(err);

    if (rc == 0)
        rc = activity_buffers_start(err);
    if (rc == 0) {
        /* cuptiGetTimestamp is not guaranteed to use the registered clock, so test that first. */
        tracing.watches_clock = !cupti_has_other_clock();
        tracing.polled_ns = clock_now_ns();
        capture_set_listener(on_window_near);
        if (capture_is_near(tracing.polled_ns))
            rc = turn_on(err);
    }
    if (rc == 0)
        capture_set_gpu_delivered(tracing.polled_ns);
    tracing.is_alive = rc == 0;
    unlock();
    return rc;
}

static void yield_to_profiler(void)
{
    int64_t from_ns = clock_now_ns();

    if (tracing.is_on) {
        turn_off(FLUSH_DISCARD);
        from_ns = tracing.delivered_ns;
    } else {
        flush(FLUSH_DISCARD);
    }
    profiler.has_cupti = true;
    activity_buffers_divert(true);
    cupti.set_clock(profiler.clock ? profiler.clock : read_default_clock);
    if (capture_is_near(from_ns) || capture_is_near(clock_now_ns()))
        open_gap(from_ns);
}

static void resume_if_profiler_is_done(void)
{
    struct error err;

    if (!profiler.has_cupti || profiler.enabled_count || activity_buffers_owed_to_profiler())
        return;
    if (set_clock_and_threads(&err) < 0) {
        cupti_tracing_abandon();
        recorder_note("GPU events are missing: %s", err.message);
    }
    cupti_event_note_clock_change();
    activity_buffers_divert(false);
    profiler.has_cupti = false;
    follow_windows();
}

/* Turns CUPTI off once it has delivered all the work that was launched in the last window. */
static void turn_off_if_due(bool is_near)
{
    int64_t now_ns = clock_now_ns();
    uint64_t armings = tracing.armings;

    if (is_near || armings != tracing.armings_seen)
        tracing.unwanted_ns = 0;
    tracing.armings_seen = armings;
    if (is_near || !tracing.is_on)
        return;
    if (!tracing.unwanted_ns)
        tracing.unwanted_ns = now_ns;
    bool has_all = !late_work_resolve() && tracing.delivered_ns >= tracing.unwanted_ns;

    if (now_ns - tracing.unwanted_ns < (has_all ? LINGER_NS : LONGEST_LINGER_NS))
        return;
    tracing.is_on = false;
    if (tracing.armings == armings)
        turn_off(has_all ? FLUSH_DISCARD : FLUSH_OVERDUE);
    else
        tracing.is_on = true;
}

/* Records a gap if a timed window opened while CUPTI was still off. The agent announces a window in
 * advance, so this happens only if the agent or the process was delayed. */
static void notice_late_start(void)
{
    int64_t from_ns, until_ns;

    if (!capture_find_timed_window(tracing.polled_ns, clock_now_ns(), &from_ns, &until_ns))
        return;
    cupti_gap_record(GAP_LATE_START, from_ns, until_ns);
    NOTE_ONCE("GPU events are missing at the start of a capture: the process heard of it too late "
              "to turn CUPTI on; capture again, or use --keep-last in place of --paused");
}

static void fetch(void)
{
    const struct ring_header *ring = recorder_has_ring() ? recorder_borrow_ring() : NULL;
    uint32_t requests = ring ? LOAD_RELAXED(ring->gpu_flush_requests) : 0;
    bool is_asked = requests != tracing.flush_requests_seen;

    tracing.flush_requests_seen = requests;
    if (!is_asked && !buffer_pool_needs_flush()) {
        flush(FLUSH_ORDINARY);
        return;
    }
    flush(tracing.is_on ? FLUSH_OVERDUE : FLUSH_DISCARD);
    /* The records that lost their times will never come. A second flush moves delivered_ns past
     * them, so that the agent does not wait. */
    flush(FLUSH_ORDINARY);
}

bool cupti_tracing_poll(void)
{
    pthread_mutex_lock(&tracing.lock);
    bool was_off = !tracing.is_on && tracing.is_alive && !profiler.has_cupti;
    int64_t now_ns = clock_now_ns();

    if (holds_cupti()) {
        fetch();
    } else if (tracing.is_alive && profiler.has_cupti && !profiler.enabled_count) {
        cupti.flush(0);
        resume_if_profiler_is_done();
    }
    bool is_near = follow_windows();

    if (was_off)
        notice_late_start();
    tracing.polled_ns = now_ns;
    turn_off_if_due(is_near);
    bool is_on = tracing.is_on;

    /* Create the ring once CUPTI has a buffer, so that the agent knows of a process whose very
     * first kernel hangs. A launcher that only counts the GPUs still gets no ring. */
    if (buffer_pool_oldest_ns() < now_ns)
        recorder_borrow_ring();
    capture_set_gpu_delivered(is_on ? tracing.delivered_ns : now_ns);
    unlock();
    return is_on;
}

void cupti_tracing_fetch_all(void)
{
    if (!cupti_tracing_is_alive() || !lock_within(JOB_WAIT_S))
        return;
    if (holds_cupti())
        flush(tracing.is_on ? FLUSH_LAST : FLUSH_DISCARD);
    unlock();
}

void cupti_tracing_finish(void)
{
    pthread_mutex_lock(&tracing.lock);
    if (holds_cupti())
        flush(tracing.is_on ? FLUSH_LAST : FLUSH_DISCARD);
    if (tracing.is_on && !tracing.is_alive)
        open_gap(tracing.delivered_ns);
    cupti_gap_close();
    cupti_tracing_abandon();
    capture_set_gpu_delivered(0);
    unlock();
}

CUptiResult cupti_shared_enable(CUptiResult (*enable)(CUpti_ActivityKind), CUpti_ActivityKind kind)
{
    if ((unsigned)kind >= KINDS)
        return CUPTI_ERROR_INVALID_KIND;
    if (!lock_within(PROFILER_WAIT_S))
        return CUPTI_ERROR_UNKNOWN;
    if (holds_cupti())
        yield_to_profiler();
    CUptiResult result = enable(kind);

    if (result == CUPTI_SUCCESS && !profiler.enabled[kind]) {
        profiler.enabled[kind] = true;
        profiler.enabled_count++;
    }
    unlock();
    return result;
}

static CUptiResult disable_for_profiler(CUpti_ActivityKind kind)
{
    if ((unsigned)kind >= KINDS || !profiler.enabled[kind])
        return CUPTI_SUCCESS;
    profiler.enabled[kind] = false;
    profiler.enabled_count--;
    return cupti.disable(kind);
}

CUptiResult cupti_shared_disable(CUpti_ActivityKind kind)
{
    if (!lock_within(PROFILER_WAIT_S))
        return CUPTI_ERROR_UNKNOWN;
    CUptiResult result = disable_for_profiler(kind);

    unlock();
    return result;
}

CUptiResult cupti_shared_flush(uint32_t flags)
{
    if (!lock_within(PROFILER_WAIT_S))
        return CUPTI_ERROR_UNKNOWN;
    CUptiResult result = profiler.has_cupti ? cupti.flush(flags) : CUPTI_SUCCESS;

    resume_if_profiler_is_done();
    unlock();
    return result;
}

CUptiResult cupti_shared_set_clock(CUpti_TimestampCallbackFunc clock)
{
    if (!clock)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!lock_within(PROFILER_WAIT_S))
        return CUPTI_ERROR_UNKNOWN;
    CUptiResult result = profiler.has_cupti ? cupti.set_clock(clock) : CUPTI_SUCCESS;

    profiler.clock = clock;
    unlock();
    return result;
}

/* The real cuptiFinalize is never called, because it races with the job's threads. */
CUptiResult cupti_shared_finalize(void)
{
    if (!lock_within(PROFILER_WAIT_S))
        return CUPTI_ERROR_UNKNOWN;
    for (unsigned kind = 0; kind < KINDS; kind++)
        disable_for_profiler(kind);
    if (profiler.has_cupti)
        cupti.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    profiler.clock = NULL;
    resume_if_profiler_is_done();
    unlock();
    return CUPTI_SUCCESS;
}
