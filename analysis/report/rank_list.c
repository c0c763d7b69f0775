#include "analysis/report/rank_list.h"

#include "base/text.h"

#define MAX_LIST_BYTES 200
#define MAX_HOSTS 8

struct rank_list rank_list_of(const struct trace *trace, bool (*fits)(const struct rank *))
{
    struct rank_list ranks = {0};

    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (fits(&trace->ranks.items[i]) && !ARRAY_PUSH(ranks, (int)i))
            break;
    }
    return ranks;
}

static int compare_ranks(const void *a, const void *b)
{
    return COMPARE(*(const int *)a, *(const int *)b);
}

void rank_list_sort_unique(struct rank_list *ranks)
{
    size_t kept = 0;

    ARRAY_SORT(*ranks, compare_ranks);
    for (size_t i = 0; i < ranks->count; i++) {
        if (!kept || ranks->items[kept - 1] != ranks->items[i])
            ranks->items[kept++] = ranks->items[i];
    }
    ranks->count = kept;
}

void rank_list_add_ranges(struct buffer *out, const char *ranges)
{
    buffer_printf(out, "rank%s %.*s%s", strpbrk(ranges, ",-") ? "s" : "", MAX_LIST_BYTES, ranges,
                  strlen(ranges) > MAX_LIST_BYTES ? "..." : "");
}

void rank_list_add_text(struct buffer *out, const struct rank_list *ranks)
{
    struct buffer ranges = {0};

    text_add_ranges(&ranges, ranks->items, ranks->count);
    rank_list_add_ranges(out, buffer_string(&ranges));
    buffer_free(&ranges);
}

void rank_list_add_hosts(struct buffer *out, const struct trace *trace,
                         const struct rank_list *ranks)
{
    struct map seen = {0};

    for (size_t i = 0; i < ranks->count; i++) {
        int host = trace->ranks.items[ranks->items[i]].host;
        const char *name = trace_host_name(trace, host);

        if (name && !map_find(&seen, (uint64_t)host) && map_insert(&seen, (uint64_t)host) &&
            seen.count <= MAX_HOSTS)
            buffer_printf(out, "%s%s", seen.count == 1 ? " on " : ", ", name);
    }
    if (seen.count > MAX_HOSTS)
        buffer_printf(out, " and %zu more", seen.count - MAX_HOSTS);
    map_free(&seen);
}
