#include "agent/probe/mpi/communicator.h"

#include <stdlib.h>

#include "agent/probe/mpi/budget.h"
#include "agent/probe/mpi/call.h"
#include "agent/probe/mpi/sequence.h"
#include "agent/probe/python/sampler.h"
#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"

/* Lists of members go into the ring's name table, and must leave room there for kernels and
 * ranges. */
#define MEMBER_LISTS_MAX 1024
#define MEMBER_LISTS_BYTES 65536

int communicator_world_rank;

static struct communicator *world;
static atomic_bool *contacted; /* by world rank */
static struct map by_handle;
static struct mpi_counters parentless; /* how many communicators each set of members has created */
/* A communicator did not fit, so our counts may lag other ranks'. */
static atomic_bool some_dropped;

static size_t size_of(int peer_count)
{
    return sizeof(struct communicator) + (size_t)peer_count * sizeof(int);
}

static struct communicator *allocate(int peer_count)
{
    size_t size = size_of(peer_count);
    struct communicator *group =
        budget_allocate(BUDGET_COMMUNICATORS, size, size + BUDGET_MAP_ENTRY_BYTES);

    if (group)
        *group = (struct communicator){
            .peers = (int *)(group + 1), .peer_count = peer_count, .references = 1};
    else
        some_dropped = true;
    return group;
}

struct communicator *communicator_hold(struct communicator *group)
{
    if (group)
        ADD_RELAXED(group->references, 1);
    return group;
}

void communicator_release(struct communicator *group)
{
    /* Acquire and release: the last holder sees every other holder's writes. */
    if (!group || atomic_fetch_sub_explicit(&group->references, 1, memory_order_acq_rel) > 1)
        return;
    sequence_give_up(group);
    counters_invalidate(&group->sent);
    counters_invalidate(&group->received);
    counters_invalidate(&group->subgroups);
    budget_free(BUDGET_COMMUNICATORS, group, size_of(group->peer_count) + BUDGET_MAP_ENTRY_BYTES);
}

struct communicator *communicator_find(MPI_Comm comm)
{
    if (comm == MPI_COMM_WORLD)
        return world;
    library_lock();
    struct communicator *group = map_pointer(&by_handle, (uintptr_t)comm);
    library_unlock();
    return group;
}

bool communicator_is_first_contact(int peer)
{
    return !LOAD_RELAXED(contacted[peer]) && !EXCHANGE_RELAXED(contacted[peer], true);
}

static uint64_t derive_id(uint64_t origin, uint64_t detail)
{
    uint64_t id = hash_pair(origin, detail);
    return (id & GROUP_WORLD_MASK) == GROUP_WORLD_MASK ? id - 1 : id;
}

uint64_t communicator_next_child_id(struct communicator *parent)
{
    return derive_id(parent->id, library_count(&parent->children));
}

/* Derives an id from how many communicators the same members have created from `parent`, which may
 * be NULL. */
static uint64_t next_origin_by_members(struct communicator *parent,
                                       const struct communicator *group)
{
    library_lock();
    int64_t count =
        counters_next(parent ? &parent->subgroups : &parentless, group->members_hash >> 1);
    library_unlock();

    /* After a dropped communicator the count is unreliable. A random id matches nothing, which is
     * better than a wrong match. */
    if (count < 0 || some_dropped)
        return hash_random();
    return hash_pair(parent ? parent->id : job_open_mpi_key(), ~(uint64_t)count);
}

/* Creates a communicator whose peers are the world ranks of `side`, and frees `side`. NULL if one
 * of them is outside the job, or when out of memory. */
static struct communicator *translate(MPI_Group side)
{
    MPI_Group everyone;
    int size = 0;

    library.Group_size(side, &size);
    struct communicator *group = allocate(size);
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
    communicator_release(group);
    return NULL;
}

static struct communicator *describe(MPI_Comm comm)
{
    MPI_Group side;
    int inter = 0;

    library.Comm_group(comm, &side);
    struct communicator *group = translate(side), *local = group;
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
        /* Adding the two hashes gives the same result on both sides. */
        group->members_hash += inter ? local->members_hash : 0;
    }
    if (inter)
        communicator_release(local);
    return group;
}

