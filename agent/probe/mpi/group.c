#include "agent/probe/mpi/group.h"

#include <stdlib.h>

#include "agent/probe/mpi/budget.h"
#include "agent/probe/mpi/call.h"
#include "agent/probe/mpi/order.h"
#include "base/hash.h"
#include "base/job.h"
#include "base/text.h"

/* The process has one table of names, which lists of members must leave to kernels and ranges. */
#define MEMBER_LISTS_MAX 1024
#define MEMBER_LISTS_BYTES 65536

int group_world_rank;

static struct group *world;
static atomic_bool *contacted; /* by world rank */
static struct map by_handle;
static struct counters parentless; /* how many communicators each set of members has made */
static atomic_bool some_dropped;   /* for lack of room, so other ranks may know more than we do */

static size_t size_of(int peer_count)
{
    return sizeof(struct group) + (size_t)peer_count * sizeof(int);
}

static struct group *allocate(int peer_count)
{
    size_t size = size_of(peer_count);
    struct group *group =
        budget_allocate(BUDGET_COMMUNICATORS, size, size + BUDGET_MAP_ENTRY_BYTES);

    if (group)
        *group =
            (struct group){.peers = (int *)(group + 1), .peer_count = peer_count, .references = 1};
    else
        some_dropped = true;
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
    counters_forget(&group->sent);
    counters_forget(&group->received);
    counters_forget(&group->subgroups);
    budget_free(BUDGET_COMMUNICATORS, group, size_of(group->peer_count) + BUDGET_MAP_ENTRY_BYTES);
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

static uint64_t derive_id(uint64_t origin, uint64_t detail)
{
    uint64_t id = hash_pair(origin, detail);
    return (id & GROUP_WORLD_MASK) == GROUP_WORLD_MASK ? id - 1 : id;
}

uint64_t group_next_child_id(struct group *parent)
{
    return derive_id(parent->id, library_count(&parent->children));
}

/* Counts what the same members have made from `parent`, which may be NULL. */
static uint64_t next_origin_by_members(struct group *parent, const struct group *group)
{
    library_lock();
    int64_t count =
        counters_next(parent ? &parent->subgroups : &parentless, group->members_hash >> 1);
    library_unlock();

    /* A dropped communicator went uncounted. An id that no other rank has pairs with nothing. */
    if (count < 0 || some_dropped)
        return hash_random();
    return hash_pair(parent ? parent->id : job_open_mpi_key(), ~(uint64_t)count);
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
    some_dropped = some_dropped || !ranks;
    group_release(group);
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
        group_release(local);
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
    else
        some_dropped = true;
    library_unlock();
    group_release(slot ? replaced : group);
}

/* Every member lists all, so a list must be short for a job's usual groups, however large. */
static struct label *list_members(const struct group *group)
{
    static struct map lists;
    static size_t lists_bytes;
    uint64_t key = hash_bytes(group->peers, (size_t)group->peer_count * sizeof(int));
    struct buffer text = {0};

    library_lock();
    struct label *list = map_pointer(&lists, key);

    if (!list && lists.count < MEMBER_LISTS_MAX && lists_bytes < MEMBER_LISTS_BYTES) {
        struct map_slot *slot = map_insert(&lists, key);

        text_add_strided_ranges(&text, group->peers, (size_t)group->peer_count);
        lists_bytes += strlen(buffer_string(&text));
        if (slot)
            list = slot->pointer = recorder_intern(buffer_string(&text));
    }
    library_unlock();
    buffer_free(&text);
    return list;
}

/* `origin` is the same in all that made the call, and the members tell its results apart. */
static void add(struct call *call, MPI_Comm comm, struct group *group, uint64_t origin)
{
    if (!group) {
        /* The handle's last owner may have been freed unseen, as from Fortran. */
        group_freed(&comm);
        return;
    }
    group->id = derive_id(origin, group->members_hash);
    if (call) {
        fields_set(&call->fields, FIELD_NEW_GROUP, (int64_t)group->id);
        recorder_set_name(&call->fields, FIELD_MEMBERS, list_members(group));
    }
    adopt(comm, group);
}

void group_describe_parent(struct call *call, MPI_Comm parent)
{
    const struct group *group = group_find(parent);

    if (group)
        fields_set(&call->fields, FIELD_GROUP, (int64_t)group->id);
}

void group_created_by_members(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    if (call->rc != MPI_SUCCESS || *created == MPI_COMM_NULL)
        return;
    struct group *from = parent ? group_find(parent) : NULL, *group = describe(*created);

    add(call, *created, group, group ? next_origin_by_members(from, group) : 0);
}

void group_created(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    struct group *from = group_find(parent);

    if (!from) {
        group_created_by_members(call, NULL, created);
    } else if (call->rc == MPI_SUCCESS) {
        /* A rank that is left out counts the call too. */
        uint64_t origin = group_next_child_id(from);

        if (*created != MPI_COMM_NULL)
            add(call, *created, describe(*created), origin);
    }
}

/* Asks MPI nothing, since the result of MPI_Comm_idup may not be used yet. */
void group_copied(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    struct group *from = group_find(parent);

    if (call->rc != MPI_SUCCESS)
        return;
    struct group *group = from ? allocate(from->peer_count) : NULL;

    if (group) {
        memcpy(group->peers, from->peers, (size_t)from->peer_count * sizeof(int));
        group->rank = from->rank;
        group->local_size = from->local_size;
        group->inter = from->inter;
        group->members_hash = from->members_hash;
    }
    add(call, *created, group, from ? group_next_child_id(from) : 0);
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
    budget_start(size);
    if (!(contacted = calloc((size_t)size + 1, sizeof(*contacted))) || !(world = allocate(size)))
        return false;
    for (int i = 0; i < size; i++)
        world->peers[i] = i;
    /* The key keeps apart the runs of a script that starts mpirun more than once. */
    world->id = job_open_mpi_key() | GROUP_WORLD_MASK;
    world->rank = group_world_rank;
    world->local_size = size;
    world->members_hash = hash_bytes(world->peers, (size_t)size * sizeof(int));
    add(NULL, MPI_COMM_SELF, describe(MPI_COMM_SELF), group_next_child_id(world));
    recorder_set_rank(group_world_rank, size);
    return true;
}

void group_stop(void)
{
    order_give_up(world);
    MAP_EACH (slot, &by_handle)
        order_give_up(slot->pointer);
}
