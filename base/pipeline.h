/* Runs jobs on several threads, and gives them back in the order in which they came. Jobs are
 * numbered from 0. One thread owns the pipeline, and works too while it would wait. */
#ifndef BASE_PIPELINE_H
#define BASE_PIPELINE_H

#include <stddef.h>

#define PIPELINE_MAX_THREADS 64

/* The most jobs that may be under way. */
#define PIPELINE_MAX_JOBS (2 * PIPELINE_MAX_THREADS)

struct pipeline;

/* How many threads the calling one is to use. 0, as at first, is one for each core, up to 16. */
void pipeline_choose_threads(int threads);
int pipeline_threads(void);

/* `threads` includes the owner. The others start as there is work for them, and if one cannot,
 * the rest do its share. NULL when out of memory. */
struct pipeline *pipeline_create(int threads, void (*work)(void *context, size_t job),
                                 void *context);

/* Waits for the jobs that have begun, and drops the others. */
void pipeline_destroy(struct pipeline *pipeline);

void pipeline_add(struct pipeline *pipeline);

/* Returns once the oldest job that has not been taken is done. There must be one. */
void pipeline_take(struct pipeline *pipeline);

#endif
