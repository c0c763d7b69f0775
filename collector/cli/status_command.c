/* `collector status`: asks a running collector, or all its shards, for the status as JSON, and
 * prints that as it is or as text. */
#include <unistd.h>

#include "base/log.h"
#include "collector/cli/client_options.h"
#include "collector/server/status.h"

#define WATCH_EVERY_NS (2 * NS_PER_S)
#define CLEAR_SCREEN "\033[H\033[2J"

static const struct option_spec status_options[] = {
    {"job", 0, OPTION_TEXT, CLIENT_AT(job), "NAME", "show only this job, with all its nodes"},
    {"format", 0, OPTION_CHOICE, CLIENT_AT(format), "text|json", "the output format (text)"},
    {"watch", 0, OPTION_FLAG, CLIENT_AT(watch), NULL, "refresh every 2 s, until interrupted"},
    {0},
};

static int print_reply(const struct client_settings *settings, const char *reply, struct error *err)
{
    struct buffer json = {0}, out = {0};
    bool is_text = settings->format == FORMAT_TEXT;
    int rc = 0;

    buffer_add_string(is_text ? &json : &out, reply);
    if (is_text && settings->watch)
        buffer_add_string(&out, isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n");
    if (is_text && !status_add_text(&json, settings->job, &out))
        rc = error_set(err, -EPROTO, "the collector's reply is malformed");
    else if (file_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        rc = error_system(err, "cannot write to standard output");
    buffer_free(&json);
    buffer_free(&out);
    return rc;
}

struct status_query {
    const char *job;
    Ct__StatusReply *replies[SHARDS_MAX];
    bool is_sharded;
};

/* A shard that does not have the job answers -EINVAL, which is no failure. */
static int query_shard(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct status_query *query = shard->context;
    Ct__StatusRequest request = CT__STATUS_REQUEST__INIT;

    request.job = (char *)(query->job ? query->job : "");
    int rc = connection_call(&shard->remote, METHOD_STATUS, &request, &ct__status_reply__descriptor,
                             &query->replies[shard->index], err);

    return query->is_sharded && rc == -EINVAL ? 0 : rc;
}

/* Prints the shards' replies as one status, including the shards that could not be reached. */
static int print_joined(const struct all_shards *shards, const struct status_query *query,
                        const struct client_settings *settings, struct error *err)
{
    struct status_shard rows[SHARDS_MAX];
    struct buffer json = {0};
    bool has_job = false;

    for (size_t i = 0; i < shards->count; i++) {
        const struct remote_shard *shard = &shards->all[i];
        const char *problem = shard->rc < 0 ? shard->problem.message : "";
        const char *status = query->replies[i] ? query->replies[i]->json : "{}";

        rows[i] = (struct status_shard){shard->remote.contact.addresses,
                                        shard->reply ? shard->reply->host : "", problem, status};
        has_job |= query->replies[i] || shard->rc < 0;
    }
    if (!has_job)
        return error_set(err, -EINVAL, "no shard has a job %s; without --job, all are listed",
                         query->job);
    int rc = status_join(rows, shards->count, &json)
                 ? print_reply(settings, buffer_string(&json), err)
                 : error_set(err, -EPROTO, "a shard's reply is malformed");

    buffer_free(&json);
    return rc;
}

static int show(struct all_shards *shards, const struct client_settings *settings,
                struct error *err)
{
    struct status_query query = {settings->job, .is_sharded = shards->count > 1};
    int rc = all_shards_each(shards, query_shard, &query) ? 0 : all_shards_failure(shards, err);

    if (rc == 0)
        rc = query.is_sharded ? print_joined(shards, &query, settings, err)
                              : print_reply(settings, query.replies[0]->json, err);
    for (size_t i = 0; i < shards->count; i++)
        message_free(query.replies[i]);
    return rc;
}

static int status(const struct subcommand *self, int argc, char **argv)
{
    struct client_settings settings = {0};
    struct all_shards shards = {0};
    struct error err;
    int parsed = client_parse(self, argc, argv, false, &settings);

    if (parsed != OPTIONS_PROCEED)
        return parsed;
    int rc = all_shards_open(&shards, settings.collector, settings.job, &err);

    while (rc == 0 && (rc = show(&shards, &settings, &err)) == 0 && settings.watch) {
        clock_sleep_ns(WATCH_EVERY_NS);
        all_shards_reconnect(&shards);
    }
    all_shards_close(&shards);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

SUBCOMMAND(status, status, NULL, "[OPTION...]",
           "Shows a running collector's jobs, nodes, event rates, losses and clock error",
           CLIENT_HELP, status_options, client_options);
