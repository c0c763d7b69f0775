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

struct sample {
    char name[SAMPLE_NAME_BYTES];
    int64_t time_ns;
    double value;
};

struct samples {
    ARRAY(struct sample) list;
};

struct worker {
    struct sampler_threads *crew;
    struct worker *next;
    worker_main *run;
    unsigned argument;
    int64_t round_ns;   /* when the current round was due, on CLOCK_MONOTONIC */
    int64_t overdue_ns; /* under the lock, like the note; 0 unless it is watched */
    char overdue_note[NOTE_BYTES];
};

struct sampler_threads {
    int64_t period_ns;
    pthread_mutex_t lock; /* for all that follows */
    pthread_cond_t changed;
    struct worker *workers;
    int users; /* the running workers, and the owner */
    bool dismissed;
    struct samples waiting;
    struct string_table notes;
    size_t notes_collected;
};

/* Condition variables cannot wait on the raw clock. */
static int64_t monotonic_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return clock_timespec_ns(now);
}

/* False once the deadline has passed. */
static bool await_change(struct sampler_threads *crew, int64_t deadline_ns)
{
    struct timespec deadline = {deadline_ns / NS_PER_S, deadline_ns % NS_PER_S};

    return pthread_cond_timedwait(&crew->changed, &crew->lock, &deadline) == 0;
}

struct sampler_threads *sampler_threads_create(int64_t period_ns)
{
    struct sampler_threads *crew = calloc(1, sizeof(*crew));
    pthread_condattr_t attributes;

    if (!crew)
        return NULL;
    crew->period_ns = period_ns;
    crew->users = 1;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&crew->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    return crew;
}

static void unlock_and_leave(struct sampler_threads *crew)
{
    bool last = --crew->users == 0;

    pthread_cond_broadcast(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
    if (!last)
        return;
    for (struct worker *worker = crew->workers, *next; worker; worker = next) {
        next = worker->next;
        free(worker);
    }
    free(crew->waiting.list.items);
    string_table_free(&crew->notes);
    pthread_cond_destroy(&crew->changed);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}

void sampler_threads_dismiss(struct sampler_threads *crew)
{
    int64_t deadline_ns = monotonic_ns() + DISMISS_WAIT_NS;

    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->dismissed = true;
    pthread_cond_broadcast(&crew->changed);
    while (crew->users > 1 && await_change(crew, deadline_ns))
        continue;
    unlock_and_leave(crew);
}

static void *work(void *context)
{
    struct worker *worker = context;

    worker->run(worker, worker->argument);
    pthread_mutex_lock(&worker->crew->lock);
    worker->overdue_ns = 0;
    unlock_and_leave(worker->crew);
    return NULL;
}

static bool start_thread(struct worker *worker)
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

bool sampler_threads_add(struct sampler_threads *crew, worker_main *run, unsigned argument)
{
    struct worker *worker = malloc(sizeof(*worker));

    if (!worker)
        return false;
    pthread_mutex_lock(&crew->lock);
    *worker = (struct worker){crew, crew->workers, run, argument, monotonic_ns(), 0, ""};
    crew->workers = worker;

    bool started = crew->dismissed || (start_thread(worker) && ++crew->users);
    pthread_mutex_unlock(&crew->lock);
    return started;
}

static void add_note(struct sampler_threads *crew, const char *text)
{
    if (crew->notes.offsets.count < MAX_NOTES)
        string_table_add_string(&crew->notes, text);
}

static bool take_note(struct sampler_threads *crew, char text[NOTE_BYTES])
{
    pthread_mutex_lock(&crew->lock);
    bool any = crew->notes_collected < crew->notes.offsets.count;

    if (any)
        text_copy(text, NOTE_BYTES, string_table_get(&crew->notes, ++crew->notes_collected));
    pthread_mutex_unlock(&crew->lock);
    return any;
}

void sampler_threads_collect(struct sampler_threads *crew, const struct sample_sink *sink)
{
    int64_t now_ns = monotonic_ns();
    char note[NOTE_BYTES];

    pthread_mutex_lock(&crew->lock);
    struct samples taken = crew->waiting;

    crew->waiting = (struct samples){0};
    for (const struct worker *worker = crew->workers; worker; worker = worker->next) {
        if (worker->overdue_ns && now_ns > worker->overdue_ns)
            add_note(crew, worker->overdue_note);
    }
    pthread_mutex_unlock(&crew->lock);

    for (size_t i = 0; i < taken.list.count; i++) {
        const struct sample *sample = &taken.list.items[i];

        sink->on_sample(sink->context, sample->name, sample->time_ns, sample->value);
    }
    free(taken.list.items);
    while (take_note(crew, note))
        sink->on_note(sink->context, note);
}

struct sampler_threads *worker_crew(const struct worker *worker)
{
    return worker->crew;
}

bool worker_rest(struct worker *worker)
{
    struct sampler_threads *crew = worker->crew;
    int64_t now_ns = monotonic_ns();

    /* A slow round is not caught up with: that would keep a slow driver busy all the time. */
    worker->round_ns += crew->period_ns;
    if (worker->round_ns < now_ns + crew->period_ns / 4)
        worker->round_ns = now_ns + crew->period_ns;

    pthread_mutex_lock(&crew->lock);
    worker->overdue_ns = 0;
    while (!crew->dismissed && await_change(crew, worker->round_ns))
        continue;
    bool goes_on = !crew->dismissed;

    pthread_mutex_unlock(&crew->lock);
    return goes_on;
}

bool worker_put(struct worker *worker, const char *name, int64_t time_ns, double value)
{
    struct sampler_threads *crew = worker->crew;
    struct sample sample = {.time_ns = time_ns, .value = value};

    text_copy(sample.name, sizeof(sample.name), name);
    pthread_mutex_lock(&crew->lock);
    bool kept =
        crew->waiting.list.count < MAX_WAITING_SAMPLES && ARRAY_PUSH(crew->waiting.list, sample);

    if (!kept)
        add_note(crew, "samples are missing: the node agent could not keep up with them; check "
                       "that its spool has room and that the host is not overloaded");
    pthread_mutex_unlock(&crew->lock);
    return kept;
}

void worker_note(struct worker *worker, const char *format, ...)
{
    char text[NOTE_BYTES];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    pthread_mutex_lock(&worker->crew->lock);
    add_note(worker->crew, text);
    pthread_mutex_unlock(&worker->crew->lock);
}

void worker_watch(struct worker *worker, int64_t limit_ns, const char *note)
{
    pthread_mutex_lock(&worker->crew->lock);
    worker->overdue_ns = monotonic_ns() + limit_ns;
    text_copy(worker->overdue_note, sizeof(worker->overdue_note), note);
    pthread_mutex_unlock(&worker->crew->lock);
}
