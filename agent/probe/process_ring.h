/* Owns this process's ring. The ring is created at the first event, and creation is retried after a
 * failure. A forked child starts without one. Internal to the recorder: sources use recorder.h. */
#ifndef AGENT_PROBE_PROCESS_RING_H
#define AGENT_PROBE_PROCESS_RING_H

#include <pthread.h>

#include "agent/probe/ring_file.h"

/* How many partly used chunks of finished threads are kept for new threads. */
#define PROCESS_RING_SPARE_CHUNKS 64

#ifdef __x86_64__
#define LARGEST_PAGE_BYTES 4096
#else
#define LARGEST_PAGE_BYTES 65536
#endif

/* Fills whole pages, so that the kernel can zero it in a child (MADV_WIPEONFORK). A fork handler
 * would not be enough, because _Fork() and clone() run none. */
extern struct process_ring {
    _Alignas(LARGEST_PAGE_BYTES) _Atomic(struct ring_header *) ring;
    _Atomic uint32_t generation; /* unlike that of any ancestor's ring; 0 without a ring */

    _Atomic int64_t create_at_ns;    /* when to retry after a failure; INT64_MAX for never */
    _Atomic uint64_t lost_meanwhile; /* events dropped while there was no ring */

    /* A full ring is searched for a free chunk again only when its `frees` differs from this, or at
     * search_at_ns. */
    _Atomic uint64_t frees_when_full;
    _Atomic int64_t search_at_ns;

    _Atomic(struct ring_chunk *) spares[PROCESS_RING_SPARE_CHUNKS];
    pthread_mutex_t lock; /* guards `file`; all zeroes is unlocked */
    struct ring_file file;
} process_ring;

/* The ring, or NULL if it has not been created. */
static inline struct ring_header *process_ring_current(void)
{
    /* Acquire: pairs with the release in create_ring(), which publishes the filled header. */
    return atomic_load_explicit(&process_ring.ring, memory_order_acquire);
}

/* The thread's errno and cancellation state, which locking saves and unlocking restores. */
struct thread_state {
    int error, cancel_state;
};

/* Returns false, without the lock, in a signal handler that has interrupted the lock's holder. */
bool process_ring_lock(struct thread_state *saved);
void process_ring_unlock(const struct thread_state *saved);

/* Counts dropped events in the ring's header. If there is no ring yet, they are added once there
 * is. */
void process_ring_count_lost(uint64_t events, int64_t time_ns);

#endif
