/* Offers the sampler's queue a million samples that nobody collects, and prints what comes out. */
#include <semaphore.h>
#include <stdio.h>

#include "agent/sample/series.h"

#define OFFERED 1000000

static sem_t offered, collected;

static void offer(struct sampler *worker, unsigned count)
{
    struct sample_series series = series_make("test", "level", SERIES_LEVEL, 1);

    for (unsigned i = 1; i <= count; i++)
        series_add(&series, worker, i, i);
    sem_post(&offered);
    sem_wait(&collected);
    /* A repeat, but of a value that was dropped. */
    series_add(&series, worker, count + 1, count);
    sem_post(&offered);
}

static void print_sample(void *context, const char *name, int64_t time_ns, double value)
{
    (void)context, (void)name, (void)time_ns;
    printf("%.0f\n", value);
}

static void print_note(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "%s\n", text);
}

int main(void)
{
    struct sample_sink sink = {print_sample, print_note, NULL};
    struct sampler_threads *pool = sampler_threads_create(1);

    sem_init(&offered, 0, 0);
    sem_init(&collected, 0, 0);
    if (!pool || !sampler_threads_add(pool, offer, OFFERED))
        return 1;
    for (int i = 0; i < 2; i++) {
        sem_wait(&offered);
        sampler_threads_collect(pool, &sink);
        sem_post(&collected);
    }
    sampler_threads_stop(pool);
    return 0;
}
