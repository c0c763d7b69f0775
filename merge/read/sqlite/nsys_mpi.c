/* MPI in an export of Nsight Systems. */
#include <stdlib.h>

#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/sqlite/nsys.h"

struct communicator {
    uint64_t handle; /* with its process */
    int64_t created_ns;
    uint64_t group;
    int32_t size, self;
};

/* A call that waits for, or tests, one request. */
struct wait {
    uint64_t request; /* with its process */
    int64_t start_ns, end_ns;
};

struct mpi {
    struct nsys *nsys;
    ARRAY(struct communicator) communicators;
    ARRAY(struct wait) waits;
    struct map workers;   /* by rank */
    struct map wildcards; /* the communicators on which a receive took any source or tag */
    struct map halves;    /* the start of the MPI_Sendrecv whose send has come, by thread */
};

static int32_t rank_or(struct rows *rows, const char *column, int32_t otherwise)
{
    int64_t number = rows_int(rows, column, -1);
    return number >= 0 && number < JOB_MAX_RANKS ? (int32_t)number : otherwise;
}

static void read_ranks(struct mpi *mpi)
{
    struct import *import = mpi->nsys->import;
    struct rows rows;

    ROWS_EACH (&rows, mpi->nsys->database, "MPI_RANKS", "") {
        size_t worker = nsys_worker(mpi->nsys, rows_int(&rows, "globalTid", 0));
        int32_t rank = rank_or(&rows, "rank", -1);

        import->workers.items[worker].rank = rank;
        import_map_set(import, &mpi->workers, (uint64_t)rank, worker);
    }
}

static int compare_waits(const void *left, const void *right)
{
    const struct wait *a = left, *b = right;
    return a->request != b->request ? COMPARE(a->request, b->request)
                                    : COMPARE(a->start_ns, b->start_ns);
}

static int compare_communicators(const void *left, const void *right)
{
    const struct communicator *a = left, *b = right;
    return a->handle != b->handle ? COMPARE(a->handle, b->handle)
                                  : COMPARE(a->created_ns, b->created_ns);
}

static void read_communicators(struct mpi *mpi)
{
    struct source *source = mpi->nsys->import->source;
    struct rows rows;

    ROWS_EACH (&rows, mpi->nsys->database, "MPI_COMMUNICATORS", "") {
        int32_t rank = rank_or(&rows, "rank", -1), root = rank_or(&rows, "groupRoot", -1);
        const struct map_slot *worker = map_find(&mpi->workers, (uint64_t)rank);
        struct communicator made = {
            .handle =
                hash_pair(worker ? worker->number : 0, (uint64_t)rows_int(&rows, "commHandle", 0)),
            .created_ns = rows_int(&rows, "timestamp", 0),
            .group = comm_attributes_group(
                LIBRARY_MPI,
                hash_pair((uint64_t)root, (uint64_t)rows_int(&rows, "groupRootUid", 0))),
            .size = rank_or(&rows, "size", 0),
            .self = rank_or(&rows, "localRank", -1),
        };

        if (root < 0 && !rows_int(&rows, "parentHandle", 0) && made.self == rank &&
            made.size >= source->world_size) {
            made.group = comm_attributes_world(LIBRARY_MPI);
            source->world_size = made.size;
        } else if (root < 0) {
            made.group = made.size == 1 ? comm_attributes_group(LIBRARY_MPI, made.handle) : 0;
        }
        mpi->nsys->import->trace->failed |= !ARRAY_PUSH(mpi->communicators, made);
    }
    ARRAY_SORT(mpi->communicators, compare_communicators);
}

/* A handle is used again once its communicator is freed. */
static const struct communicator *find_communicator(const struct mpi *mpi, uint64_t handle,
                                                    int64_t time_ns)
{
    const struct communicator wanted = {.handle = handle, .created_ns = time_ns},
                              *all = mpi->communicators.items;
    size_t at = array_count_up_to(all, mpi->communicators.count, sizeof(*all), &wanted,
                                  compare_communicators);

    return all && at && all[at - 1].handle == handle ? &all[at - 1] : NULL;
}

