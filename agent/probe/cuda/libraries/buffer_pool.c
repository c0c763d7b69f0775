#include "agent/probe/cuda/libraries/buffer_pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/clock.h"

/* A buffer holds from about 60 to 4,000 launches. Larger ones would lose more records when the
 * process is killed. */
#define LEAST_BYTES ((size_t)16 << 10)
#define FIRST_BYTES ((size_t)64 << 10)
#define MOST_BYTES ((size_t)1 << 20)

/* Sizes are powers of two, so a buffer takes between this time and twice as long to fill. */
#define FILL_NS (90 * NS_PER_MS)

#define EXCESSIVE_BYTES ((size_t)64 << 20)
#define REFUSED_BYTES (2 * EXCESSIVE_BYTES)

/* CUDA 12.9. Earlier versions can crash if they are refused a buffer. */
#define FIRST_VERSION_TO_REFUSE 27

struct pool_entry {
    struct pool_entry *next;
    int64_t taken_ns;
    size_t capacity_bytes;
    _Alignas(8) uint8_t bytes[];
};

static struct {
    pthread_mutex_t lock;
    struct pool_entry *taken; /* newest first */
    size_t taken_bytes;
    /* CUPTI asks for buffers inside the job's CUDA calls. Reusing one saves page faults there. */
    struct pool_entry *spares[8];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Adapts the size for each thread. From CUDA 13 on, each thread requests and fills its own
 * buffers. */
static size_t choose_size(int64_t now_ns)
{
    static PROBE_THREAD_LOCAL size_t size_bytes;
    static PROBE_THREAD_LOCAL int64_t asked_ns;
    int64_t lasted_ns = now_ns - asked_ns;

    asked_ns = now_ns;
    if (!size_bytes)
        return size_bytes = FIRST_BYTES;
    if (lasted_ns < FILL_NS && size_bytes < MOST_BYTES)
        size_bytes *= 2;
    for (; lasted_ns > 2 * FILL_NS && size_bytes > LEAST_BYTES; lasted_ns /= 2)
        size_bytes /= 2;
    return size_bytes;
}

static struct pool_entry *take_spare(size_t size_bytes)
{
    for (size_t i = 0; i < ARRAY_LEN(pool.spares); i++) {
        struct pool_entry *entry = pool.spares[i];

        if (entry && entry->capacity_bytes >= size_bytes) {
            pool.spares[i] = NULL;
            return entry;
        }
    }
    struct pool_entry *entry = malloc(sizeof(*entry) + size_bytes);

    if (entry)
        entry->capacity_bytes = size_bytes;
    return entry;
}

/* Keeps the largest buffers as spares. Returns the one to free, if any. */
static struct pool_entry *keep_spare(struct pool_entry *entry)
{
    for (size_t i = 0; entry && i < ARRAY_LEN(pool.spares); i++) {
        struct pool_entry *other = pool.spares[i];

        if (!other || other->capacity_bytes < entry->capacity_bytes) {
            pool.spares[i] = entry;
            entry = other;
        }
    }
    return entry;
}

uint8_t *buffer_pool_take(size_t *size_bytes)
{
    int64_t now_ns = clock_now_ns();
    size_t wanted_bytes = choose_size(now_ns);
    struct pool_entry *entry = NULL;

    pthread_mutex_lock(&pool.lock);
    if (pool.taken_bytes < REFUSED_BYTES || cupti.version < FIRST_VERSION_TO_REFUSE)
        entry = take_spare(wanted_bytes);
    if (entry) {
        entry->next = pool.taken;
        entry->taken_ns = now_ns;
        pool.taken = entry;
        pool.taken_bytes += entry->capacity_bytes;
    }
    pthread_mutex_unlock(&pool.lock);
    *size_bytes = entry ? wanted_bytes : 0;
    return entry ? entry->bytes : NULL;
}

/* The link that points to the buffer's entry, or the NULL link at the end of the list. */
static struct pool_entry **find_link(const uint8_t *buffer)
{
    struct pool_entry **link = &pool.taken;

    while (*link && (*link)->bytes != buffer)
        link = &(*link)->next;
    return link;
}

void buffer_pool_return(uint8_t *buffer)
{
    pthread_mutex_lock(&pool.lock);
    struct pool_entry **link = find_link(buffer), *entry = *link;

    if (entry) {
        *link = entry->next;
        pool.taken_bytes -= entry->capacity_bytes;
        entry = keep_spare(entry);
    }
    pthread_mutex_unlock(&pool.lock);
    free(entry);
}

bool buffer_pool_owns(const uint8_t *buffer)
{
    pthread_mutex_lock(&pool.lock);
    bool is_ours = *find_link(buffer);

    pthread_mutex_unlock(&pool.lock);
    return is_ours;
}

int64_t buffer_pool_oldest_ns(void)
{
    int64_t oldest_ns = INT64_MAX;

    pthread_mutex_lock(&pool.lock);
    for (const struct pool_entry *entry = pool.taken; entry; entry = entry->next)
        oldest_ns = MIN(oldest_ns, entry->taken_ns);
    pthread_mutex_unlock(&pool.lock);
    return oldest_ns;
}

void buffer_pool_note_flush(int64_t flushed_ns)
{
    pthread_mutex_lock(&pool.lock);
    for (struct pool_entry *entry = pool.taken; entry; entry = entry->next)
        entry->taken_ns = MAX(entry->taken_ns, flushed_ns);
    pthread_mutex_unlock(&pool.lock);
}

bool buffer_pool_needs_flush(void)
{
    pthread_mutex_lock(&pool.lock);
    bool needs_flush = pool.taken_bytes >= EXCESSIVE_BYTES;

    pthread_mutex_unlock(&pool.lock);
    return needs_flush;
}
