/* The table of traced MPI functions. A row gives the function's name, the hooks to run before and
 * after the real call, and the parameters, which the compiler checks against <mpi.h>. wrap.h
 * expands the rows. */
#include "agent/probe/mpi/collective.h"
#include "agent/probe/mpi/completion.h"
#include "agent/probe/mpi/sequence.h"
#include "agent/probe/mpi/window.h"
#include "agent/probe/mpi/wrap.h"

/* clang-format off */
/* NOLINTBEGIN(readability-redundant-declaration) */

#define COMM (MPI_Comm, comm)
#define REQUEST (MPI_Request *, request)
#define STATUS (MPI_Status *, status)
#define FLAG (int *, flag)
#define INFO (MPI_Info, info)
#define OUT (const void *, out), (int, out_count), (MPI_Datatype, out_type)
#define IN (void *, in), (int, in_count), (MPI_Datatype, in_type)
#define TO (int, to), (int, out_tag)
#define FROM (int, from), (int, in_tag)

/* Point to point */

#define OUTGOING message_of(OP_SEND, out, out_count, out_type, to, out_tag, comm)
#define INCOMING message_of(OP_RECV, in, in_count, in_type, from, in_tag, comm)
#define WANT_STATUS status = call_status(&call, status)

#define SEND(blocking, immediate, is_buffered)                                                    \
    WRAP(blocking, (struct message m = OUTGOING; m.buffered = is_buffered;                        \
                    message_describe(&m, &call.fields)),                                          \
         (message_sent(&call, &m)), OUT, TO, COMM)                                                \
    WRAP(immediate, (struct message m = OUTGOING; m.buffered = is_buffered;                       \
                     request_prepare(&call, &m)),                                                 \
         (request_posted(&call, &m, request)), OUT, TO, COMM, REQUEST)                            \
    WRAP(blocking##_init, (struct message m = OUTGOING; m.buffered = is_buffered),                \
         (request_made_persistent(&call, m, request)), OUT, TO, COMM, REQUEST)

SEND(Send, Isend, false)
SEND(Ssend, Issend, false)
SEND(Rsend, Irsend, false)
SEND(Bsend, Ibsend, true)

WRAP(Recv, (struct message m = INCOMING; message_describe(&m, &call.fields); WANT_STATUS),
     (message_received(&call, &m, status)), IN, FROM, COMM, STATUS)
WRAP(Irecv, (struct message m = INCOMING; request_prepare(&call, &m)),
     (request_posted(&call, &m, request)), IN, FROM, COMM, REQUEST)
WRAP(Recv_init, (), (request_made_persistent(&call, INCOMING, request)), IN, FROM, COMM, REQUEST)

WRAP(Sendrecv,
     (struct sendrecv x = {.send = OUTGOING, .receive = INCOMING}; WANT_STATUS;
      exchange_begin(&call, &x);
      exchange_in_halves(&call, &x, out_count, out_type, in_count, in_type, comm, status)),
     (exchange_end(&call, &x, status)), OUT, TO, IN, FROM, COMM, STATUS)
WRAP(Sendrecv_replace,
     (struct sendrecv x = {.send = message_of(OP_SEND, in, in_count, in_type, to, out_tag, comm),
                           .receive = INCOMING};
      WANT_STATUS; exchange_begin(&call, &x)),
     (exchange_end(&call, &x, status)), IN, TO, FROM, COMM, STATUS)

#define SOUGHT struct message m = message_of(OP_RECV, NULL, 0, NULL, from, in_tag, comm)
#define WAITS_FOR_SENDER                                                                          \
    fields_set(&call.fields, FIELD_OP, OP_PROBE);                                                 \
    message_describe_envelope(&m, &call.fields)
#define FOUND_NOTHING call.found_nothing = call.rc == MPI_SUCCESS && !*flag
#define PROBING SOUGHT; m.ticket = sequence_ticket(m.group); WANT_STATUS
#define MESSAGE (MPI_Message *, message)

WRAP(Probe, (SOUGHT; WAITS_FOR_SENDER), (), FROM, COMM, STATUS)
WRAP(Iprobe, (call.polls = true), (FOUND_NOTHING), FROM, COMM, FLAG, STATUS)
WRAP(Mprobe, (PROBING; WAITS_FOR_SENDER), (request_probed(&call, &m, message, status)),
     FROM, COMM, MESSAGE, STATUS)
WRAP(Improbe, (PROBING; call.polls = true),
     (FOUND_NOTHING; request_probed(&call, &m, message, status)), FROM, COMM, FLAG, MESSAGE, STATUS)
WRAP(Mrecv, (struct request *r = request_claim_probed(&call, message, in); WANT_STATUS),
     (request_received_probed(&call, r, status)), IN, MESSAGE, STATUS)
