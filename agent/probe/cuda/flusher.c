#include "agent/probe/cuda/flusher.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent/probe/cuda/libraries/devices.h"
#include "agent/probe/cuda/tracing.h"
#include "base/clock.h"

#define PERIOD_NS (200 * NS_PER_MS)

/* The period while CUPTI is off. It is short because a capture is announced only 0.5 s ahead. */
#define IDLE_PERIOD_NS (100 * NS_PER_MS)

/* How long a stuck CUPTI may delay the job's exit. */
#define EXIT_WAIT_S 5

static struct {
    pthread_mutex_t lock; /* guards the next two flags; never held while calling CUPTI */
    pthread_cond_t changed;
    bool exiting;
    bool finished;
    bool has_thread;
    atomic_bool devices_due; /* relaxed: it guards no data */
} flusher = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void announce(bool *flag)
{
    pthread_mutex_lock(&flusher.lock);
    *flag = true;
    pthread_cond_broadcast(&flusher.changed);
    pthread_mutex_unlock(&flusher.lock);
}

/* Waits for the flag to be set. False on timeout. */
static bool wait_for(const bool *flag, int64_t timeout_ns)
{
    struct timespec until = clock_deadline(timeout_ns);
    int rc = 0;

    pthread_mutex_lock(&flusher.lock);
    while (!*flag && rc == 0)
        rc = pthread_cond_timedwait(&flusher.changed, &flusher.lock, &until);
    bool announced = *flag;
    pthread_mutex_unlock(&flusher.lock);
    return announced;
}

/* Asks the driver for the devices' UUIDs. CUPTI's own device records can be stuck behind a running
 * kernel while later buffers arrive, and their ids are not documented to follow
 * CUDA_VISIBLE_DEVICES, as the driver's do. */
static void name_devices_if_due(void)
{
    if (EXCHANGE_RELAXED(flusher.devices_due, false) && cupti_tracing_is_alive())
        cuda_device_ask_all(cuda_driver_borrow());
}

static void *run(void *unused)
{
    int64_t period_ns = IDLE_PERIOD_NS;

    (void)unused;
    pthread_setname_np(pthread_self(), "clustertrace");
    while (!wait_for(&flusher.exiting, period_ns)) {
        name_devices_if_due();
        period_ns = cupti_tracing_poll() ? PERIOD_NS : IDLE_PERIOD_NS;
    }
    name_devices_if_due();
    cupti_tracing_finish();
    announce(&flusher.finished);
    return NULL;
}

/* The background thread makes the last flush. That way no flush is in progress while the driver
 * shuts down, and the wait for it can time out. */
static void on_process_exit(void)
{
    KEEP_ERRNO;

    if (!cuda_driver_borrow())
        return;
    if (flusher.has_thread) {
        announce(&flusher.exiting);
        if (!wait_for(&flusher.finished, EXIT_WAIT_S * NS_PER_S))
            recorder_note("GPU events are missing: CUPTI did not hand over its last records within "
                          "%d s of the exit; check the GPU's health with nvidia-smi",
                          EXIT_WAIT_S);
    } else {
        cupti_tracing_finish();
    }
    cupti_tracing_abandon();
}

/* The thread starts with all signals blocked, so that it never receives one meant for the job. */
static int start_thread(void)
{
    sigset_t all, saved;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int rc = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (rc == 0)
        pthread_detach(thread);
    return -rc;
}

void cupti_flusher_start(void)
{
    pthread_condattr_t monotonic;

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&flusher.changed, &monotonic);
    pthread_condattr_destroy(&monotonic);

    int rc = start_thread();
    flusher.has_thread = rc == 0;
    if (rc < 0)
        recorder_note("GPU events may be late or missing: cannot start a thread to fetch them "
                      "(%s); raise the limit on threads (ulimit -u)",
                      strerror(-rc));
    if (atexit(on_process_exit) != 0)
        recorder_note("GPU events are missing: the process has no memory for the exit handler "
                      "that fetches the last ones; raise its limit");
}

void cupti_flusher_driver_is_ready(void)
{
    STORE_RELAXED(flusher.devices_due, true);
}
