#include "collector/server/status.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "analysis/render/columns.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/report.h"
#include "base/hash.h"
#include "base/text.h"
#include "collector/server/job_stats.h"
#include "collector/server/retention.h"
#include "collector/server/token_scope.h"
#include "merge/codec/json_scan.h"
#include "store/file_names.h"

#define SCHEMA 1

/* For each table, so that the three together fit in one gRPC message. */
#define MAX_TABLE_BYTES (1 << 20)
#define BRIEF_ROWS 40

struct status_tables {
    struct buffer jobs, nodes, links;
    const struct shard_list *shards;
    const struct rpc_peer *caller;
    int64_t left_out;
    struct map timelines; /* hashes of the paths of the jobs in memory */
};

static bool begin_row(struct status_tables *tables, struct buffer *table, const char *name)
{
    if (table->size > MAX_TABLE_BYTES) {
        tables->left_out++;
        return false;
    }
    json_writer_row(table);
    json_writer_text(table, "job", name);
    if (tables->shards->count)
        json_writer_number(table, "shard", tables->shards->own);
    return true;
}

static void add_stats(const struct node_stats *stats, struct buffer *out)
{
    json_writer_number(out, "events", stats->events);
    json_writer_rate(out, "events_per_s", stats->events_per_s);
    json_writer_number(out, "lost", stats->lost);
    json_writer_number(out, "clock_error_ns", stats->clock_error_ns);
}

static void add_node(const struct node_stats *node, struct buffer *out)
{
    static const char *const states[] = {"done", "running", "silent"};
    const Ct__HostTraffic *traffic = node->traffic;

    json_writer_text(out, "host", node->host);
    json_writer_text(out, "state", states[node->state]);
    add_stats(node, out);
    json_writer_number(out, "silent_ns",
                       node->state == NODE_SILENT ? clock_now_ns() - node->heard_ns : UNKNOWN);
    json_writer_rate(out, "sent_bytes_per_s", traffic ? traffic->sent_bytes_per_s : NAN);
    json_writer_rate(out, "received_bytes_per_s", traffic ? traffic->received_bytes_per_s : NAN);
}

static void add_link(const Ct__LinkTraffic *link, struct buffer *out)
{
    json_writer_text(out, "src", link->src);
    json_writer_text(out, "dst", link->dst);
    json_writer_rate(out, "bytes_per_s", link->bytes_per_s);
    json_writer_text(out, "basis",
                     basis_name(link->is_measured ? BASIS_MEASURED : BASIS_LOWER_BOUND));
    json_writer_flag(out, "slow", link->is_slow);
}

static void add_files(const char *timeline, int64_t timeline_bytes, int64_t store_bytes,
                      int64_t finished_unix_ns, struct buffer *out)
{
    json_writer_number(out, "store_bytes", store_bytes);
    json_writer_text(out, "timeline", timeline);
    json_writer_number(out, "timeline_bytes", timeline_bytes < 0 ? UNKNOWN : timeline_bytes);
    json_writer_number(out, "age_ns",
                       finished_unix_ns ? MAX(clock_read_pair().unix_ns - finished_unix_ns, 0)
                                        : UNKNOWN);
}

static void add_job(const struct job *job, const struct job_stats *stats, struct buffer *out)
{
    const struct job_progress *progress = &job->progress;
    struct stat file = {.st_size = -1};

    json_writer_text(out, "state", job_stats_state(job));
    if (job->is_loading)
        return;
    if (job->stage == CT__STAGE__STAGE_FINISHED)
        stat(job->outputs.timeline.text, &file);
    json_writer_number(out, "attempt", progress->attempt);
    json_writer_number(out, "world_size", progress->size ? (int64_t)progress->size : UNKNOWN);
    json_writer_number(out, "ranks", (int64_t)progress->ranks.count);
    json_writer_number(out, "ended_ranks", (int64_t)progress->ended_ranks);
    json_writer_number(out, "nodes", (int64_t)stats->nodes.count);
    json_writer_number(out, "silent_nodes", stats->silent_nodes);
    add_stats(&stats->all, out);
    add_files(job_is_sharded(job) ? "" : job->outputs.timeline.text, file.st_size,
              job->store.size_bytes, clock_timespec_ns(file.st_mtim), out);
    json_writer_text(out, "problem", job->store.is_blocked ? job->store.problem.message : "");
}

