/* Tracks MPI communicators. Each has an id, which all its members derive identically without
 * communicating, its members' world ranks, and the counters that number its messages and
 * collectives. Thread-safe. */
#ifndef AGENT_PROBE_MPI_COMMUNICATOR_H
#define AGENT_PROBE_MPI_COMMUNICATOR_H

#include "agent/probe/mpi/counters.h"
#include "agent/probe/mpi/library.h"

struct call;
struct receive;

struct receive_list {
    struct receive *first, *last;
};

struct communicator {
    uint64_t id;
    int rank;       /* our rank in it */
    int local_size; /* the size of our side */
    int peer_count; /* ranks that a call can name: the remote side of an intercommunicator */
    bool inter;
    int *peers; /* their world ranks */
    uint64_t members_hash;
    _Atomic int references;
    _Atomic uint64_t collectives;  /* how many have begun */
    _Atomic uint64_t children;     /* calls in which all members created a communicator or window */
    struct mpi_counters subgroups; /* the same for subsets of the members; needs library_lock() */

    /* The rest belongs to sequence.c, and needs library_lock(). */
    struct mpi_counters sent, received;
    struct receive_list unnumbered;  /* receives without a number, in the order of posting */
    struct receive_list cancellable; /* receives with a number, but no message yet */
    _Atomic uint64_t posted;
    size_t held_back; /* unnumbered receives whose source and tag are known */
};

/* Our rank in MPI_COMM_WORLD. */
extern int communicator_world_rank;

/* Starts tracking MPI_COMM_WORLD and MPI_COMM_SELF. False when out of memory. */
bool communicator_start(void);

/* At MPI_Finalize: ends the events of receives that are still waiting for their number. */
void communicator_stop(void);

/* NULL if the communicator includes processes outside the job, or did not fit in the budget. The
 * result is valid until the communicator is freed, or for longer with communicator_hold(). */
struct communicator *communicator_find(MPI_Comm comm);
struct communicator *communicator_hold(struct communicator *group);
void communicator_release(struct communicator *group);

/* The world rank of a peer, or -1 for a wildcard, MPI_PROC_NULL or an invalid rank. */
static inline int communicator_peer(const struct communicator *group, int rank)
{
    return group && rank >= 0 && rank < group->peer_count ? group->peers[rank] : -1;
}

/* True only the first time that it is called for this world rank. */
bool communicator_is_first_contact(int peer);

static inline int communicator_size(const struct communicator *group)
{
    return group->local_size + (group->inter ? group->peer_count : 0);
}

/* The id for the next communicator or window that all members of `parent` create together. */
uint64_t communicator_next_child_id(struct communicator *parent);

/* Records `parent` before a call that all its members must make, so that a hang shows which rank
 * did not. */
void communicator_describe_parent(struct call *call, MPI_Comm parent);

/* The wrappers' hooks for creating and freeing communicators. */
void communicator_created(struct call *call, MPI_Comm parent, const MPI_Comm *created);
/* For calls that only the new communicator's members make. `parent` is NULL if it joins two other
 * communicators. */
void communicator_created_by_members(struct call *call, MPI_Comm parent, const MPI_Comm *created);
void communicator_copied(struct call *call, MPI_Comm parent, const MPI_Comm *created);
void communicator_freed(const MPI_Comm *comm);

#endif
