#include "agent/probe/capture.h"

#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/model/step_name.h"

/* How many windows are remembered. GPU events arrive late, after their window may have closed. */
#define OWN_WINDOWS 256

/* The lowest and highest correlation id of the CUDA calls in a span of time; both 0 without any. */
struct id_range {
    _Atomic int64_t first, last;
};

struct own_window {
    struct ring_window time;
    struct id_range inside, after; /* `after` covers the time until the next window */
};

enum launch_place {
    LAUNCH_INSIDE,
    LAUNCH_OUTSIDE,
    LAUNCH_UNKNOWN,
};

struct capture_gate capture_gate = {.open = true};

static struct {
    pthread_mutex_t lock; /* taken to open or close a window */
    struct own_window windows[OWN_WINDOWS];
    _Atomic uint64_t count;
    _Atomic int64_t ranges_open, unnumbered_steps;
    struct id_range before; /* calls before the first window */
    atomic_bool has_numbered_steps, has_step_ranges, has_recorded_timed;
    atomic_bool first_step_is_next;
    _Atomic(void (*)(void)) listener;
    _Atomic int64_t gpu_delivered_ns;
    _Atomic pid_t gpu_pid; /* who set that; a forked child has no GPU work */
    pid_t first_pid;       /* the process that loaded the probe, not a forked worker */
} own = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const struct capture_config *const config = &capture_gate.config;

static bool holds(const struct ring_window *window, int64_t time_ns)
{
    /* Acquire: pairs with the release of until_ns, which whoever fills the slot sets last. */
    return time_ns < atomic_load_explicit(&window->until_ns, memory_order_acquire) &&
           time_ns >= LOAD_RELAXED(window->from_ns);
}

static int64_t end_of_window(int64_t from_ns)
{
    return config->duration_ns ? from_ns + config->duration_ns : INT64_MAX;
}

static void open_window(int64_t from_ns)
{
    struct own_window *window = &own.windows[LOAD_RELAXED(own.count) % OWN_WINDOWS];

    STORE_RELAXED(window->time.until_ns, 0);
    STORE_RELAXED(window->time.from_ns, from_ns);
    STORE_RELAXED(window->inside.first, 0);
    STORE_RELAXED(window->inside.last, 0);
    STORE_RELAXED(window->after.first, 0);
    STORE_RELAXED(window->after.last, 0);
    atomic_store_explicit(&window->time.until_ns, end_of_window(from_ns), memory_order_release);
    /* Release: pairs with the acquire in window_count(). */
    atomic_fetch_add_explicit(&own.count, 1, memory_order_release);
    STORE_RELAXED(capture_gate.open, true);
}

static struct ring_window *latest_window(void)
{
    return &own.windows[(LOAD_RELAXED(own.count) - 1) % OWN_WINDOWS].time;
}

/* Whether --delay and --duration alone decide when to record. */
static bool is_only_timed(void)
{
    return !capture_config_awaits_start(config) && (config->delay_ns || config->duration_ns);
}

static void on_fork_in_child(void)
{
    pthread_mutex_init(&own.lock, NULL);
}

__attribute__((constructor)) static void read_config(void)
{
    struct error err;

    if (capture_config_read(&capture_gate.config, &err) < 0)
        recorder_warn("%s; the defaults hold", err.message);
    if (config->origin_ns <= 0)
        capture_gate.config.origin_ns = clock_now_ns();
    for (const char *initial = STEP_NAME_INITIALS; config->by_steps && *initial; initial++)
        capture_gate.initials[(uint8_t)*initial] = true;
    capture_gate.initials[(uint8_t)config->range[0]] = config->range[0];
    STORE_RELAXED(own.first_step_is_next, config->by_steps && config->first_step == 0);
    own.first_pid = getpid();
    pthread_atfork(NULL, NULL, on_fork_in_child);
    if (capture_config_awaits_start(config) || is_only_timed()) {
        STORE_RELAXED(capture_gate.selective, true);
        STORE_RELAXED(capture_gate.open, false);
    } else {
        open_window(0);
    }
}

/* Explains an empty trace: the step or range that was to start the recording never came. Launchers
 * and shells have no ring, and so stay silent. */
__attribute__((destructor)) static void note_if_never_started(void)
{
    if (LOAD_RELAXED(own.count) || !recorder_has_ring() || recorder_is_off() ||
        getpid() != own.first_pid)
        return;
    if (config->by_steps)
        recorder_note("the steps that --steps asks for never began; a step is a range named like "
                      "'step 9', and --pytorch marks them");
    else if (config->range[0])
        recorder_note("the range '%s' of --capture-range never began", config->range);
    else if (config->by_cuda_profiler)
        recorder_note("cudaProfilerStart, which --capture-range waits for, was never called");
}

