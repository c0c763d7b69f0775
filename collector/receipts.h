/* What a collector tells a job's agents. A receipt that still waits is replaced by the next, so
 * each repeats the latest orders, and lines for the user are offered until one has left with them.
 */
#ifndef COLLECTOR_RECEIPTS_H
#define COLLECTOR_RECEIPTS_H

#include "collector/run.h"

/* Does nothing if the stream has no upload. */
void receipts_send(struct ledger_stream *stream);

/* Before a stream loses its upload. */
void receipts_settle(struct ledger_stream *stream);

/* Rank 0's agent prints them, or another if that is out of reach. */
void receipts_add_lines(struct run *run, const char *lines);

#endif
