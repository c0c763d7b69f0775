#include "agent/probe/cuda/libraries/buffer_pool.h"

#include <pthread.h>
#include <stdlib.h>

#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/clock.h"

/* From about 60 launches to 4,000. Larger ones would lose more when the process is killed. */
#define LEAST_BYTES ((size_t)16 << 10)
#define FIRST_BYTES ((size_t)64 << 10)
#define MOST_BYTES ((size_t)1 << 20)

/* Sizes are powers of two, so a buffer fills in between this time and twice that. */
#define FILL_NS (90 * NS_PER_MS)

#define EXCESSIVE_BYTES ((size_t)64 << 20)
#define REFUSED_BYTES (2 * EXCESSIVE_BYTES)

/* CUDA 12.9. A refusal can crash earlier versions. */
#define FIRST_VERSION_TO_REFUSE 27

struct loan {
    struct loan *next;
    int64_t lent_ns;
    size_t capacity_bytes;
    _Alignas(8) uint8_t bytes[];
};

static struct {
    pthread_mutex_t lock;
    struct loan *lent; /* newest first */
    size_t lent_bytes;
    /* Buffers are asked for inside the job's CUDA calls, where a used one saves the page faults. */
    struct loan *spares[8];
} loans = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* From CUDA 13 on, each thread fills buffers of its own, and asks for them itself. */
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

static struct loan *take_spare(size_t size_bytes)
{
    for (size_t i = 0; i < ARRAY_LEN(loans.spares); i++) {
        struct loan *loan = loans.spares[i];

        if (loan && loan->capacity_bytes >= size_bytes) {
            loans.spares[i] = NULL;
            return loan;
        }
    }
    struct loan *loan = malloc(sizeof(*loan) + size_bytes);

    if (loan)
        loan->capacity_bytes = size_bytes;
    return loan;
}

/* Keeps the largest. Returns the one to free, if any. */
static struct loan *keep_spare(struct loan *loan)
{
    for (size_t i = 0; loan && i < ARRAY_LEN(loans.spares); i++) {
        struct loan *other = loans.spares[i];

        if (!other || other->capacity_bytes < loan->capacity_bytes) {
            loans.spares[i] = loan;
            loan = other;
        }
    }
    return loan;
}

uint8_t *cupti_loan_begin(size_t *size_bytes)
{
    int64_t now_ns = clock_now_ns();
    size_t wanted_bytes = choose_size(now_ns);
    struct loan *loan = NULL;

    pthread_mutex_lock(&loans.lock);
    if (loans.lent_bytes < REFUSED_BYTES || cupti.version < FIRST_VERSION_TO_REFUSE)
        loan = take_spare(wanted_bytes);
    if (loan) {
        loan->next = loans.lent;
        loan->lent_ns = now_ns;
        loans.lent = loan;
        loans.lent_bytes += loan->capacity_bytes;
    }
    pthread_mutex_unlock(&loans.lock);
    *size_bytes = loan ? wanted_bytes : 0;
    return loan ? loan->bytes : NULL;
}

/* The link that leads to the buffer's loan, or else the NULL at the end of the list. */
static struct loan **find_link(const uint8_t *buffer)
{
    struct loan **link = &loans.lent;

    while (*link && (*link)->bytes != buffer)
        link = &(*link)->next;
    return link;
}

void cupti_loan_end(uint8_t *buffer)
{
    pthread_mutex_lock(&loans.lock);
    struct loan **link = find_link(buffer), *loan = *link;

    if (loan) {
        *link = loan->next;
        loans.lent_bytes -= loan->capacity_bytes;
        loan = keep_spare(loan);
    }
    pthread_mutex_unlock(&loans.lock);
    free(loan);
}

bool cupti_loan_is_ours(const uint8_t *buffer)
{
    pthread_mutex_lock(&loans.lock);
    bool is_ours = *find_link(buffer);

    pthread_mutex_unlock(&loans.lock);
    return is_ours;
}

int64_t cupti_loans_oldest_ns(void)
{
    int64_t oldest_ns = INT64_MAX;

    pthread_mutex_lock(&loans.lock);
    for (const struct loan *loan = loans.lent; loan; loan = loan->next)
        oldest_ns = MIN(oldest_ns, loan->lent_ns);
    pthread_mutex_unlock(&loans.lock);
    return oldest_ns;
}

void cupti_loans_renew(int64_t flushed_ns)
{
    pthread_mutex_lock(&loans.lock);
    for (struct loan *loan = loans.lent; loan; loan = loan->next)
        loan->lent_ns = MAX(loan->lent_ns, flushed_ns);
    pthread_mutex_unlock(&loans.lock);
}

bool cupti_loans_are_excessive(void)
{
    pthread_mutex_lock(&loans.lock);
    bool are_excessive = loans.lent_bytes >= EXCESSIVE_BYTES;

    pthread_mutex_unlock(&loans.lock);
    return are_excessive;
}