void capture_set_gpu_delivered(int64_t delivered_ns)
{
    struct ring_header *ring = recorder_has_ring() ? recorder_borrow_ring() : NULL;

    STORE_RELAXED(own.gpu_pid, getpid());
    STORE_RELAXED(own.gpu_delivered_ns, delivered_ns);
    /* Release: pairs with ring_reader_gpu_delivered_ns(), so that the agent sees the records up to
     * this time. */
    if (ring)
        atomic_store_explicit(&ring->gpu_delivered_ns, delivered_ns, memory_order_release);
}

void capture_prepare_ring(struct ring_header *header)
{
    int64_t from_ns = config->origin_ns + config->delay_ns;

    header->keep_ns = config->keep_ns;
    if (LOAD_RELAXED(own.gpu_pid) == getpid())
        STORE_RELAXED(header->gpu_delivered_ns, LOAD_RELAXED(own.gpu_delivered_ns));
    if (!is_only_timed())
        return;
    STORE_RELAXED(header->windows[0].from_ns, from_ns);
    STORE_RELAXED(header->windows[0].until_ns, end_of_window(from_ns));
    STORE_RELAXED(header->armed, clock_now_ns() >= from_ns - RING_ARM_EARLY_NS);
}

/* Puts the window itself into the trace, so that a reader can tell a call that never happened from
 * one that was not recorded. */
static void record_window(int64_t from_ns, int64_t until_ns)
{
    static struct label name = LABEL_LASTING("capture");
    struct fields fields;

    fields_start(&fields, FIELD_THREAD, 0);
    recorder_slice(CATEGORY_TRACER, &name, MAX(from_ns, config->origin_ns), until_ns, &fields);
}

/* Call with the lock held. Releases it. */
static void close_window(int64_t now_ns)
{
    struct ring_window *window = latest_window();
    int64_t from_ns = LOAD_RELAXED(window->from_ns),
            until_ns = MIN(LOAD_RELAXED(window->until_ns), now_ns);
    bool was_open = LOAD_RELAXED(capture_gate.open);

    STORE_RELAXED(window->until_ns, until_ns);
    STORE_RELAXED(capture_gate.selective, true);
    STORE_RELAXED(capture_gate.open, false);
    pthread_mutex_unlock(&own.lock);
    if (was_open && until_ns > from_ns)
        record_window(from_ns, until_ns);
}

void capture_set_listener(void (*on_near)(void))
{
    atomic_store(&own.listener, on_near);
}

static void notify_listener(void)
{
    void (*on_near)(void) = atomic_load(&own.listener);

    if (on_near)
        on_near();
}

void capture_start(void)
{
    if (recorder_is_off())
        return;
    pthread_mutex_lock(&own.lock);
    int64_t now_ns = clock_now_ns();
    bool opens = !holds(latest_window(), now_ns) && now_ns >= config->origin_ns + config->delay_ns;

    if (opens)
        open_window(now_ns);
    pthread_mutex_unlock(&own.lock);
    if (opens)
        notify_listener();
}

void capture_stop(void)
{
    if (recorder_is_off())
        return;
    pthread_mutex_lock(&own.lock);
    close_window(clock_now_ns());
}

void capture_reset(void)
{
    struct ring_header *ring = recorder_borrow_ring();

    if (ring)
        STORE_RELAXED(ring->reset_ns, clock_now_ns());
}

/* Opens or closes the window of --steps. Returns whether this is its last step. */
static bool take_step(int64_t number)
{
    if (number == config->first_step ||
        (number > config->first_step && number <= config->last_step &&
         !(config->duration_ns && LOAD_RELAXED(own.count))))
        capture_start();
    else if (LOAD_RELAXED(capture_gate.open) &&
             (number < config->first_step || number > config->last_step))
        capture_stop();
    /* Cleared only after the window has opened, so that capture_is_near() is true throughout. */
    STORE_RELAXED(own.first_step_is_next, number == config->first_step - 1);
    if (number == config->first_step - 1)
        notify_listener();
    return number == config->last_step;
}

bool capture_step(int64_t number)
{
    STORE_RELAXED(own.has_numbered_steps, true);
    return config->by_steps && take_step(number);
}

bool capture_has_step_ranges(void)
{
    return LOAD_RELAXED(own.has_step_ranges);
}

