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

/* A node on the host of the reference clock has no error. */
static int64_t clock_error_ns(const struct job_stream *stream)
{
    if (stream->clock == stream->job->source.clock && stream->job->options->shards.own == 0)
        return 0;
    return stream->clock_error_ns ? stream->clock_error_ns : UNKNOWN;
}

static struct node_stats stats_of(const struct job_stream *stream)
{
    bool collects = stream->job->stage == CT__STAGE__STAGE_COLLECTING;
    bool answers = collects && stream->peer && clock_now_ns() - stream->heard_ns < JOB_SILENT_NS;
    enum node_stats_state if_busy = answers ? NODE_RUNNING : NODE_SILENT;
    struct node_stats node = {
        .state = stream->idle ? NODE_DONE : if_busy,
        .events = (int64_t)stream->events,
        .lost = (int64_t)stream->lost,
        .events_per_s = collects ? stream->events_per_s : 0,
        .clock_error_ns = clock_error_ns(stream),
        .heard_ns = stream->heard_ns,
    };

    job_stats_name(stream->host, node.host);
    return node;
}

static void add_stats(struct node_stats *sum, const struct node_stats *part)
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

/* Merges the rows of each host, and sums all. A host has several streams if its agent has ended and
 * another has started. */
static void join_streams(struct job_stats *stats)
{
    struct node_stats *nodes = stats->nodes.items;
    size_t kept = 0;

    ARRAY_SORT(stats->nodes, compare_hosts);
    for (size_t i = 0; i < stats->nodes.count; i++) {
        add_stats(&stats->all, &nodes[i]);
        if (kept && !strcmp(nodes[kept - 1].host, nodes[i].host))
            add_stats(&nodes[kept - 1], &nodes[i]);
        else
            nodes[kept++] = nodes[i];
    }
    stats->nodes.count = kept;
    for (size_t i = 0; i < kept; i++)
        stats->silent_nodes += nodes[i].state == NODE_SILENT;
}

static void add_traffic(struct job_stats *stats, const Ct__Traffic *traffic)
{
    for (size_t i = 0; i < traffic->n_hosts; i++) {
        char name[HOST_NAME_BYTES];

        job_stats_name(traffic->hosts[i]->host, name);
        struct node_stats *node =
            bsearch(name, stats->nodes.items, stats->nodes.count, sizeof(*node), compare_hosts);

        if (node)
            node->traffic = traffic->hosts[i];
    }
}

void job_stats_take(const struct job *job, struct job_stats *stats)
{
    *stats = (struct job_stats){.all.clock_error_ns = UNKNOWN};
    if (job->is_loading)
        return;
    MAP_EACH (slot, &job->progress.streams) {
        const struct job_stream *stream = slot->pointer;

        if (stream->recorded)
            (void)ARRAY_PUSH(stats->nodes, stats_of(stream));
    }
    join_streams(stats);
    /* A shard sees only the part of a host's traffic that stays among its own nodes. */
    if (job->bandwidth.traffic && !job_is_sharded(job) && stats->nodes.count)
        add_traffic(stats, job->bandwidth.traffic);
}

const char *job_stats_state(const struct job *job)
{
    if (job->is_loading)
        return "loading";
    if (job->stage == CT__STAGE__STAGE_WRITING)
        return job->finish.has_announced ? "blocked" : "writing";
    if (job->stage == CT__STAGE__STAGE_FINISHED)
        return job->finish.has_failed ? "failed" : "finished";
    if (job->store.is_blocked)
        return "blocked";
    if (job->watchdog.state == WATCH_REPORTED)
        return "hung";
    if (captures_are_busy(&job->captures))
        return "capturing";
    return job_progress_is_quiet(&job->progress) ? "waiting" : "running";
}
