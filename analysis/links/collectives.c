#include "analysis/links/collectives.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/links/rate.h"
#include "base/hash.h"

/* Calls such as MPI_Alltoallv can have a new size every time. Beyond this many rows, new sizes are
 * rounded up to a power of two. */
#define EXACT_ROWS 4096

struct collective_tally {
    struct collective_row row;
    double bytes, bus_bytes, error_ns; /* sums; the error is NAN if some clock has no error bound */
    bool overstated;                   /* its time may hold some waiting */
};

void collectives_free(struct collectives *collectives)
{
    free(collectives->tallies.items);
    map_free(&collectives->by_key);
}

static uint64_t key_of(const struct collective_row *row)
{
    return hash_pair(hash_pair(row->group, (uint64_t)row->op << 1 | row->bytes_rounded),
                     (uint64_t)row->bytes);
}

static struct collective_tally *tally_for(struct collectives *collectives,
                                          const struct collective *collective)
{
    struct collective_row row = {collective->op, collective->group, collective->ranks,
                                 .bytes = collective->bytes, .library = collective->library};

    if (collectives->tallies.count >= EXACT_ROWS && row.bytes > 1 &&
        !map_find(&collectives->by_key, key_of(&row))) {
        row.bytes = INT64_C(2) << (63 - __builtin_clzll((uint64_t)row.bytes - 1));
        row.bytes_rounded = true;
    }
    struct map_slot *slot = map_insert(&collectives->by_key, key_of(&row));

    if (slot && !slot->number &&
        ARRAY_PUSH(collectives->tallies, (struct collective_tally){.row = row}))
        slot->number = collectives->tallies.count;
    return slot && slot->number ? &collectives->tallies.items[slot->number - 1] : NULL;
}

int collectives_add(struct collectives *collectives, const struct collective *collective,
                    struct error *err)
{
    struct collective_tally *tally = tally_for(collectives, collective);

    if (!tally)
        return error_no_memory(err);
    tally->row.count++;
    if (collective->untimed)
        return 0;
    tally->row.timed++;
    tally->row.transfer_ns += collective->transfer_ns;
    tally->row.wait_ns += collective->wait_ns;
    if (collective->bytes != UNKNOWN) {
        tally->bytes += (double)collective->bytes;
        tally->bus_bytes += (double)collective->bytes * collectives_bus_factor(collective);
    }
    tally->error_ns += collective->error_ns == UNKNOWN ? NAN : (double)collective->error_ns;
    tally->overstated |= collective->ended_unseen || collective->partial;
    return 0;
}

double collectives_bus_factor(const struct collective *collective)
{
    double ranks = (double)collective->ranks;
    enum op op = collective->op;

    if (collective->moved_bytes != UNKNOWN && collective->bytes > 0)
        return (double)collective->moved_bytes / (double)collective->bytes;
    if (op == OP_ALLREDUCE)
        return 2 * (ranks - 1) / ranks;
    if (op == OP_ALLGATHER || op == OP_REDUCE_SCATTER || op == OP_ALLTOALL)
        return (ranks - 1) / ranks;
    return 1;
}

/* If the clock error is too large for a measurement, it is added to the time, which gives a lower
 * bound. */
static struct collective_row finish_row(const struct collective_tally *tally)
{
    struct collective_row row = tally->row;
    bool exact = tally->error_ns * DOUBT_DIVISOR <= (double)row.transfer_ns;
    double time_ns = (double)row.transfer_ns + (exact ? 0 : tally->error_ns);
    double rate = tally->bytes > 0 && time_ns > 0 ? tally->bytes / time_ns * 1e9 : NAN;

    row.basis = exact && row.timed && !tally->overstated ? BASIS_MEASURED : BASIS_LOWER_BOUND;
    row.alg_bytes_per_s = round(rate);
    row.bus_bytes_per_s = isnan(rate) ? NAN : round(tally->bus_bytes / time_ns * 1e9);
    return row;
}

static int compare_rows(const void *left, const void *right)
{
    const struct collective_row *a = left, *b = right;

    return a->transfer_ns != b->transfer_ns ? COMPARE(b->transfer_ns, a->transfer_ns)
                                            : COMPARE(key_of(a), key_of(b));
}

int collectives_finish(const struct collectives *collectives, struct report *report,
                       struct error *err)
{
    for (size_t i = 0; i < collectives->tallies.count; i++) {
        if (!ARRAY_PUSH(report->collectives, finish_row(&collectives->tallies.items[i])))
            return error_no_memory(err);
    }
    ARRAY_SORT(report->collectives, compare_rows);
    return 0;
}
