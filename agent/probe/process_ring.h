/* The ring of this process: made at its first event, tried again after a failure, and forgotten in
 * a child. This is the recorder's own state; sources use recorder.h. */
#ifndef AGENT_PROBE_PROCESS_RING_H
#define AGENT_PROBE_PROCESS_RING_H

#include <pthread.h>

#include "agent/probe/ring_file.h"

/* Chunks that ended threads have left to new ones. */
#define PROCESS_RING_SPARE_CHUNKS 64

#ifdef __x86_64__
#define LARGEST_PAGE_BYTES 4096
#else
#define LARGEST_PAGE_BYTES 65536
#endif

/* It fills whole pages, which the kernel clears in a child: _Fork() and clone() run no fork
 * handler. */
extern struct process_ring {
    _Alignas(LARGEST_PAGE_BYTES) _Atomic(struct ring_header *) ring;
    _Atomic uint32_t generation; /* differs from that of every ancestor's ring; 0 without a ring */

    _Atomic int64_t create_at_ns;    /* after a failure, when to try again; INT64_MAX for never */
    _Atomic uint64_t lost_meanwhile; /* events, while there was no ring to count them in */

    /* A full ring is searched again only once the agent has freed a chunk, or at this time. */
    _Atomic uint64_t frees_when_full;
    _Atomic int64_t search_at_ns;

    _Atomic(struct ring_chunk *) spares[PROCESS_RING_SPARE_CHUNKS];
    pthread_mutex_t lock; /* for `file`. All zeroes is unlocked. */
    struct ring_file file;
} process_ring;

/* NULL if there is none yet. */
static inline struct ring_header *process_ring_current(void)
{
    /* Acquire: pairs with the release in create_ring(), which publishes the filled header. */
    return atomic_load_explicit(&process_ring.ring, memory_order_acquire);
}

/* What the lock's holder may change of its thread, and unlocking puts back. */
struct thread_state {
    int error, cancel_state;
};

/* Fails in a signal handler that has interrupted the holder. */
bool process_ring_lock(struct thread_state *saved);
void process_ring_unlock(const struct thread_state *saved);

/* Without a ring, the count waits for one. */
void process_ring_count_lost(uint64_t events, int64_t time_ns);

#endif
