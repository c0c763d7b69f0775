#include "analysis/links/links.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "analysis/links/link_list.h"
#include "analysis/links/socket_tally.h"
#include "base/hash.h"
#include "merge/sort/paged_array.h"

/* The time excused for a first message. Open MPI connects two ranks only then, and polls for the
 * reply every 10 ms. */
#define CONNECTING_NS (20 * NS_PER_MS)

/* With at least this many network steps, one that takes longer than all the others together has
 * stalled. */
#define MIN_STEPS_TO_COMPARE 4

/* The timeline gets this many counters, each with at most this many values. */
#define MAX_COUNTERS 64
#define COUNTER_STEPS 2000
#define COUNTER_MIN_STEP_NS (100 * NS_PER_US)

/* The share of the sort budget for the links' tallies and rates. The reader has released its share
 * by then. */
#define JUDGING_PERCENT 2

struct links {
    struct sorter *sorter;
    const struct sort_budget *budget;
    int percent;
    bool are_of_ranks;
    struct map by_sockets; /* after links_run(), the link_key() of each link that uses sockets */
    struct rate_counter counters[MAX_COUNTERS];
    size_t counter_count;
};

struct link_sample links_sample_of(const struct trace *trace, const struct transfer *transfer)
{
    bool large = transfer->bytes > LARGE_TRANSFER_BYTES;
    /* MPI sends a small message without waiting for the receiver. */
    bool from_ready = large && !transfer->moved_early;
    struct link_sample sample = {
        .src = trace->ranks.items[transfer->src].host,
        .dst = trace->ranks.items[transfer->dst].host,
        .match = transfer->match,
        .bytes = transfer->bytes,
        .start_ns = MIN(from_ready ? transfer->ready_ns : transfer->offered_ns, transfer->end_ns),
        .end_ns = transfer->end_ns,
        .allowance_ns = -1,
        .parts = 1,
        .origin = -1,
        .source = LINK_MESSAGES,
        .yields_to_sockets = transfer->library != LIBRARY_MPI && transfer->library != LIBRARY_NCCL,
        .large = large,
        .overstated = (transfer->is_async && !transfer->by_gpu) || transfer->first_contact,
        .first_contact = transfer->first_contact,
        .error_ns = transfer->slack_ns == UNKNOWN ? UNKNOWN : transfer->error_ns,
    };
    int64_t took_ns = sample.end_ns - sample.start_ns;

    /* A message that could move before its receive began has no time that is free of waiting. */
    sample.timed = sample.error_ns != UNKNOWN && sample.start_ns >= transfer->ready_ns &&
                   transfer->slack_ns <= took_ns / DOUBT_DIVISOR;
    if (transfer->op != OP_SEND) {
        sample.origin = (int)(transfer->op == OP_GET ? transfer->dst : transfer->src);
        sample.source = LINK_ONE_SIDED;
        /* It may have waited for the window's owner, or for a lock. */
        sample.overstated = true;
    }
    /* The allowance is what clock error and slack leave of the permitted uncertainty. */
    if (from_ready && sample.error_ns != UNKNOWN && took_ns)
        sample.allowance_ns =
            took_ns / DOUBT_DIVISOR - MIN(transfer->slack_ns, took_ns) - sample.error_ns;
    if (transfer->by_gpu) {
        sample.attended = sample.allowance_ns >= 0;
        sample.allowance_ns = -1;
    }
    return sample;
}

/* Discounts the longest stall among a send's network steps. A socket accepts steps before the
 * receiver is ready for them, so that stall may not be the link's fault. If the receiver also began
 * late, or the stall is most of a long send, the send only bounds the link's rate: from below with
 * all its time, and from above without the wait. */
static void excuse_stall(struct link_sample *sample, const struct event *event)
{
    int64_t steps = fields_get(&event->fields, FIELD_CALLS, 1);
    int64_t stall_ns = CLAMP(fields_get(&event->fields, FIELD_SLACK_NS, 0), 0, sample->busy_ns);
    int64_t early_ns = fields_get(&event->fields, FIELD_WAIT_NS, UNKNOWN);

    sample->excused_ns =
        steps == 1 && early_ns != UNKNOWN ? CLAMP(early_ns, 0, stall_ns) : stall_ns;
    sample->waited =
        MIN(stall_ns, early_ns) > sample->busy_ns / DOUBT_DIVISOR ||
        (steps >= MIN_STEPS_TO_COMPARE && stall_ns > MAX(sample->busy_ns / 2, HICCUP_NS));
    if (sample->waited)
        sample->excused_ns = CLAMP(early_ns, stall_ns, sample->busy_ns);
}

