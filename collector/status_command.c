#include <unistd.h>

#include "base/log.h"
#include "collector/live_commands.h"
#include "collector/status.h"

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

static int show(const struct remote *remote, const struct live_settings *settings,
                struct error *err)
{
    Ct__StatusRequest request = CT__STATUS_REQUEST__INIT;
    Ct__StatusReply *reply = NULL;

    request.job = (char *)(settings->job ? settings->job : "");
    int rc =
        remote_call(remote, METHOD_STATUS, &request, &ct__status_reply__descriptor, &reply, err);

    if (rc == 0)
        rc = print_reply(settings, reply->json, err);
    message_free(reply);
    return rc;
}

static int status(const struct subcommand *self, int argc, char **argv)
{
    struct live_settings settings = {0};
    struct remote remote = {0};
    struct error err;
    int parsed = live_parse(self, argc, argv, false, &settings);

    if (parsed != OPTIONS_PROCEED)
        return parsed;
    int rc = remote_open(&remote, settings.collector, settings.job, &err);

    while (rc == 0 && (rc = show(&remote, &settings, &err)) == 0 && settings.watch)
        clock_sleep_ns(WATCH_EVERY_NS);
    remote_close(&remote);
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
