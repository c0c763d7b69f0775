/* Runs jobs on several threads, and gives them back in the order in which they came. Jobs are
 * numbered from 0. One thread owns the pipeline, and works too while it would wait. */
#ifndef BASE_ORDERED_POOL_H
#define BASE_ORDERED_POOL_H

#include <stddef.h>

#define ORDERED_POOL_MAX_THREADS 64

/* The most jobs that may be under way. */
#define ORDERED_POOL_MAX_JOBS (2 * ORDERED_POOL_MAX_THREADS)

struct ordered_pool;

/* How many threads the calling one is to use. 0, as at first, is one for each core, up to 16. */
void ordered_pool_choose_threads(int threads);
int ordered_pool_threads(void);

/* `threads` includes the owner. The others start as there is work for them, and if one cannot,
 * the rest do its share. NULL when out of memory. */
struct ordered_pool *ordered_pool_create(int threads, void (*work)(void *context, size_t job),
                                         void *context);

/* Waits for the jobs that have begun, and drops the others. */
void ordered_pool_destroy(struct ordered_pool *pool);

void ordered_pool_add(struct ordered_pool *pool);

/* Returns once the oldest job that has not been taken is done. There must be one. */
void ordered_pool_take(struct ordered_pool *pool);

#endif