bool links_sample_of_steps(const struct trace *trace, const struct event *event,
                           struct link_sample *sample)
{
    uint64_t src = (uint64_t)fields_get(&event->fields, FIELD_SRC, -1);
    uint64_t dst = (uint64_t)fields_get(&event->fields, FIELD_DST, -1);
    int64_t steps = CLAMP(fields_get(&event->fields, FIELD_CALLS, 1), 1, INT32_MAX);
    bool large = event_bytes(event) / steps > LARGE_TRANSFER_BYTES;

    if (src >= trace->ranks.count || dst >= trace->ranks.count)
        return false;
    *sample = (struct link_sample){
        .src = trace->ranks.items[src].host,
        .dst = trace->ranks.items[dst].host,
        .bytes = event_bytes(event),
        .start_ns = event->start_ns,
        .end_ns = event->end_ns,
        .allowance_ns = -1,
        /* The probe times only some of the sends. */
        .error_ns = fields_has(&event->fields, FIELD_BUSY_NS) ? 0 : UNKNOWN,
        .busy_ns = MAX(fields_get(&event->fields, FIELD_BUSY_NS, 0), 1),
        .parts = (int32_t)steps,
        .source = LINK_NETWORK_STEPS,
        .large = large,
        .attended = large,
    };
    excuse_stall(sample, event);
    sample->timed = sample->error_ns != UNKNOWN && !sample->waited;
    return true;
}

struct links *links_create(const struct sort_budget *budget, int percent)
{
    struct links *links = calloc(1, sizeof(*links));

    if (links && (links->sorter = sorter_create(budget, percent))) {
        links->budget = budget;
        links->percent = percent;
        return links;
    }
    free(links);
    return NULL;
}

struct links *links_create_for_ranks(const struct links *hosts)
{
    struct links *links = links_create(hosts->budget, hosts->percent);

    if (links)
        links->are_of_ranks = true;
    return links;
}

void links_destroy(struct links *links)
{
    if (!links)
        return;
    sorter_destroy(links->sorter);
    map_free(&links->by_sockets);
    for (size_t i = 0; i < links->counter_count; i++) {
        free(links->counters[i].name);
        free(links->counters[i].bytes_per_s);
    }
    free(links);
}

int links_add(struct links *links, const struct link_sample *sample, struct error *err)
{
    /* Samples with equal starts are ordered by content, since the order of reading differs between
     * kinds of input. The match id then keeps the two copies of one sample adjacent. */
    uint64_t times = hash_pair((uint64_t)sample->end_ns, (uint64_t)link_sample_ns(sample));
    uint64_t content =
        hash_pair(times, hash_pair((uint64_t)sample->bytes, (uint64_t)sample->parts));
    struct sort_key key = {{link_key(sample->src, sample->dst), (uint64_t)sample->start_ns,
                            content >> 32 << 32 | (uint32_t)sample->match}};

    if (sample->src < 0 || sample->dst < 0)
        return 0;
    return sorter_add(links->sorter, key, sample, sizeof(*sample), err);
}

int links_rewind(struct links *links, struct error *err)
{
    return sorter_rewind(links->sorter, err);
}

static int next_of_any_set(struct links *links, struct link_sample *sample, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_next(links->sorter, &record, err);

    if (rc <= 0)
        return rc;
    *sample = *(const struct link_sample *)record.data;
    /* Merge the two ranks' copies. */
    if (sample->allowance_ns >= 0 && (rc = sorter_next(links->sorter, &record, err)) > 0)
        sample->attended &= ((const struct link_sample *)record.data)->attended;
    return rc;
}

int links_next(struct links *links, struct link_sample *sample, struct error *err)
{
    int rc;

    while ((rc = next_of_any_set(links, sample, err)) > 0) {
        bool by_sockets = map_find(&links->by_sockets, link_key(sample->src, sample->dst));

        if (by_sockets == (sample->source == LINK_SOCKETS))
            break;
    }
    return rc;
}

static void add_to_rate(struct rate *rate, const struct link_sample *sample, int64_t margin_ns)
{
    if (sample->busy_ns)
        rate_add_time(rate, sample->bytes, sample->busy_ns);
    else
        rate_add_interval(rate, sample->bytes, sample->start_ns, sample->end_ns + margin_ns);
}

/* Adds a sample to its link's sums. Samples must come in order of start. */
static void count_sample(struct link_tally *tally, const struct link_sample *sample)
{
    tally->link.transfers++;
    if (__builtin_add_overflow(tally->link.bytes, sample->bytes, &tally->link.bytes))
        tally->link.bytes = INT64_MAX;
    if (sample->error_ns == UNKNOWN)
        return;
    if (sample->attended && sample->waited) {
        rate_add_time(&tally->waited, sample->bytes, sample->busy_ns - sample->excused_ns);
    } else if (sample->attended) {
        add_to_rate(&tally->measured, sample, 0);
        rate_accumulate(&tally->excused_ns, sample->excused_ns);
    }
    if (sample->attended && sample->first_contact)
        tally->excused_ns += MIN(sample->end_ns - sample->start_ns, CONNECTING_NS);
    /* Adding the clock error to the time makes the lower bound hold whatever the true error is. */
    if (sample->large)
        add_to_rate(&tally->large, sample, sample->error_ns);
    add_to_rate(&tally->any, sample, sample->error_ns);
}

