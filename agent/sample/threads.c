#include "agent/sample/threads.h"

#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/string_table.h"
#include "base/text.h"

/* 4 MB, and about 20 s of a node with eight busy GPUs. */
#define MAX_WAITING_SAMPLES 32768
#define MAX_NOTES 64
#define NOTE_BYTES 512

/* Enough for a healthy thread to finish its round. */
#define DISMISS_WAIT_NS (100 * NS_PER_MS)

struct queued_sample {
    char name[SAMPLE_NAME_BYTES];
    int64_t time_ns;
    double value;
};

struct sampler {
    struct sampler_threads *pool;
    struct sampler *next;
    sampler_thread_fn *run;
    unsigned argument;
    int64_t round_ns;   /* when the current round was due, on CLOCK_MONOTONIC */
    int64_t overdue_ns; /* the watchdog's deadline, or 0; under the lock, like its note */
    char overdue_note[NOTE_BYTES];
};

struct sampler_threads {
    int64_t period_ns;
    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t changed;
    struct sampler *workers;
    int users; /* the running workers, and the owner */
    bool dismissed;
    ARRAY(struct queued_sample) waiting;
    struct string_table notes;
    size_t notes_collected;
    struct job_pids pids;
};

void job_pids_add(struct job_pids *pids, int pid)
{
    for (size_t i = 0; i < pids->count; i++) {
        if (pids->items[i] == pid)
            return;
    }
    if (pids->count < ARRAY_LEN(pids->items))
        pids->items[pids->count++] = pid;
}

/* Condition variables cannot wait on the raw clock. */
static int64_t monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return clock_timespec_ns(now);
}

/* False once the deadline has passed. */
static bool await_change(struct sampler_threads *pool, int64_t deadline_ns)
{
    struct timespec deadline = {deadline_ns / NS_PER_S, deadline_ns % NS_PER_S};

    return pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &deadline) == 0;
}

struct sampler_threads *sampler_threads_create(int64_t period_ns)
{
    struct sampler_threads *pool = calloc(1, sizeof(*pool));

    if (!pool)
        return NULL;
    pool->period_ns = period_ns;
    pool->users = 1;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    return pool;
}

