#include "merge/repair/infer_groups.h"

#include <stdlib.h>

#include "base/hash.h"
#include "merge/repair/pairing.h"

/* Each leader is held against all other lines, so the search for one that has partners is cut off.
 */
#define MAX_IDLE_LEADERS 16

/* A series, by what it shares with its partners, and then by whose it is. */
struct entry {
    uint64_t channel, rank, device, handle;
    int64_t start_ns;
    const struct series *series;
    uint64_t group; /* 0 if unknown */
    bool settled, has_led, has_pair;
};

/* The entries of one line. */
struct stretch {
    struct entry *first, *end;
};

/* One line's turn to be paired with the others. */
struct lead {
    struct stretch entries;
    struct line line;
    int64_t first_number; /* that of its first operation, if no earlier turn has numbered that */
    bool *excluded;       /* NULL, or which of its operations are not of the whole group */
};

struct channels {
    struct import *import;
    struct clock_links *ties;
    ARRAY(struct entry) entries;
    ARRAY(struct operation) loaded[2];
    ARRAY(int64_t) partners;
    ARRAY(struct stretch) members;
    struct map used_numbers; /* by group */
    size_t traced_ranks;
    bool has_guessed, has_guessed_pairs, has_mixed_groups;
    int64_t impossible, same_clock; /* pairs on one clock */
};

static const struct worker *worker_of(const struct channels *channels, const struct series *series)
{
    return &channels->import->workers.items[series->first.worker];
}

static const struct source *source_of(const struct channels *channels, const struct series *series)
{
    return &channels->import->sources.items[worker_of(channels, series)->source];
}

static bool is_message(const struct series *series)
{
    return op_family(series->first.facts.op) == FAMILY_MESSAGE;
}

/* Returns 0 if its other end cannot be known. */
static uint64_t message_channel(const struct channels *channels, struct entry *entry)
{
    struct comm_attributes facts = entry->series->first.facts;
    uint64_t world = comm_attributes_world(entry->series->first.library);
    bool only_two = channels->import->trace->ranks.count == 2 && !facts.is_batch &&
                    entry->series->first.library != LIBRARY_MPI;

    if (!entry->group && (only_two || source_of(channels, entry->series)->only_world))
        entry->group = world;
    if (entry->group == world)
        facts.self = (int32_t)entry->rank;
    if (entry->group == world && only_two && facts.peer < 0)
        facts.peer = !facts.self;
    if (!entry->group || facts.self < 0 || facts.peer < 0 || facts.tag < 0)
        return 0;
    uint64_t from = (uint64_t)(facts.op == OP_SEND ? facts.self : facts.peer);
    uint64_t to = (uint64_t)(facts.op == OP_SEND ? facts.peer : facts.self);

    /* Sends come first. */
    entry->device = facts.op == OP_RECV;
    return hash_pair(hash_pair(entry->group, from << 32 | to), (uint64_t)facts.tag) | 1;
}

static int compare_lines(const struct entry *a, const struct entry *b)
{
    const uint64_t parts[][2] = {{a->channel, b->channel},
                                 {a->rank, b->rank},
                                 {a->device, b->device},
                                 {a->handle, b->handle}};

    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (parts[i][0] != parts[i][1])
            return COMPARE(parts[i][0], parts[i][1]);
    }
    return 0;
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return compare_lines(a, b) ? compare_lines(a, b) : COMPARE(a->start_ns, b->start_ns);
}

static bool list_entries(struct channels *channels)
{
    const struct import *import = channels->import;

    for (const struct series *series = import->series.items; series < ARRAY_END(import->series);
         series++) {
        const struct operation *first = &series->first;
        struct entry entry = {
            .channel = (first->facts.group ? hash_pair(first->facts.group, 0) : first->library + 1)
                       << 1,
            .rank = (uint64_t)worker_of(channels, series)->rank,
            .device = (uint64_t)first->device,
            .handle = first->facts.handle,
            .start_ns = first->start_ns,
            .series = series,
            .group = first->facts.group,
        };

        if (!source_of(channels, series)->chosen)
            continue;
        if (is_message(series))
            entry.channel = message_channel(channels, &entry);
        if (entry.channel && !ARRAY_PUSH(channels->entries, entry))
            return false;
    }
    ARRAY_SORT(channels->entries, compare_entries);
    return true;
}

static struct stretch stretch_at(struct entry *first, struct entry *limit)
{
    struct stretch stretch = {first, first};

    while (stretch.end < limit && !compare_lines(first, stretch.end))
        stretch.end++;
    return stretch;
}

#define LINES_EACH(line, channel)                                          \
    for (struct stretch line = stretch_at((channel).first, (channel).end); \
         (line).first < (channel).end; (line) = stretch_at((line).end, (channel).end))