static bool start_call(struct mpi *mpi, struct rows *rows, struct event *event, size_t *worker)
{
    int64_t thread = rows_int(rows, "globalTid", 0);

    if (!rows_start_event(rows, event, CATEGORY_MPI))
        return false;
    event->name = rows_name(rows, "textId");
    event->track = nsys_place(mpi->nsys, thread, NULL);
    *worker = nsys_worker(mpi->nsys, thread);
    return true;
}

static const char *name_of(const struct mpi *mpi, const struct event *event)
{
    return trace_name(mpi->nsys->import->trace, event->name);
}

/* A call has a row for each of its requests. */
static void read_waits(struct mpi *mpi)
{
    struct event event, before = {0};
    struct rows rows;
    size_t worker;

    ROWS_EACH (&rows, mpi->nsys->database, "MPI_START_WAIT_EVENTS", "") {
        if (!start_call(mpi, &rows, &event, &worker))
            continue;
        struct wait wait = {hash_pair(worker, (uint64_t)rows_int(&rows, "requestHandle", 0)),
                            event.start_ns, event.end_ns};

        /* The others may return without this request being done. */
        if (!strcmp(name_of(mpi, &event), "MPI_Wait") ||
            !strcmp(name_of(mpi, &event), "MPI_Waitall"))
            mpi->nsys->import->trace->failed |= !ARRAY_PUSH(mpi->waits, wait);
        if (event.track != before.track || event.start_ns != before.start_ns)
            rows_import(&rows, &event, NULL);
        before = event;
    }
    ARRAY_SORT(mpi->waits, compare_waits);
}

/* A non-blocking operation lasts until the wait for it ends. False if that was not recorded. */
static bool extend_to_wait(const struct mpi *mpi, struct rows *rows, size_t worker,
                           struct event *event)
{
    int64_t request = rows_int(rows, "requestHandle", 0);
    struct wait wanted = {hash_pair(worker, (uint64_t)request), event->start_ns, 0};
    size_t at = array_count_up_to(mpi->waits.items, mpi->waits.count, sizeof(wanted), &wanted,
                                  compare_waits);
    const struct wait *wait = at < mpi->waits.count ? &mpi->waits.items[at] : NULL;

    if (!request || !wait || wait->request != wanted.request)
        return !request;
    fields_set(&event->fields, FIELD_ASYNC, 1);
    fields_set(&event->fields, FIELD_CALL_NS,
               (int64_t)((uint64_t)event->end_ns - (uint64_t)event->start_ns));
    /* It may have been done at any time before the wait began. */
    fields_set(&event->fields, FIELD_SLACK_NS, wait->start_ns - event->start_ns);
    event->end_ns = MAX(event->end_ns, wait->end_ns);
    return true;
}

static struct comm_attributes facts_in_group(const struct mpi *mpi, struct rows *rows,
                                             size_t worker, const struct event *event)
{
    struct comm_attributes facts = COMM_ATTRIBUTES_NONE;

    facts.is_own = true;
    facts.op = comm_attributes_op_in(name_of(mpi, event));
    facts.handle = hash_pair(worker, (uint64_t)rows_int(rows, "commHandle", 0));
    const struct communicator *communicator = find_communicator(mpi, facts.handle, event->start_ns);

    if (communicator) {
        facts.group = communicator->group;
        facts.group_size = communicator->size;
        facts.self = communicator->self;
    }
    return facts;
}

/* The sizes are a rank's volume, as if it exchanged its data with every rank. */
static int64_t collective_bytes(struct rows *rows, const struct comm_attributes *facts)
{
    int64_t sent = rows_int(rows, "size", -1), received = rows_int(rows, "recvSize", -1);

    switch (facts->op) {
    case OP_ALLREDUCE:
        return facts->group_size && sent >= 0 ? sent / facts->group_size : -1;
    case OP_BROADCAST:
        return received;
    case OP_REDUCE:
        return sent;
    case OP_SCAN:
    case OP_EXSCAN:
        return -1;
    default:
        return MAX(sent, received);
    }
}

