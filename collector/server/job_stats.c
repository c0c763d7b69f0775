#include "collector/server/job_stats.h"

#include <stdlib.h>

#include "base/text.h"

void job_stats_name(const char *host, char name[HOST_NAME_BYTES])
{
    struct buffer printable = {0};
    size_t size = 0;

    text_add_printable(&printable, host);
    const char *text = buffer_string(&printable);

    for (size_t next;
         text[size] && size + (next = MAX(text_sequence_length(text + size), 1)) < HOST_NAME_BYTES;)
        size += next;
    text_copy(name, size + 1, text);
    buffer_free(&printable);
}

static int64_t clock_error_ns(const struct job_progress_stream *stream)
{
    if (stream->clock == stream->run->source.clock && stream->run->options->shards.own == 0)
        return 0;
    return stream->clock_error_ns ? stream->clock_error_ns : UNKNOWN;
}

static struct node_figures figures_of(const struct job_progress_stream *stream)
{
    bool collects = stream->run->stage == CT__STAGE__STAGE_COLLECTING;
    bool answers = collects && stream->peer && clock_now_ns() - stream->heard_ns < RUN_SILENT_NS;
    struct node_figures node = {
        .state = stream->idle ? NODE_DONE
                 : answers    ? NODE_RUNNING
                              : NODE_SILENT,
        .events = (int64_t)stream->events,
        .lost = (int64_t)stream->lost,
        .events_per_s = collects ? stream->events_per_s : 0,
        .clock_error_ns = clock_error_ns(stream),
        .heard_ns = stream->heard_ns,
    };

    job_stats_name(stream->host, node.host);
    return node;
}

static void add_figures(struct node_figures *sum, const struct node_figures *part)
{
    sum->state = MAX(sum->state, part->state);
    sum->events = (int64_t)((uint64_t)sum->events + (uint64_t)part->events);
    sum->lost = (int64_t)((uint64_t)sum->lost + (uint64_t)part->lost);
    sum->events_per_s += part->events_per_s;
    sum->clock_error_ns = MAX(sum->clock_error_ns, part->clock_error_ns);
    sum->heard_ns = MAX(sum->heard_ns, part->heard_ns);
}

static int compare_hosts(const void *a, const void *b)
{
    return strverscmp(a, b);
}

/* A host has several streams if its agent has ended and another has begun. */
static void join_streams(struct job_stats *census)
{
    struct node_figures *nodes = census->nodes.items;
    size_t kept = 0;

    ARRAY_SORT(census->nodes, compare_hosts);
    for (size_t i = 0; i < census->nodes.count; i++) {
        add_figures(&census->all, &nodes[i]);
        if (kept && !strcmp(nodes[kept - 1].host, nodes[i].host))
            add_figures(&nodes[kept - 1], &nodes[i]);
        else
            nodes[kept++] = nodes[i];
    }
    census->nodes.count = kept;
    for (size_t i = 0; i < kept; i++)
        census->silent_nodes += nodes[i].state == NODE_SILENT;
}

static void add_traffic(struct job_stats *census, const Ct__Traffic *traffic)
{
    for (size_t i = 0; i < traffic->n_hosts; i++) {
        char name[HOST_NAME_BYTES];

        job_stats_name(traffic->hosts[i]->host, name);
        struct node_figures *node =
            bsearch(name, census->nodes.items, census->nodes.count, sizeof(*node), compare_hosts);

        if (node)
            node->traffic = traffic->hosts[i];
    }
}

void job_stats_take(const struct run *run, struct job_stats *census)
{
    *census = (struct job_stats){.all.clock_error_ns = UNKNOWN};
    if (run->is_loading)
        return;
    MAP_EACH (slot, &run->ledger.streams) {
        const struct job_progress_stream *stream = slot->pointer;

        if (stream->recorded)
            (void)ARRAY_PUSH(census->nodes, figures_of(stream));
    }
    join_streams(census);
    /* A shard sees only the part of a host's traffic that stays among its own nodes. */
    if (run->meter.traffic && !run_is_sharded(run) && census->nodes.count)
        add_traffic(census, run->meter.traffic);
}

const char *job_stats_state(const struct run *run)
{
    if (run->is_loading)
        return "loading";
    if (run->stage == CT__STAGE__STAGE_WRITING)
        return run->has_announced ? "blocked" : "writing";
    if (run->stage == CT__STAGE__STAGE_FINISHED)
        return run->has_failed ? "failed" : "finished";
    if (run->keeper.is_blocked)
        return "blocked";
    if (run->watchdog.watch == WATCH_REPORTED)
        return "hung";
    if (captures_are_busy(&run->captures))
        return "capturing";
    return job_progress_is_quiet(&run->ledger) ? "waiting" : "running";
}
