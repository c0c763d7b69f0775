#include "collector/hang_command.h"

#include <glob.h>
#include <sys/stat.h>

#include "analysis/hang/hang.h"
#include "analysis/render_json.h"
#include "base/clock.h"
#include "base/log.h"
#include "collector/gather.h"
#include "store/naming.h"

const struct option_spec hang_options[] = {
    {"hang-after", 0, OPTION_DURATION, AT(request.analysis.hang_after_ns), "TIME",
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

static const struct command hang_command = {
    command_answer, {&hang_question}, PART_FAILURE, .table = "hangs", .add_text = hang_add_text};

/* Of the stores with the default name, or that and a number, the one written last. */
static struct path find_default_input(void)
{
    struct path found = path_format("%s", file_exists(DEFAULT_TIMELINE) ? DEFAULT_TIMELINE : "");
    int stem = (int)strcspn(DEFAULT_TIMELINE, ".");
    int64_t latest_ns = INT64_MIN;
    glob_t segments = {0};
    struct stat status;

    glob(path_format("%.*s{,.[0-9]*}.store/*.seg", stem, DEFAULT_TIMELINE).text, GLOB_BRACE, NULL,
         &segments);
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

static int answer(struct settings *settings, char *store)
{
    struct input_request *input = &settings->request.analysis.input;

    input->paths = (char *[]){store, NULL};
    input->count = 1;
    return command_answer(&hang_command, &settings->request);
}

static int answer_for_running(struct hang_settings *settings)
{
    struct remote_shards shards = {0};
    struct path store = {""};
    struct error err;
    int rc = remote_shards_open(&shards, settings->collector, settings->job, &err);

    if (rc == 0 && (rc = gather_make_directory(path_temporary_directory(), &store, &err)) == 0)
        rc = gather_job(&shards, settings->job, store.text, &err);
    remote_shards_close(&shards);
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
    if (settings.job)
        return answer_for_running(&settings);
    if (inputs.count) {
        request->analysis.input.paths = inputs.items;
        request->analysis.input.count = (size_t)inputs.count;
        return command_answer(self->command, request);
    }
    struct path found = find_default_input();

    if (!*found.text)
        return options_reject(&self->spec,
                              "there is no %s here; name the job's store, spools or timeline",
                              naming_store(DEFAULT_TIMELINE).text);
    log_progress("reading %s", found.text);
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
