#include "agent/probe/capture.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/model/step_name.h"

/* GPU events come late, so closed windows are remembered. */
#define OWN_WINDOWS 256

#define LOAD(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define STORE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

/* The lowest and the highest correlation id of the calls in some time; both 0 if there is none. */
struct calls {
    _Atomic int64_t first, last;
};

struct own_window {
    struct ring_window time;
    struct calls inside, after; /* the second until the next window */
};

enum launch_place {
    LAUNCH_INSIDE,
    LAUNCH_OUTSIDE,
    LAUNCH_UNKNOWN,
};

struct capture_gate capture_gate = {.open = true};

static struct {
    pthread_mutex_t lock; /* for opening and closing */
    struct own_window windows[OWN_WINDOWS];
    _Atomic uint64_t count;
    _Atomic int64_t ranges_open, unnumbered_steps;
    struct calls before; /* the first window */
    atomic_bool has_numbered_steps, has_drawn_timed;
    atomic_bool first_step_is_next;
    _Atomic(void (*)(void)) listener;
    _Atomic int64_t gpu_delivered_ns;
    _Atomic pid_t gpu_pid; /* a forked child has no GPU work */
    pid_t first_pid;       /* a forked worker has another */
} own = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const struct capture_config *const choice = &capture_gate.choice;

static bool holds(const struct ring_window *window, int64_t time_ns)
{
    /* Acquire: pairs with the release of whoever fills a slot, which sets the end last. */
    return time_ns < atomic_load_explicit(&window->until_ns, memory_order_acquire) &&
           time_ns >= LOAD(window->from_ns);
}

static int64_t end_of_window(int64_t from_ns)
{
    return choice->duration_ns ? from_ns + choice->duration_ns : INT64_MAX;
}

static void open_window(int64_t from_ns)
{
    struct own_window *window = &own.windows[LOAD(own.count) % OWN_WINDOWS];

    STORE(window->time.until_ns, 0);
    STORE(window->time.from_ns, from_ns);
    STORE(window->inside.first, 0);
    STORE(window->inside.last, 0);
    STORE(window->after.first, 0);
    STORE(window->after.last, 0);
    atomic_store_explicit(&window->time.until_ns, end_of_window(from_ns), memory_order_release);
    /* Release: pairs with capture_chooses(). */
    atomic_fetch_add_explicit(&own.count, 1, memory_order_release);
    STORE(capture_gate.open, true);
}

static struct ring_window *latest_window(void)
{
    return &own.windows[(LOAD(own.count) - 1) % OWN_WINDOWS].time;
}

static bool is_only_timed(void)
{
    return !capture_config_awaits_start(choice) && (choice->delay_ns || choice->duration_ns);
}

static void on_fork_in_child(void)
{
    pthread_mutex_init(&own.lock, NULL);
}

__attribute__((constructor)) static void read_choice(void)
{
    struct error err;

    if (capture_config_read(&capture_gate.choice, &err) < 0)
        recorder_warn("%s; the defaults hold", err.message);
    if (choice->origin_ns <= 0)
        capture_gate.choice.origin_ns = clock_now_ns();
    for (const char *initial = STEP_NAME_INITIALS; choice->by_steps && *initial; initial++)
        capture_gate.initials[(uint8_t)*initial] = true;
    capture_gate.initials[(uint8_t)choice->range[0]] = choice->range[0];
    STORE(own.first_step_is_next, choice->by_steps && choice->first_step == 0);
    own.first_pid = getpid();
    pthread_atfork(NULL, NULL, on_fork_in_child);
    if (capture_config_awaits_start(choice) || is_only_timed()) {
        STORE(capture_gate.selective, true);
        STORE(capture_gate.open, false);
    } else {
        open_window(0);
    }
}

/* A launcher or a shell has no ring, and nothing to say. */
__attribute__((destructor)) static void explain_silence(void)
{
    if (LOAD(own.count) || !recorder_has_ring() || recorder_is_off() || getpid() != own.first_pid)
        return;
    if (choice->by_steps)
        recorder_note("the steps that --steps asks for never began; a step is a range named like "
                      "'step 9', and --pytorch marks them");
    else if (choice->range[0])
        recorder_note("the range '%s' of --capture-range never began", choice->range);
    else if (choice->by_cuda_profiler)
        recorder_note("cudaProfilerStart, which --capture-range waits for, was never called");
}

void capture_set_gpu_delivered(int64_t delivered_ns)
{
    struct ring_header *ring = recorder_has_ring() ? recorder_borrow_ring() : NULL;

    STORE(own.gpu_pid, getpid());
    STORE(own.gpu_delivered_ns, delivered_ns);
    /* Release: pairs with ring_reader_gpu_delivered_ns(), and follows the records it covers. */
    if (ring)
        atomic_store_explicit(&ring->gpu_delivered_ns, delivered_ns, memory_order_release);
}

