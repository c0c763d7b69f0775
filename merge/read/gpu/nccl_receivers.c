#include "merge/read/gpu/nccl_receivers.h"

#include "base/hash.h"
#include "merge/read/gpu/correlate.h"

/* Other sends are too small to measure a link by, or come from a probe that did not watch for
 * stalls. */
static bool can_have_waited(const struct event *send)
{
    return has_field(send, FIELD_SLACK_NS) &&
           event_bytes(send) / MAX(field_or_0(send, FIELD_CALLS), 1) > LARGE_TRANSFER_BYTES;
}

void nccl_receivers_expect(struct nccl_receivers *receivers, const struct event *send)
{
    receivers->has_sends |= can_have_waited(send);
}

/* Returns a key whose first two parts are the same for a sender's run and for that of its receiver,
 * which has the rank `to` in the group. */
static struct sort_key key_of(const struct event *run, int64_t to, bool is_send)
{
    enum op op = event_op(run);
    int64_t parts[] = {field_or_0(run, FIELD_GROUP), op, to,
                       fields_get(&run->fields, FIELD_TAG, -1), 0};

    if (op_family(op) == FAMILY_MESSAGE) {
        parts[1] = OP_SEND;
        parts[4] = field_or_0(run, op == OP_SEND ? FIELD_GROUP_RANK : FIELD_PEER);
    }
    return (struct sort_key){
        {hash_bytes(parts, sizeof(parts)), (uint64_t)field_or_0(run, FIELD_SEQ), is_send}};
}

int nccl_receivers_add_start(struct nccl_receivers *receivers, const struct event *run,
                             int64_t start_ns, struct error *err)
{
    if (!receivers->has_sends || event_op(run) == OP_SEND || !has_field(run, FIELD_SEQ))
        return 0;
    return sorter_add(receivers->sorter, key_of(run, field_or_0(run, FIELD_GROUP_RANK), false),
                      &start_ns, sizeof(start_ns), err);
}

int nccl_receivers_add_send(struct nccl_receivers *receivers, const struct event *run,
                            const struct event *send, struct error *err)
{
    if (!can_have_waited(send) || !has_field(run, FIELD_SEQ))
        return 0;
    int rc = sorter_add_event(receivers->sorter, key_of(run, field_or_0(send, FIELD_PEER), true),
                              send, err);

    return rc < 0 ? rc : 1;
}

int nccl_receivers_finish(struct nccl_receivers *receivers, const struct event_sink *sink,
                          struct error *err)
{
    struct sort_key sends = {{0}}; /* the key of the sends to the current receiver */
    struct sorted_record record;
    int64_t begun_ns = 0;
    int rc = sorter_rewind(receivers->sorter, err);

    while (rc == 0 && (rc = sorter_next(receivers->sorter, &record, err)) > 0) {
        struct event send;

        if (!record.key.part[2]) {
            int64_t start_ns = *(const int64_t *)record.data;

            record.key.part[2] = true;
            begun_ns = sort_key_equal(sends, record.key) ? MAX(begun_ns, start_ns) : start_ns;
            sends = record.key;
            rc = 0;
            continue;
        }
        event_unpack(&send, record.data);
        if (sort_key_equal(sends, record.key))
            fields_set(&send.fields, FIELD_WAIT_NS,
                       CLAMP(begun_ns, send.start_ns, send.end_ns) - send.start_ns);
        rc = sink->take(sink->context, &send, err);
    }
    return rc;
}