WRAP(Imrecv, (struct request *r = request_claim_probed(&call, message, in);
              if (r) fields_set(&call.fields, FIELD_ASYNC, 1)),
     (request_posted_probed(&call, r, request)), IN, MESSAGE, REQUEST)

/* Requests */

#define REQUESTS (int, count), REQUEST
#define COMPLETING(kind, n)                                                                       \
    struct completion c;                                                                          \
    status = completion_begin(&call, &c, COMPLETION_##kind, n, request, status)
#define SOME REQUESTS, (int *, done), (int *, indices), STATUS

WRAP(Wait, (COMPLETING(WAIT, 1)), (completion_end_all(&call, &c, NULL, status)), REQUEST, STATUS)
WRAP(Test, (COMPLETING(TEST, 1)), (completion_end_all(&call, &c, flag, status)),
     REQUEST, FLAG, STATUS)
WRAP(Waitall, (COMPLETING(WAIT_ALL, count)), (completion_end_all(&call, &c, NULL, status)),
     REQUESTS, STATUS)
WRAP(Testall, (COMPLETING(TEST, count)), (completion_end_all(&call, &c, flag, status)),
     REQUESTS, FLAG, STATUS)
WRAP(Waitany, (COMPLETING(WAIT, count)), (completion_end_any(&call, &c, at, NULL, status)),
     REQUESTS, (int *, at), STATUS)
WRAP(Testany, (COMPLETING(TEST, count)), (completion_end_any(&call, &c, at, flag, status)),
     REQUESTS, (int *, at), FLAG, STATUS)
WRAP(Waitsome, (COMPLETING(WAIT, count)), (completion_end_some(&call, &c, done, indices, status)),
     SOME)
WRAP(Testsome, (COMPLETING(TEST, count)), (completion_end_some(&call, &c, done, indices, status)),
     SOME)
WRAP(Request_get_status, (call.polls = true), (FOUND_NOTHING), (MPI_Request, request), FLAG, STATUS)
WRAP(Start, (request_start(&call, 1, request)), (request_started(&call, 1, request)), REQUEST)
WRAP(Startall, (request_start(&call, count, request)), (request_started(&call, count, request)),
     REQUESTS)
WRAP(Cancel, (), (request_cancelled(&call, request)), REQUEST)
WRAP(Request_free, (request_freed(&call, request)), (), REQUEST)

/* Collectives */

#define COLLECTIVE(blocking, immediate, describe, ...)                                            \
    WRAP(blocking, (describe), (), __VA_ARGS__)                                                   \
    WRAP(immediate, (describe; fields_set(&call.fields, FIELD_ASYNC, 1)),                         \
         (request_posted_other(&call, (struct message){.group = communicator_find(comm)}, request)),     \
         __VA_ARGS__, REQUEST)

#define ROOT (int, root)
#define OUT_V (const void *, out), (const int *, out_counts), (const int *, out_at), (MPI_Datatype, out_type)
#define IN_V (void *, in), (const int *, in_counts), (const int *, in_at), (MPI_Datatype, in_type)
#define OUT_W(offset) (const void *, out), (const int *, out_counts), (const offset *, out_at), (const MPI_Datatype *, out_types)
#define IN_W(offset) (void *, in), (const int *, in_counts), (const offset *, in_at), (const MPI_Datatype *, in_types)
#define REDUCTION(counts) (const void *, out), (void *, in), counts, (MPI_Datatype, type), (MPI_Op, op)
#define COUNT (int, count)
#define COUNTS (const int *, counts)

#define EVEN_OUT EVEN(out, out_count, out_type)
#define EVEN_IN EVEN(in, in_count, in_type)
#define VARIED_OUT VARIED(out, out_counts, out_type)
#define VARIED_IN VARIED(in, in_counts, in_type)
#define MIXED_OUT MIXED(out, out_counts, out_types)
#define REDUCED EVEN(collective_input(out, in), count, type)
#define SINGLE(op, data, root) collective_single(&call, OP_##op, data, root, comm)
#define ROOTED(op, whole, part) collective_rooted(&call, OP_##op, whole, part, root, comm)
#define WHOLE(op, whole) collective_whole(&call, OP_##op, whole, comm)

COLLECTIVE(Barrier, Ibarrier, SINGLE(BARRIER, EVEN(NULL, 0, NULL), NO_ROOT), COMM)
COLLECTIVE(Bcast, Ibcast, SINGLE(BROADCAST, EVEN_IN, root), IN, ROOT, COMM)
COLLECTIVE(Reduce, Ireduce, SINGLE(REDUCE, REDUCED, root), REDUCTION(COUNT), ROOT, COMM)
COLLECTIVE(Allreduce, Iallreduce, SINGLE(ALLREDUCE, REDUCED, NO_ROOT), REDUCTION(COUNT), COMM)
COLLECTIVE(Scan, Iscan, SINGLE(SCAN, REDUCED, NO_ROOT), REDUCTION(COUNT), COMM)
COLLECTIVE(Exscan, Iexscan, SINGLE(EXSCAN, REDUCED, NO_ROOT), REDUCTION(COUNT), COMM)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, WHOLE(REDUCE_SCATTER, REDUCED),
           REDUCTION(COUNT), COMM)
