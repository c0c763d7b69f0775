#include "collector/hang_command.h"

#include <glob.h>
#include <sys/stat.h>

#include "analysis/hang/hang.h"
#include "analysis/render_json.h"
#include "base/clock.h"
#include "base/log.h"
#include "store/naming.h"

const struct option_spec hang_options[] = {
    {"hang-after", 0, OPTION_DURATION, AT(request.analysis.hang_after_ns), "TIME",
     "a call hangs after this long without progress (5s)"},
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

static int run(const struct subcommand *self, int argc, char **argv)
{
    struct settings settings = settings_default();
    struct input_request *input = &settings.request.analysis.input;
    struct operands inputs;
    struct path found;
    struct error err;
    int status = options_parse(&self->spec, argc, argv, &settings, &inputs);

    if (status != OPTIONS_PROCEED)
        return status;
    if (selection_check(&input->selection, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    if (!inputs.count && !*(found = find_default_input()).text)
        return options_reject(&self->spec,
                              "there is no %s here; name the job's store, spools or timeline",
                              naming_store(DEFAULT_TIMELINE).text);
    if (!inputs.count)
        log_progress("reading %s", found.text);
    char *only[] = {found.text, NULL};

    input->paths = inputs.count ? inputs.items : only;
    input->count = (size_t)MAX(inputs.count, 1);
    return command_answer(self->command, &settings.request);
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
        .options = {hang_options, format_options, answer_options, input_options, analysis_options},
    },
};
