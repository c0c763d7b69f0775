#include "analysis/links/slow_hosts.h"

#include <stdlib.h>

#include "analysis/links/link_list.h"

/* Small messages never reach a link's rate. So a link's bursts are evidence only if it has carried
 * this part of what the slow link has. */
#define BUSY_DIVISOR 4

/* A host's links in one direction, without those that are already explained. */
struct link_counts {
    int measured, slow;
    int peers; /* the XOR of the slow links' peers, which is the peer if there is only one */
};

struct suspect_host {
    struct link_counts out, in;
    bool is_blamed;
};

struct slow_search {
    const struct link_list *links;
    struct suspect_host *suspects; /* by host */
    size_t suspect_count;
    bool *explained; /* by link */
};

struct host_evidence {
    int host;
    enum direction direction;
    int slow, measured;
};

const char *slow_hosts_direction_name(enum direction direction)
{
    if (direction == DIRECTION_BOTH)
        return "both";
    return direction == DIRECTION_OUT ? "out" : "in";
}

static void count_side(struct link_counts *side, bool slow, int peer, int change)
{
    side->measured += change;
    side->slow += slow ? change : 0;
    side->peers ^= slow ? peer : 0;
}

/* Adds a link to both its hosts' counts, or with a `change` of -1 removes it. */
static void count_link(struct slow_search *search, const struct link *link, int change)
{
    if (link->src == link->dst || link->basis != BASIS_MEASURED)
        return;
    count_side(&search->suspects[link->src].out, link->slow, link->dst, change);
    count_side(&search->suspects[link->dst].in, link->slow, link->src, change);
}

/* The result's direction is 0 if the host is not to blame. */
static struct host_evidence evidence_against(const struct slow_search *search, int host)
{
    const struct link_counts *out = &search->suspects[host].out, *in = &search->suspects[host].in;
    bool sends = 2 * out->slow > out->measured, receives = 2 * in->slow > in->measured;
    struct host_evidence evidence = {host, .slow = sends * out->slow + receives * in->slow,
                                     .measured = sends * out->measured + receives * in->measured};
    bool one_peer =
        evidence.slow < 2 || (evidence.slow == 2 && sends && receives && out->peers == in->peers);

    if (!one_peer)
        evidence.direction = sends * DIRECTION_OUT | receives * DIRECTION_IN;
    return evidence;
}

/* Compares the shares of slow links, and then their numbers. */
static bool is_clearer(struct host_evidence a, struct host_evidence b)
{
    int order = COMPARE((int64_t)a.slow * b.measured, (int64_t)b.slow * a.measured);
    return order ? order > 0 : a.slow > b.slow;
}

static struct host_evidence clearest_host(const struct slow_search *search)
{
    struct host_evidence best = {0};

    for (size_t host = 0; host < search->suspect_count; host++) {
        struct host_evidence evidence = evidence_against(search, (int)host);

        if (evidence.direction && (!best.direction || is_clearer(evidence, best)))
            best = evidence;
    }
    return best;
}

static bool is_unexplained(const struct slow_search *search, const struct link *link)
{
    return link && link->slow && !search->explained[link - search->links->items];
}

/* Attributes a slow link to a place. */
static void explain(struct slow_search *search, const struct link *link, struct slow_place *place)
{
    double bytes = (double)link->bytes, time_s = bytes / link->bytes_per_s;

    search->explained[link - search->links->items] = true;
    count_link(search, link, -1);
    place->excess_ns += (time_s - bytes / search->links->typical_bytes_per_s) * 1e9;
    time_s += place->links++ ? place->bytes / place->bytes_per_s : 0;
    place->bytes += bytes;
    place->bytes_per_s = place->bytes / time_s;
    if (!place->slowest || link->bytes_per_s < place->slowest->bytes_per_s)
        place->slowest = link;
}

/* NULL if there is none. */
static const struct link *link_between(const struct slow_search *search, int src, int dst)
{
    return bsearch(&(struct link){.src = src, .dst = dst}, search->links->items,
                   search->links->count, sizeof(struct link), link_compare_ends);
}

