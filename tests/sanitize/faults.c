/* Commits the fault that PLANTED_FAULT names as soon as it is loaded, to show that a sanitizer's
 * report is noticed. */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static volatile int shared = INT_MAX;
static atomic_int written;

static void *write_shared(void *unused)
{
    shared = 0;
    /* Relaxed, so that it orders nothing. */
    atomic_store_explicit(&written, 1, memory_order_relaxed);
    return unused;
}

static void race(void)
{
    pthread_t thread;

    pthread_create(&thread, NULL, write_shared, NULL);
    while (!atomic_load_explicit(&written, memory_order_relaxed))
        continue;
    shared = 1;
    pthread_join(thread, NULL);
}

__attribute__((constructor)) static void commit(void)
{
    const char *fault = getenv("PLANTED_FAULT");
    char *volatile copy = strdup(fault ? fault : "");

    if (!strcmp(copy, "heap"))
        shared = (unsigned char)copy[strlen(copy) + 1];
    if (!strcmp(copy, "overflow"))
        shared = shared + 1;
    if (!strcmp(copy, "race"))
        race();
    free(copy);
}
