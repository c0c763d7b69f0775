#include "agent/probe/mpi/group.h"

#include <stdlib.h>

#include "agent/probe/mpi/call.h"
#include "agent/probe/mpi/order.h"
#include "base/hash.h"
#include "base/job.h"
#include "base/text.h"

int group_world_rank;

static struct group *world;
static atomic_bool *contacted; /* by world rank */
static struct map by_handle;
static struct map creations; /* how many objects each set of members has made from each parent */

static struct group *allocate(int peer_count)
{
    struct group *group = calloc(1, sizeof(*group) + (size_t)peer_count * sizeof(int));

    if (group) {
        group->peers = (int *)(group + 1);
        group->peer_count = peer_count;
        group->references = 1;
    }
    return group;
}

struct group *group_hold(struct group *group)
{
    if (group)
        atomic_fetch_add_explicit(&group->references, 1, memory_order_relaxed);
    return group;
}

void group_release(struct group *group)
{
    /* Acquire and release: the last holder sees every other holder's writes. */
    if (!group || atomic_fetch_sub_explicit(&group->references, 1, memory_order_acq_rel) > 1)
        return;
    order_give_up(group);
    map_free(&group->sent);
    map_free(&group->received);
    free(group);
}

struct group *group_find(MPI_Comm comm)
{
    if (comm == MPI_COMM_WORLD)
        return world;
    library_lock();
    struct group *group = map_pointer(&by_handle, (uintptr_t)comm);
    library_unlock();
    return group;
}

bool group_is_first_contact(int peer)
{
    return !atomic_load_explicit(&contacted[peer], memory_order_relaxed) &&
           !atomic_exchange_explicit(&contacted[peer], true, memory_order_relaxed);
}

uint64_t group_derive_id(uint64_t parent, uint64_t members_hash)
{
    uint64_t origin = hash_pair(parent, members_hash);

    library_lock();
    struct map_slot *slot = map_insert(&creations, origin);
    uint64_t id = slot ? hash_pair(origin, slot->number++) : hash_random();
    library_unlock();
    return (id & GROUP_WORLD_MASK) == GROUP_WORLD_MASK ? id - 1 : id;
}

/* A group with the world ranks of `side` as its peers; NULL if one of them has none. */
static struct group *translate(MPI_Group side)
{
    MPI_Group everyone;
    int size = 0;

    library.Group_size(side, &size);
    struct group *group = allocate(size);
    int *ranks = calloc((size_t)size + 1, sizeof(*ranks));
    bool whole = group && ranks;

    if (whole) {
        for (int i = 0; i < size; i++)
            ranks[i] = i;
        library.Comm_group(MPI_COMM_WORLD, &everyone);
        library.Group_translate_ranks(side, size, ranks, everyone, group->peers);
        library.Group_free(&everyone);
        for (int i = 0; i < size; i++)
            whole &= group->peers[i] != MPI_UNDEFINED;
        group->members_hash = hash_bytes(group->peers, (size_t)size * sizeof(int));
    }
    library.Group_free(&side);
    free(ranks);
    if (whole)
        return group;
    free(group);
    return NULL;
}

static struct group *describe(MPI_Comm comm)
{
    MPI_Group side;
    int inter = 0;

    library.Comm_group(comm, &side);
    struct group *group = translate(side), *local = group;
    if (!local)
        return NULL;

    library.Comm_test_inter(comm, &inter);
    if (inter) {
        library.Comm_remote_group(comm, &side);
        group = translate(side);
    }
    if (group) {
        group->inter = inter;
        group->local_size = local->peer_count;
        library.Comm_rank(comm, &group->rank);
        /* A sum is the same on both sides. */
        group->members_hash += inter ? local->members_hash : 0;
    }
    if (inter)
        free(local);
    return group;
}

/* Takes over the caller's reference. */
static void adopt(MPI_Comm comm, struct group *group)
{
    library_lock();
    struct map_slot *slot = map_insert(&by_handle, (uintptr_t)comm);
    struct group *replaced = slot ? slot->pointer : NULL;
    if (slot)
        slot->pointer = group;
    library_unlock();
    group_release(slot ? replaced : group);
}

/* Every member lists all, so a list must be short for a job's usual groups, however large. */
static void announce(struct call *call, const struct group *group)
{
    struct buffer members = {0};

    fields_set(&call->fields, FIELD_NEW_GROUP, (int64_t)group->id);
    text_add_strided_ranges(&members, group->peers, (size_t)group->peer_count);
    recorder_set_name(&call->fields, FIELD_MEMBERS, recorder_intern(buffer_string(&members)));
    buffer_free(&members);
}

static void add(struct call *call, MPI_Comm comm, struct group *group, MPI_Comm parent)
{
    const struct group *from = parent ? group_find(parent) : NULL;

    if (!group)
        return;
    group->id = group_derive_id(from ? from->id : job_open_mpi_key(), group->members_hash);
    if (call)
        announce(call, group);
    adopt(comm, group);
}

void group_describe_parent(struct call *call, MPI_Comm parent)
{
    const struct group *group = group_find(parent);

    if (group)
        fields_set(&call->fields, FIELD_GROUP, (int64_t)group->id);
}

void group_created(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    if (call->rc == MPI_SUCCESS && *created != MPI_COMM_NULL)
        add(call, *created, describe(*created), parent);
}

/* Asks MPI nothing, since the result of MPI_Comm_idup may not be used yet. */
void group_copied(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    const struct group *from = group_find(parent);
    struct group *group = from && call->rc == MPI_SUCCESS ? allocate(from->peer_count) : NULL;

    if (!group)
        return;
    memcpy(group->peers, from->peers, (size_t)from->peer_count * sizeof(int));
    group->rank = from->rank;
    group->local_size = from->local_size;
    group->inter = from->inter;
    group->members_hash = from->members_hash;
    add(call, *created, group, parent);
}

/* Runs before the call, after which another thread may be given the same handle. */
void group_freed(const MPI_Comm *comm)
{
    if (!comm || *comm == MPI_COMM_SELF)
        return;
    library_lock();
    struct map_slot *slot = map_find(&by_handle, (uintptr_t)*comm);
    struct group *group = slot ? slot->pointer : NULL;
    if (slot)
        map_remove(&by_handle, slot);
    library_unlock();
    group_release(group);
}

bool group_start(void)
{
    int size = 0;

    library.Comm_size(MPI_COMM_WORLD, &size);
    library.Comm_rank(MPI_COMM_WORLD, &group_world_rank);
    if (!(contacted = calloc((size_t)size + 1, sizeof(*contacted))) || !(world = allocate(size)))
        return false;
    for (int i = 0; i < size; i++)
        world->peers[i] = i;
    /* The key keeps apart the runs of a script that starts mpirun more than once. */
    world->id = job_open_mpi_key() | GROUP_WORLD_MASK;
    world->rank = group_world_rank;
    world->local_size = size;
    world->members_hash = hash_bytes(world->peers, (size_t)size * sizeof(int));
    add(NULL, MPI_COMM_SELF, describe(MPI_COMM_SELF), MPI_COMM_WORLD);
    recorder_set_rank(group_world_rank, size);
    return true;
}

void group_stop(void)
{
    order_give_up(world);
    MAP_EACH (slot, &by_handle)
        order_give_up(slot->pointer);
}