/* Ranges named just "step" are counted here, unless the program also numbers its steps. */
static bool enter_step(const char *name, struct fields *fields)
{
    int64_t number = step_name_number(name);

    if (number != STEP_NONE)
        STORE_RELAXED(own.has_step_ranges, true);
    if (number >= 0)
        return capture_step(number);
    if (number == STEP_NONE || LOAD_RELAXED(own.has_numbered_steps))
        return false;
    number = ADD_RELAXED(own.unnumbered_steps, 1);
    fields_set(fields, FIELD_STEP, number);
    return take_step(number);
}

bool capture_enter_range(const char *name, const char *domain, struct fields *fields)
{
    if (config->by_steps)
        return enter_step(name, fields);
    if (*name != *config->range || strcmp(name, config->range) != 0 ||
        (config->domain[0] && strcmp(domain ? domain : "default", config->domain) != 0))
        return false;
    ADD_RELAXED(own.ranges_open, 1);
    capture_start();
    return true;
}

PROBE_APART void capture_leave_range(void)
{
    if (config->by_steps ||
        atomic_fetch_sub_explicit(&own.ranges_open, 1, memory_order_relaxed) == 1)
        capture_stop();
}

/* Acquire: pairs with open_window(). */
static uint64_t window_count(void)
{
    return atomic_load_explicit(&own.count, memory_order_acquire);
}

/* Counts back from the latest window, which is 1. `back` is at most remembered(count). */
static struct own_window *window_back(uint64_t count, uint64_t back)
{
    return &own.windows[(count - back) % OWN_WINDOWS];
}

static uint64_t remembered(uint64_t count)
{
    return MIN(count, OWN_WINDOWS);
}

/* Finds the last window that had opened by this time, as a `back` for window_back(). The result
 * exceeds remembered(count) if there is none. */
static uint64_t find_opened(uint64_t count, int64_t time_ns)
{
    uint64_t back = 1;

    while (back <= remembered(count) &&
           time_ns < LOAD_RELAXED(window_back(count, back)->time.from_ns))
        back++;
    return back;
}

static bool own_window_holds(int64_t time_ns)
{
    uint64_t count = window_count(), back = find_opened(count, time_ns);

    return back <= remembered(count) && holds(&window_back(count, back)->time, time_ns);
}

static void include_call(struct id_range *calls, int64_t correlation)
{
    int64_t first = LOAD_RELAXED(calls->first), last = LOAD_RELAXED(calls->last);

    while (correlation > last && !atomic_compare_exchange_weak(&calls->last, &last, correlation))
        continue;
    while ((!first || correlation < first) &&
           !atomic_compare_exchange_weak(&calls->first, &first, correlation))
        continue;
}

void capture_note_call(int64_t start_ns, int64_t correlation)
{
    uint64_t count = window_count(), back = find_opened(count, start_ns);
    struct own_window *window = window_back(count, back);

    if (back > remembered(count))
        include_call(&own.before, correlation);
    else if (holds(&window->time, start_ns))
        include_call(&window->inside, correlation);
    else
        include_call(&window->after, correlation);
}

static bool began_by(const struct id_range *calls, int64_t correlation)
{
    int64_t first = LOAD_RELAXED(calls->first);

    return first && first <= correlation;
}

/* Decides whether GPU work that started outside the process's own windows was launched inside one.
 * The answer is certain once two known calls have ids on either side of the launch's, with no edge
 * of a window between them. The work's own start time can stand in for the later call. */
static enum launch_place place_launch(int64_t start_ns, int64_t correlation)
{
    uint64_t count = window_count(), latest = find_opened(count, start_ns);

    if (latest > remembered(count) || correlation <= 0)
        return LAUNCH_OUTSIDE;
    for (uint64_t back = latest; back <= remembered(count); back++) {
        const struct own_window *window = window_back(count, back);
        bool follows_first_call = began_by(&window->inside, correlation);

        if (follows_first_call && correlation <= LOAD_RELAXED(window->inside.last))
            return LAUNCH_INSIDE;
        if (began_by(&window->after, correlation))
            return back == latest || correlation <= LOAD_RELAXED(window->after.last)
                       ? LAUNCH_OUTSIDE
                       : LAUNCH_UNKNOWN;
        if (follows_first_call)
            return LAUNCH_UNKNOWN;
    }
    return correlation <= LOAD_RELAXED(own.before.last) ? LAUNCH_OUTSIDE : LAUNCH_UNKNOWN;
}

