#include "base/ordered_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"

/* The owner prepares every job, so it keeps only so many others busy. */
#define MAX_DEFAULT_THREADS 16

static _Thread_local int chosen_threads;

struct ordered_pool {
    void (*work)(void *context, size_t job);
    void *context;
    pthread_t helpers[ORDERED_POOL_MAX_THREADS];
    size_t helper_count, max_helpers;

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t has_job, has_result;
    size_t added, begun, taken;
    bool done[ORDERED_POOL_MAX_JOBS];
    bool stopping;
};

void ordered_pool_choose_threads(int threads)
{
    chosen_threads = MIN(threads, ORDERED_POOL_MAX_THREADS);
}

int ordered_pool_threads(void)
{
    if (chosen_threads)
        return chosen_threads;
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);

    return (int)CLAMP(cores, 1, MAX_DEFAULT_THREADS);
}

struct ordered_pool *ordered_pool_create(int threads, void (*work)(void *context, size_t job),
                                         void *context)
{
    struct ordered_pool *pipeline = malloc(sizeof(*pipeline));

    if (pipeline)
        *pipeline = (struct ordered_pool){
            .work = work,
            .context = context,
            .max_helpers = (size_t)CLAMP(threads, 1, ORDERED_POOL_MAX_THREADS) - 1,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .has_job = PTHREAD_COND_INITIALIZER,
            .has_result = PTHREAD_COND_INITIALIZER,
        };
    return pipeline;
}

void ordered_pool_destroy(struct ordered_pool *pipeline)
{
    if (!pipeline)
        return;
    pthread_mutex_lock(&pipeline->lock);
    pipeline->stopping = true;
    pthread_cond_broadcast(&pipeline->has_job);
    pthread_mutex_unlock(&pipeline->lock);
    for (size_t i = 0; i < pipeline->helper_count; i++)
        pthread_join(pipeline->helpers[i], NULL);
    pthread_cond_destroy(&pipeline->has_job);
    pthread_cond_destroy(&pipeline->has_result);
    pthread_mutex_destroy(&pipeline->lock);
    free(pipeline);
}

/* With the lock held. Does the next job, or if there is none waits for the condition. */
static void work_or_wait(struct ordered_pool *pipeline, pthread_cond_t *condition)
{
    if (pipeline->begun == pipeline->added) {
        pthread_cond_wait(condition, &pipeline->lock);
        return;
    }
    size_t job = pipeline->begun++;

    pthread_mutex_unlock(&pipeline->lock);
    pipeline->work(pipeline->context, job);
    pthread_mutex_lock(&pipeline->lock);
    pipeline->done[job % ORDERED_POOL_MAX_JOBS] = true;
    pthread_cond_signal(&pipeline->has_result);
}

static void *help(void *context)
{
    struct ordered_pool *pipeline = context;

    pthread_mutex_lock(&pipeline->lock);
    while (!pipeline->stopping)
        work_or_wait(pipeline, &pipeline->has_job);
    pthread_mutex_unlock(&pipeline->lock);
    return NULL;
}

/* Signals stay the business of the threads that were there before. */
static void start_helper(struct ordered_pool *pipeline)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&pipeline->helpers[pipeline->helper_count], NULL, help, pipeline) == 0)
        pipeline->helper_count++;
    else
        pipeline->max_helpers = pipeline->helper_count;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void ordered_pool_add(struct ordered_pool *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    bool is_behind = pipeline->begun < pipeline->added++;

    pthread_cond_signal(&pipeline->has_job);
    pthread_mutex_unlock(&pipeline->lock);
    if ((is_behind || !pipeline->helper_count) && pipeline->helper_count < pipeline->max_helpers)
        start_helper(pipeline);
}

void ordered_pool_take(struct ordered_pool *pipeline)
{
    pthread_mutex_lock(&pipeline->lock);
    bool *done = &pipeline->done[pipeline->taken++ % ORDERED_POOL_MAX_JOBS];

    while (!*done)
        work_or_wait(pipeline, &pipeline->has_result);
    *done = false;
    pthread_mutex_unlock(&pipeline->lock);
}
