#include "collector/cli/hang_command.h"

#include <glob.h>
#include <sys/stat.h>

#include "analysis/hang/hang.h"
#include "analysis/render/json.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/cli/download_store.h"
#include "collector/output/output_files.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

#define ASK_EVERY_NS (20 * NS_PER_MS)

const struct option_spec hang_options[] = {
    {"hang-after", 0, OPTION_DURATION, AT(request.hang.after_ns), "TIME",
     "a call hangs after this long without progress (5s)"},
    {0},
};

struct hang_settings {
    struct settings common; /* first, for the offsets in its tables */
    const char *job, *collector;
};

static const struct option_spec running_options[] = {
    {"job", 0, OPTION_TEXT, offsetof(struct hang_settings, job), "NAME",
     "copy this job's store from a running collector, or from all shards"},
    {"collector", 0, OPTION_TEXT, offsetof(struct hang_settings, collector), "HOST[:PORT]",
     "where that listens"},
    TLS_OPTIONS(AT(tls)),
    {0},
};

static const struct command hang_command = {command_answer,
                                            {WITH(hang_analysis, hang)},
                                            PART_FAILURE,
                                            .table = "hangs",
                                            .add_text = hang_add_text};

/* Of the stores here, the one written last. */
static struct path find_default_input(void)
{
    struct path found = path_format("%s", file_exists(DEFAULT_TIMELINE) ? DEFAULT_TIMELINE : "");
    int64_t latest_ns = INT64_MIN;
    glob_t segments = {0};
    struct stat status;

    glob("*.store/*.seg", 0, NULL, &segments);
    for (size_t i = 0; i < segments.gl_pathc; i++) {
        if (stat(segments.gl_pathv[i], &status) < 0)
            continue;
        int64_t written_ns = status.st_mtim.tv_sec * NS_PER_S + status.st_mtim.tv_nsec;

        if (written_ns > latest_ns) {
            latest_ns = written_ns;
            found = path_directory(segments.gl_pathv[i]);
        }
    }
    globfree(&segments);
    return found;
}

static int flush_gpus(const struct connection *remote, const char *job,
                      const struct settings *settings, struct error *err)
{
    Ct__FlushOrder order = CT__FLUSH_ORDER__INIT;

    order.job = (char *)job;
    /* Half, since the analysis comes a little later. */
    order.age_ns = settings->request.hang.after_ns / 2;
    for (;; clock_sleep_ns(ASK_EVERY_NS)) {
        Ct__FlushProgress *progress = NULL;
        int rc = connection_call(remote, METHOD_FLUSH_GPUS, &order, &ct__flush_progress__descriptor,
                                 &progress, err);

        if (rc < 0)
            return rc;
        bool is_over = progress->is_over;

        order.id = progress->id;
        message_free(progress);
        if (is_over)
            return 0;
    }
}

/* A shard refuses if the job has ended or has no nodes there, and can still give its store. */
static int flush_shard(void *context, struct error *err)
{
    const struct remote_shard *shard = context;
    const struct hang_settings *settings = shard->context;

    flush_gpus(&shard->remote, settings->job, &settings->common, err);
    return 0;
}

/* A store that still grows names its collector. One that serves many jobs keeps its address and
 * token out of their stores, and is found as by any other command. */
static void flush_if_running(struct settings *settings, const char *input)
{
    struct connection remote = {0};
    struct contact named;
    struct error err;

    if (!outputs_is_served(input, &named))
        return;
    int rc = tls_setup(&settings->tls, TLS_CLIENT, &err);

    if (rc == 0 && text_ends_with(named.addresses, ":0")) {
        rc = connection_open(&remote, NULL, named.job, &err);
    } else if (rc == 0) {
        remote.contact = named;
        rc = connection_connect(&remote, &err);
    }
    /* It refuses if the job has just ended. */
    if (rc == 0)
        flush_gpus(&remote, named.job, settings, &err);
    else
        log_warning("a kernel that has ended may look stuck, since CUPTI could not be flushed: %s",
                    err.message);
    connection_close(&remote);
}

static int answer(struct settings *settings, char *store)
{
    struct input_request *input = &settings->request.analysis.input;

    input->paths = (char *[]){store, NULL};
    input->count = 1;
    return command_answer(&hang_command, &settings->request);
}

static int answer_for_running(struct hang_settings *settings)
{
    struct all_shards shards = {0};
    struct path store = {""};
    struct error err;
    int rc = all_shards_open(&shards, settings->collector, settings->job, &err);

    if (rc == 0)
        all_shards_each(&shards, flush_shard, settings);
    if (rc == 0 &&
        (rc = download_store_make_directory(path_temporary_directory(), &store, &err)) == 0)
        rc = download_store_job(&shards, settings->job, store.text, &err);
    all_shards_close(&shards);
    int status = rc < 0 ? log_failure(&err) : answer(&settings->common, store.text);

    if (*store.text)
        file_remove_directory(store.text);
    return status;
}

static int check(struct hang_settings *settings, const struct operands *inputs, struct error *err)
{
    if (settings->job ? inputs->count || !run_is_job_name(settings->job) : !!settings->collector)
        return error_set(
            err, -EINVAL,
            "give either inputs, or a running collector's job with --job, as 'collector "
            "status' lists them");
    int rc = selection_check(&settings->common.request.analysis.input.selection, err);

    return rc == 0 && settings->job ? tls_setup(&settings->common.tls, TLS_CLIENT, err) : rc;
}

static int run(const struct subcommand *self, int argc, char **argv)
{
    struct hang_settings settings = {.common = settings_default()};
    struct command_request *request = &settings.common.request;
    struct operands inputs;
    struct error err;
    int status = options_parse(&self->spec, argc, argv, &settings, &inputs);

    if (status != OPTIONS_PROCEED)
        return status;
    if (check(&settings, &inputs, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    if (settings.job && request->out && overwrite_guard_answer(request->out, NULL, &err) < 0)
        return log_failure(&err);
    if (settings.job)
        return answer_for_running(&settings);
    for (int i = 0; i < inputs.count; i++)
        flush_if_running(&settings.common, inputs.items[i]);
    if (inputs.count) {
        request->analysis.input.paths = inputs.items;
        request->analysis.input.count = (size_t)inputs.count;
        return command_answer(self->command, request);
    }
    struct path found = find_default_input();

    if (!*found.text)
        return options_reject(&self->spec,
                              "there is no %s here; name the job's store, spools or timeline",
                              file_names_store(DEFAULT_TIMELINE).text);
    log_progress("reading %s", found.text);
    flush_if_running(&settings.common, found.text);
    return answer(&settings.common, found.text);
}

#define SUMMARY "Shows which operation is stuck, who waits in it, and who never arrived"

const struct subcommand hang_subcommand = {
    "hang",
    SUMMARY,
    run,
    &hang_command,
    {
        .name = "collector hang",
        .usage = "Usage: collector hang [INPUT...] [OPTION...]\n\n" SUMMARY ".\n"
                 "An INPUT is a job's store, which may still be growing, its spools or its "
                 "timeline.\nWithout one, it reads the store of the job that runs or ran last in "
                 "this directory.\n",
        .options = {hang_options, running_options, format_options, answer_options, input_options,
                    analysis_options},
    },
};
