/* Reads the MPI tables of an Nsight Systems export, and works out each call's communicator, peer
 * and size. */
#include <stdlib.h>

#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/sqlite/nsys.h"

struct nsys_comm {
    uint64_t handle; /* hashed with the index of its process */
    int64_t created_ns;
    uint64_t group;
    int32_t size, self;
};

/* A call that waits for one request. */
struct mpi_wait {
    uint64_t request; /* hashed with the index of its process */
    int64_t start_ns, end_ns;
};

struct nsys_mpi {
    struct nsys *nsys;
    ARRAY(struct nsys_comm) comms;
    ARRAY(struct mpi_wait) waits;
    uint32_t last_track; /* these two are of take_wait()'s last row */
    int64_t last_start_ns;
    struct map processes; /* by rank */
    /* The set of communicators on which a receive used MPI_ANY_SOURCE or MPI_ANY_TAG. */
    struct map wildcards;
    /* By thread: the start, plus one, of an MPI_Sendrecv whose first row has been read. */
    struct map halves;
};

static int32_t rank_or(struct db_rows *rows, const char *column, int32_t otherwise)
{
    int64_t number = rows_int(rows, column, -1);
    return number >= 0 && number < JOB_MAX_RANKS ? (int32_t)number : otherwise;
}

static void read_ranks(struct nsys_mpi *mpi)
{
    struct import *import = mpi->nsys->import;
    struct db_rows rows;

    ROWS_EACH (&rows, mpi->nsys->database, "MPI_RANKS", "") {
        size_t process = nsys_process(mpi->nsys, rows_int(&rows, "globalTid", 0));
        int32_t rank = rank_or(&rows, "rank", -1);

        import->processes.items[process].rank = rank;
        import_map_set(import, &mpi->processes, (uint64_t)rank, process);
    }
}

static int compare_waits(const void *left, const void *right)
{
    const struct mpi_wait *a = left, *b = right;
    return a->request != b->request ? COMPARE(a->request, b->request)
                                    : COMPARE(a->start_ns, b->start_ns);
}

static int compare_comms(const void *left, const void *right)
{
    const struct nsys_comm *a = left, *b = right;
    return a->handle != b->handle ? COMPARE(a->handle, b->handle)
                                  : COMPARE(a->created_ns, b->created_ns);
}

static void read_communicators(struct nsys_mpi *mpi)
{
    struct import_source *source = mpi->nsys->import->source;
    struct db_rows rows;

    ROWS_EACH (&rows, mpi->nsys->database, "MPI_COMMUNICATORS", "") {
        int32_t rank = rank_or(&rows, "rank", -1), root = rank_or(&rows, "groupRoot", -1);
        uint64_t process = map_get(&mpi->processes, (uint64_t)rank);
        struct nsys_comm made = {
            .handle = hash_pair(process, (uint64_t)rows_int(&rows, "commHandle", 0)),
            .created_ns = rows_int(&rows, "timestamp", 0),
            .group =
                comm_group(LIBRARY_MPI,
                           hash_pair((uint64_t)root, (uint64_t)rows_int(&rows, "groupRootUid", 0))),
            .size = rank_or(&rows, "size", 0),
            .self = rank_or(&rows, "localRank", -1),
        };

        if (root < 0 && !rows_int(&rows, "parentHandle", 0) && made.self == rank &&
            made.size >= source->world_size) {
            made.group = comm_world(LIBRARY_MPI);
            source->world_size = made.size;
        } else if (root < 0) {
            made.group = made.size == 1 ? comm_group(LIBRARY_MPI, made.handle) : 0;
        }
        mpi->nsys->import->trace->failed |= !ARRAY_PUSH(mpi->comms, made);
    }
    ARRAY_SORT(mpi->comms, compare_comms);
}

/* Returns the communicator that had this handle at this time, since handles are reused; or NULL. */
static const struct nsys_comm *find_comm(const struct nsys_mpi *mpi, uint64_t handle,
                                         int64_t time_ns)
{
    const struct nsys_comm wanted = {.handle = handle, .created_ns = time_ns},
                           *all = mpi->comms.items;
    size_t at = array_count_up_to(all, mpi->comms.count, sizeof(*all), &wanted, compare_comms);

    return all && at && all[at - 1].handle == handle ? &all[at - 1] : NULL;
}