static size_t size_of(struct stretch line)
{
    size_t count = 0;

    for (const struct entry *entry = line.first; entry < line.end; entry++)
        count += entry->series->count;
    return count;
}

/* Empty after a failure, which the scratch or the trace then has. */
static struct line load(struct channels *channels, struct stretch line, int side)
{
    struct line loaded = {0};

    channels->loaded[side].count = 0;
    if (!ARRAY_RESERVE(channels->loaded[side], size_of(line)) || !channels->loaded[side].items) {
        channels->import->trace->failed = true;
        return loaded;
    }
    loaded.items = channels->loaded[side].items;
    for (const struct entry *entry = line.first; entry < line.end; entry++) {
        size_t size = entry->series->count * sizeof(struct operation);
        const void *staged = spill_buffer_get(channels->import->staged, entry->series->at, size);

        if (!staged)
            return (struct line){0};
        memcpy(ARRAY_END(loaded), staged, size);
        loaded.count += entry->series->count;
    }
    return loaded;
}

static void save(struct channels *channels, struct stretch line, const struct line *loaded)
{
    const struct operation *next = loaded->items;

    for (struct entry *entry = line.first; entry < line.end; entry++) {
        entry->settled = true;
        if (!loaded->count)
            continue;
        spill_buffer_replace(channels->import->staged, entry->series->at, next,
                             entry->series->count * sizeof(*next));
        next += entry->series->count;
    }
}

static void tell_ties(struct channels *channels, const struct operation *a,
                      const struct operation *b, bool is_guess)
{
    const struct worker *workers = channels->import->workers.items;
    const struct rank *ranks = channels->import->trace->ranks.items;
    struct pairing_bounds bounds = pairing_bounds(a, b);

    if (ranks[workers[a->worker].rank].host == ranks[workers[b->worker].rank].host) {
        channels->same_clock += op_holds_all(a->facts.op);
        channels->impossible +=
            op_holds_all(a->facts.op) && (bounds.low_ns > 0 || bounds.high_ns < 0);
    } else if (channels->ties && !clock_links_add(channels->ties, workers[a->worker].epoch, a,
                                                  workers[b->worker].epoch, b, is_guess)) {
        channels->import->trace->failed = true;
    }
}

/* Numbers both by the leader's order. Returns whether they have any new pair. */
static bool pair_with(struct channels *channels, const struct lead *lead, struct stretch line,
                      enum pairing_basis basis)
{
    struct line other = load(channels, line, 1);
    bool has_room = ARRAY_RESERVE(channels->partners, other.count), has_new = false;
    struct pairing_result result = {channels->partners.items, lead->excluded, false};
    int64_t pairs = has_room ? pairing_find(&lead->line, &other, basis, &result) : -1;

    channels->import->trace->failed |= pairs < 0;
    for (size_t i = 0; pairs > 0 && i < other.count; i++) {
        int64_t partner = result.partners[i];

        if (partner == PAIRING_NONE)
            continue;
        struct operation *a = &lead->line.items[partner], *b = &other.items[i];

        if (b->number >= 0 || (a->number >= 0 && a->number < lead->first_number))
            continue;
        has_new = true;
        a->number = b->number = lead->first_number + partner;
        if (a->facts.op == OP_SEND) {
            a->facts.bytes = b->facts.bytes = a->facts.bytes < 0 ? b->facts.bytes : a->facts.bytes;
            a->src = b->src = (int32_t)channels->import->workers.items[a->worker].rank;
            a->dst = b->dst = (int32_t)channels->import->workers.items[b->worker].rank;
        }
        tell_ties(channels, a, b, result.is_guess);
    }
    channels->has_guessed_pairs |= has_new && result.is_guess;
    if (!has_new)
        return false;
    lead->entries.first->has_pair = line.first->has_pair = true;
    save(channels, line, &other);
    return true;
}

/* Gives the members their group, and numbers that no other channel of that group has. With
 * `excluded`, by number, only what is paired and not excluded is known to be of that group. */
static void settle(struct channels *channels, uint64_t group, int32_t size, size_t numbers,
                   const bool *excluded)
{
    struct map_slot *used = map_insert(&channels->used_numbers, group);

    channels->import->trace->failed |= !used;
    for (size_t m = 0; used && m < channels->members.count; m++) {
        struct line line = load(channels, channels->members.items[m], 1);

        for (size_t i = 0; i < line.count; i++) {
            struct operation *operation = &line.items[i];

            if (excluded && (operation->number < 0 || excluded[operation->number])) {
                operation->number = -1;
                continue;
            }
            if (size == 1)
                operation->number = (int64_t)i;
            operation->number += operation->number < 0 ? 0 : (int64_t)used->number;
            operation->facts.group = group;
            operation->facts.group_size = size;
        }
        save(channels, channels->members.items[m], &line);
    }
    if (used)
        used->number += numbers;
}

