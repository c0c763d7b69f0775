#include "merge/read/gpu/nccl_graphs.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/model/nccl_events.h"
#include "base/text.h"
#include "merge/read/gpu/correlate.h"

/* One call that was captured into a graph. */
struct nccl_capture {
    uint64_t process, key;
    int64_t operation, serial;
    size_t at; /* the offset of its event in `words` */
    bool is_collective;
};

struct nccl_node {
    uint64_t process;
    int64_t graph, id;
    size_t first, end; /* the range of its captured calls, once they are assigned */
    int64_t replays;
};

void nccl_graphs_free(struct nccl_graphs *graphs)
{
    free(graphs->captures.items);
    free(graphs->nodes.items);
    free(graphs->words.items);
    map_free(&graphs->node_by_key);
    map_free(&graphs->reported);
    map_free(&graphs->gaps);
}

static uint64_t key_of(uint64_t process, int64_t first, int64_t second)
{
    return hash_pair(process, hash_pair((uint64_t)first, (uint64_t)second));
}

static uint64_t capture_key(uint64_t process, const struct event *event)
{
    return key_of(process, field_or_0(event, FIELD_CONTEXT), field_or_0(event, FIELD_TAG));
}

static struct nccl_node node_of(const struct trace *trace, const struct event *kernel)
{
    return (struct nccl_node){correlate_process(trace, kernel), field_or_0(kernel, FIELD_GRAPH),
                              .id = field_or_0(kernel, FIELD_GRAPH_NODE)};
}

static uint64_t node_key(const struct nccl_node *node)
{
    return key_of(node->process, node->graph, node->id);
}

static bool learn_node(struct nccl_graphs *graphs, const struct event *kernel)
{
    if (!has_field(kernel, FIELD_GRAPH_NODE))
        return true;
    struct nccl_node node = node_of(graphs->trace, kernel);

    return map_find(&graphs->node_by_key, node_key(&node)) ||
           (ARRAY_PUSH(graphs->nodes, node) &&
            map_set(&graphs->node_by_key, node_key(&node), graphs->nodes.count));
}

static bool learn_capture(struct nccl_graphs *graphs, uint64_t process, const struct event *mark)
{
    struct nccl_capture capture = {
        .process = process,
        .key = capture_key(process, mark),
        .operation = field_or_0(mark, FIELD_OPERATION),
        .serial = field_or_0(mark, FIELD_CONTEXT),
        .at = graphs->words.count,
        .is_collective = op_family(event_op(mark)) == FAMILY_COLLECTIVE,
    };

    if (!ARRAY_RESERVE(graphs->words, EVENT_MAX_WORDS))
        return false;
    graphs->words.count =
        (size_t)(event_pack(mark, graphs->words.items + capture.at) - graphs->words.items);
    return ARRAY_PUSH(graphs->captures, capture);
}

bool nccl_graphs_learn(struct nccl_graphs *graphs, const struct event *event)
{
    if (event->category == CATEGORY_TRACER) {
        uint32_t rank = trace_rank_of(graphs->trace, event);
        int weight = text_after(trace_name(graphs->trace, event->name), "capture") ? 1 : 2;

        return map_set(&graphs->gaps, rank, map_get(&graphs->gaps, rank) + weight);
    }
    if (event->category == CATEGORY_KERNEL)
        return learn_node(graphs, event);
    if (!has_field(event, FIELD_ENQUEUED))
        return true;
    if (event->shape == SHAPE_MARK)
        return learn_capture(graphs, correlate_process(graphs->trace, event), event);
    if (!has_field(event, FIELD_TAG) || op_family(event_op(event)) != FAMILY_COLLECTIVE)
        return true;
    return map_insert(&graphs->reported,
                      capture_key(correlate_process(graphs->trace, event), event));
}

static int compare_captures(const void *left, const void *right)
{
    const struct nccl_capture *a = left, *b = right;
    return a->process != b->process ? COMPARE(a->process, b->process)
                                    : COMPARE(a->operation, b->operation);
}

static int compare_nodes(const void *left, const void *right)
{
    const struct nccl_node *a = left, *b = right;

    if (a->process != b->process)
        return COMPARE(a->process, b->process);
    return a->graph != b->graph ? COMPARE(a->graph, b->graph) : COMPARE(a->id, b->id);
}