static void add_live_job(struct status_tables *tables, const struct job *job, bool with_details)
{
    const Ct__Traffic *traffic = with_details ? job->bandwidth.traffic : NULL;
    const char *name = token_scope_name(tables->caller, job);
    struct job_stats stats;

    job_stats_take(job, &stats);
    if (begin_row(tables, &tables->jobs, name))
        add_job(job, &stats, &tables->jobs);
    for (size_t i = 0; with_details && i < stats.nodes.count; i++) {
        if (begin_row(tables, &tables->nodes, name))
            add_node(&stats.nodes.items[i], &tables->nodes);
    }
    for (size_t i = 0; traffic && i < traffic->n_slowest; i++) {
        if (begin_row(tables, &tables->links, name))
            add_link(traffic->slowest[i], &tables->links);
    }
    free(stats.nodes.items);
}

static void add_live_jobs(struct status_tables *tables, const struct server *server,
                          const char *name, bool finished)
{
    for (size_t i = server->jobs.count; i-- > 0;) {
        const struct job *job = server->jobs.items[i];

        map_insert(&tables->timelines, hash_string(job->outputs.timeline.text));
        if (job->source.job[0] &&
            (!*name || !strcmp(name, token_scope_name(tables->caller, job))) &&
            finished == (job->stage == CT__STAGE__STAGE_FINISHED))
            add_live_job(tables, job, !finished || *name);
    }
}

/* Adds the finished jobs that are only on disk. */
static void add_stored_jobs(struct status_tables *tables, const struct retention *retention,
                            const char *name)
{
    for (size_t i = 0; i < retention->listing.rows.count; i++) {
        const struct retention_row *row = &retention->listing.rows.items[i];
        struct path timeline = retention_timeline(retention->directory, row->name);

        if (!row->is_sealed || (*name && strcmp(name, row->name) != 0) ||
            !token_scope_may_own(tables->caller, row->name) ||
            map_find(&tables->timelines, hash_string(timeline.text)) ||
            !token_scope_allows_store(tables->caller, file_names_store(timeline.text).text) ||
            !begin_row(tables, &tables->jobs, row->name))
            continue;
        json_writer_text(&tables->jobs, "state", "finished");
        add_files(tables->shards->count ? "" : timeline.text, row->timeline_bytes, row->store_bytes,
                  row->changed_unix_ns, &tables->jobs);
    }
}

/* Each table grows in its own buffer, as if it were the first member of an object. */
static void begin_table(struct buffer *table, const char *key)
{
    buffer_add_char(table, '{');
    json_writer_table(table, key);
}

static void move_table(struct buffer *table, struct buffer *out)
{
    json_writer_end_table(table);
    out->failed |= table->failed;
    buffer_add_char(out, ',');
    if (!table->failed)
        buffer_add(out, table->data + 1, table->size - 1);
    buffer_free(table);
}

static void begin_tables(struct status_tables *tables)
{
    begin_table(&tables->jobs, "jobs");
    begin_table(&tables->nodes, "nodes");
    begin_table(&tables->links, "links");
}

static void end_status(struct status_tables *tables, const char *host, struct buffer *out)
{
    json_writer_number(out, "schema", SCHEMA);
    json_writer_text(out, "host", host);
    json_writer_number(out, "rows_left_out", tables->left_out);
    move_table(&tables->jobs, out);
    move_table(&tables->nodes, out);
    move_table(&tables->links, out);
    buffer_add_string(out, "}\n");
}

int status_describe(const struct server *server, const struct rpc_peer *caller, const char *named,
                    struct buffer *out, struct error *err)
{
    struct status_tables tables = {.shards = &server->options->shards, .caller = caller};
    const char *name = token_scope_choose(caller, named);
    char host[HOST_NAME_BYTES];

    begin_tables(&tables);
    size_t empty_bytes = tables.jobs.size;

    add_live_jobs(&tables, server, name, false);
    add_live_jobs(&tables, server, name, true);
    if (server->retention)
        add_stored_jobs(&tables, server->retention, named);
    bool is_unknown = *named && tables.jobs.size == empty_bytes;

