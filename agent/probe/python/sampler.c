#include "agent/probe/python/sampler.h"

#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/capture.h"
#include "agent/probe/python/interpreter.h"
#include "agent/probe/python/own_memory.h"
#include "agent/probe/python/thread_samples.h"
#include "agent/probe/sandbox.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"

#define PERIOD_NS (20 * NS_PER_MS)
#define PAUSED_PERIOD_NS (200 * NS_PER_MS)

/* The period is at least this many times the cost of a sample, which is 0.4% of a core. */
#define PERIODS_PER_COST 250

/* How long a fork, an exit or a sandbox waits for the thread to end. */
#define STOP_WAIT_NS (200 * NS_PER_MS)
#define STOP_POLL_NS (50 * NS_PER_US)

enum sampler_state {
    UNSTARTED,
    RUNNING,
    SUSPENDING, /* the thread is to end, and then sets SUSPENDED */
    SUSPENDED,
    FINISHED, /* the thread is to end its events and itself, and is never started again */
};

static struct {
    /* Sequentially consistent: a change hands the other modules' state from thread to thread. */
    _Atomic int state;
    _Atomic uint32_t thread; /* its id; 0 until it runs, and UINT32_MAX if there is none */
    _Atomic int failure;     /* an errno, or ENOTSUP for an unknown Python */
} sampler = {.thread = UINT32_MAX};

static bool change_state(int from, int to)
{
    return atomic_compare_exchange_strong(&sampler.state, &from, to);
}

/* Returns false once the thread is to end. */
static bool sleep_for(int64_t duration_ns)
{
    struct timespec timeout = {duration_ns / NS_PER_S, duration_ns % NS_PER_S};

    syscall(SYS_futex, &sampler.state, FUTEX_WAIT_PRIVATE, RUNNING, &timeout, NULL, 0);
    return atomic_load(&sampler.state) == RUNNING;
}

/* The period varies, so that it cannot fall into step with the job. */
static int64_t next_period_ns(int64_t cost_ns, int64_t now_ns)
{
    int64_t mean_ns = MAX(cost_ns * PERIODS_PER_COST, PERIOD_NS);

    if (!recorder_has_ring() || !capture_is_near(now_ns))
        mean_ns = MAX(mean_ns, PAUSED_PERIOD_NS);
    return mean_ns / 2 + (int64_t)(hash_pair((uint64_t)now_ns, 0) % (uint64_t)mean_ns);
}

static void sample_until_stopped(uint32_t self)
{
    int64_t used_ns = thread_samples_cpu_ns(self), cost_ns = 0, from_ns = 0;

    for (int64_t period_ns = PERIOD_NS; sleep_for(period_ns);) {
        int64_t now_ns = clock_now_ns(), before_ns = used_ns;

        if (!own_memory_is_open()) {
            recorder_note("Python stacks end early: the job closed the probe's file descriptor");
            atomic_store(&sampler.state, FINISHED);
            return;
        }
        bool is_recording = recorder_has_ring() && capture_is_on();

        if (recorder_has_ring())
            thread_samples_take(is_recording ? from_ns : 0, now_ns);
        from_ns = is_recording ? now_ns : 0;
        used_ns = thread_samples_cpu_ns(self);
        /* An average, so that the length of a sample does not depend on the stack before it. */
        cost_ns += (used_ns - before_ns - cost_ns) / 16;
        period_ns = next_period_ns(cost_ns, now_ns);
    }
}

static void *run(void *unused)
{
    uint32_t self = (uint32_t)syscall(SYS_gettid);

    (void)unused;
    STORE_RELAXED(sampler.thread, self);
    pthread_setname_np(pthread_self(), "clustertrace");
    while (!change_state(SUSPENDING, SUSPENDED)) {
        if (atomic_load(&sampler.state) == FINISHED) {
            thread_samples_finish(clock_now_ns());
            break;
        }
        sample_until_stopped(self);
    }
    return NULL;
}

