#include "collector/server/metrics.h"

#include <stdlib.h>

#include "analysis/report/report.h"
#include "base/hash.h"
#include "collector/server/job_stats.h"
#include "collector/server/retention.h"

#define METRICS(X)                                                                               \
    X(jobs_running, gauge, "Jobs that are sending events.")                                      \
    X(jobs_writing, gauge, "Jobs whose timeline is being written or waits for its turn.")        \
    X(jobs_hung, gauge, "Jobs in which a hang has been found.")                                  \
    X(jobs_blocked, gauge, "Jobs whose store cannot be written.")                                \
    X(jobs_stored, gauge, "Stores in the directory.")                                            \
    X(jobs_removed_total, counter, "Jobs that were deleted for their age or size.")              \
    X(directory_bytes, gauge, "Size of the stores, timelines and captures.")                     \
    X(hosts_left_out, gauge, "Hosts that have no series, since there are too many.")             \
    X(job_running, gauge, "1 until the job has ended.")                                          \
    X(job_hung, gauge, "1 from when a hang is found until the job communicates again.")          \
    X(job_blocked, gauge, "1 while the job's store cannot be written.")                          \
    X(job_ranks, gauge, "Ranks that have reported.")                                             \
    X(job_nodes, gauge, "Nodes that have reported.")                                             \
    X(job_silent_nodes, gauge, "Nodes that have neither finished nor been heard for 5 s.")       \
    X(job_events_total, counter, "Events received.")                                             \
    X(job_lost_events_total, counter, "Events that the nodes had to drop.")                      \
    X(job_store_bytes, gauge, "Size of the job's store.")                                        \
    X(host_events_total, counter, "Events received from the host.")                              \
    X(host_lost_events_total, counter, "Events that the host had to drop.")                      \
    X(host_clock_error_seconds, gauge, "Half the shortest of the host's latest round trips.")    \
    X(host_throughput_bytes_per_second, gauge, "Payload to or from other hosts, over all time.") \
    X(host_bandwidth_bytes_per_second, gauge, "The same, over the time of its transfers only.")  \
    X(link_bandwidth_bytes_per_second, gauge, "Rate of each of a job's slowest links.")          \
    X(link_slow, gauge, "1 if that is far below the job's typical link.")

enum prometheus_metric {
#define X(name, type, help) METRIC_##name,
    METRICS(X)
#undef X
    METRIC_COUNT
};

static const struct {
    const char *name, *type, *help;
} metrics[] = {
#define X(name, type, help) {"clustertrace_" #name, #type, help},
    METRICS(X)
#undef X
};

/* The format wants all samples of a metric together, so each metric has its own buffer. */
struct metrics_page {
    struct buffer samples[METRIC_COUNT];
    struct buffer labels; /* of the next sample */
    int64_t hosts;
};

static void add_label(struct metrics_page *page, const char *name, const char *value)
{
    buffer_printf(&page->labels, "%s%s=\"", page->labels.size ? "," : "", name);
    for (; *value; value++) {
        if (*value == '\\' || *value == '"')
            buffer_add_char(&page->labels, '\\');
        buffer_add_char(&page->labels, *value);
    }
    buffer_add_char(&page->labels, '"');
}

static void add_host_label(struct metrics_page *page, const char *name, const char *host)
{
    char printable[HOST_NAME_BYTES];

    job_stats_name(host, printable);
    add_label(page, name, printable);
}

static void add_sample(struct metrics_page *page, enum prometheus_metric metric, double value)
{
    buffer_printf(&page->samples[metric], page->labels.size ? "%s{%s} %.15g\n" : "%s%s %.15g\n",
                  metrics[metric].name, buffer_string(&page->labels), value);
}

static void add_direction(struct metrics_page *page, const char *direction, double throughput,
                          double bandwidth)
{
    size_t kept = page->labels.size;

    add_label(page, "direction", direction);
    add_sample(page, METRIC_host_throughput_bytes_per_second, throughput);
    if (bandwidth > 0)
        add_sample(page, METRIC_host_bandwidth_bytes_per_second, bandwidth);
    page->labels.size = kept;
}

static void add_host(struct metrics_page *page, const struct node_stats *node)
{
    const Ct__HostTraffic *traffic = node->traffic;
    size_t kept = page->labels.size;

    add_label(page, "host", node->host);
    add_sample(page, METRIC_host_events_total, (double)node->events);
    add_sample(page, METRIC_host_lost_events_total, (double)node->lost);
    if (node->clock_error_ns != UNKNOWN)
        add_sample(page, METRIC_host_clock_error_seconds, (double)node->clock_error_ns / NS_PER_S);
    if (traffic) {
        add_direction(page, "send", traffic->sent_bytes_per_s, traffic->send_bandwidth);
        add_direction(page, "receive", traffic->received_bytes_per_s, traffic->receive_bandwidth);
    }
    page->labels.size = kept;
}

