/* A thread pool that returns its jobs in the order in which they were added. Jobs are numbered from
 * 0, and the caller keeps their data. One thread owns the pool: it adds and takes the jobs, and
 * runs some itself instead of waiting. */
#ifndef BASE_ORDERED_POOL_H
#define BASE_ORDERED_POOL_H

#include <stddef.h>

#define ORDERED_POOL_MAX_THREADS 64

/* The most jobs that may have been added and not yet taken. */
#define ORDERED_POOL_MAX_JOBS (2 * ORDERED_POOL_MAX_THREADS)

struct ordered_pool;

/* Set and get the number of threads that the calling thread should use for its pools. The default,
 * 0, means one for each core, up to 16. */
void ordered_pool_choose_threads(int threads);
int ordered_pool_threads(void);

/* `threads` includes the owner. The others are started when there is work for them; if one cannot
 * be started, the rest do its share. NULL when out of memory. */
struct ordered_pool *ordered_pool_create(int threads, void (*work)(void *context, size_t job),
                                         void *context);

/* Waits for the jobs that are running, and drops those that have not started. */
void ordered_pool_destroy(struct ordered_pool *pool);

/* Queues the next job. */
void ordered_pool_add(struct ordered_pool *pool);

/* Waits until the oldest job that has not been taken is done. There must be such a job. */
void ordered_pool_take(struct ordered_pool *pool);

#endif