static const char *name_of(const struct nsys_mpi *mpi, const struct event *event)
{
    return trace_name(mpi->nsys->import->trace, event->name);
}

/* Takes a row of a call that starts, tests or waits for requests. Such a call has a row for each
 * request, and is imported once. */
static void take_wait(struct nsys_mpi *mpi, struct db_rows *rows, size_t process,
                      struct event *event)
{
    const char *name = name_of(mpi, event);
    struct mpi_wait wait = {hash_pair(process, (uint64_t)rows_int(rows, "requestHandle", 0)),
                            event->start_ns, event->end_ns};

    /* The other calls may return before this request is complete. */
    if (!strcmp(name, "MPI_Wait") || !strcmp(name, "MPI_Waitall"))
        mpi->nsys->import->trace->failed |= !ARRAY_PUSH(mpi->waits, wait);
    if (event->track != mpi->last_track || event->start_ns != mpi->last_start_ns)
        rows_import(rows, event, NULL);
    mpi->last_track = event->track;
    mpi->last_start_ns = event->start_ns;
}

/* Extends a non-blocking operation to the end of the wait for its request. Returns false if it has
 * a request, but no wait was recorded. */
static bool extend_to_wait(const struct nsys_mpi *mpi, struct db_rows *rows, size_t process,
                           struct event *event)
{
    int64_t request = rows_int(rows, "requestHandle", 0);
    struct mpi_wait wanted = {hash_pair(process, (uint64_t)request), event->start_ns, 0};
    size_t at = array_count_up_to(mpi->waits.items, mpi->waits.count, sizeof(wanted), &wanted,
                                  compare_waits);
    const struct mpi_wait *wait = at < mpi->waits.count ? &mpi->waits.items[at] : NULL;

    if (!request || !wait || wait->request != wanted.request)
        return !request;
    fields_set(&event->fields, FIELD_ASYNC, 1);
    fields_set(&event->fields, FIELD_CALL_NS,
               (int64_t)((uint64_t)event->end_ns - (uint64_t)event->start_ns));
    /* It may have completed at any time before the wait began. */
    fields_set(&event->fields, FIELD_SLACK_NS, wait->start_ns - event->start_ns);
    event->end_ns = MAX(event->end_ns, wait->end_ns);
    return true;
}

static struct comm_attrs attrs_of_call(const struct nsys_mpi *mpi, struct db_rows *rows,
                                       size_t process, const struct event *event)
{
    struct comm_attrs attrs = COMM_ATTRS_NONE;

    attrs.is_own = true;
    attrs.op = comm_op_in(name_of(mpi, event));
    attrs.handle = hash_pair(process, (uint64_t)rows_int(rows, "commHandle", 0));
    const struct nsys_comm *comm = find_comm(mpi, attrs.handle, event->start_ns);

    if (comm) {
        attrs.group = comm->group;
        attrs.group_size = comm->size;
        attrs.self = comm->self;
    }
    return attrs;
}

/* Returns the size of a collective as we count it, or -1. Nsight Systems gives a rank's whole
 * volume, as if it exchanged its data with every rank. */