static void give_up(int failure)
{
    STORE_RELAXED(sampler.failure, failure);
    STORE_RELAXED(sampler.thread, UINT32_MAX);
    atomic_store(&sampler.state, FINISHED);
}

/* A note would create a ring, which a launcher must not have, so it may have to wait for the
 * exit. */
static void note_failure(void)
{
    int failure = recorder_has_ring() ? EXCHANGE_RELAXED(sampler.failure, 0) : 0;

    if (failure == ENOTSUP)
        recorder_note("Python stacks are not recorded: that needs a usual build of CPython 3.8 to "
                      "3.14; set CLUSTERTRACE_STACKS=0 to silence this");
    else if (failure)
        recorder_note("Python stacks are not recorded: cannot start a thread that reads "
                      "/proc/self/mem (%s); set CLUSTERTRACE_STACKS=0 to silence this",
                      strerror(failure));
}

/* The thread starts with all signals blocked, so that it never receives one meant for the job. */
static void start_thread(void)
{
    sigset_t all, saved;
    pthread_t thread;

    STORE_RELAXED(sampler.thread, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int failure = pthread_create(&thread, NULL, run, NULL);

    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (failure)
        give_up(failure);
    else
        pthread_detach(thread);
}

/* Unlike pthread_join(), this waits until the kernel no longer counts the thread. */
static void await_end_of_thread(void)
{
    int64_t deadline_ns = clock_now_ns() + STOP_WAIT_NS;

    syscall(SYS_futex, &sampler.state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
    while (clock_now_ns() < deadline_ns) {
        uint32_t thread = LOAD_RELAXED(sampler.thread);

        if (thread == UINT32_MAX || (thread && thread_samples_cpu_ns(thread) < 0))
            return;
        nanosleep(&(struct timespec){.tv_nsec = STOP_POLL_NS}, NULL);
    }
}

/* Returns whether the sampler was running. */
static bool finish(void)
{
    KEEP_ERRNO;
    bool was_running = atomic_exchange(&sampler.state, FINISHED) == RUNNING;

    if (was_running)
        await_end_of_thread();
    return was_running;
}

static void on_seccomp_filter(void)
{
    if (finish() && recorder_has_ring())
        recorder_note("Python stacks end where the process entered a sandbox (seccomp)");
}

static void on_fork_in_child(void)
{
    KEEP_ERRNO;
    int state = atomic_load(&sampler.state);

    STORE_RELAXED(sampler.failure, 0);
    if (state == UNSTARTED || recorder_is_off())
        return;
    own_memory_close();
    thread_samples_forget();
    if (state != FINISHED)
        atomic_store(&sampler.state, UNSTARTED);
}

__attribute__((constructor)) static void watch_process(void)
{
    atomic_store(&sandbox_listener, on_seccomp_filter);
    pthread_atfork(NULL, NULL, on_fork_in_child);
}

__attribute__((destructor)) static void on_process_exit(void)
{
    finish();
    note_failure();
}

void clustertrace_probe_sample_stacks(const char *function, int line)
{
    KEEP_ERRNO;
    const char *wanted = getenv("CLUSTERTRACE_STACKS");

    if (recorder_is_off() || !getenv(RING_DIRECTORY_VARIABLE) || (wanted && !strcmp(wanted, "0")) ||
        !interpreter_is_present() || !change_state(UNSTARTED, RUNNING))
        return;
    int rc = own_memory_open();

    if (rc < 0)
        give_up(-rc);
    else if (!interpreter_attach(function, line))
        give_up(ENOTSUP);
    else
        start_thread();
    note_failure();
}

void clustertrace_probe_suspend_stacks(void)
{
    KEEP_ERRNO;

    if (change_state(RUNNING, SUSPENDING))
        await_end_of_thread();
}

void clustertrace_probe_resume_stacks(void)
{
    KEEP_ERRNO;

    if (!change_state(SUSPENDING, RUNNING) && change_state(SUSPENDED, RUNNING))
        start_thread();
}
