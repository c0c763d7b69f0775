#include "collector/ledger.h"

#include <stdlib.h>

#include "base/array.h"

void ledger_free(struct ledger *ledger)
{
    MAP_EACH (slot, &ledger->streams)
        free(slot->pointer);
    map_free(&ledger->streams);
    map_free(&ledger->ranks);
}

struct ledger_stream *ledger_stream(struct ledger *ledger, uint64_t id)
{
    struct ledger_stream *stream = map_pointer(&ledger->streams, id);

    if (stream || !(stream = calloc(1, sizeof(*stream))))
        return stream;
    struct map_slot *slot = map_insert(&ledger->streams, id);
    if (!slot) {
        free(stream);
        return NULL;
    }
    ledger->busy_streams++;
    return slot->pointer = stream;
}

static bool record_launch(struct ledger *ledger, const Ct__Launch *launch)
{
    if (launch->attempt > ledger->attempt) {
        ledger->attempt = launch->attempt;
        ledger->size = ledger->ended_ranks = 0;
        map_clear(&ledger->ranks);
    }
    if (launch->attempt < ledger->attempt)
        return true;
    struct map_slot *slot = map_insert(&ledger->ranks, launch->rank);

    if (slot && launch->end != CT__END__END_NONE && !slot->number) {
        slot->number = 1;
        ledger->ended_ranks++;
    }
    ledger->size = MAX(ledger->size, launch->size);
    return slot;
}

int ledger_record(void *context, const Ct__Batch *batch, struct error *err)
{
    struct ledger *ledger = context;
    bool idle = batch->origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;

    if (batch->origin != CT__ORIGIN__ORIGIN_AGENT && !idle)
        return 0;
    struct ledger_stream *stream = ledger_stream(ledger, batch->stream);
    if (!stream)
        return error_no_memory(err);
    ledger->busy_streams = ledger->busy_streams + stream->idle - idle;
    stream->idle = idle;
    ledger->latest = stream;
    stream->stored = MAX(stream->stored, batch->number);
    for (size_t i = 0; i < batch->n_launches; i++) {
        if (batch->launches[i]->rank == 0)
            ledger->of_rank_0 = stream;
        if (!record_launch(ledger, batch->launches[i]))
            return error_no_memory(err);
    }
    return 0;
}

bool ledger_is_quiet(const struct ledger *ledger)
{
    return !ledger->busy_streams;
}

bool ledger_is_complete(const struct ledger *ledger)
{
    return ledger_is_quiet(ledger) && ledger->size && ledger->ended_ranks >= ledger->size;
}
