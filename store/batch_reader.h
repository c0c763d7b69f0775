/* Reads the batches of stores and spools. */
#ifndef STORE_BATCH_READER_H
#define STORE_BATCH_READER_H

#include "store/batch.h"
#include "store/columns.h"

/* A set of segment files as they were when added, so that a store that grows or is trimmed reads
 * the same each time. All zeroes is empty. */
struct batch_reader {
    ARRAY(struct batch_file) files;
};

struct batch_file {
    char *path;
    struct segment_reader reader; /* as it was opened */
    int64_t damaged_bytes;
    int64_t first_damage;
};

/* Adds a directory of segments, or one segment. */
int batch_reader_add(struct batch_reader *files, const char *path, struct error *err);
void batch_reader_free(struct batch_reader *files);

/* -EBADMSG counts the batch as damage, and any other error stops the scan. */
typedef int batch_visitor(void *context, const Ct__Batch *batch, struct error *err);

/* Visits each batch once, however many files hold it, and counts each file's damage. */
int batch_reader_scan(struct batch_reader *files, batch_visitor *visit, void *context,
                      struct error *err);

typedef int batch_columns_visitor(void *context, const Ct__Batch *batch, struct columns *columns,
                                  struct error *err);

/* The same for the batches that have events, which other threads decode ahead, or summaries of
 * steps. `columns` is NULL if a batch has only the latter. */
int batch_reader_scan_columns(struct batch_reader *files, batch_columns_visitor *visit,
                              void *context, struct error *err);

#endif
