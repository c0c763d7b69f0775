/* Creates and validates batches. A batch (proto/batch.proto) is the unit in which events are
 * spooled, uploaded and stored. One writer's batches form a stream, in which they are numbered from
 * 1. */
#ifndef STORE_BATCH_H
#define STORE_BATCH_H

#include "base/array.h"
#include "base/clock.h"
#include "base/model/job_identity.h"
#include "proto/message.h"
#include "store/event.h"
#include "store/segment.h"

/* The identity of a stream's writer, which each of its batches repeats. */
struct batch_source {
    char job[JOB_NAME_BYTES];
    char host[HOST_NAME_BYTES];
    uint64_t stream;
    uint64_t clock;
    uint64_t batches; /* how many have been made */
};

/* Starts a new stream, with a random id, on this host. */
void batch_source_init(struct batch_source *source, const char *job);

/* Returns the stream's next batch, with the current time and no contents. It borrows the source's
 * strings. */
Ct__Batch batch_next(struct batch_source *source, Ct__Origin origin);

/* Points a repeated member of a batch at an ARRAY of pointers. The batch only borrows the array. */
#define BATCH_BORROW(batch, member, array) \
    ((batch).member = (void *)(array).items, (batch).n_##member = (array).count)

/* Adds an event to its process's count of rows and range of times. */
static inline void batch_count_row(Ct__Process *process, int64_t start_ns, int64_t end_ns)
{
    process->first_ns = process->rows++ ? MIN(process->first_ns, start_ns) : start_ns;
    process->last_ns = MAX(process->last_ns, end_ns);
}

/* Whether a time is within the range that a batch may contain. */
static inline bool batch_is_time(int64_t ns)
{
    return ns >= 0 && ns <= EVENT_MAX_NS;
}

/* Unpacks a batch, and checks that its numbers are within their limits. Fails with -ENOTSUP if it
 * has a newer version, and otherwise with -EBADMSG. The caller frees *out with message_free(). */
int batch_unpack(const struct buffer *bytes, Ct__Batch **out, struct error *err);

#endif