static int tally_links(struct links *links, struct paged_array *tallies, struct error *err)
{
    struct link_sample sample = {0};
    int rc = sorter_rewind(links->sorter, err);

    if (rc == 0)
        rc = next_of_any_set(links, &sample, err);
    while (rc > 0) {
        struct link link = {.src = sample.src, .dst = sample.dst};
        /* Traffic within a host neither sets the typical rate nor is compared with it. */
        struct link_tally transfers = {link,
                                       .is_judged = links->are_of_ranks || link.src != link.dst};
        struct socket_tally sockets = {.sums = transfers};

        do {
            socket_tally_add(&sockets, &sample);
            if (sample.source != LINK_SOCKETS)
                count_sample(&transfers, &sample);
            rc = next_of_any_set(links, &sample, err);
        } while (rc > 0 && sample.src == link.src && sample.dst == link.dst);
        struct link_tally chosen = socket_tally_choose(&sockets, &transfers);

        if (chosen.link.by_sockets && !map_insert(&links->by_sockets, link_key(link.src, link.dst)))
            return error_no_memory(err);
        *(struct link_tally *)paged_array_change(tallies, tallies->count++) = chosen;
    }
    return rc;
}

/* Raises *typical to the upper-quartile rate of the measured links, or with `with_bounds` of all
 * links that carried large transfers. Links that use sockets count only `with_sockets`. */
static int find_quartile(const struct links *links, struct paged_array *tallies, bool with_bounds,
                         bool with_sockets, double *typical, struct error *err)
{
    struct sorter *rates = sorter_create(links->budget, JUDGING_PERCENT);
    struct sorted_record record;
    size_t count = 0;
    int rc = rates ? 0 : error_no_memory(err);

    for (size_t i = 0; i < tallies->count && rc == 0; i++) {
        const struct link_tally *tally = paged_array_get(tallies, i);
        double rate = link_tally_rate(tally);
        struct sort_key key = {{0}};

        if (!tally->is_judged || (tally->link.by_sockets && !with_sockets) ||
            !(with_bounds ? tally->large.busy_ns != 0 : link_tally_is_measured(tally)))
            continue;
        if (with_bounds)
            rate = fmax(rate, tally->likely_bytes_per_s);
        /* Positive doubles sort like their bit patterns. */
        memcpy(key.part, &rate, sizeof(rate));
        rc = sorter_add(rates, key, &rate, sizeof(rate), err);
        count++;
    }
    if (rc == 0)
        rc = sorter_rewind(rates, err);
    for (size_t i = 0; count && i <= 3 * count / 4 && rc >= 0; i++)
        rc = sorter_next(rates, &record, err);
    if (count && rc > 0)
        *typical = fmax(*typical, *(const double *)record.data);
    sorter_destroy(rates);
    return MIN(rc, 0);
}

/* Lower bounds may raise the typical rate, but never lower it. The bound of a link that carried
 * only small messages says too little to count. */
static int raise_typical(const struct links *links, struct paged_array *tallies, bool with_sockets,
                         double *typical, struct error *err)
{
    int rc = find_quartile(links, tallies, false, with_sockets, typical, err);

    return rc < 0 ? rc : find_quartile(links, tallies, true, with_sockets, typical, err);
}

/* Fills the list, keeping at most most_of_sender links from each sender. A transfer's time includes
 * the ranks' own work and a socket's does not, so a link is only compared with `of_transfers`, the
 * typical rate of transfers, unless its sockets show it to be slow. Returns false when out of
 * memory. */
static bool list_links(struct paged_array *tallies, double slow_fraction, double of_transfers,
                       size_t most_of_sender, struct link_list *list)
{
    size_t sender_first = 0;

    for (size_t i = 0; i < tallies->count; i++) {
        const struct link_tally *tally = paged_array_get(tallies, i);
        bool sockets_are_slow =
            tally->socket_bytes_per_s > 0 &&
            tally->socket_bytes_per_s < slow_fraction * list->typical_bytes_per_s;
        double typical = sockets_are_slow ? list->typical_bytes_per_s : of_transfers;
        struct link link = link_tally_judge(tally, slow_fraction * typical);

        link.has_slow_bursts =
            tally->burst_bytes_per_s > 0 && tally->burst_bytes_per_s < list->typical_bytes_per_s;
        if (list->count && link.src != list->items[sender_first].src) {
            link_list_thin(list, sender_first, most_of_sender);
            sender_first = list->count;
        }
        if (!ARRAY_PUSH(*list, link))
            return false;
    }
    link_list_thin(list, sender_first, most_of_sender);
    return true;
}

