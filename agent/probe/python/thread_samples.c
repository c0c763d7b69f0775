#include "agent/probe/python/thread_samples.h"

#include <unistd.h>

#include "agent/probe/python/stack_log.h"
#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/clock.h"

#define MAX_THREADS 64

/* A read fails if the thread returns from a function at the wrong moment. */
#define READ_ATTEMPTS 3

/* A background thread counts as asleep if it runs for less than one part in this many. */
#define ASLEEP_RATIO 10

static struct followed_thread {
    struct python_thread python; /* `state` is 0 in a free slot */
    bool is_main;
    int64_t cpu_ns; /* when its stack was last read */
} followed[MAX_THREADS];

/* By slot. Apart from `followed`, so that the pages of unused slots are never touched. */
static struct stack_log logs[MAX_THREADS];

int64_t thread_samples_cpu_ns(uint32_t thread)
{
    /* The kernel's encoding of a thread's CPU clock. pthread_getcpuclockid() would read the
     * thread's struct, which may have been freed. */
    clockid_t clock = (clockid_t)(~thread << 3 | 6);
    struct timespec used;

    return thread && clock_gettime(clock, &used) == 0 ? used.tv_sec * NS_PER_S + used.tv_nsec : -1;
}

static void release(size_t slot, int64_t now_ns)
{
    if (followed[slot].python.state)
        stack_log_finish(&logs[slot], now_ns);
    followed[slot].python.state = 0;
}

static void follow(const struct python_thread *python)
{
    uint32_t id = interpreter_thread_id(python);
    size_t slot = MAX_THREADS;

    for (size_t i = MAX_THREADS; id && i-- > 0;) {
        /* Until a new thread has started, its state may name the thread that created it. */
        if (followed[i].python.state && logs[i].thread == id)
            return;
        if (!followed[i].python.state)
            slot = i;
    }
    if (slot == MAX_THREADS)
        return;
    followed[slot] = (struct followed_thread){*python, .is_main = id == (uint32_t)getpid()};
    memset(&logs[slot], 0, sizeof(logs[slot]));
    logs[slot].thread = id;
}

static void update_list(int64_t now_ns)
{
    struct python_thread listed[MAX_THREADS];
    bool is_followed[MAX_THREADS] = {0};
    size_t count;

    if (!interpreter_list_threads(listed, MAX_THREADS, &count))
        return;
    for (size_t slot = 0; slot < MAX_THREADS; slot++) {
        size_t at = 0;

        while (at < count && memcmp(&listed[at], &followed[slot].python, sizeof(*listed)) != 0)
            at++;
        if (at < count)
            is_followed[at] = true;
        else
            release(slot, now_ns);
    }
    /* The oldest come last, and have the first claim. */
    while (count--) {
        if (!is_followed[count])
            follow(&listed[count]);
    }
}

static bool read_stack(size_t slot, int64_t now_ns)
{
    static struct python_stack stack;

    for (int i = 0; i < READ_ATTEMPTS; i++) {
        if (interpreter_read_stack(&followed[slot].python, &stack)) {
            stack_log_update(&logs[slot], &stack, now_ns);
            return true;
        }
    }
    return false;
}

static void sample(size_t slot, int64_t from_ns, int64_t now_ns)
{
    struct followed_thread *thread = &followed[slot];
    int64_t cpu_ns = thread_samples_cpu_ns(logs[slot].thread);
    int64_t ran_ns = cpu_ns - thread->cpu_ns;

    /* It has ended, and a new thread may have the same addresses. */
    if (cpu_ns < 0 && !thread->is_main) {
        release(slot, now_ns);
        return;
    }
    /* A thread that has not run has the same stack. */
    if ((ran_ns || cpu_ns <= 0) && !read_stack(slot, now_ns))
        return;
    thread->cpu_ns = cpu_ns;
    if (from_ns && (thread->is_main || ran_ns * ASLEEP_RATIO >= now_ns - from_ns))
        stack_log_add_sample(&logs[slot], from_ns, now_ns);
    stack_log_flush(&logs[slot], !from_ns, now_ns);
}

void thread_samples_take(int64_t from_ns, int64_t now_ns)
{
    update_list(now_ns);
    for (size_t slot = 0; slot < MAX_THREADS; slot++) {
        if (followed[slot].python.state)
            sample(slot, from_ns, now_ns);
    }
}

void thread_samples_finish(int64_t now_ns)
{
    for (size_t slot = 0; slot < MAX_THREADS; slot++)
        release(slot, now_ns);
}

void thread_samples_forget(void)
{
    memset(followed, 0, sizeof(followed));
}
