#include "agent/probe/nccl/sending.h"

#include "agent/probe/capture.h"
#include "agent/probe/nccl/proxy.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"

/* The first 512 steps to a peer are all timed. After that about one in 8 is, in whole
 * operations. */
#define FIRST_TIMED_STEPS 512
#define TIMED_ONE_IN 8
#define MAX_DEBT (FIRST_TIMED_STEPS * (TIMED_ONE_IN - 1))

/* The limit for one sending. Enough to fill a socket's buffers many times over. */
#define MAX_TIMED_STEPS 256

#define DEBT_SLOTS 4096
#define KNOWN_SLOTS 16384

/* Channels that send to the same peer at once share the link. `share_ns` advances by the elapsed
 * time divided by the number of busy channels, so their shares add up to the time during which any
 * was busy. This works only if all of an operation's channels are timed, or none. */
struct send_peer {
    uint64_t key;
    int holders, busy;
    int64_t since_ns;
    double share_ns;
    int64_t last_operation;
    bool times_last;
};

struct nccl_sending {
    int posted;      /* steps so far */
    int timed_until; /* steps before this one are timed */
    /* Steps in this range are skipped, unless earlier ones differed in size. */
    int skip_from, skip_until;
    int skipped, taken, in_flight;
    bool sizes_differ;
    bool is_written; /* the GPU has written a step */
    int64_t first_bytes, bytes, timed_bytes;
    int64_t known_bytes; /* the predicted total of all its steps, or 0 */
    int64_t first_ns, last_ns;
    double since_share_ns, busy_ns, longest_ns; /* longest_ns is the longest wait for a step */
    uint64_t key;                               /* its key in `known`, or 0 */
    struct send_peer *peer;
    struct nccl_progress *progress;
    uint64_t context;
    int rank, to, channel;
};

NCCL_OBJECT_FITS(struct send_peer);
NCCL_OBJECT_FITS(struct nccl_sending);

/* For each peer, how many steps must go untimed to make up for those that were timed. Relaxed: a
 * collision or a race only changes which operations are timed. */
static _Atomic int debts[DEBT_SLOTS];

/* The total bytes of earlier sendings, by key. Relaxed: `check` is a hash that includes `bytes`, so
 * a torn update is detected. */
static struct known_size {
    _Atomic uint64_t check, bytes;
} known[KNOWN_SLOTS];

static uint64_t check_of(uint64_t key, uint64_t bytes, bool is_confirmed)
{
    return hash_pair(key, bytes << 1 | is_confirmed);
}

/* The predicted total, or 0 unless the last two sendings with this key had the same one. */
static int64_t recall_bytes(uint64_t key)
{
    struct known_size *slot = &known[key % KNOWN_SLOTS];
    uint64_t bytes = LOAD_RELAXED(slot->bytes);
    uint64_t check = LOAD_RELAXED(slot->check);

    return check == check_of(key, bytes, true) ? (int64_t)bytes : 0;
}

static void remember_bytes(uint64_t key, uint64_t bytes)
{
    struct known_size *slot = &known[key % KNOWN_SLOTS];
    uint64_t check = LOAD_RELAXED(slot->check);

    if (check == check_of(key, bytes, true))
        return;
    bool is_confirmed = check == check_of(key, bytes, false);

    STORE_RELAXED(slot->bytes, bytes);
    STORE_RELAXED(slot->check, check_of(key, bytes, is_confirmed));
}

static bool choose_to_time(struct send_peer *peer, int64_t operation, int steps)
{
    _Atomic int *slot = &debts[peer->key % DEBT_SLOTS];
    int debt = LOAD_RELAXED(*slot);

    /* A pause clears the debt, so that even a short capture measures link rates. */
    if (!capture_may_be_on()) {
        STORE_RELAXED(*slot, 0);
        return false;
    }
    if (peer->holders == 1 || peer->last_operation != operation)
        peer->times_last = debt < MAX_DEBT;
    peer->last_operation = operation;
    int timed = peer->times_last ? MIN(steps, MAX_TIMED_STEPS) : 0;

    debt += timed * (TIMED_ONE_IN - 1) - (steps - timed);
    STORE_RELAXED(*slot, CLAMP(debt, 0, TIMED_ONE_IN * MAX_DEBT));
    return peer->times_last;
}

/* Decides which steps to time and which to skip. All steps of a send have the same size except the
 * last. Those of a collective have the same size until its last round, but one whole round is
 * counted to confirm that. The first step is never skipped, since it gives the start time. */
static void plan_steps(struct nccl_sending *sending, const struct nccl_proxy_op *op)
{
    const struct nccl_progress *progress = sending->progress;
    int uneven = progress->is_message ? 1 : progress->shape.uneven_steps;

    if (!choose_to_time(sending->peer, progress->operation, op->steps))
        sending->timed_until = 0;
    if (progress->shape.signature) {
        uint64_t place =
            (uint64_t)op->peer << 24 | op->channel << 16 | (uint16_t)progress->operation;
        uint64_t steps = (uint64_t)op->steps << 32 | (uint32_t)op->chunk_bytes;

        sending->key = hash_pair(progress->shape.signature, hash_pair(place, steps));
        sending->known_bytes = recall_bytes(sending->key);
    }
    if (sending->known_bytes) {
        sending->skip_from = MAX(sending->timed_until, 1);
        sending->skip_until = op->steps;
    } else if (uneven) {
        /* NCCL posts up to 8 steps before the network takes the first of them. */
        sending->skip_from = MAX(sending->timed_until, progress->is_message ? 1 : uneven + 8);
        sending->skip_until = op->steps - uneven;
    }
}