static int find_slow_links(const struct links *links, struct paged_array *tallies,
                           struct report *report, struct error *err)
{
    struct link_list *list = links->are_of_ranks ? &report->rank_links : &report->links;
    size_t most =
        links->are_of_ranks ? link_list_share(tallies->count, report->trace.ranks.count) : SIZE_MAX;
    double of_transfers = NAN;
    int rc = raise_typical(links, tallies, false, &of_transfers, err);

    list->typical_bytes_per_s = of_transfers;
    if (rc == 0 && links->by_sockets.count)
        rc = raise_typical(links, tallies, true, &list->typical_bytes_per_s, err);
    if (rc == 0 && !list_links(tallies, report->slow_fraction, of_transfers, most, list))
        rc = error_no_memory(err);
    if (rc == 0 && list->count < tallies->count)
        report_add_missing(
            report,
            "Of %zu links between ranks, only %zu from each rank are listed, each the worst "
            "among its neighbours. Select fewer ranks with --ranks to see all of theirs.",
            tallies->count, most);
    return rc;
}

int links_run(struct links *links, struct report *report, struct error *err)
{
    struct pager pager = {links->budget, 0};
    struct paged_array *tallies =
        paged_array_create(&pager, JUDGING_PERCENT, sizeof(struct link_tally), 1);
    int rc = tallies ? tally_links(links, tallies, err) : error_no_memory(err);

    if (rc == 0)
        rc = find_slow_links(links, tallies, report, err);
    if (!links->are_of_ranks)
        report->link_samples = links;
    paged_array_destroy(tallies);
    return rc < 0 ? rc : pager_check(&pager, err);
}

static bool add_counter(struct links *links, const struct report *report, const struct link *link,
                        struct map *by_pair)
{
    struct rate_counter *counter = &links->counters[links->counter_count++];
    struct map_slot *slot = map_insert(by_pair, link_key(link->src, link->dst));

    counter->step_ns = MAX(report->trace.duration_ns / COUNTER_STEPS + 1, COUNTER_MIN_STEP_NS);
    counter->steps = (size_t)(report->trace.duration_ns / counter->step_ns) + 1;
    counter->bytes_per_s = calloc(counter->steps, sizeof(double));
    if (asprintf(&counter->name, "%s -> %s", report_host(report, link->src),
                 report_host(report, link->dst)) < 0)
        counter->name = NULL;
    if (slot)
        slot->pointer = counter;
    return slot && counter->name && counter->bytes_per_s;
}

static bool choose_counters(struct links *links, const struct report *report, struct map *by_pair)
{
    const struct link *chosen[MAX_COUNTERS];
    size_t count =
        link_list_choose(&report->links, link_compare_interest, chosen, ARRAY_LEN(chosen));
    bool done = true;

    for (size_t i = 0; i < MIN(count, ARRAY_LEN(chosen)) && done; i++)
        done = add_counter(links, report, chosen[i], by_pair);
    return done;
}

/* Spreads a sample's bytes evenly over its time. */
static void spread(struct rate_counter *counter, const struct link_sample *sample)
{
    int64_t end_ns = MAX(sample->end_ns, sample->start_ns + 1);
    double per_ns = (double)sample->bytes / (double)(end_ns - sample->start_ns);

    for (int64_t step = sample->start_ns / counter->step_ns;
         step * counter->step_ns < end_ns && (size_t)step < counter->steps; step++) {
        int64_t inside_ns = MIN(end_ns, (step + 1) * counter->step_ns) -
                            MAX(sample->start_ns, step * counter->step_ns);
        counter->bytes_per_s[step] += per_ns * (double)inside_ns * 1e9 / (double)counter->step_ns;
    }
}

int links_count_over_time(struct links *links, const struct report *report,
                          const struct rate_counter **counters, size_t *count, struct error *err)
{
    struct map by_pair = {0};
    struct link_sample sample;
    int rc = choose_counters(links, report, &by_pair) ? sorter_rewind(links->sorter, err)
                                                      : error_no_memory(err);

    while (rc >= 0 && (rc = links_next(links, &sample, err)) > 0) {
        struct rate_counter *counter = map_pointer(&by_pair, link_key(sample.src, sample.dst));

        if (counter)
            spread(counter, &sample);
    }
    map_free(&by_pair);
    *counters = links->counters;
    *count = links->counter_count;
    return rc;
}
