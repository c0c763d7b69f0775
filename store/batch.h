/* Makes batches, and reads those of stores and spools. */
#ifndef STORE_BATCH_H
#define STORE_BATCH_H

#include "base/array.h"
#include "base/clock.h"
#include "base/job.h"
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

/* A set of segment files as they were when added, so that a store that grows or is trimmed reads
 * the same each time. All zeroes is empty. */
struct batch_files {
    ARRAY(struct batch_file) files;
};

struct batch_file {
    char *path;
    struct segment_reader reader; /* as it was opened */
    int64_t damaged_bytes;
    int64_t first_damage;
};

/* Adds a directory of segments, or one segment. */
int batch_files_add(struct batch_files *files, const char *path, struct error *err);
void batch_files_free(struct batch_files *files);

/* -EBADMSG counts the batch as damage, and any other error stops the scan. */
typedef int batch_visitor(void *context, const Ct__Batch *batch, struct error *err);

/* Visits each batch once, however many files hold it, and counts each file's damage. */
int batch_files_scan(struct batch_files *files, batch_visitor *visit, void *context,
                     struct error *err);

#endif
