#include "base/ordered_pool.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"

/* The owner prepares every job, and cannot keep more threads than this busy. */
#define MAX_DEFAULT_THREADS 16

static _Thread_local int chosen_threads;

struct ordered_pool {
    void (*work)(void *context, size_t job);
    void *context;
    pthread_t helpers[ORDERED_POOL_MAX_THREADS];
    size_t helper_count, max_helpers;

    pthread_mutex_t lock; /* guards the members below */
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
    struct ordered_pool *pool = malloc(sizeof(*pool));

    if (pool)
        *pool = (struct ordered_pool){
            .work = work,
            .context = context,
            .max_helpers = (size_t)CLAMP(threads, 1, ORDERED_POOL_MAX_THREADS) - 1,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .has_job = PTHREAD_COND_INITIALIZER,
            .has_result = PTHREAD_COND_INITIALIZER,
        };
    return pool;
}

void ordered_pool_destroy(struct ordered_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->has_job);
    pthread_mutex_unlock(&pool->lock);
    for (size_t i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    pthread_cond_destroy(&pool->has_job);
    pthread_cond_destroy(&pool->has_result);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* Runs the next job or, if there is none, waits on the condition. Call with the lock held. */
static void work_or_wait(struct ordered_pool *pool, pthread_cond_t *condition)
{
    if (pool->begun == pool->added) {
        pthread_cond_wait(condition, &pool->lock);
        return;
    }
    size_t job = pool->begun++;

    pthread_mutex_unlock(&pool->lock);
    pool->work(pool->context, job);
    pthread_mutex_lock(&pool->lock);
    pool->done[job % ORDERED_POOL_MAX_JOBS] = true;
    pthread_cond_signal(&pool->has_result);
}

static void *help(void *context)
{
    struct ordered_pool *pool = context;

    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping)
        work_or_wait(pool, &pool->has_job);
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* Helpers block all signals, so that those still go to the program's own threads. */
static void start_helper(struct ordered_pool *pool)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&pool->helpers[pool->helper_count], NULL, help, pool) == 0)
        pool->helper_count++;
    else
        pool->max_helpers = pool->helper_count;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void ordered_pool_add(struct ordered_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    assert(pool->added - pool->taken < ORDERED_POOL_MAX_JOBS);
    bool is_behind = pool->begun < pool->added++;

    pthread_cond_signal(&pool->has_job);
    pthread_mutex_unlock(&pool->lock);
    if ((is_behind || !pool->helper_count) && pool->helper_count < pool->max_helpers)
        start_helper(pool);
}

void ordered_pool_take(struct ordered_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    assert(pool->taken < pool->added);
    bool *done = &pool->done[pool->taken++ % ORDERED_POOL_MAX_JOBS];

    while (!*done)
        work_or_wait(pool, &pool->has_result);
    *done = false;
    pthread_mutex_unlock(&pool->lock);
}
