#include "agent/probe/capture.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/step_name.h"

/* GPU events come late, so closed windows are remembered. */
#define OWN_WINDOWS 256

/* A kernel is looked for among the launches of so many. */
#define LAUNCH_WINDOWS 4

#define LOAD(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define STORE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

struct own_window {
    struct ring_window time;
    _Atomic int64_t first_launch, last_launch; /* correlation ids; 0 if there is none */
};

/* Until there is a ring, each event is looked at, and the first makes one. */
static _Atomic uint32_t always_armed = 1;

struct capture_gate capture_gate = {.open = true, .armed = &always_armed};

static struct {
    pthread_mutex_t lock; /* for opening and closing */
    struct own_window windows[OWN_WINDOWS];
    _Atomic uint64_t count;
    _Atomic int64_t ranges_open, unnumbered_steps;
    atomic_bool has_numbered_steps, has_drawn_timed;
    pid_t first_pid; /* a forked worker has another */
} own = {.lock = PTHREAD_MUTEX_INITIALIZER};

static const struct capture_choice *const choice = &capture_gate.choice;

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
    STORE(window->first_launch, 0);
    STORE(window->last_launch, 0);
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
    return !capture_choice_awaits_start(choice) && (choice->delay_ns || choice->duration_ns);
}

static void on_fork_in_child(void)
{
    pthread_mutex_init(&own.lock, NULL);
    STORE(capture_gate.armed, &always_armed);
}

__attribute__((constructor)) static void read_choice(void)
{
    struct error err;

    if (capture_choice_read(&capture_gate.choice, &err) < 0)
        log_warning("%s; all is recorded", err.message);
    if (choice->origin_ns <= 0)
        capture_gate.choice.origin_ns = clock_now_ns();
    for (const char *initial = STEP_NAME_INITIALS; choice->by_steps && *initial; initial++)
        capture_gate.initials[(uint8_t)*initial] = true;
    capture_gate.initials[(uint8_t)choice->range[0]] = choice->range[0];
    own.first_pid = getpid();
    pthread_atfork(NULL, NULL, on_fork_in_child);
    if (capture_choice_awaits_start(choice) || is_only_timed()) {
        STORE(capture_gate.selective, true);
        STORE(capture_gate.open, false);
    } else {
        open_window(0);
    }
}

/* A launcher or a shell has no ring, and nothing to say. */
__attribute__((destructor)) static void explain_silence(void)
{
    if (LOAD(own.count) || LOAD(capture_gate.armed) == &always_armed || getpid() != own.first_pid)
        return;
    if (choice->by_steps)
        recorder_note("the steps that --steps asks for never began; a step is a range named like "
                      "'step 9', and --pytorch marks them");
    else if (choice->range[0])
        recorder_note("the range '%s' of --capture-range never began", choice->range);
    else if (choice->by_cuda_profiler)
        recorder_note("cudaProfilerStart, which --capture-range waits for, was never called");
}

void capture_prepare_ring(struct ring_header *header)
{
    int64_t from_ns = choice->origin_ns + choice->delay_ns;

    header->keep_ns = choice->keep_ns;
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

void capture_start(void)
{
    pthread_mutex_lock(&own.lock);
    int64_t now_ns = clock_now_ns();

    if (!holds(latest_window(), now_ns) && now_ns >= choice->origin_ns + choice->delay_ns)
        open_window(now_ns);
    pthread_mutex_unlock(&own.lock);
}

void capture_stop(void)
{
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

/* Only CUPTI's thread comes here. */
static void note_launch(struct own_window *window, int64_t launch)
{
    if (!LOAD(window->first_launch) || launch < LOAD(window->first_launch))
        STORE(window->first_launch, launch);
    if (launch > LOAD(window->last_launch))
        STORE(window->last_launch, launch);
}

/* The GPU runs behind the CPU, so a step's last kernels begin after its window has closed. */
static bool was_launched_inside(uint64_t count, int64_t launch)
{
    for (uint64_t back = 1; back <= MIN(count, LAUNCH_WINDOWS); back++) {
        const struct own_window *window = &own.windows[(count - back) % OWN_WINDOWS];

        if (launch >= LOAD(window->first_launch) && launch <= LOAD(window->last_launch))
            return true;
    }
    return false;
}

static struct own_window *own_window_at(uint64_t count, int64_t time_ns)
{
    for (uint64_t back = 1; back <= MIN(count, OWN_WINDOWS); back++) {
        struct own_window *window = &own.windows[(count - back) % OWN_WINDOWS];

        if (holds(&window->time, time_ns))
            return window;
        if (time_ns >= LOAD(window->time.from_ns))
            break;
    }
    return NULL;
}

static bool ring_has_window_at(int64_t time_ns)
{
    static _Atomic uint32_t never_armed;
    struct ring_header *ring = recorder_borrow_ring();
    _Atomic uint32_t *armed = ring ? &ring->armed : &never_armed;

    /* Release: pairs with capture_may_be_on(), in threads that have not seen the ring. */
    if (LOAD(capture_gate.armed) != armed)
        atomic_store_explicit(&capture_gate.armed, armed, memory_order_release);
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

PROBE_APART bool capture_chooses(enum category category, int64_t start_ns,
                                 const struct fields *fields)
{
    uint64_t count = atomic_load_explicit(&own.count, memory_order_acquire);
    struct own_window *window = own_window_at(count, start_ns);
    int64_t launch = fields ? fields_get(fields, FIELD_CORRELATION, 0) : 0;
    bool is_call = category == CATEGORY_CUDA_RUNTIME || category == CATEGORY_CUDA_DRIVER;

    if (window && launch && is_call)
        note_launch(window, launch);
    if (window || (launch && !is_call && was_launched_inside(count, launch)))
        return true;
    notice_expiry(start_ns);
    return ring_has_window_at(start_ns);
}

bool capture_is_on(void)
{
    return capture_may_be_on() && capture_admits(CATEGORY_USER_ANNOTATION, clock_now_ns(), NULL);
}
