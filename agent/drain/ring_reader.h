/* Reads one process's ring into batches, each record exactly once, even if the agent is killed.
 *
 * Draining leaves the records in the ring. Before the draft goes into the spool, the reader notes
 * in the ring how far it has read, and for which batch. Only after that are they taken. A reader
 * that opens the ring later therefore needs to know only which batch was the last to be spooled. */
#ifndef AGENT_DRAIN_RING_READER_H
#define AGENT_DRAIN_RING_READER_H

#include "agent/drain/ring_decode.h"
#include "base/model/shm_budget.h"

struct ring_reader;

/* Of an opening; all zeroes is a ring that no agent has read. */
struct ring_history {
    uint64_t spooled; /* the stream's last batch */
    bool is_copy;     /* the file stays as it is, and its process counts as ended */
};

/* Takes over the descriptor. `path` is the name that the file has, or would have. Returns -EALREADY
 * for a ring that is spent. */
int ring_reader_open(int fd, const char *path, struct ring_history history,
                     ring_note_handler *on_note, void *context, struct ring_reader **out,
                     struct error *err);

/* Removes the file too, if the ring is spent. */
void ring_reader_close(struct ring_reader *reader);

/* Reads records into the draft, which borrows from the reader until it is finished. Returns true if
 * that is due: the draft is full, or the ring needs its room back. */
bool ring_reader_drain(struct ring_reader *reader, struct batch_builder *batch);

/* Just before the draft is finished; and once it is in the spool. */
void ring_reader_prepare(struct ring_reader *reader, struct batch_builder *batch);
void ring_reader_commit(struct ring_reader *reader);

/* A time in which a paused process is to record. */
struct ring_order {
    uint32_t number; /* 0 if there is none */
    int64_t from_ns, until_ns;
};

/* Call it often: it also wakes the process before a window, and lets it rest afterwards. */
void ring_reader_steer(struct ring_reader *reader, const struct ring_order *order);

/* Tells the ring its share of what the budget has left, as one of so many. */
void ring_reader_grant(struct ring_reader *reader, struct shm_budget budget, size_t rings);

/* The memory that the ring takes; and the same if it has no name, or else 0. */
int64_t ring_reader_backed_bytes(const struct ring_reader *reader);
int64_t ring_reader_nameless_bytes(struct ring_reader *reader);

/* Frees the memory of the chunks that no thread has needed since the last call. */
void ring_reader_shrink(struct ring_reader *reader);

/* All the process's GPU work that ended before this time is in the ring. INT64_MAX if it has none
 * to come. */
int64_t ring_reader_gpu_delivered_ns(const struct ring_reader *reader);

/* Has the probe force CUPTI's buffers out, which uses up the records of running kernels. */
void ring_reader_request_gpu_flush(struct ring_reader *reader);

const Ct__Process *ring_reader_process(const struct ring_reader *reader);

/* Whether the process's pid means it here too. */
bool ring_reader_pid_is_local(const struct ring_reader *reader);

/* Whether the ring is large enough to be drained seldom, and the process's end would not be missed
 * then. *watch becomes a descriptor that can be read once it has ended, or -1. */
bool ring_reader_can_wait(const struct ring_reader *reader, int *watch);

/* What the process asks for with --keep-last, or 0. */
int64_t ring_reader_keep_ns(const struct ring_reader *reader);

/* Treats the process as ended from the next drain on, even if it lives. */
void ring_reader_abandon(struct ring_reader *reader);

/* Whether the process has ended and all its records have been drained. */
bool ring_reader_is_spent(const struct ring_reader *reader);

#endif