static void explain_between(struct slow_search *search, int src, int dst, struct slow_place *place)
{
    const struct link *link = link_between(search, src, dst);

    if (is_unexplained(search, link))
        explain(search, link, place);
}

static struct slow_place host_place(struct slow_search *search, struct host_evidence evidence)
{
    struct slow_place place = {evidence.host, -1, .direction = evidence.direction};

    search->suspects[place.host].is_blamed = true;
    for (int src = 0; src < (int)search->suspect_count; src++) {
        if (src != place.host && place.direction & DIRECTION_IN)
            explain_between(search, src, place.host, &place);
        if (src != place.host || !(place.direction & DIRECTION_OUT))
            continue;
        for (int dst = 0; dst < (int)search->suspect_count; dst++)
            explain_between(search, src, dst, &place);
    }
    return place;
}

/* Whether most of a host's other busy links have slow bursts. That shows a slow card even where
 * the traffic was too brief to be timed. */
static bool bursts_slowly(const struct slow_search *search, int host, const struct link *slow)
{
    const struct link_list *links = search->links;
    size_t at = array_count_up_to(links->items, links->count, sizeof(struct link),
                                  &(struct link){.src = host, .dst = -1}, link_compare_ends);
    int lead = 0;

    for (; at < links->count && links->items[at].src == host; at++) {
        const struct link *link = &links->items[at];

        if (link->dst != slow->src && link->dst != slow->dst &&
            !search->suspects[link->dst].is_blamed && link->bytes >= slow->bytes / BUSY_DIVISOR)
            lead += link->has_slow_bursts ? 1 : -1;
    }
    return lead > 0;
}

static struct slow_place pair_place(struct slow_search *search, const struct link *link)
{
    struct slow_place place = {link->src, link->dst, .direction = DIRECTION_OUT};
    const struct link *back = link_between(search, link->dst, link->src);

    explain(search, link, &place);
    if (is_unexplained(search, back)) {
        place.direction = DIRECTION_BOTH;
        explain(search, back, &place);
    }
    /* Bursts show only how a host sends, so the receiver can be blamed only for both directions. */
    bool is_sender = bursts_slowly(search, link->src, link);
    bool is_receiver = place.direction == DIRECTION_BOTH && bursts_slowly(search, link->dst, link);
    int host = is_sender ? link->src : link->dst;

    if (is_sender != is_receiver && !search->suspects[host].is_blamed) {
        search->suspects[host].is_blamed = true;
        place.host = host;
        place.peer = -1;
    }
    return place;
}

static int compare_places(const void *left, const void *right)
{
    const struct slow_place *a = left, *b = right;

    return a->excess_ns != b->excess_ns ? COMPARE(b->excess_ns, a->excess_ns)
                                        : link_compare_ends(a->slowest, b->slowest);
}

bool slow_hosts_find(const struct report *report, struct slow_hosts *places)
{
    const struct link_list *links = &report->links;
    struct slow_search search = {
        .links = links,
        .suspects = calloc(report->trace.hosts.count + 1, sizeof(struct suspect_host)),
        .suspect_count = report->trace.hosts.count,
        .explained = calloc(links->count + 1, sizeof(bool)),
    };
    bool done = search.suspects && search.explained;

    for (size_t i = 0; done && i < links->count; i++)
        count_link(&search, &links->items[i], 1);
    while (done) {
        struct host_evidence evidence = clearest_host(&search);

        if (!evidence.direction)
            break;
        done = ARRAY_PUSH(*places, host_place(&search, evidence));
    }
    for (size_t i = 0; done && i < links->count; i++) {
        if (is_unexplained(&search, &links->items[i]))
            done = ARRAY_PUSH(*places, pair_place(&search, &links->items[i]));
    }
    ARRAY_SORT(*places, compare_places);
    free(search.suspects);
    free(search.explained);
    return done;
}