static const struct ring_window *timed_window_at(int64_t time_ns)
{
    struct ring_header *ring = recorder_borrow_ring();

    for (size_t i = 0; ring && i < RING_WINDOWS; i++) {
        if (holds(&ring->windows[i], time_ns))
            return &ring->windows[i];
    }
    return NULL;
}

int64_t capture_opened_ns(int64_t time_ns)
{
    const struct ring_window *window = recorder_may_be_armed() ? timed_window_at(time_ns) : NULL;

    if (!window && window_count() && holds(latest_window(), time_ns))
        window = latest_window();
    return window ? LOAD_RELAXED(window->from_ns) : 0;
}

/* Closes and records a window whose --duration has run out, so that later events take the fast path
 * again. */
static void notice_expiry(int64_t time_ns)
{
    int64_t from_ns = config->origin_ns + config->delay_ns;

    if (is_only_timed() && time_ns >= end_of_window(from_ns) &&
        !LOAD_RELAXED(own.has_recorded_timed) && !EXCHANGE_RELAXED(own.has_recorded_timed, true))
        record_window(from_ns, end_of_window(from_ns));
    if (!config->duration_ns || !LOAD_RELAXED(capture_gate.open) ||
        pthread_mutex_trylock(&own.lock) != 0)
        return;
    if (time_ns >= LOAD_RELAXED(latest_window()->until_ns))
        close_window(time_ns);
    else
        pthread_mutex_unlock(&own.lock);
}

bool capture_needs_call(int64_t start_ns, int64_t correlation)
{
    return LOAD_RELAXED(capture_gate.selective) && !own_window_holds(start_ns) &&
           place_launch(start_ns, correlation) == LAUNCH_UNKNOWN && !timed_window_at(start_ns);
}

PROBE_APART bool capture_window_admits(enum category category, int64_t start_ns,
                                       const struct fields *fields)
{
    bool is_gpu_work = category == CATEGORY_KERNEL || category == CATEGORY_GPU_MEMCPY ||
                       category == CATEGORY_GPU_MEMSET;

    /* The probe's own events are always kept, since they may begin just before a window. So
     * are the stacks that a hang would leave. */
    if (category == CATEGORY_TRACER || category == CATEGORY_PYTHON_STACK ||
        own_window_holds(start_ns))
        return true;
    if (is_gpu_work && fields &&
        place_launch(start_ns, fields_get(fields, FIELD_CORRELATION, 0)) != LAUNCH_OUTSIDE)
        return true;
    notice_expiry(start_ns);
    return timed_window_at(start_ns);
}

bool capture_find_timed_window(int64_t after_ns, int64_t before_ns, int64_t *from_ns,
                               int64_t *until_ns)
{
    struct ring_header *ring = LOAD_RELAXED(capture_gate.selective) ? recorder_borrow_ring() : NULL;

    for (size_t i = 0; ring && i < RING_WINDOWS; i++) {
        /* Acquire: as in holds(). */
        int64_t end_ns = atomic_load_explicit(&ring->windows[i].until_ns, memory_order_acquire);
        int64_t start_ns = LOAD_RELAXED(ring->windows[i].from_ns);

        *from_ns = MAX(start_ns, after_ns);
        *until_ns = MIN(end_ns, before_ns);
        if (*from_ns < *until_ns)
            return true;
    }
    return false;
}

int64_t capture_first_recorded_ns(int64_t after_ns)
{
    uint64_t count = window_count(), next = find_opened(count, after_ns) - 1;
    int64_t first_ns = INT64_MAX, from_ns, until_ns;

    if (own_window_holds(after_ns))
        return after_ns;
    if (next > 0)
        first_ns = LOAD_RELAXED(window_back(count, next)->time.from_ns);
    while (capture_find_timed_window(after_ns, first_ns, &from_ns, &until_ns))
        first_ns = from_ns;
    return first_ns;
}

bool capture_is_near(int64_t now_ns)
{
    int64_t from_ns, until_ns;

    /* Tests only the window's end, since another thread may have opened it after `now_ns` was
     * read. */
    return (window_count() && now_ns < LOAD_RELAXED(latest_window()->until_ns)) ||
           LOAD_RELAXED(own.first_step_is_next) ||
           capture_find_timed_window(now_ns, now_ns + RING_ARM_EARLY_NS, &from_ns, &until_ns);
}

bool capture_is_on(void)
{
    return capture_may_be_on() && capture_admits(CATEGORY_USER_ANNOTATION, clock_now_ns(), NULL);
}