static void add_link(struct metrics_page *page, const Ct__LinkTraffic *link)
{
    size_t kept = page->labels.size;

    add_host_label(page, "src", link->src);
    add_host_label(page, "dst", link->dst);
    add_sample(page, METRIC_link_slow, link->is_slow);
    add_label(page, "basis", basis_name(link->is_measured ? BASIS_MEASURED : BASIS_LOWER_BOUND));
    add_sample(page, METRIC_link_bandwidth_bytes_per_second, link->bytes_per_s);
    page->labels.size = kept;
}

static bool is_hung(const struct job *job)
{
    return job->watchdog.state == WATCH_REPORTED;
}

static bool is_blocked(const struct job *job)
{
    return job->store.is_open && job->store.is_blocked;
}

static void add_job(struct metrics_page *page, const struct job *job)
{
    struct job_stats stats;

    job_stats_take(job, &stats);
    /* Prometheus reserves the label "job". */
    add_label(page, "job_name", job_display_name(job));
    add_sample(page, METRIC_job_running, job->stage == CT__STAGE__STAGE_COLLECTING);
    add_sample(page, METRIC_job_hung, is_hung(job));
    add_sample(page, METRIC_job_blocked, is_blocked(job));
    add_sample(page, METRIC_job_ranks, (double)job->progress.ranks.count);
    add_sample(page, METRIC_job_nodes, (double)stats.nodes.count);
    add_sample(page, METRIC_job_silent_nodes, (double)stats.silent_nodes);
    add_sample(page, METRIC_job_events_total, (double)stats.all.events);
    add_sample(page, METRIC_job_lost_events_total, (double)stats.all.lost);
    add_sample(page, METRIC_job_store_bytes, (double)job->store.size_bytes);
    for (size_t i = 0; i < stats.nodes.count; i++) {
        if (++page->hosts <= METRICS_MAX_HOSTS)
            add_host(page, &stats.nodes.items[i]);
    }
    for (size_t i = 0; job->bandwidth.traffic && i < job->bandwidth.traffic->n_slowest; i++)
        add_link(page, job->bandwidth.traffic->slowest[i]);
    page->labels.size = 0;
    free(stats.nodes.items);
}

/* If two runs have the same name, only the newer gets series. */
static void add_jobs(struct metrics_page *page, const struct server *server, bool with_names)
{
    struct map named = {0};
    double running = 0, writing = 0, hung = 0, blocked = 0;

    for (size_t i = server->jobs.count; i-- > 0;) {
        const struct job *job = server->jobs.items[i];
        struct map_slot *slot = map_insert(&named, hash_string(job_display_name(job)));

        running += job->stage == CT__STAGE__STAGE_COLLECTING;
        writing += job->stage == CT__STAGE__STAGE_WRITING;
        if (!slot || slot->number++ || job->is_loading)
            continue;
        hung += is_hung(job);
        blocked += is_blocked(job);
        if (with_names)
            add_job(page, job);
    }
    map_free(&named);
    add_sample(page, METRIC_jobs_running, running);
    add_sample(page, METRIC_jobs_writing, writing);
    add_sample(page, METRIC_jobs_hung, hung);
    add_sample(page, METRIC_jobs_blocked, blocked);
}

void metrics_add(const struct server *server, bool with_names, struct buffer *out)
{
    const struct retention_listing *listing = &server->retention->listing;
    struct metrics_page page = {0};

    add_jobs(&page, server, with_names);
    add_sample(&page, METRIC_jobs_stored, (double)listing->rows.count);
    add_sample(&page, METRIC_jobs_removed_total, (double)listing->removed);
    add_sample(&page, METRIC_directory_bytes, (double)listing->size_bytes);
    if (with_names)
        add_sample(&page, METRIC_hosts_left_out, (double)MAX(page.hosts - METRICS_MAX_HOSTS, 0));
    for (size_t i = 0; i < METRIC_COUNT; i++) {
        if (with_names || page.samples[i].size)
            buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metrics[i].name, metrics[i].help,
                          metrics[i].name, metrics[i].type);
        buffer_add(out, page.samples[i].data, page.samples[i].size);
        out->failed |= page.samples[i].failed;
        buffer_free(&page.samples[i]);
    }
    out->failed |= page.labels.failed;
    buffer_free(&page.labels);
}
