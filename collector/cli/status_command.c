#include <unistd.h>

#include "base/log.h"
#include "collector/cli/client_options.h"
#include "collector/server/status.h"

#define WATCH_EVERY_NS (2 * NS_PER_S)
#define CLEAR_SCREEN "\033[H\033[2J"

static const struct option_spec status_options[] = {
    {"job", 0, OPTION_TEXT, LIVE_AT(job), "NAME", "only this job, with all its nodes"},
    {"format", 0, OPTION_CHOICE, LIVE_AT(format), "text|json", "the form of the answer (text)"},
    {"watch", 0, OPTION_FLAG, LIVE_AT(watch), NULL, "again every 2 s, until interrupted"},
    {0},
};

static int print_reply(const struct live_settings *settings, const char *reply, struct error *err)
{
    struct buffer json = {0}, out = {0};
    bool is_text = settings->format == FORMAT_TEXT;
    int rc = 0;

    buffer_add_string(is_text ? &json : &out, reply);
    if (is_text && settings->watch)
        buffer_add_string(&out, isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n");
    if (is_text && !status_add_text(&json, settings->job, &out))
        rc = error_set(err, -EPROTO, "the collector's answer is malformed");
    else if (file_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        rc = error_system(err, "cannot write to standard output");
    buffer_free(&json);
    buffer_free(&out);
    return rc;
}

struct asking {
    const char *job;
    Ct__StatusReply *replies[SHARDS_MAX];
    bool is_sharded;
};

/* A shard need not have the job. */
static int ask(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct asking *asking = shard->context;
    Ct__StatusRequest request = CT__STATUS_REQUEST__INIT;

    request.job = (char *)(asking->job ? asking->job : "");
    int rc = connection_call(&shard->remote, METHOD_STATUS, &request, &ct__status_reply__descriptor,
                             &asking->replies[shard->index], err);

    return asking->is_sharded && rc == -EINVAL ? 0 : rc;
}

static int print_joined(const struct all_shards *shards, const struct asking *asking,
                        const struct live_settings *settings, struct error *err)
{
    struct status_shard rows[SHARDS_MAX];
    struct buffer json = {0};
    bool has_job = false;

    for (size_t i = 0; i < shards->count; i++) {
        const struct remote_shard *shard = &shards->all[i];

        rows[i] = (struct status_shard){shard->remote.contact.addresses,
                                        shard->reply ? shard->reply->host : "",
                                        shard->rc < 0 ? shard->problem.message : "",
                                        asking->replies[i] ? asking->replies[i]->json : "{}"};
        has_job |= asking->replies[i] || shard->rc < 0;
    }
    int rc = !has_job
                 ? error_set(err, -EINVAL, "no shard has a job %s; without --job, all are listed",
                             asking->job)
             : status_join(rows, shards->count, &json)
                 ? print_reply(settings, buffer_string(&json), err)
                 : error_set(err, -EPROTO, "a shard's answer is malformed");

    buffer_free(&json);
    return rc;
}

static int show(struct all_shards *shards, const struct live_settings *settings, struct error *err)
{
    struct asking asking = {settings->job, .is_sharded = shards->count > 1};
    int rc = all_shards_each(shards, ask, &asking) ? 0 : all_shards_failure(shards, err);

    if (rc == 0)
        rc = asking.is_sharded ? print_joined(shards, &asking, settings, err)
                               : print_reply(settings, asking.replies[0]->json, err);
    for (size_t i = 0; i < shards->count; i++)
        message_free(asking.replies[i]);
    return rc;
}

static int status(const struct subcommand *self, int argc, char **argv)
{
    struct live_settings settings = {0};
    struct all_shards shards = {0};
    struct error err;
    int parsed = live_parse(self, argc, argv, false, &settings);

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

const struct subcommand status_subcommand = {
    "status",
    "Shows a running collector's jobs, nodes, event rates, losses and clock error",
    status,
    .spec = {.name = "collector status",
             .usage = "Usage: collector status [OPTION...]\n"
                      "\n"
                      "Shows a running collector's jobs, nodes, event rates, losses and clock "
                      "error.\n" LIVE_FINDING,
             .options = {status_options, remote_options}},
};
