/* Makes batches, and checks those that are read. */
#ifndef STORE_BATCH_H
#define STORE_BATCH_H

#include "base/array.h"
#include "base/clock.h"
#include "base/model/job_identity.h"
#include "proto/message.h"
#include "store/event.h"
#include "store/segment.h"

/* What every batch of one writer says of it. */
struct batch_source {
    char job[JOB_NAME_BYTES];
    char host[HOST_NAME_BYTES];
    uint64_t stream;
    uint64_t clock;
    uint64_t batches; /* made so far */
};

/* A new stream on this host. */
void batch_source_init(struct batch_source *source, const char *job);

/* The source's next batch, stamped now and otherwise empty. It borrows from the source. */
Ct__Batch batch_next(struct batch_source *source, Ct__Origin origin);

/* Makes an ARRAY of pointers a repeated member of a batch. */
#define BATCH_LEND(batch, member, array) \
    ((batch).member = (void *)(array).items, (batch).n_##member = (array).count)

/* Counts a row among its process's. */
static inline void batch_count_row(Ct__Process *process, int64_t start_ns, int64_t end_ns)
{
    process->first_ns = process->rows++ ? MIN(process->first_ns, start_ns) : start_ns;
    process->last_ns = MAX(process->last_ns, end_ns);
}

/* Whether a batch may carry it. */
static inline bool batch_is_time(int64_t ns)
{
    return ns >= 0 && ns <= EVENT_MAX_NS;
}

/* Unpacks a batch whose numbers are within their limits. -ENOTSUP for a newer version, -EBADMSG for
 * anything else. The caller frees *out with message_free(). */
int batch_unpack(const struct buffer *bytes, Ct__Batch **out, struct error *err);

#endif
