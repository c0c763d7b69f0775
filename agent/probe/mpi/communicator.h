/* What the probe knows of each communicator: an id that all members derive alike without talking,
 * the members' world ranks, and the counters that number its traffic. */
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
    int rank;       /* ours, in the communicator */
    int local_size; /* of our side */
    int peer_count; /* ranks that a call can name: the other side, in an intercommunicator */
    bool inter;
    int *peers; /* their world ranks */
    uint64_t members_hash;
    _Atomic int references;
    _Atomic uint64_t collectives;  /* begun so far */
    _Atomic uint64_t children;     /* calls in which all members made a communicator or window */
    struct mpi_counters subgroups; /* what only some members made, by those; under library_lock() */

    /* Belongs to order.c, under library_lock(). */
    struct mpi_counters sent, received;
    struct receive_list unnumbered;  /* in the order of posting */
    struct receive_list cancellable; /* numbered, but still without a message */
    _Atomic uint64_t posted;
    size_t held_back;
};

/* Ours in MPI_COMM_WORLD. */
extern int communicator_world_rank;

/* Sets up MPI_COMM_WORLD and MPI_COMM_SELF. */
bool communicator_start(void);

/* Ends the receives that still wait for their number. */
void communicator_stop(void);

/* NULL for a communicator that reaches outside the job, or for which there was no room. Valid until
 * that is freed, or for longer with a reference. */
struct communicator *communicator_find(MPI_Comm comm);
struct communicator *communicator_hold(struct communicator *group);
void communicator_release(struct communicator *group);

/* The world rank, or -1 for anything that names no single member. */
static inline int communicator_peer(const struct communicator *group, int rank)
{
    return group && rank >= 0 && rank < group->peer_count ? group->peers[rank] : -1;
}

/* True the first time that it is asked about this world rank. */
bool communicator_is_first_contact(int peer);

static inline int communicator_size(const struct communicator *group)
{
    return group->local_size + (group->inter ? group->peer_count : 0);
}

/* The id of the next object that all members of `parent` make together. */
uint64_t communicator_next_child_id(struct communicator *parent);

/* Before a call that every member of `parent` must make, so that a hang shows who did not. */
void communicator_describe_parent(struct call *call, MPI_Comm parent);

/* The steps of wrapped calls. */
void communicator_created(struct call *call, MPI_Comm parent, const MPI_Comm *created);
/* Only the new members make this call. A communicator that joins two others has no parent. */
void communicator_created_by_members(struct call *call, MPI_Comm parent, const MPI_Comm *created);
void communicator_copied(struct call *call, MPI_Comm parent, const MPI_Comm *created);
void communicator_freed(const MPI_Comm *comm);

#endif