static void read_collectives(struct mpi *mpi)
{
    struct event event;
    struct rows rows;
    size_t worker;

    ROWS_EACH (&rows, mpi->nsys->database, "MPI_COLLECTIVES_EVENTS", "") {
        if (!start_call(mpi, &rows, &event, &worker))
            continue;
        struct comm_attributes facts = facts_in_group(mpi, &rows, worker, &event);

        facts.bytes = MAX(collective_bytes(&rows, &facts), -1);
        facts.end_is_unseen = !extend_to_wait(mpi, &rows, worker, &event);
        rows_import(&rows, &event,
                    op_family(facts.op) == FAMILY_COLLECTIVE &&
                            !strstr(name_of(mpi, &event), "_init")
                        ? &facts
                        : NULL);
    }
}

/* MPI_Sendrecv has two rows with one start, of which the send comes first. */
static enum op half_of_exchange(struct mpi *mpi, const struct event *event)
{
    struct map_slot *slot = map_insert(&mpi->halves, event->track);
    bool is_second = slot && slot->number == (uint64_t)event->start_ns + 1;

    mpi->nsys->import->trace->failed |= !slot;
    if (slot)
        slot->number = is_second ? 0 : (uint64_t)event->start_ns + 1;
    return is_second ? OP_RECV : OP_SEND;
}

static void take_message(struct mpi *mpi, struct rows *rows, size_t worker, struct event *event)
{
    struct comm_attributes facts = facts_in_group(mpi, rows, worker, event);
    int64_t tag = rows_int(rows, "tag", -1), size = rows_int(rows, "size", -1);

    if (strstr(name_of(mpi, event), "endrecv"))
        facts.op = half_of_exchange(mpi, event);
    facts.peer = rank_or(rows, "remoteRank", -1);
    facts.tag = (int32_t)CLAMP(tag, -1, INT32_MAX);
    facts.end_is_unseen = !extend_to_wait(mpi, rows, worker, event);
    /* A receive may give the size of its buffer, and takes the send's once it has one. */
    if (facts.op == OP_SEND)
        facts.bytes = MAX(size, -1);
    else
        args_add_int(&mpi->nsys->import->args, "size", size);
    /* One that took any source or tag may have taken the message that a later one seems to. */
    if (facts.op == OP_RECV && (rows_int(rows, "remoteRank", 0) == -1 || tag < 0))
        mpi->nsys->import->trace->failed |= !map_insert(&mpi->wildcards, facts.handle);
    if (facts.op == OP_RECV && map_find(&mpi->wildcards, facts.handle))
        facts.peer = -1;
    rows_import(rows, event,
                op_family(facts.op) == FAMILY_MESSAGE && !strstr(name_of(mpi, event), "_init")
                    ? &facts
                    : NULL);
}

static void watch_for_start(struct nsys *nsys, const struct event *event)
{
    if (text_after(trace_name(nsys->import->trace, event->name), "MPI_Init"))
        nsys->import->source->from_start = true;
}

static void read_calls(struct mpi *mpi, const char *table, bool are_messages)
{
    struct event event;
    struct rows rows;
    size_t worker;

    ROWS_EACH (&rows, mpi->nsys->database, table, "") {
        if (!start_call(mpi, &rows, &event, &worker))
            continue;
        watch_for_start(mpi->nsys, &event);
        if (are_messages)
            take_message(mpi, &rows, worker, &event);
        else
            rows_import(&rows, &event, NULL);
    }
}

void nsys_read_mpi(struct nsys *nsys)
{
    struct mpi mpi = {.nsys = nsys};

    read_ranks(&mpi);
    read_communicators(&mpi);
    read_waits(&mpi);
    read_collectives(&mpi);
    read_calls(&mpi, "MPI_P2P_EVENTS", true);
    read_calls(&mpi, "MPI_OTHER_EVENTS", false);
    read_calls(&mpi, "MPI_RMA_EVENTS", false);
    free(mpi.communicators.items);
    free(mpi.waits.items);
    map_free(&mpi.workers);
    map_free(&mpi.wildcards);
    map_free(&mpi.halves);
}

bool nsys_facts_of_mpi_range(struct nsys *nsys, const struct event *event,
                             struct comm_attributes *facts)
{
    const char *name = trace_name(nsys->import->trace, event->name);

    watch_for_start(nsys, event);
    facts->is_own = true;
    facts->op = strstr(name, "endrecv") ? OP_SEND : comm_attributes_op_in(name);
    facts->end_is_unseen = text_after(name, "MPI_I");
    return facts->op && !strstr(name, "_init");
}
