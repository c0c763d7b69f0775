#include "analysis/links/link_list.h"

/* Each sender keeps at least this many links. */
#define LEAST_SHARE 8

int link_compare_ends(const void *left, const void *right)
{
    const struct link *a = left, *b = right;
    return a->src != b->src ? COMPARE(a->src, b->src) : COMPARE(a->dst, b->dst);
}

int link_compare_speed(const void *left, const void *right)
{
    const struct link *a = left, *b = right;

    if (a->basis != b->basis)
        return COMPARE(b->basis, a->basis);
    if (a->basis == BASIS_MEASURED && a->bytes_per_s != b->bytes_per_s)
        return COMPARE(a->bytes_per_s, b->bytes_per_s);
    return link_compare_ends(a, b);
}

int link_compare_interest(const void *left, const void *right)
{
    const struct link *a = left, *b = right;

    if (a->slow != b->slow)
        return b->slow - a->slow;
    if (a->slow && a->bytes_per_s != b->bytes_per_s)
        return COMPARE(a->bytes_per_s, b->bytes_per_s);
    return a->bytes != b->bytes ? COMPARE(b->bytes, a->bytes) : link_compare_ends(a, b);
}

size_t link_list_choose(const struct link_list *links, int (*compare)(const void *, const void *),
                        const struct link **chosen, size_t most)
{
    size_t count = 0;

    for (const struct link *link = links->items; link < ARRAY_END(*links); link++) {
        size_t at = MIN(count, most);

        for (count++; at && compare(link, chosen[at - 1]) < 0; at--) {
            if (at < most)
                chosen[at] = chosen[at - 1];
        }
        if (at < most)
            chosen[at] = link;
    }
    return count;
}

size_t link_list_share(size_t links, size_t senders)
{
    return links <= LINK_LIST_MANY ? SIZE_MAX : MAX(LINK_LIST_MANY / senders, LEAST_SHARE);
}

static struct link worst_of(const struct link *links, size_t count)
{
    const struct link *worst = links;

    for (const struct link *link = links + 1; link < links + count; link++) {
        if (link->slow != worst->slow ? link->slow : link_compare_speed(link, worst) < 0)
            worst = link;
    }
    return *worst;
}

void link_list_thin(struct link_list *links, size_t first, size_t most)
{
    struct link *all = links->items;
    size_t kept = first;

    for (size_t end = first; first < links->count; first = end) {
        while (end < links->count && all[end].src == all[first].src)
            end++;
        size_t count = end - first, runs = MIN(count, most);

        for (size_t run = 0; run < runs; run++) {
            size_t from = count * run / runs, to = count * (run + 1) / runs;

            all[kept++] = worst_of(all + first + from, to - from);
        }
    }
    links->count = kept;
}
