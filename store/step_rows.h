/* Encodes and decodes step summaries: the rows that remain of a process's steps after trimming has
 * dropped their events.
 *
 * Each column is stored as differences from its median and compressed separately, which takes a few
 * bytes per step. Times are rounded to a microsecond, or finer if the rows are close together. */
#ifndef STORE_STEP_ROWS_H
#define STORE_STEP_ROWS_H

#include "base/array.h"
#include "base/error.h"
#include "proto/message.h"

/* The most rows in one message. */
#define STEP_ROWS_MAX 65536

/* The largest step number. It leaves room for differences of differences. */
#define STEP_ROWS_MAX_NUMBER (INT64_C(1) << 60)

/* A step, or a collective that belongs to none yet. */
struct step_row {
    int64_t start_ns, end_ns;
    int64_t busy_ns; /* time in collectives, until the next step begins */
    int64_t number;  /* its meaning depends on the Ct__StepKind */
};

typedef ARRAY(struct step_row) step_rows;

/* Returns a copy of `head` with these rows encoded into it. Free it with message_free(). NULL when
 * out of memory. */
Ct__StepRows *step_rows_encode(Ct__StepRows head, const struct step_row *rows, size_t count);

/* Appends the message's rows to `rows`. If it is malformed, appends none and returns -EBADMSG. */
int step_rows_decode(const Ct__StepRows *message, step_rows *rows, struct error *err);

#endif
