/* What the collector knows of its job: how far each stream has come, and which ranks have ended. */
#ifndef COLLECTOR_LEDGER_H
#define COLLECTOR_LEDGER_H

#include "base/map.h"
#include "proto/rpc_server.h"

struct ledger_stream {
    uint64_t stored;  /* its last batch in the store, */
    uint64_t durable; /* and the last that would survive a power cut */
    bool idle;
    struct rpc_peer *peer; /* its upload, if that is open */
};

/* All zeroes is empty. */
struct ledger {
    struct map streams;
    struct map ranks; /* 1 if it has ended in this attempt, else 0 */
    uint32_t attempt;
    uint32_t size; /* as announced; 0 if no rank knew it */
    size_t ended_ranks, busy_streams;
    struct ledger_stream *latest; /* of the last batch */
    struct ledger_stream *of_rank_0;
};

void ledger_free(struct ledger *ledger);

/* Finds or adds. NULL when out of memory. */
struct ledger_stream *ledger_stream(struct ledger *ledger, uint64_t id);

/* A batch_visitor, for a batch that is in the store. */
int ledger_record(void *context, const Ct__Batch *batch, struct error *err);

/* Whether every agent that has been in touch has delivered all it has. */
bool ledger_is_quiet(const struct ledger *ledger);

/* Whether, besides, every announced rank has ended. */
bool ledger_is_complete(const struct ledger *ledger);

#endif