static void unlock_and_leave(struct sampler_threads *pool)
{
    bool last = --pool->users == 0;

    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    if (!last)
        return;
    for (struct sampler *worker = pool->workers, *next; worker; worker = next) {
        next = worker->next;
        free(worker);
    }
    free(pool->waiting.items);
    string_table_free(&pool->notes);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void sampler_threads_stop(struct sampler_threads *pool)
{
    int64_t deadline_ns = monotonic_ns() + DISMISS_WAIT_NS;

    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->dismissed = true;
    pthread_cond_broadcast(&pool->changed);
    while (pool->users > 1 && await_change(pool, deadline_ns))
        continue;
    unlock_and_leave(pool);
}

static void *work(void *context)
{
    struct sampler *worker = context;

    worker->run(worker, worker->argument);
    pthread_mutex_lock(&worker->pool->lock);
    worker->overdue_ns = 0;
    unlock_and_leave(worker->pool);
    return NULL;
}

static bool start_thread(struct sampler *worker)
{
    sigset_t all, before;
    pthread_t thread;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(&thread, NULL, work, worker) == 0;

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

bool sampler_threads_add(struct sampler_threads *pool, sampler_thread_fn *run, unsigned argument)
{
    struct sampler *worker = malloc(sizeof(*worker));

    if (!worker)
        return false;
    pthread_mutex_lock(&pool->lock);
    *worker = (struct sampler){pool, pool->workers, run, argument, monotonic_ns(), 0, ""};
    pool->workers = worker;

    bool started = pool->dismissed || (start_thread(worker) && ++pool->users);
    pthread_mutex_unlock(&pool->lock);
    return started;
}

static void add_note(struct sampler_threads *pool, const char *text)
{
    if (pool->notes.offsets.count < MAX_NOTES)
        string_table_add_string(&pool->notes, text);
}

static bool take_note(struct sampler_threads *pool, char text[NOTE_BYTES])
{
    pthread_mutex_lock(&pool->lock);
    bool any = pool->notes_collected < pool->notes.offsets.count;

    if (any)
        text_copy(text, NOTE_BYTES, string_table_get(&pool->notes, ++pool->notes_collected));
    pthread_mutex_unlock(&pool->lock);
    return any;
}

void sampler_threads_collect(struct sampler_threads *pool, const struct sample_sink *sink)
{
    int64_t now_ns = monotonic_ns();
    char note[NOTE_BYTES];

    pthread_mutex_lock(&pool->lock);
    __typeof__(pool->waiting) taken = pool->waiting;

    memset(&pool->waiting, 0, sizeof(pool->waiting));
    for (const struct sampler *worker = pool->workers; worker; worker = worker->next) {
        if (worker->overdue_ns && now_ns > worker->overdue_ns)
            add_note(pool, worker->overdue_note);
    }
    pthread_mutex_unlock(&pool->lock);

    for (size_t i = 0; i < taken.count; i++) {
        const struct queued_sample *sample = &taken.items[i];

        sink->on_sample(sink->context, sample->name, sample->time_ns, sample->value);
    }
    free(taken.items);
    while (take_note(pool, note))
        sink->on_note(sink->context, note);
}

void sampler_threads_set_pids(struct sampler_threads *pool, const struct job_pids *pids)
{
    pthread_mutex_lock(&pool->lock);
    pool->pids = *pids;
    pthread_mutex_unlock(&pool->lock);
}

bool worker_update_pids(struct sampler *worker, struct job_pids *pids)
{
    struct sampler_threads *pool = worker->pool;

    pthread_mutex_lock(&pool->lock);
    bool changed = pids->count != pool->pids.count ||
                   memcmp(pids->items, pool->pids.items, pids->count * sizeof(*pids->items)) != 0;

    *pids = pool->pids;
    pthread_mutex_unlock(&pool->lock);
    return changed;
}

struct sampler_threads *worker_pool(const struct sampler *worker)
{
    return worker->pool;
}

bool worker_sleep(struct sampler *worker)
{
    struct sampler_threads *pool = worker->pool;
    int64_t now_ns = monotonic_ns();

    /* After a slow round, do not try to catch up: that would keep a slow driver busy all the
     * time. */
    worker->round_ns += pool->period_ns;
    if (worker->round_ns < now_ns + pool->period_ns / 4)
        worker->round_ns = now_ns + pool->period_ns;

    pthread_mutex_lock(&pool->lock);
    worker->overdue_ns = 0;
    while (!pool->dismissed && await_change(pool, worker->round_ns))
        continue;
    bool goes_on = !pool->dismissed;

    pthread_mutex_unlock(&pool->lock);
    return goes_on;
}

bool worker_put(struct sampler *worker, const char *name, int64_t time_ns, double value)
{
    struct sampler_threads *pool = worker->pool;
    struct queued_sample sample = {.time_ns = time_ns, .value = value};

    text_copy(sample.name, sizeof(sample.name), name);
    pthread_mutex_lock(&pool->lock);
    bool kept = pool->waiting.count < MAX_WAITING_SAMPLES && ARRAY_PUSH(pool->waiting, sample);

    if (!kept)
        add_note(pool, "samples are missing: the node agent could not keep up with them; check "
                       "that its spool has room and that the host is not overloaded");
    pthread_mutex_unlock(&pool->lock);
    return kept;
}

void worker_note(struct sampler *worker, const char *format, ...)
{
    char text[NOTE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    pthread_mutex_lock(&worker->pool->lock);
    add_note(worker->pool, text);
    pthread_mutex_unlock(&worker->pool->lock);
}

void worker_watch(struct sampler *worker, int64_t limit_ns, const char *note)
{
    pthread_mutex_lock(&worker->pool->lock);
    worker->overdue_ns = monotonic_ns() + limit_ns;
    text_copy(worker->overdue_note, sizeof(worker->overdue_note), note);
    pthread_mutex_unlock(&worker->pool->lock);
}