static bool add_member(struct channels *channels, struct stretch line)
{
    bool added = ARRAY_PUSH(channels->members, line);

    channels->import->trace->failed |= !added;
    return added;
}

static enum pairing_basis basis_in_group(const struct channels *channels, struct stretch a,
                                         struct stretch b)
{
    return a.first->series->first.library == LIBRARY_MPI &&
                   source_of(channels, a.first->series)->from_start &&
                   source_of(channels, b.first->series)->from_start
               ? PAIRING_WHOLE
               : PAIRING_SAME_GROUP;
}

/* The longest line leads, or for messages the sends. */
static struct stretch leader_of(struct stretch channel)
{
    struct stretch leader = {channel.first, channel.first};

    LINES_EACH (line, channel) {
        if (is_message(line.first->series)
                ? line.first->series->first.facts.op == OP_SEND
                : !line.first->settled && size_of(line) > size_of(leader))
            leader = line;
    }
    return leader;
}

static bool has_unpaired(const struct line *line)
{
    for (size_t i = 0; i < line->count; i++) {
        if (line->items[i].number < 0)
            return true;
    }
    return false;
}

/* The longest member that has not led yet, or NULL. */
static const struct stretch *next_leader(const struct channels *channels)
{
    const struct stretch *leader = NULL;

    for (size_t m = 0; m < channels->members.count; m++) {
        const struct stretch *line = &channels->members.items[m];

        if (!line->first->has_led && (!leader || size_of(*line) > size_of(*leader)))
            leader = line;
    }
    return leader;
}

/* Members may share collectives that lie outside the first leader's window, so each leads in turn.
 * Returns how many numbers are used, of which the first leader took `numbers`. */
static size_t pair_the_rest(struct channels *channels, struct stretch first_leader,
                            enum pairing_basis basis, size_t numbers)
{
    const struct stretch *leader;

    first_leader.first->has_led = true;
    for (int idle = 0; idle < MAX_IDLE_LEADERS && (leader = next_leader(channels));) {
        struct lead lead = {*leader, load(channels, *leader, 0), (int64_t)numbers, NULL};
        bool has_new = false;

        leader->first->has_led = true;
        if (!has_unpaired(&lead.line))
            continue;
        for (size_t m = 0; m < channels->members.count; m++) {
            struct stretch line = channels->members.items[m];

            if (!line.first->has_led)
                has_new |= pair_with(channels, &lead, line,
                                     basis == PAIRING_SAME_GROUP && line.first->group
                                         ? basis_in_group(channels, *leader, line)
                                         : basis);
        }
        save(channels, *leader, &lead.line);
        numbers += has_new ? lead.line.count : 0;
        idle += !has_new;
    }
    return numbers;
}

/* A rank that shares nothing with the others is as good as missing. */
static bool lacks_a_member(const struct channels *channels)
{
    size_t paired = 0;

    for (size_t m = 0; m < channels->members.count; m++)
        paired += channels->members.items[m].first->has_pair;
    return paired && paired < channels->members.count;
}

static void pair_group(struct channels *channels, struct stretch channel)
{
    struct stretch leader = leader_of(channel);
    struct lead lead = {leader, load(channels, leader, 0), 0, NULL};
    size_t numbers = lead.line.count;
    uint64_t group = channel.first->group;
    int32_t size = 0;

    channels->members.count = 0;
    LINES_EACH (line, channel) {
        size = MAX(size, line.first->series->first.facts.group_size);
        if (line.first != leader.first && (!is_message(line.first->series) || line.first->device))
            pair_with(channels, &lead, line, basis_in_group(channels, leader, line));
        add_member(channels, line);
    }
    if (is_message(channel.first->series))
        size = 0;
    else if (!size)
        size = (int32_t)((group & GROUP_WORLD_MASK) == GROUP_WORLD_MASK
                             ? channels->import->trace->ranks.count
                             : channels->members.count);
    save(channels, leader, &lead.line);
    if (!is_message(channel.first->series)) {
        numbers = pair_the_rest(channels, leader, PAIRING_SAME_GROUP, numbers);
        channels->import->trace->partial |= lacks_a_member(channels);
    }
    settle(channels, group, size, numbers, NULL);
}

static bool share_a_device(const struct entry *a, const struct entry *b)
{
    return a->rank == b->rank && a->device == b->device;
}

/* A stream or a communicator serves one group, but the ranges of Gloo and its like serve all. */
static bool may_mix_groups(const struct channels *channels, const struct series *series)
{
    return series->first.library != LIBRARY_NCCL && !series->first.facts.handle &&
           !source_of(channels, series)->only_world && channels->import->trace->ranks.count > 2;
}