static bool is_unreported(const struct nccl_graphs *graphs, const struct nccl_capture *capture)
{
    return capture->is_collective && !map_find(&graphs->reported, capture->key);
}

static bool has_all_kernels(const struct nccl_graphs *graphs, uint64_t process)
{
    return !graphs->trace->ranks.items[process >> 32].lost &&
           map_get(&graphs->gaps, process >> 32) <= 1;
}

/* Assigns one group of captured calls to each of a process's nodes. It fails unless their numbers
 * are equal, or if a group spans several communicators, since that makes several kernels in an
 * unknown order. */
static bool assign(struct nccl_graphs *graphs, size_t first, size_t end, struct nccl_node *nodes,
                   size_t node_count)
{
    const struct nccl_capture *captures = graphs->captures.items;
    size_t groups = 0;

    for (size_t i = first; i < end; i++) {
        if (i == first || launch_of_operation(captures[i].operation) !=
                              launch_of_operation(captures[i - 1].operation)) {
            if (groups == node_count)
                return false;
            nodes[groups++].first = i;
        } else if (captures[i].serial != captures[i - 1].serial) {
            return false;
        }
    }
    for (size_t i = 0; groups == node_count && i < groups; i++)
        nodes[i].end = i + 1 < groups ? nodes[i + 1].first : end;
    return groups == node_count;
}

static void note_unseen(struct trace *trace, int64_t collectives, bool were_replayed)
{
    if (!collectives)
        return;
    trace_note(trace, "",
               "the replays of %s NCCL collective%s in CUDA graphs are not counted: NCCL reports "
               "only replays that use the network, and no kernel is known to be theirs; "
               "set CLUSTERTRACE_NCCL_TIMING=1 to count all",
               text_count(collectives).text, text_plural(collectives));
    if (!were_replayed)
        trace_soften_note(trace);
}

void nccl_graphs_settle(struct nccl_graphs *graphs)
{
    struct nccl_node *nodes = graphs->nodes.items;
    int64_t unseen = 0;
    bool were_replayed = false;

    ARRAY_SORT(graphs->captures, compare_captures);
    ARRAY_SORT(graphs->nodes, compare_nodes);
    for (size_t i = 0; i < graphs->nodes.count; i++)
        map_find(&graphs->node_by_key, node_key(&nodes[i]))->number = i + 1;
    for (size_t first = 0, end = 0, node = 0; first < graphs->captures.count; first = end) {
        const struct nccl_capture *captures = graphs->captures.items;
        uint64_t process = captures[first].process;
        int64_t unreported = 0;
        size_t node_count = 0;

        for (; end < graphs->captures.count && captures[end].process == process; end++)
            unreported += is_unreported(graphs, &captures[end]);
        while (node < graphs->nodes.count && nodes[node].process < process)
            node++;
        while (node + node_count < graphs->nodes.count &&
               nodes[node + node_count].process == process)
            node_count++;
        if (node_count && has_all_kernels(graphs, process) &&
            assign(graphs, first, end, &nodes[node], node_count))
            continue;
        unseen += unreported;
        were_replayed |= unreported && node_count;
    }
    note_unseen(graphs->trace, unseen, were_replayed);
}

struct nccl_replay nccl_graphs_replay(struct nccl_graphs *graphs, const struct event *kernel)
{
    struct nccl_node wanted = node_of(graphs->trace, kernel);
    const struct map_slot *slot = map_find(&graphs->node_by_key, node_key(&wanted));

    if (!slot)
        return (struct nccl_replay){0};
    struct nccl_node *node = &graphs->nodes.items[slot->number - 1];

    return (struct nccl_replay){graphs, node->first, node->end, node->replays++};
}

bool nccl_graphs_next_call(struct nccl_replay *replay, struct event *call)
{
    while (replay->next < replay->end) {
        const struct nccl_capture *capture = &replay->graphs->captures.items[replay->next++];

        if (!is_unreported(replay->graphs, capture))
            continue;
        event_unpack(call, replay->graphs->words.items + capture->at);
        call->fields.present &= ~FIELD_BIT(FIELD_OPERATION);
        fields_set(&call->fields, FIELD_SEQ, replay->seq);
        return true;
    }
    return false;
}
