#include "agent/probe/process_ring.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "agent/probe/recorder.h"
#include "base/clock.h"

#define CREATION_STACK_BYTES (96 << 10)
#define CREATE_AGAIN_NS (20 * NS_PER_MS)

struct process_ring process_ring;
atomic_bool recorder_turned_off;

static struct process_ring *const process = &process_ring;

/* A signal handler must not wait for a lock that its own thread holds. */
static PROBE_THREAD_LOCAL bool holds_lock;

/* For kernels before 4.14 and gVisor, which lack MADV_WIPEONFORK. */
static void on_fork_in_child(void)
{
    memset(process, 0, sizeof(*process));
}

static void on_exit_call(int status, void *unused)
{
    (void)unused;
    if (process_ring_current())
        STORE_RELAXED(process_ring_current()->exit_status, status & 0xff);
}

__attribute__((destructor)) static void on_process_exit(void)
{
    /* One last try to create the ring, so that the events dropped for lack of one are reported. */
    if (LOAD_RELAXED(process->lost_meanwhile) && LOAD_RELAXED(process->create_at_ns) != INT64_MAX) {
        STORE_RELAXED(process->create_at_ns, 1);
        recorder_borrow_ring();
    }
    if (process_ring_current())
        STORE_RELAXED(process_ring_current()->exited, 1);
}

static void install_hooks(void)
{
    madvise(process, sizeof(*process), MADV_WIPEONFORK);
    pthread_atfork(NULL, NULL, on_fork_in_child);
    on_exit(on_exit_call, NULL);
}

bool process_ring_lock(struct thread_state *saved)
{
    static pthread_once_t hooks = PTHREAD_ONCE_INIT;

    if (holds_lock)
        return false;
    holds_lock = true;
    atomic_signal_fence(memory_order_seq_cst);
    saved->error = errno;
    /* A thread that was cancelled in one of our system calls would never release the lock. */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved->cancel_state);
    /* Must precede the first locking, or a child forked meanwhile would inherit a held lock. */
    pthread_once(&hooks, install_hooks);
    pthread_mutex_lock(&process->lock);
    return true;
}

void process_ring_unlock(const struct thread_state *saved)
{
    pthread_mutex_unlock(&process->lock);
    pthread_setcancelstate(saved->cancel_state, NULL);
    errno = saved->error;
    atomic_signal_fence(memory_order_seq_cst);
    holds_lock = false;
}

PROBE_APART void process_ring_count_lost(uint64_t events, int64_t time_ns)
{
    struct ring_header *ring = process_ring_current();

    if (!ring) {
        ADD_RELAXED(process->lost_meanwhile, events);
        return;
    }
    if (!LOAD_RELAXED(ring->lost_from_ns))
        STORE_RELAXED(ring->lost_from_ns, time_ns);
    STORE_RELAXED(ring->lost_until_ns, time_ns);
    /* Release: the agent acquires the count, and then sees the times that go with it. */
    atomic_fetch_add_explicit(&ring->lost, events, memory_order_release);
}

static void warn_of_no_ring(int cause)
{
    if (cause == EDQUOT || cause == ENOSPC)
        recorder_warn("some processes are not traced: rings may take only a quarter of the free "
                      "shared memory; enlarge /dev/shm, or run 'gpuagent --recover' if killed jobs "
                      "have left rings there");
    else
        recorder_warn("a process of %s is not traced: cannot create its ring in %s: %s",
                      program_invocation_short_name, getenv(RING_DIRECTORY_VARIABLE),
                      strerror(cause));
}

/* Call with the lock held. */
static void create_ring(void)
{
    static _Atomic uint32_t generations;
    int rc = ring_file_create(&process->file);

    /* Both the directory and gpuagent are gone, and will not return for this trace. */
    if (rc == -ENOENT) {
        if (getenv(RING_DIRECTORY_VARIABLE) && getenv(RING_LAUNCH_VARIABLE))
            recorder_warn("a process of %s is not traced: %s does not exist; the trace has ended, "
                          "or the process is in a container of its own",
                          program_invocation_short_name, getenv(RING_DIRECTORY_VARIABLE));
        STORE_RELAXED(process->create_at_ns, INT64_MAX);
        return;
    }
    if (rc < 0) {
        /* EAGAIN needs no warning: gpuagent is only busy receiving other rings. */
        if (!LOAD_RELAXED(process->create_at_ns) && rc != -EAGAIN)
            warn_of_no_ring(-rc);
        STORE_RELAXED(process->create_at_ns, clock_now_ns() + CREATE_AGAIN_NS);
        return;
    }
    STORE_RELAXED(process->generation, ADD_RELAXED(generations, 1) + 1);
    atomic_store_explicit(&process->ring, process->file.header, memory_order_release);
    uint64_t lost = EXCHANGE_RELAXED(process->lost_meanwhile, 0);

    if (lost)
        process_ring_count_lost(lost, clock_now_ns());
}

/* Call with the lock held. Creating a ring takes about 25 KiB of stack, which a small thread, a
 * fiber or a signal handler may not have, so it runs on a stack of ours. swapcontext() is avoided
 * because it makes AddressSanitizer print a warning in the job. */
static void create_ring_on_own_stack(void)
{
    static char stack[CREATION_STACK_BYTES];
    static ucontext_t caller, creator;
    volatile bool has_run = false;

    getcontext(&caller);
    if (has_run)
        return;
    has_run = true;
    getcontext(&creator);
    creator.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
    creator.uc_link = &caller;
    /* The job's signal handlers must not run on our stack. */
    sigfillset(&creator.uc_sigmask);
    makecontext(&creator, create_ring, 0);
    setcontext(&creator);
}

static bool ring_is_due(void)
{
    return !process_ring_current() && clock_now_ns() >= LOAD_RELAXED(process->create_at_ns);
}

PROBE_APART struct ring_header *recorder_borrow_ring(void)
{
    struct thread_state saved;

    if (recorder_is_off())
        return NULL;
    if (ring_is_due() && process_ring_lock(&saved)) {
        if (ring_is_due())
            create_ring_on_own_stack();
        process_ring_unlock(&saved);
    }
    return process_ring_current();
}