COLLECTIVE(Reduce_scatter, Ireduce_scatter,
           WHOLE(REDUCE_SCATTER, VARIED(collective_input(out, in), counts, type)),
           REDUCTION(COUNTS), COMM)
COLLECTIVE(Gather, Igather, ROOTED(GATHER, EVEN_IN, EVEN_OUT), OUT, IN, ROOT, COMM)
COLLECTIVE(Gatherv, Igatherv, ROOTED(GATHER, VARIED_IN, EVEN_OUT), OUT, IN_V, ROOT, COMM)
COLLECTIVE(Scatter, Iscatter, ROOTED(SCATTER, EVEN_OUT, EVEN_IN), OUT, IN, ROOT, COMM)
COLLECTIVE(Scatterv, Iscatterv, ROOTED(SCATTER, VARIED_OUT, EVEN_IN), OUT_V, IN, ROOT, COMM)
COLLECTIVE(Allgather, Iallgather, WHOLE(ALLGATHER, EVEN_IN), OUT, IN, COMM)
COLLECTIVE(Allgatherv, Iallgatherv, WHOLE(ALLGATHER, VARIED_IN), OUT, IN_V, COMM)
COLLECTIVE(Alltoall, Ialltoall, WHOLE(ALLTOALL, collective_outgoing(EVEN_OUT, EVEN_IN)),
           OUT, IN, COMM)
COLLECTIVE(Alltoallv, Ialltoallv, WHOLE(ALLTOALL, collective_outgoing(VARIED_OUT, VARIED_IN)),
           OUT_V, IN_V, COMM)
COLLECTIVE(Alltoallw, Ialltoallw,
           WHOLE(ALLTOALL, collective_outgoing(MIXED_OUT, MIXED(in, in_counts, in_types))),
           OUT_W(int), IN_W(int), COMM)
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, WHOLE(NEIGHBOR_ALLGATHER, EVEN_OUT),
           OUT, IN, COMM)
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, WHOLE(NEIGHBOR_ALLGATHER, EVEN_OUT),
           OUT, IN_V, COMM)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, WHOLE(NEIGHBOR_ALLTOALL, EVEN_OUT), OUT, IN, COMM)
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, WHOLE(NEIGHBOR_ALLTOALL, VARIED_OUT),
           OUT_V, IN_V, COMM)
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, WHOLE(NEIGHBOR_ALLTOALL, MIXED_OUT),
           OUT_W(MPI_Aint), IN_W(MPI_Aint), COMM)

/* Communicators */

#define CREATED (MPI_Comm *, created)
#define ALL_OF_COMM communicator_describe_parent(&call, comm)
#define CREATES(name, ...) WRAP(name, (ALL_OF_COMM), (communicator_created(&call, comm, created)), COMM, __VA_ARGS__, CREATED)
#define COPIES(name, ...) WRAP(name, (ALL_OF_COMM), (communicator_copied(&call, comm, created)), COMM, __VA_ARGS__)
#define INTS(name) (const int *, name)

COPIES(Comm_dup, CREATED)
COPIES(Comm_dup_with_info, INFO, CREATED)
COPIES(Comm_idup, CREATED, REQUEST)
CREATES(Comm_split, (int, colour), (int, key))
CREATES(Comm_split_type, (int, type), (int, key), INFO)
CREATES(Comm_create, (MPI_Group, group))
WRAP(Comm_create_group, (), (communicator_created_by_members(&call, comm, created)),
     COMM, (MPI_Group, group), (int, tag), CREATED)
CREATES(Cart_create, (int, dimensions), INTS(sizes), INTS(periods), (int, reorder))
CREATES(Cart_sub, INTS(kept))
CREATES(Graph_create, (int, nodes), INTS(degrees), INTS(edges), (int, reorder))
CREATES(Dist_graph_create, (int, count), INTS(nodes), INTS(degrees), INTS(targets), INTS(weights),
        INFO, (int, reorder))
CREATES(Dist_graph_create_adjacent, (int, in), INTS(sources), INTS(in_weights), (int, out),
        INTS(targets), INTS(out_weights), INFO, (int, reorder))
CREATES(Intercomm_merge, (int, high))
WRAP(Intercomm_create, (), (communicator_created_by_members(&call, NULL, created)),
     COMM, (int, leader), (MPI_Comm, bridge), (int, other_leader), (int, tag), CREATED)
