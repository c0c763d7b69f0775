/* Reads the batches in the segment files of stores and spools, skipping duplicates and damage. Use
 * a reader from one thread at a time. */
#ifndef STORE_BATCH_READER_H
#define STORE_BATCH_READER_H

#include "store/batch.h"
#include "store/columns.h"

/* A set of open segment files. Each is read only up to the size that it had when added, so every
 * scan gives the same result, even if the store grows or is trimmed. All zeroes is empty. */
struct batch_reader {
    ARRAY(struct batch_file) files;
    const char *scanning; /* during a visit: the path of the batch's file */
};

struct batch_file {
    char *path;
    struct segment_reader reader; /* its state on opening, which each scan starts from */
    int64_t damaged_bytes;
    int64_t first_damage;
};

/* Adds all segments of a directory, or a single segment file. */
int batch_reader_add(struct batch_reader *files, const char *path, struct error *err);
void batch_reader_free(struct batch_reader *files);

/* Returning -EBADMSG counts the batch as damaged, and the scan continues. Any other error stops it.
 * The batch is valid only during the call. */
typedef int batch_visitor(void *context, const Ct__Batch *batch, struct error *err);

/* Visits each batch once, even if several files contain it, and sets each file's damaged_bytes. */
int batch_reader_scan(struct batch_reader *files, batch_visitor *visit, void *context,
                      struct error *err);

typedef int batch_columns_visitor(void *context, const Ct__Batch *batch, struct columns *columns,
                                  struct error *err);

/* The same, but only for batches with events or step summaries. Other threads decode the events in
 * advance. `columns` is NULL if a batch has only step summaries. */
int batch_reader_scan_columns(struct batch_reader *files, batch_columns_visitor *visit,
                              void *context, struct error *err);

#endif
