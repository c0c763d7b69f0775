/* A batch's events as compressed columns. */
#ifndef STORE_COLUMNS_H
#define STORE_COLUMNS_H

#include "base/string_table.h"
#include "proto/message.h"
#include "store/event.h"

/* Gathers rows, and joins the two halves of a slice when both fall into one batch. */
struct columns_writer;

/* NULL when out of memory. */
struct columns_writer *columns_writer_create(void);
void columns_writer_destroy(struct columns_writer *writer);

/* The table that an added event's name and name fields refer to. Encoding empties it. */
struct string_table *columns_writer_names(struct columns_writer *writer);

/* `process` is a position in the batch's list. `id` ties SHAPE_OPEN to SHAPE_CLOSE, whose time is
 * its end_ns. False when out of memory. */
bool columns_writer_add(struct columns_writer *writer, uint32_t process, uint64_t id,
                        const struct event *event);

/* The same for an event whose names are in another table. */
bool columns_writer_copy(struct columns_writer *writer, uint32_t process, uint64_t id,
                         const struct event *event, const struct string_table *names);

/* Whether it is time to encode, to stay within what a reader accepts. */
bool columns_writer_is_full(const struct columns_writer *writer);

/* Replaces the contents of `out`, leaving it empty if there are no rows, and starts afresh. */
int columns_writer_encode(struct columns_writer *writer, struct buffer *out, struct error *err);

/* `id` is 0 unless the event is a half. A negative result stops the reading. */
typedef int columns_visitor(void *context, uint32_t process, uint64_t id, struct event *event,
                            struct error *err);

/* Just before encoding: visits the rows, and removes those for which the visitor returns 1. */
int columns_writer_sift(struct columns_writer *writer, columns_visitor *visit, void *context,
                        struct error *err);

/* Visits the batch's rows in order, with their names added to `names`. Fields and categories of a
 * later version are left out. -EBADMSG, before any visit, if the columns are malformed. */
int columns_read(const Ct__Batch *batch, struct string_table *names, columns_visitor *visit,
                 void *context, struct error *err);

/* The same in two steps, of which the first may run on any thread. It gives NULL for a batch
 * without events. Columns can be visited once. */
struct columns;

int columns_decode(const Ct__Batch *batch, struct columns **out, struct error *err);
int columns_visit(struct columns *columns, struct string_table *names, columns_visitor *visit,
                  void *context, struct error *err);
void columns_free(struct columns *columns);

#endif
