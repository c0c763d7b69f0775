#include "analysis/links/socket_links.h"

#include "base/hash.h"
#include "base/map_numbers.h"
#include "base/model/tcp_samples.h"
#include "base/text.h"

struct socket_value {
    int64_t measure, total;
};

/* The totals of one host towards one address, at one time. */
struct socket_totals {
    struct sort_key key; /* the host, the address and the time */
    int64_t of[TCP_MEASURE_COUNT];
    unsigned present; /* a bit for each measure */
};

void socket_links_free(struct socket_links *sockets)
{
    sorter_destroy(sockets->sorter);
    map_free(&sockets->hosts);
}

static int add_address(struct socket_links *sockets, const char *address, uint64_t host,
                       struct error *err)
{
    uint64_t key = hash_bytes(address, strcspn(address, " "));
    const struct map_slot *known = map_find(&sockets->hosts, key);
    bool is_shared = known && known->number != host + 1;

    return map_set(&sockets->hosts, key, is_shared ? 0 : host + 1) ? 0 : error_no_memory(err);
}

int socket_links_add(struct socket_links *sockets, const struct trace *trace,
                     const struct event *event, struct error *err)
{
    const char *name = trace_name(trace, event->name), *address;
    uint64_t host = trace_rank_of(trace, event);
    int64_t bits = fields_get(&event->fields, FIELD_VALUE, 0);
    double total;

    if ((address = text_after(name, TCP_LOCAL_PREFIX)))
        return add_address(sockets, address, host, err);
    memcpy(&total, &bits, sizeof(total));
    if (!(address = text_after(name, TCP_PEER_PREFIX)) ||
        !(total >= 0 && total < (double)EVENT_MAX_NS))
        return 0;
    size_t length = strcspn(address, " ");
    struct sort_key key = {{host, hash_bytes(address, length), (uint64_t)event->start_ns}};

    for (int64_t measure = 0; address[length] && measure < TCP_MEASURE_COUNT; measure++) {
        struct socket_value value = {measure, (int64_t)total};

        if (!strcmp(address + length + 1, tcp_measure_names[measure]))
            return sorter_add(sockets->sorter, key, &value, sizeof(value), err);
    }
    return 0;
}

/* Adds what was sent between two times. */
static int add_interval(const struct socket_links *sockets, const struct socket_totals *from,
                        const struct socket_totals *to, struct links *links, struct error *err)
{
    int64_t grown[TCP_MEASURE_COUNT];

    for (size_t i = 0; i < TCP_MEASURE_COUNT; i++) {
        /* A node agent that takes over from another counts from 0 again. */
        if ((grown[i] = to->of[i] - from->of[i]) < 0)
            return 0;
    }
    struct link_sample sample = {
        .src = (int)to->key.part[0],
        .dst = (int)map_get(&sockets->hosts, to->key.part[1]) - 1,
        .bytes = grown[TCP_SENT_BYTES],
        .start_ns = (int64_t)from->key.part[2],
        .end_ns = (int64_t)to->key.part[2],
        .allowance_ns = -1,
        .busy_ns = grown[TCP_BUSY_NS],
        .flow_bytes = grown[TCP_TIMED_BYTES],
        .flow_ns = grown[TCP_TIMED_NS],
        .delivery_ns = grown[TCP_DELIVERY_NS],
        .parts = 1,
        .origin = -1,
        .source = LINK_SOCKETS,
    };

    return sample.bytes && sample.src != sample.dst ? links_add(links, &sample, err) : 0;
}

int socket_links_run(struct socket_links *sockets, struct links *links, struct error *err)
{
    struct socket_totals before = {0}, now = {0};
    struct sorted_record record;
    int rc = sorter_rewind(sockets->sorter, err);

    while (rc >= 0 && (rc = sorter_next(sockets->sorter, &record, err)) > 0) {
        const struct socket_value *value = record.data;

        if (!sort_key_equal(record.key, now.key))
            now = (struct socket_totals){.key = record.key};
        now.of[value->measure] = value->total;
        now.present |= 1U << value->measure;
        if (now.present != (1U << TCP_MEASURE_COUNT) - 1)
            continue;
        if (before.present && before.key.part[0] == now.key.part[0] &&
            before.key.part[1] == now.key.part[1])
            rc = add_interval(sockets, &before, &now, links, err);
        before = now;
    }
    return rc;
}
