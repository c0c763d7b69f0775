#include "agent/probe/nccl/member.h"

#include <stdlib.h>
#include <string.h>

#include "agent/probe/group_name.h"
#include "agent/probe/nccl/settings.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/model/nccl_events.h"

/* A context is the group id, with a slot number in these low bits to tell apart the members of one
 * communicator in one process. */
#define SLOT_MASK UINT64_C(0xff)

/* NCCL does not report when a graph is destroyed, so only a member's latest captures are
 * tracked. */
#define MAX_CAPTURES 65536

#define MEANING_SLOTS 61

static const struct {
    const char *name;
    enum op op;
} functions[] = {
    {"AllReduce", OP_ALLREDUCE}, {"AllGather", OP_ALLGATHER}, {"ReduceScatter", OP_REDUCE_SCATTER},
    {"Broadcast", OP_BROADCAST}, {"Reduce", OP_REDUCE},       {"Send", OP_SEND},
    {"Recv", OP_RECV},           {"AlltoAll", OP_ALLTOALL},   {"Gather", OP_GATHER},
    {"Scatter", OP_SCATTER},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map members; /* by context */
static int64_t members_opened;
static struct nccl_meaning meanings[MEANING_SLOTS];

void nccl_lock(void)
{
    pthread_mutex_lock(&lock);
}

bool nccl_try_lock(void)
{
    return pthread_mutex_trylock(&lock) == 0;
}

void nccl_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

/* The low bits are clear, so this is never mistaken for MPI_COMM_WORLD (GROUP_WORLD_MASK). */
int64_t nccl_context_group(uint64_t context)
{
    return (int64_t)(context & ~SLOT_MASK);
}

struct nccl_member *nccl_member_find(uint64_t context)
{
    return map_pointer(&members, context);
}

void nccl_member_describe(const struct nccl_member *member, struct fields *fields)
{
    fields_start(fields, FIELD_GROUP, member->group);
    fields_set(fields, FIELD_GROUP_RANK, member->rank);
    fields_set(fields, FIELD_CONTEXT, member->serial);
    if (member->ranks)
        fields_set(fields, FIELD_GROUP_SIZE, member->ranks);
    recorder_set_name(fields, FIELD_GROUP_NAME, member->name);
}

static void mark(const struct nccl_member *member, struct label *name, struct label *settings)
{
    struct fields fields;

    nccl_member_describe(member, &fields);
    recorder_set_name(&fields, FIELD_SETTINGS, settings);
    if (member->group)
        recorder_mark(CATEGORY_NCCL, name, clock_now_ns(), &fields);
}

static struct nccl_member *add_member(int64_t group)
{
    for (uint64_t slot = 1; slot <= SLOT_MASK; slot++) {
        uint64_t context = (uint64_t)group | slot;

        if (nccl_member_find(context))
            continue;
        struct nccl_member *member = map_find_or_add(&members, context, sizeof(*member));

        if (member)
            member->context = context;
        return member;
    }
    return NULL;
}

uint64_t nccl_member_open(uint64_t id, const char *description, int rank, int ranks, bool timed)
{
    static struct label name = LABEL_LASTING(NCCL_CREATED), timing = LABEL_LASTING(NCCL_TIMED);
    struct label *settings = nccl_settings_describe();
    uint64_t context = 0;

    nccl_lock();
    int64_t serial = ++members_opened;
    /* The size is hashed in, since NCCL gives the same id to all communicators shrunk from one
     * parent. */
    int64_t group = nccl_context_group(hash_pair(ranks ? id : (uint64_t)serial, (uint64_t)ranks));
    struct nccl_member *member = add_member(group);

    if (member) {
        context = member->context;
        member->group = ranks ? group : 0;
        member->serial = serial;
        member->name = group_name_intern(description);
        member->rank = rank;
        member->ranks = ranks;
        member->timed = timed;
        mark(member, &name, settings);
        if (timed)
            mark(member, &timing, NULL);
    }
    nccl_unlock();
    return context;
}

void nccl_member_identify(uint64_t context, uint64_t id, int rank)
{
    nccl_lock();
    struct nccl_member *member = nccl_member_find(context);

    if (member) {
        member->group = nccl_context_group(hash_pair(id, 0));
        member->rank = rank;
    }
    nccl_unlock();
}

void nccl_member_close(uint64_t context)
{
    static struct label name = LABEL_LASTING(NCCL_DESTROYED);

    nccl_lock();
    struct nccl_member *member = nccl_member_find(context);

    if (member) {
        recorder_end_now(member->open_call);
        mark(member, &name, NULL);
        map_free(&member->messages);
        map_free(&member->replays);
        map_delete(&members, context);
        free(member);
    }
    nccl_unlock();
}

void nccl_member_note_capture(struct nccl_member *member)
{
    static struct label name = LABEL_LASTING(NCCL_FIRST_CAPTURE);

    if (!member->has_captured)
        mark(member, &name, NULL);
    member->has_captured = true;
}

static int64_t count(struct map *counts, uint64_t key, int change)
{
    struct map_slot *slot = map_insert(counts, key);

    if (!slot)
        return NCCL_NO_NUMBER;
    int64_t number = (int64_t)slot->number;

    slot->number = (uint64_t)(number + change);
    return number;
}

int64_t nccl_member_count_message(struct nccl_member *member, enum op op, int peer, bool replayed)
{
    uint64_t key = (uint64_t)(uint32_t)peer << 2 | (uint64_t)replayed << 1 | (op == OP_SEND);
    return count(&member->messages, key, 1);
}

int64_t nccl_member_count_capture(struct nccl_member *member)
{
    if (member->captures >= MAX_CAPTURES)
        map_delete(&member->replays, (uint64_t)(member->captures - MAX_CAPTURES));
    return member->captures++;
}

int64_t nccl_member_count_replay(struct nccl_member *member, int64_t capture)
{
    if (capture < member->captures - MAX_CAPTURES)
        return NCCL_NO_NUMBER;
    return count(&member->replays, (uint64_t)capture, 1);
}

int64_t nccl_member_count_by_size(struct nccl_member *member, enum op op, int64_t bytes, int change)
{
    uint64_t key = hash_pair((uint64_t)bytes, op);

    if (member->replays.count >= MAX_CAPTURES && !map_find(&member->replays, key))
        return NCCL_NO_NUMBER;
    return count(&member->replays, key, change);
}

/* The first number in a type's name is its bits, as in ncclFloat8e4m3. The only type that NCCL has
 * no name for is ncclUint8. */
static int item_bytes_of(const char *datatype)
{
    long bits = strtol(datatype + strcspn(datatype, "0123456789"), NULL, 10);
    return (int)CLAMP(bits / 8, 1, 16);
}

/* NCCL's strings are constants, so the cache is keyed by their address. */
struct nccl_meaning nccl_meaning_of(const char *text)
{
    struct nccl_meaning *slot = &meanings[(uintptr_t)text % MEANING_SLOTS];

    if (!text || !*text)
        return (struct nccl_meaning){.item_bytes = 1};
    /* The text is compared too, since NCCL may have been unloaded and another loaded in its
     * place. */
    if (slot->text == text && slot->label && !strcmp(slot->label->text, text))
        return *slot;
    *slot = (struct nccl_meaning){text, recorder_intern(text), OP_NONE, item_bytes_of(text)};
    for (size_t i = 0; i < ARRAY_LEN(functions); i++) {
        if (!strcmp(functions[i].name, text))
            slot->op = functions[i].op;
    }
    return *slot;
}