struct nccl_sending *nccl_sending_begin(uint64_t context, int rank, const struct nccl_proxy_op *op,
                                        struct nccl_progress *progress)
{
    uint64_t key = hash_pair(context, (uint64_t)rank << 32 | (uint32_t)op->peer);
    struct nccl_sending *sending = nccl_proxy_allocate();
    struct send_peer *peer = sending ? nccl_proxy_find_or_add(NCCL_PEERS, key) : NULL;

    if (!peer) {
        if (sending)
            nccl_proxy_free(sending);
        if (progress)
            nccl_progress_release(progress);
        return NULL;
    }
    peer->key = key;
    peer->holders++;
    sending->peer = peer;
    sending->progress = progress;
    sending->context = context;
    sending->rank = rank;
    sending->to = op->peer;
    sending->channel = op->channel;
    sending->timed_until = MAX_TIMED_STEPS;
    if (progress && op->steps > 0)
        plan_steps(sending, op);
    return sending;
}

enum nccl_step_use nccl_step_post(struct nccl_sending *sending)
{
    int step = sending->posted++;

    if (step < sending->timed_until)
        return STEP_TIMED;
    if (step < sending->skip_from || step >= sending->skip_until ||
        (sending->sizes_differ && !sending->known_bytes))
        return STEP_COUNTED;
    sending->skipped++;
    return STEP_SKIPPED;
}

void nccl_step_written(struct nccl_sending *sending)
{
    if (sending->is_written)
        return;
    sending->is_written = true;
    if (sending->progress)
        nccl_progress_start(sending->progress);
}

/* Advances the peer's share_ns to the present, and returns it. */
static double read_share(struct nccl_sending *sending)
{
    struct send_peer *peer = sending->peer;

    sending->last_ns = clock_now_ns();
    if (peer->busy)
        peer->share_ns += (double)(sending->last_ns - peer->since_ns) / peer->busy;
    peer->since_ns = sending->last_ns;
    return peer->share_ns;
}

void nccl_step_taken(struct nccl_sending *sending, size_t bytes, bool timed)
{
    if (timed && !sending->in_flight++) {
        sending->since_share_ns = read_share(sending);
        sending->peer->busy++;
    }
    if (!sending->taken++) {
        nccl_step_written(sending);
        /* A sending can be untimed only if it has a `progress`. */
        sending->first_ns = timed ? sending->last_ns : sending->progress->started_ns;
        sending->first_bytes = (int64_t)bytes;
    }
    sending->sizes_differ |= (int64_t)bytes != sending->first_bytes;
    sending->bytes += (int64_t)bytes;
    if (timed)
        sending->timed_bytes += (int64_t)bytes;
}

void nccl_step_done(struct nccl_sending *sending)
{
    if (!sending->in_flight)
        return;
    double share_ns = read_share(sending), took_ns = share_ns - sending->since_share_ns;

    sending->since_share_ns = share_ns;
    sending->busy_ns += took_ns;
    sending->longest_ns = MAX(sending->longest_ns, took_ns);
    if (!--sending->in_flight)
        sending->peer->busy--;
}

static int64_t total_bytes(const struct nccl_sending *sending)
{
    if (sending->skipped && sending->known_bytes)
        return sending->known_bytes;
    return sending->bytes + sending->skipped * sending->first_bytes;
}

/* Extrapolates: untimed steps are assumed to be as fast as the timed ones, leaving out their
 * longest stall. */
static void set_times(const struct nccl_sending *sending, int64_t bytes, struct fields *fields)
{
    double busy_ns = sending->busy_ns;

    if (bytes > sending->timed_bytes && sending->timed_bytes)
        busy_ns += (busy_ns - sending->longest_ns) * (double)(bytes - sending->timed_bytes) /
                   (double)(sending->timed_bytes - sending->first_bytes + 1);
    fields_set(fields, FIELD_BUSY_NS, (int64_t)(MIN(busy_ns, 0x1p60) + 0.5));
    fields_set(fields, FIELD_SLACK_NS, (int64_t)(sending->longest_ns + 0.5));
}

static void record_sending(const struct nccl_sending *sending)
{
    static struct label name = LABEL_LASTING("network send");
    int64_t bytes = total_bytes(sending);
    struct fields fields;

    if (sending->key && !(sending->skipped && sending->known_bytes))
        remember_bytes(sending->key, (uint64_t)bytes);
    fields_start(&fields, FIELD_OP, OP_NETWORK);
    fields_set(&fields, FIELD_ASYNC, 1);
    fields_set(&fields, FIELD_GROUP, nccl_context_group(sending->context));
    fields_set(&fields, FIELD_GROUP_RANK, sending->rank);
    fields_set(&fields, FIELD_PEER, sending->to);
    fields_set(&fields, FIELD_CHANNEL, sending->channel);
    fields_set(&fields, FIELD_BYTES, bytes);
    fields_set(&fields, FIELD_CALLS, sending->taken + sending->skipped);
    if (sending->timed_until)
        set_times(sending, bytes, &fields);
    if (sending->progress)
        fields_set(&fields, FIELD_OPERATION, sending->progress->operation);
    int64_t end_ns = sending->posted <= sending->timed_until ? sending->last_ns : clock_now_ns();

    recorder_slice(CATEGORY_NCCL, &name, sending->first_ns, end_ns, &fields);
}

void nccl_sending_end(struct nccl_sending *sending)
{
    while (sending->in_flight)
        nccl_step_done(sending);
    if (sending->taken)
        record_sending(sending);
    if (sending->progress)
        nccl_progress_release(sending->progress);
    if (!--sending->peer->holders)
        nccl_proxy_remove(NCCL_PEERS, sending->peer->key, sending->peer);
    nccl_proxy_free(sending);
}
