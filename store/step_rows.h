/* The summaries that trimming leaves of a process's steps, and how a batch holds them.
 *
 * Each column is stored as differences from its median and compressed alone, which takes a few
 * bytes a step. Times are rounded to a microsecond, or to less where rows are closer. */
#ifndef STORE_STEP_ROWS_H
#define STORE_STEP_ROWS_H

#include "base/array.h"
#include "base/error.h"
#include "proto/message.h"

/* In one message. */
#define STEP_ROWS_MAX 65536

/* Leaves room for differences of differences. */
#define STEP_ROWS_MAX_NUMBER (INT64_C(1) << 60)

/* A step, or a collective that belongs to none yet. */
struct step_row {
    int64_t start_ns, end_ns;
    int64_t busy_ns; /* in collectives, until the next step begins */
    int64_t number;  /* as its Ct__StepKind says */
};

typedef ARRAY(struct step_row) step_rows;

/* A message with these rows, and the rest of it as in `head`. Free it with message_free(). NULL
 * when out of memory. */
Ct__StepRows *step_rows_encode(Ct__StepRows head, const struct step_row *rows, size_t count);

/* Appends the message's rows. -EBADMSG, with none appended, if it is malformed. */
int step_rows_decode(const Ct__StepRows *message, step_rows *rows, struct error *err);

#endif