WRAP(Comm_free, (communicator_freed(comm)), (), (MPI_Comm *, comm))
WRAP(Comm_disconnect, (communicator_freed(comm)), (), (MPI_Comm *, comm))
WRAP(Abort, (), (), COMM, (int, code))

/* One-sided calls */

#define WIN (MPI_Win, win)
#define OPENS(name, ...) WRAP(name, (ALL_OF_COMM), (window_created(&call, comm, win)), __VA_ARGS__, (MPI_Win *, win))
#define EXTENT (MPI_Aint, size), (int, unit)

OPENS(Win_create, (void *, base), EXTENT, INFO, COMM)
OPENS(Win_create_dynamic, INFO, COMM)
OPENS(Win_allocate, EXTENT, INFO, COMM, (void *, base))
OPENS(Win_allocate_shared, EXTENT, INFO, COMM, (void *, base))
WRAP(Win_free, (window_freed(&call, win)), (), (MPI_Win *, win))

#define PLACE (int, target), (MPI_Aint, offset)
#define TARGET PLACE, (int, target_count), (MPI_Datatype, target_type)
#define OPERATOR (MPI_Op, op)
#define ACCESS(op, buffer, count, type)                                                           \
    struct rma_op a = window_access(&call, OP_##op, buffer, count, type, target, win)
#define FETCHES(blocking, requested, ...)                                                         \
    WRAP(blocking, (ACCESS(GET, in, in_count, in_type)), (window_accessed(&call, &a)), __VA_ARGS__) \
    WRAP(requested, (ACCESS(GET, in, in_count, in_type)), (window_requested(&call, &a, request)), \
         __VA_ARGS__, REQUEST)
/* A put's request shows only that its buffer is free, not that the data has arrived. */
#define STORES(blocking, requested, ...)                                                          \
    WRAP(blocking, (ACCESS(PUT, out, out_count, out_type)), (window_accessed(&call, &a)), __VA_ARGS__) \
    WRAP(requested, (ACCESS(PUT, out, out_count, out_type)), (window_accessed(&call, &a)),        \
         __VA_ARGS__, REQUEST)

FETCHES(Get, Rget, IN, TARGET, WIN)
FETCHES(Get_accumulate, Rget_accumulate, OUT, IN, TARGET, OPERATOR, WIN)
STORES(Put, Rput, OUT, TARGET, WIN)
STORES(Accumulate, Raccumulate, OUT, TARGET, OPERATOR, WIN)
WRAP(Fetch_and_op, (ACCESS(GET, in, 1, type)), (window_accessed(&call, &a)),
     (const void *, out), (void *, in), (MPI_Datatype, type), PLACE, OPERATOR, WIN)
WRAP(Compare_and_swap, (ACCESS(GET, in, 1, type)), (window_accessed(&call, &a)),
     (const void *, out), (const void *, expected), (void *, in), (MPI_Datatype, type), PLACE, WIN)

#define SYNCS(name, sync, target, ...)                                                            \
    WRAP(name, (), (window_synchronised(&call, SYNC_##sync, target, win)), __VA_ARGS__)
#define MODE (int, mode)

WRAP(Win_fence, (window_fence(&call, win)),
     (window_synchronised(&call, SYNC_FENCE, ALL_TARGETS, win)), MODE, WIN)
WRAP(Win_unlock, (window_unlocking(&call, target, win)),
     (window_synchronised(&call, SYNC_REMOTE, target, win)), (int, target), WIN)
SYNCS(Win_flush, REMOTE, target, (int, target), WIN)
SYNCS(Win_flush_local, LOCAL, target, (int, target), WIN)
SYNCS(Win_unlock_all, REMOTE, ALL_TARGETS, WIN)
SYNCS(Win_flush_all, REMOTE, ALL_TARGETS, WIN)
SYNCS(Win_flush_local_all, LOCAL, ALL_TARGETS, WIN)
SYNCS(Win_complete, COMPLETE, ALL_TARGETS, WIN)
WRAP(Win_lock, (), (window_locked(&call, type, target, win)), (int, type), (int, target), MODE, WIN)
WRAP(Win_lock_all, (), (), MODE, WIN)
WRAP(Win_post, (), (), (MPI_Group, group), MODE, WIN)
WRAP(Win_start, (), (), (MPI_Group, group), MODE, WIN)
WRAP(Win_wait, (), (), WIN)
WRAP(Win_test, (call.polls = true), (FOUND_NOTHING), WIN, FLAG)
WRAP(Win_sync, (call.polls = call.found_nothing = true), (), WIN)

/* NOLINTEND(readability-redundant-declaration) */
/* clang-format on */