/* Without its group's name, a line's partners are those that keep ending with it. */
static void infer_group(struct channels *channels, struct stretch channel, struct stretch leader,
                        bool *excluded)
{
    const struct trace *trace = channels->import->trace;
    const struct source *source = source_of(channels, leader.first->series);
    enum library library = leader.first->series->first.library;
    enum pairing_basis basis = source->only_world ? PAIRING_SAME_GROUP : PAIRING_LIKELY;
    struct lead lead = {leader, load(channels, leader, 0), 0, excluded};
    size_t numbers = lead.line.count;

    LINES_EACH (line, channel) {
        if (line.first != leader.first && share_a_device(line.first, leader.first) &&
            !source->only_world)
            basis = trace->ranks.count > 2 ? PAIRING_DOUBTFUL : PAIRING_LIKELY;
    }
    channels->members.count = 0;
    if (!add_member(channels, leader))
        return;
    LINES_EACH (line, channel) {
        if (!line.first->settled && !share_a_device(line.first, leader.first) &&
            !share_a_device(line.first,
                            channels->members.items[channels->members.count - 1].first) &&
            pair_with(channels, &lead, line, basis))
            add_member(channels, line);
    }
    save(channels, leader, &lead.line);
    for (size_t i = 0; excluded && i < numbers; i++)
        channels->has_mixed_groups |= excluded[i] && lead.line.items[i].number >= 0;
    if (!excluded)
        numbers = pair_the_rest(channels, leader, basis, numbers);

    size_t count = channels->members.count;
    bool is_world =
        (source->only_world || count == channels->traced_ranks) && count <= trace->ranks.count;

    if (count == 1 && source->world_size != 1)
        return;
    channels->has_guessed |= !is_world;
    channels->import->trace->partial |= is_world && count < channels->traced_ranks;
    settle(channels,
           is_world ? comm_attributes_world(library)
                    : comm_attributes_group(library,
                                            hash_pair(leader.first->rank, leader.first->handle)),
           (int32_t)(is_world ? trace->ranks.count : count), numbers, excluded);
}

static void pair_channel(struct channels *channels, struct stretch channel)
{
    if (channel.first->group) {
        pair_group(channels, channel);
        return;
    }
    for (struct stretch leader = leader_of(channel);
         leader.first < leader.end && !channels->import->trace->failed;
         leader = leader_of(channel)) {
        bool may_mix = may_mix_groups(channels, leader.first->series);
        bool *excluded = may_mix ? calloc(size_of(leader) + 1, sizeof(*excluded)) : NULL;

        channels->import->trace->failed |= may_mix && !excluded;
        infer_group(channels, channel, leader, excluded);
        free(excluded);
    }
}

static void add_notes(const struct channels *channels)
{
    struct trace *trace = channels->import->trace;

    if (channels->has_guessed)
        trace_note(trace, "",
                   "the traces do not name the groups of some collectives, so those were inferred "
                   "from which ranks' operations end together");
    if (channels->has_mixed_groups)
        trace_note(
            trace, "",
            "some collectives seem to be of smaller groups, which the traces do not name, so "
            "those were left unmatched");
    if (channels->has_guessed_pairs)
        trace_note(trace, "",
                   "the pairing of some transfers rests on their order alone, since their times "
                   "would suit other pairs as well; it is wrong unless all ranks traced the same "
                   "steps, and gives no bound on the clocks");
    if (channels->impossible * 2 > channels->same_clock)
        trace_note(trace, "",
                   "ranks that are taken to share a host do not share a clock, since their "
                   "collectives end before others begin; give the hosts with --hosts, or a clock "
                   "to each with --ranks-per-host 1");
}

int channels_pair(struct import *import, struct clock_links *ties, struct error *err)
{
    struct channels channels = {.import = import, .ties = ties};
    bool listed = list_entries(&channels);
    struct entry *end = listed ? ARRAY_END(channels.entries) : channels.entries.items;

    for (size_t i = 0; i < import->trace->ranks.count; i++)
        channels.traced_ranks += import->trace->ranks.items[i].host >= 0;
    for (struct stretch channel = {channels.entries.items, channels.entries.items};
         channel.end != end;) {
        channel.first = channel.end;
        while (channel.end < end && channel.end->channel == channel.first->channel)
            channel.end++;
        pair_channel(&channels, channel);
    }
    add_notes(&channels);
    free(channels.entries.items);
    free(channels.loaded[0].items);
    free(channels.loaded[1].items);
    free(channels.partners.items);
    free(channels.members.items);
    map_free(&channels.used_numbers);
    int rc = listed ? spill_buffer_check(import->staged, err) : error_no_memory(err);

    return rc < 0 ? rc : trace_check(import->trace, err);
}