static int64_t collective_bytes(struct db_rows *rows, const struct comm_attrs *attrs)
{
    int64_t sent = rows_int(rows, "size", -1), received = rows_int(rows, "recvSize", -1);

    switch (attrs->op) {
    case OP_ALLREDUCE:
        return attrs->group_size && sent >= 0 ? sent / attrs->group_size : -1;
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

/* Imports a call, as an operation if it is of this family. A persistent request's MPI_*_init is
 * none. */
static void import_call(const struct nsys_mpi *mpi, struct db_rows *rows, struct event *event,
                        const struct comm_attrs *attrs, bool is_of_family)
{
    rows_import(rows, event, is_of_family && !strstr(name_of(mpi, event), "_init") ? attrs : NULL);
}

static void take_collective(struct nsys_mpi *mpi, struct db_rows *rows, size_t process,
                            struct event *event)
{
    struct comm_attrs attrs = attrs_of_call(mpi, rows, process, event);

    attrs.bytes = MAX(collective_bytes(rows, &attrs), -1);
    attrs.end_is_unseen = !extend_to_wait(mpi, rows, process, event);
    import_call(mpi, rows, event, &attrs, op_family(attrs.op) == FAMILY_COLLECTIVE);
}

/* MPI_Sendrecv has two rows with the same start: first the send, then the receive. */
static enum op half_of_exchange(struct nsys_mpi *mpi, const struct event *event)
{
    uint64_t start = (uint64_t)event->start_ns + 1;
    bool is_second = start && map_get(&mpi->halves, event->track) == start;

    import_map_set(mpi->nsys->import, &mpi->halves, event->track, is_second ? 0 : start);
    return is_second ? OP_RECV : OP_SEND;
}

static void take_message(struct nsys_mpi *mpi, struct db_rows *rows, size_t process,
                         struct event *event)
{
    struct comm_attrs attrs = attrs_of_call(mpi, rows, process, event);
    int64_t tag = rows_int(rows, "tag", -1), size = rows_int(rows, "size", -1);

    if (strstr(name_of(mpi, event), "endrecv"))
        attrs.op = half_of_exchange(mpi, event);
    attrs.peer = rank_or(rows, "remoteRank", -1);
    attrs.tag = (int32_t)CLAMP(tag, -1, INT32_MAX);
    attrs.end_is_unseen = !extend_to_wait(mpi, rows, process, event);
    /* A receive's size may be only that of its buffer, so it gets the send's once they are
     * paired. */
    if (attrs.op == OP_SEND)
        attrs.bytes = MAX(size, -1);
    else
        args_add_int(&mpi->nsys->import->args, "size", size);
    /* A wildcard receive may have taken the message that a later receive seems to get. So no
     * receive on that communicator has a known peer from then on. */
    if (attrs.op == OP_RECV && (rows_int(rows, "remoteRank", 0) == -1 || tag < 0))
        mpi->nsys->import->trace->failed |= !map_insert(&mpi->wildcards, attrs.handle);
    if (attrs.op == OP_RECV && map_find(&mpi->wildcards, attrs.handle))
        attrs.peer = -1;
    import_call(mpi, rows, event, &attrs, op_family(attrs.op) == FAMILY_MESSAGE);
}

static void watch_for_start(struct nsys *nsys, const struct event *event)
{
    if (text_after(trace_name(nsys->import->trace, event->name), "MPI_Init"))
        nsys->import->source->from_start = true;
}

/* Without `take`, the table's calls are imported as plain slices. */
static void read_calls(struct nsys_mpi *mpi, const char *table,
                       void (*take)(struct nsys_mpi *, struct db_rows *, size_t, struct event *))
{
    struct event event;
    struct db_rows rows;

    ROWS_EACH (&rows, mpi->nsys->database, table, "") {
        int64_t tid = rows_int(&rows, "globalTid", 0);

        if (!rows_start_event(&rows, &event, CATEGORY_MPI))
            continue;
        event.name = rows_name(&rows, "textId");
        event.track = nsys_thread(mpi->nsys, tid, NULL);
        watch_for_start(mpi->nsys, &event);
        if (take)
            take(mpi, &rows, nsys_process(mpi->nsys, tid), &event);
        else
            rows_import(&rows, &event, NULL);
    }
}

void nsys_read_mpi(struct nsys *nsys)
{
    struct nsys_mpi mpi = {.nsys = nsys};

    read_ranks(&mpi);
    read_communicators(&mpi);
    read_calls(&mpi, "MPI_START_WAIT_EVENTS", take_wait);
    ARRAY_SORT(mpi.waits, compare_waits);
    read_calls(&mpi, "MPI_COLLECTIVES_EVENTS", take_collective);
    read_calls(&mpi, "MPI_P2P_EVENTS", take_message);
    read_calls(&mpi, "MPI_OTHER_EVENTS", NULL);
    read_calls(&mpi, "MPI_RMA_EVENTS", NULL);
    free(mpi.comms.items);
    free(mpi.waits.items);
    map_free(&mpi.processes);
    map_free(&mpi.wildcards);
    map_free(&mpi.halves);
}

bool nsys_parse_mpi_range(struct nsys *nsys, const struct event *event, struct comm_attrs *attrs)
{
    const char *name = trace_name(nsys->import->trace, event->name);

    watch_for_start(nsys, event);
    attrs->is_own = true;
    attrs->op = strstr(name, "endrecv") ? OP_SEND : comm_op_in(name);
    attrs->end_is_unseen = text_after(name, "MPI_I");
    return attrs->op && !strstr(name, "_init");
}
