/* The rows of GPU work, which Nsight Systems and nvprof both take from CUPTI's records. */
#ifndef MERGE_READ_SQLITE_CUPTI_ROWS_H
#define MERGE_READ_SQLITE_CUPTI_ROWS_H

#include "merge/read/sqlite/database.h"

/* Names and describes a kernel, copy, memset or wait, by the event's category. The two tools number
 * kinds of memory from `pageable`. */
void cupti_rows_describe(struct rows *rows, struct event *event, int64_t pageable);

/* Without a version such as _v3020. */
uint32_t cupti_rows_call_name(struct database *database, uint32_t name);

#endif