void capture_prepare_ring(struct ring_header *header)
{
    int64_t from_ns = choice->origin_ns + choice->delay_ns;

    header->keep_ns = choice->keep_ns;
    if (LOAD(own.gpu_pid) == getpid())
        STORE(header->gpu_delivered_ns, LOAD(own.gpu_delivered_ns));
    if (!is_only_timed())
        return;
    STORE(header->windows[0].from_ns, from_ns);
    STORE(header->windows[0].until_ns, end_of_window(from_ns));
    STORE(header->armed, clock_now_ns() >= from_ns - RING_ARM_EARLY_NS);
}

/* So that a reader can tell a call that was not made from one that was not recorded. */
static void draw_window(int64_t from_ns, int64_t until_ns)
{
    static struct label name = LABEL_LASTING("capture");
    struct fields fields;

    fields.present = 0;
    fields_set(&fields, FIELD_THREAD, 0);
    recorder_slice(CATEGORY_TRACER, &name, MAX(from_ns, choice->origin_ns), until_ns, &fields);
}

/* Ends with the lock released. */
static void close_window(int64_t now_ns)
{
    struct ring_window *window = latest_window();
    int64_t from_ns = LOAD(window->from_ns), until_ns = MIN(LOAD(window->until_ns), now_ns);
    bool was_open = LOAD(capture_gate.open);

    STORE(window->until_ns, until_ns);
    STORE(capture_gate.selective, true);
    STORE(capture_gate.open, false);
    pthread_mutex_unlock(&own.lock);
    if (was_open && until_ns > from_ns)
        draw_window(from_ns, until_ns);
}

void capture_set_listener(void (*on_near)(void))
{
    atomic_store(&own.listener, on_near);
}

static void tell_listener(void)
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
    bool opens = !holds(latest_window(), now_ns) && now_ns >= choice->origin_ns + choice->delay_ns;

    if (opens)
        open_window(now_ns);
    pthread_mutex_unlock(&own.lock);
    if (opens)
        tell_listener();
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
        STORE(ring->reset_ns, clock_now_ns());
}

static bool take_step(int64_t number)
{
    if (number == choice->first_step ||
        (number > choice->first_step && number <= choice->last_step &&
         !(choice->duration_ns && LOAD(own.count))))
        capture_start();
    else if (LOAD(capture_gate.open) && (number < choice->first_step || number > choice->last_step))
        capture_stop();
    /* Only now, so that the window is near without a break. */
    STORE(own.first_step_is_next, number == choice->first_step - 1);
    if (number == choice->first_step - 1)
        tell_listener();
    return number == choice->last_step;
}

bool capture_step(int64_t number)
{
    STORE(own.has_numbered_steps, true);
    return choice->by_steps && take_step(number);
}

static bool enter_step(const char *name, struct fields *fields)
{
    int64_t number = step_name_number(name);

    if (number >= 0)
        return capture_step(number);
    if (number == STEP_NONE || LOAD(own.has_numbered_steps))
        return false;
    number = atomic_fetch_add_explicit(&own.unnumbered_steps, 1, memory_order_relaxed);
    fields_set(fields, FIELD_STEP, number);
    return take_step(number);
}

bool capture_enter_range(const char *name, const char *domain, struct fields *fields)
{
    if (choice->by_steps)
        return enter_step(name, fields);
    if (*name != *choice->range || strcmp(name, choice->range) != 0 ||
        (choice->domain[0] && strcmp(domain ? domain : "default", choice->domain) != 0))
        return false;
    atomic_fetch_add_explicit(&own.ranges_open, 1, memory_order_relaxed);
    capture_start();
    return true;
}

PROBE_APART void capture_leave_range(void)
{
    if (choice->by_steps ||
        atomic_fetch_sub_explicit(&own.ranges_open, 1, memory_order_relaxed) == 1)
        capture_stop();
}

/* Acquire: pairs with open_window(). */
static uint64_t window_count(void)
{
    return atomic_load_explicit(&own.count, memory_order_acquire);
}

/* From 1, the latest, to remembered(count). */
static struct own_window *window_back(uint64_t count, uint64_t back)
{
    return &own.windows[(count - back) % OWN_WINDOWS];
}

static uint64_t remembered(uint64_t count)
{
    return MIN(count, OWN_WINDOWS);
}

/* How far back the last window lies that had opened by then. Past those remembered if none had. */
static uint64_t find_opened(uint64_t count, int64_t time_ns)
{
    uint64_t back = 1;

    while (back <= remembered(count) && time_ns < LOAD(window_back(count, back)->time.from_ns))
        back++;
    return back;
}

static bool own_window_holds(int64_t time_ns)
{
    uint64_t count = window_count(), back = find_opened(count, time_ns);

    return back <= remembered(count) && holds(&window_back(count, back)->time, time_ns);
}

