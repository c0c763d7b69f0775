/* Reads one process's ring into batches. Each record is delivered exactly once, even if the agent
 * is killed. Single-threaded.
 *
 * It uses a two-phase commit. Draining leaves the records in the ring. Before the batch is spooled,
 * ring_reader_prepare() writes into the ring how far it has read, and for which batch. Once the
 * batch is spooled, ring_reader_commit() frees the records. So a later reader needs to know only
 * which batch was spooled last. */
#ifndef AGENT_DRAIN_RING_READER_H
#define AGENT_DRAIN_RING_READER_H

#include "agent/drain/ring_decode.h"
#include "base/model/shm_budget.h"

struct ring_reader;

/* What a reader is told when it opens a ring. All zeroes is for a ring that no agent has read. */
struct ring_history {
    uint64_t spooled; /* the last batch that was spooled */
    bool is_copy;     /* recovery: never change the file, and treat its process as ended */
};

/* Opens a ring, and takes over the descriptor. `path` is the file's name, even if it has been
 * unlinked. Returns -EALREADY for a ring that is spent (see ring_reader_is_spent()). */
int ring_reader_open(int fd, const char *path, struct ring_history history,
                     ring_note_handler *on_note, void *context, struct ring_reader **out,
                     struct error *err);

/* Removes the file too, if the ring is spent. */
void ring_reader_close(struct ring_reader *reader);

/* Reads new records into the batch, which borrows from the reader until it is finished. Returns
 * true if the batch should be finished now, because it is full or the ring needs its space back. */
bool ring_reader_drain(struct ring_reader *reader, struct batch_builder *batch);

/* Call the first just before the batch is finished, and the second once it is in the spool. */
void ring_reader_prepare(struct ring_reader *reader, struct batch_builder *batch);
void ring_reader_commit(struct ring_reader *reader);

/* A capture window, in which a paused process is to record. */
struct ring_order {
    uint32_t number; /* 0 if there is none */
    int64_t from_ns, until_ns;
};

/* Passes a capture window to the process. Call it often, since it also arms the probe shortly
 * before a window and disarms it afterwards. */
void ring_reader_steer(struct ring_reader *reader, const struct ring_order *order);

/* Tells the ring how far it may grow: its share of the free shared memory, as one of `rings`
 * rings. */
void ring_reader_grant(struct ring_reader *reader, struct shm_budget budget, size_t rings);

/* The shared memory that the ring uses. The second function returns that only if its file has been
 * unlinked, and otherwise 0. */
int64_t ring_reader_backed_bytes(const struct ring_reader *reader);
int64_t ring_reader_nameless_bytes(struct ring_reader *reader);

/* Frees the memory of the chunks that no thread has needed since the last call. */
void ring_reader_shrink(struct ring_reader *reader);

/* The time before which all of the process's finished GPU work is in the ring. INT64_MAX if no GPU
 * records are to come. */
int64_t ring_reader_gpu_delivered_ns(const struct ring_reader *reader);

/* Asks the probe to force out CUPTI's buffers. The records of kernels that are still running are
 * lost. */
void ring_reader_request_gpu_flush(struct ring_reader *reader);

const Ct__Process *ring_reader_process(const struct ring_reader *reader);

/* Whether the process is in our PID namespace, so that its pid is valid here. */
bool ring_reader_pid_is_local(const struct ring_reader *reader);

/* Whether the ring can be drained less often: it is large enough, and the process's exit would
 * still be noticed. *watch is set to a descriptor that becomes readable at that exit, or to -1. */
bool ring_reader_can_wait(const struct ring_reader *reader, int *watch);

/* The process's value of --keep-last, or 0. */
int64_t ring_reader_keep_ns(const struct ring_reader *reader);

/* Treats the process as ended from the next drain on, even if it lives. */
void ring_reader_abandon(struct ring_reader *reader);

/* Whether the process has ended and all its records have been drained. */
bool ring_reader_is_spent(const struct ring_reader *reader);

#endif
