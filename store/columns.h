/* Writes and reads the events of a batch, which are stored as compressed columns, one row for each
 * event. planes.h describes the encoding. No object here is thread-safe. */
#ifndef STORE_COLUMNS_H
#define STORE_COLUMNS_H

#include "base/string_table.h"
#include "proto/message.h"
#include "store/event.h"

/* Collects the rows of one batch at a time. If a slice's beginning (SHAPE_OPEN) and end
 * (SHAPE_CLOSE) fall into the same batch, it joins them into one row. */
struct columns_writer;

/* NULL when out of memory. */
struct columns_writer *columns_writer_create(void);
void columns_writer_destroy(struct columns_writer *writer);

/* The string table that the names in added events must refer to. Encoding empties it. */
struct string_table *columns_writer_names(struct columns_writer *writer);

/* Adds an event. `process` is an index into the batch's processes. `id` pairs a SHAPE_OPEN with its
 * SHAPE_CLOSE, whose time is in end_ns. False when out of memory. */
bool columns_writer_add(struct columns_writer *writer, uint32_t process, uint64_t id,
                        const struct event *event);

/* The same for an event whose names are in another table. */
bool columns_writer_copy(struct columns_writer *writer, uint32_t process, uint64_t id,
                         const struct event *event, const struct string_table *names);

/* Whether the batch should be encoded now, to stay within the limits that readers accept. */
bool columns_writer_is_full(const struct columns_writer *writer);

/* Encodes the rows into `out`, replacing its contents, and empties the writer. Without rows, `out`
 * is left empty. */
int columns_writer_encode(struct columns_writer *writer, struct buffer *out, struct error *err);

/* `id` is 0 unless the event is a SHAPE_OPEN or SHAPE_CLOSE. A negative result stops the
 * reading. */
typedef int columns_visitor(void *context, uint32_t process, uint64_t id, struct event *event,
                            struct error *err);

/* Visits the rows, and removes those for which the visitor returns 1. Call it only just before
 * encoding. */
int columns_writer_filter(struct columns_writer *writer, columns_visitor *visit, void *context,
                          struct error *err);

/* Visits the batch's rows in order, and adds their names to `names`. Fields and categories that
 * only a later version knows are skipped. If the columns are malformed, returns -EBADMSG before any
 * visit. */
int columns_read(const Ct__Batch *batch, struct string_table *names, columns_visitor *visit,
                 void *context, struct error *err);

/* The same in two steps, so that decoding can run on another thread. Decoding sets *out to NULL for
 * a batch without events. Decoded columns can be visited only once. */
struct columns;

int columns_decode(const Ct__Batch *batch, struct columns **out, struct error *err);
int columns_visit(struct columns *columns, struct string_table *names, columns_visitor *visit,
                  void *context, struct error *err);
void columns_free(struct columns *columns);

#endif