    clock_host_name(host);
    buffer_add_char(out, '{');
    end_status(&tables, host, out);
    map_free(&tables.timelines);
    if (is_unknown)
        return error_set(err, -EINVAL, "it has no job %s; without --job, all are listed", name);
    return out->failed ? error_no_memory(err) : 0;
}

static void copy_rows(const struct json_value *status, const char *key, struct buffer *table)
{
    JSON_EACH (row, json_member(status, key)) {
        json_writer_row(table);
        JSON_EACH (member, row) {
            buffer_add_string(table, member == json_first(row) ? "" : ",");
            json_add_member(table, member);
        }
    }
}

static bool join_one(struct status_tables *tables, const char *json)
{
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    struct buffer text = {0};

    buffer_add_string(&text, json);
    bool is_json = json_scan_buffer(&scan, &text);

    if (is_json) {
        copy_rows(scan.values.items, "jobs", &tables->jobs);
        copy_rows(scan.values.items, "nodes", &tables->nodes);
        copy_rows(scan.values.items, "links", &tables->links);
        tables->left_out +=
            CLAMP(json_number_or(json_member(scan.values.items, "rows_left_out"), 0), 0, INT32_MAX);
    }
    free(scan.values.items);
    buffer_free(&text);
    return is_json;
}

bool status_join(const struct status_shard *shards, size_t count, struct buffer *out)
{
    struct status_tables tables = {0};
    bool are_json = true;

    begin_tables(&tables);
    buffer_add_char(out, '{');
    json_writer_table(out, "shards");
    for (size_t i = 0; i < count; i++) {
        json_writer_row(out);
        json_writer_number(out, "shard", (int64_t)i);
        json_writer_text(out, "address", shards[i].address);
        json_writer_text(out, "host", shards[i].host);
        json_writer_text(out, "problem", shards[i].problem);
        are_json &= join_one(&tables, shards[i].json);
    }
    json_writer_end_table(out);
    end_status(&tables, shards[0].host, out);
    return are_json;
}

static void add_heading(const struct json_value *status, struct buffer *out)
{
    bool has_jobs = json_first(json_member(status, "jobs"));

    if (json_member(status, "shards")) {
        buffer_add_string(out, has_jobs ? "Each row covers one shard's nodes, and links between "
                                          "shards are not measured.\n"
                                        : "The shards have no job yet.\n");
        columns_add_text(out, status, "shards", "Shards", "shard|address|host|problem", SIZE_MAX);
        return;
    }
    buffer_add_string(out, "The collector on ");
    columns_add_member(out, status, "host");
    buffer_add_string(out, has_jobs ? "\n" : " has no job yet.\n");
}

static void add_tables(const struct json_value *status, size_t max_rows, struct buffer *out)
{
    int64_t left_out = json_number_or(json_member(status, "rows_left_out"), 0);

    add_heading(status, out);
    columns_add_text(out, status, "jobs", "Jobs",
                     "job|shard|state|ranks|of=world_size|nodes|events|events/s=events_per_s|lost|"
                     "clock error=clock_error_ns|store=store_bytes|timeline=timeline_bytes|"
                     "age=age_ns|problem",
                     max_rows);
    columns_add_text(out, status, "nodes", "Nodes",
                     "job|shard|host|state|for=silent_ns|events|events/s=events_per_s|lost|"
                     "clock error=clock_error_ns|sends=sent_bytes_per_s|"
                     "receives=received_bytes_per_s",
                     max_rows);
    columns_add_text(out, status, "links", "Slowest links",
                     "job|shard|from=src|to=dst|rate=bytes_per_s|basis|slow", max_rows);
    if (left_out)
        buffer_printf(out, "\n%s more rows did not fit; choose a job with --job.\n",
                      text_count(left_out).text);
}

bool status_add_text(struct buffer *json, bool is_whole, struct buffer *out)
{
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    bool is_json = json_scan_buffer(&scan, json);

    if (is_json)
        add_tables(scan.values.items, is_whole ? SIZE_MAX : BRIEF_ROWS, out);
    free(scan.values.items);
    return is_json;
}
