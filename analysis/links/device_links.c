#include "analysis/links/device_links.h"

#include <stdlib.h>

#include "analysis/links/rate.h"

int device_links_add(struct sorter *sorter, const struct trace *trace,
                     const struct device_transfer *transfer, struct error *err)
{
    int host = trace->ranks.items[transfer->rank].host;
    struct sort_key key = {{(uint64_t)host << 32 | transfer->path,
                            (uint64_t)transfer->src << 32 | transfer->dst,
                            (uint64_t)transfer->start_ns}};

    return host < 0 ? 0 : sorter_add(sorter, key, transfer, sizeof(*transfer), err);
}

/* Compares names as text, since a store and its timeline give them different ids. */
static int compare_links(const void *left, const void *right, void *context)
{
    const struct device_link *a = left, *b = right;
    const uint32_t names[][2] = {{a->src, b->src}, {a->dst, b->dst}, {a->path, b->path}};
    int order = COMPARE(a->host, b->host);

    for (size_t i = 0; i < ARRAY_LEN(names) && !order; i++)
        order = strcmp(trace_name(context, names[i][0]), trace_name(context, names[i][1]));
    return order;
}

int device_links_run(struct sorter *sorter, struct report *report, struct error *err)
{
    struct sort_key last = {{0}};
    struct sorted_record record;
    struct rate rate = {0};
    int rc = sorter_rewind(sorter, err);

    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        const struct device_transfer *transfer = record.data;

        /* Ignore the start. The 1 makes even the first key differ from `last`. */
        record.key.part[2] = 1;
        if (!sort_key_equal(last, record.key)) {
            struct device_link fresh = {(int)(record.key.part[0] >> 32), transfer->src,
                                        transfer->dst, .path = transfer->path};

            if (!ARRAY_PUSH(report->device_links, fresh))
                return error_no_memory(err);
            rate = (struct rate){0};
            last = record.key;
        }
        struct device_link *link = &report->device_links.items[report->device_links.count - 1];

        rate_add_interval(&rate, transfer->bytes, transfer->start_ns, transfer->end_ns);
        link->transfers++;
        rate_accumulate(&link->bytes, transfer->bytes);
        link->bytes_per_s = rate_of(&rate);
    }
    if (report->device_links.count)
        qsort_r(report->device_links.items, report->device_links.count, sizeof(struct device_link),
                compare_links, &report->trace);
    return rc;
}