static void include_call(struct calls *calls, int64_t correlation)
{
    int64_t first = LOAD(calls->first), last = LOAD(calls->last);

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

static bool began_by(const struct calls *calls, int64_t correlation)
{
    int64_t first = LOAD(calls->first);

    return first && first <= correlation;
}

/* Of work that began outside the process's own windows. Its launch is placed by two calls that lie
 * on either side of it, with no edge of a window between them. Its own start can be the second. */
static enum launch_place place_launch(int64_t start_ns, int64_t correlation)
{
    uint64_t count = window_count(), latest = find_opened(count, start_ns);

    if (latest > remembered(count) || correlation <= 0)
        return LAUNCH_OUTSIDE;
    for (uint64_t back = latest; back <= remembered(count); back++) {
        const struct own_window *window = window_back(count, back);
        bool follows_first_call = began_by(&window->inside, correlation);

        if (follows_first_call && correlation <= LOAD(window->inside.last))
            return LAUNCH_INSIDE;
        if (began_by(&window->after, correlation))
            return back == latest || correlation <= LOAD(window->after.last) ? LAUNCH_OUTSIDE
                                                                             : LAUNCH_UNKNOWN;
        if (follows_first_call)
            return LAUNCH_UNKNOWN;
    }
    return correlation <= LOAD(own.before.last) ? LAUNCH_OUTSIDE : LAUNCH_UNKNOWN;
}

static bool ring_has_window_at(int64_t time_ns)
{
    struct ring_header *ring = recorder_borrow_ring();

    for (size_t i = 0; ring && i < RING_WINDOWS; i++) {
        if (holds(&ring->windows[i], time_ns))
            return true;
    }
    return false;
}

/* So that events are cheap again once --duration has closed a window. */
static void notice_expiry(int64_t time_ns)
{
    int64_t from_ns = choice->origin_ns + choice->delay_ns;

    if (is_only_timed() && time_ns >= end_of_window(from_ns) && !LOAD(own.has_drawn_timed) &&
        !atomic_exchange_explicit(&own.has_drawn_timed, true, memory_order_relaxed))
        draw_window(from_ns, end_of_window(from_ns));
    if (!choice->duration_ns || !LOAD(capture_gate.open) || pthread_mutex_trylock(&own.lock) != 0)
        return;
    if (time_ns >= LOAD(latest_window()->until_ns))
        close_window(time_ns);
    else
        pthread_mutex_unlock(&own.lock);
}

bool capture_needs_call(int64_t start_ns, int64_t correlation)
{
    return LOAD(capture_gate.selective) && !own_window_holds(start_ns) &&
           place_launch(start_ns, correlation) == LAUNCH_UNKNOWN && !ring_has_window_at(start_ns);
}

PROBE_APART bool capture_chooses(enum category category, int64_t start_ns,
                                 const struct fields *fields)
{
    bool is_gpu_work = category == CATEGORY_KERNEL || category == CATEGORY_GPU_MEMCPY ||
                       category == CATEGORY_GPU_MEMSET;

    /* What the probe says of itself may begin just before a window. */
    if (category == CATEGORY_TRACER || own_window_holds(start_ns))
        return true;
    if (is_gpu_work && fields &&
        place_launch(start_ns, fields_get(fields, FIELD_CORRELATION, 0)) != LAUNCH_OUTSIDE)
        return true;
    notice_expiry(start_ns);
    return ring_has_window_at(start_ns);
}

bool capture_find_timed_window(int64_t after_ns, int64_t before_ns, int64_t *from_ns,
                               int64_t *until_ns)
{
    struct ring_header *ring = LOAD(capture_gate.selective) ? recorder_borrow_ring() : NULL;

    for (size_t i = 0; ring && i < RING_WINDOWS; i++) {
        /* Acquire: as in holds(). */
        int64_t end_ns = atomic_load_explicit(&ring->windows[i].until_ns, memory_order_acquire);
        int64_t start_ns = LOAD(ring->windows[i].from_ns);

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
        first_ns = LOAD(window_back(count, next)->time.from_ns);
    while (capture_find_timed_window(after_ns, first_ns, &from_ns, &until_ns))
        first_ns = from_ns;
    return first_ns;
}

bool capture_is_near(int64_t now_ns)
{
    int64_t from_ns, until_ns;

    /* Not the time alone, since another thread may just have opened a window. */
    return (window_count() && now_ns < LOAD(latest_window()->until_ns)) ||
           LOAD(own.first_step_is_next) ||
           capture_find_timed_window(now_ns, now_ns + RING_ARM_EARLY_NS, &from_ns, &until_ns);
}

bool capture_is_on(void)
{
    return capture_may_be_on() && capture_admits(CATEGORY_USER_ANNOTATION, clock_now_ns(), NULL);
}