/* Stores the communicator under its handle. Takes over the caller's reference. */
static void adopt(MPI_Comm comm, struct communicator *group)
{
    library_lock();
    struct map_slot *slot = map_insert(&by_handle, (uintptr_t)comm);
    struct communicator *replaced = slot ? slot->pointer : NULL;
    if (slot)
        slot->pointer = group;
    else
        some_dropped = true;
    library_unlock();
    communicator_release(slot ? replaced : group);
}

/* The members as text, such as "0-24:8". Every member records the whole list, so it must be short
 * for the usual kinds of group, however large they are. */
static struct label *list_members(const struct communicator *group)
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

/* `origin` is the same in all ranks that made the call. One call can create several communicators,
 * so the id also depends on the members. */
static void add(struct call *call, MPI_Comm comm, struct communicator *group, uint64_t origin)
{
    if (!group) {
        /* The handle may have been reused after a free that the probe did not see, as from
         * Fortran. */
        communicator_freed(&comm);
        return;
    }
    group->id = derive_id(origin, group->members_hash);
    if (call) {
        fields_set(&call->fields, FIELD_NEW_GROUP, (int64_t)group->id);
        recorder_set_name(&call->fields, FIELD_MEMBERS, list_members(group));
    }
    adopt(comm, group);
}

void communicator_describe_parent(struct call *call, MPI_Comm parent)
{
    const struct communicator *group = communicator_find(parent);

    if (group)
        fields_set(&call->fields, FIELD_GROUP, (int64_t)group->id);
}

void communicator_created_by_members(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    if (call->rc != MPI_SUCCESS || *created == MPI_COMM_NULL)
        return;
    struct communicator *from = parent ? communicator_find(parent) : NULL,
                        *group = describe(*created);

    add(call, *created, group, group ? next_origin_by_members(from, group) : 0);
}

void communicator_created(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    struct communicator *from = communicator_find(parent);

    if (!from) {
        communicator_created_by_members(call, NULL, created);
    } else if (call->rc == MPI_SUCCESS) {
        /* A rank that gets MPI_COMM_NULL must count the call too. */
        uint64_t origin = communicator_next_child_id(from);

        if (*created != MPI_COMM_NULL)
            add(call, *created, describe(*created), origin);
    }
}

/* Makes no MPI call, since the result of MPI_Comm_idup must not be used yet. */
void communicator_copied(struct call *call, MPI_Comm parent, const MPI_Comm *created)
{
    struct communicator *from = communicator_find(parent);

    if (call->rc != MPI_SUCCESS)
        return;
    struct communicator *group = from ? allocate(from->peer_count) : NULL;

    if (group) {
        memcpy(group->peers, from->peers, (size_t)from->peer_count * sizeof(int));
        group->rank = from->rank;
        group->local_size = from->local_size;
        group->inter = from->inter;
        group->members_hash = from->members_hash;
    }
    add(call, *created, group, from ? communicator_next_child_id(from) : 0);
}

/* Runs before the real call, after which another thread may be given the same handle. */
void communicator_freed(const MPI_Comm *comm)
{
    if (!comm || *comm == MPI_COMM_SELF)
        return;
    library_lock();
    struct communicator *group = map_pointer(&by_handle, (uintptr_t)*comm);
    map_delete(&by_handle, (uintptr_t)*comm);
    library_unlock();
    communicator_release(group);
}

bool communicator_start(void)
{
    int size = 0;

    library.Comm_size(MPI_COMM_WORLD, &size);
    library.Comm_rank(MPI_COMM_WORLD, &communicator_world_rank);
    budget_start(size);
    if (!(contacted = calloc((size_t)size + 1, sizeof(*contacted))) || !(world = allocate(size)))
        return false;
    for (int i = 0; i < size; i++)
        world->peers[i] = i;
    /* The key separates the runs of a script that starts mpirun more than once. */
    world->id = job_open_mpi_key() | GROUP_WORLD_MASK;
    world->rank = communicator_world_rank;
    world->local_size = size;
    world->members_hash = hash_bytes(world->peers, (size_t)size * sizeof(int));
    add(NULL, MPI_COMM_SELF, describe(MPI_COMM_SELF), communicator_next_child_id(world));
    recorder_set_rank(communicator_world_rank, size);
    clustertrace_probe_sample_stacks(NULL, 0);
    return true;
}

void communicator_stop(void)
{
    sequence_give_up(world);
    MAP_EACH (slot, &by_handle)
        sequence_give_up(slot->pointer);
}
