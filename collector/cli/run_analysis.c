#include "collector/cli/run_analysis.h"

#include <unistd.h>

#include "analysis/report/summary.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/cli/write_result.h"

/* The store among the inputs, which the summary names in its advice, or NULL. */
static const char *find_store(const struct input_request *input)
{
    for (size_t i = 0; i < input->count; i++) {
        if (text_ends_with(input->paths[i], ".store") || text_ends_with(input->paths[i], ".store/"))
            return input->paths[i];
    }
    return NULL;
}

/* Frees the report, and returns the exit status. If the input was ambiguous, the error is followed
 * by the list of runs to choose from. */
static int finish(int rc, struct report *report, const struct error *err)
{
    int status = rc < 0 ? log_failure(err) : EXIT_DONE;

    if (rc < 0)
        file_write_all(STDERR_FILENO, report->trace.choices.data, report->trace.choices.size);
    report_free(report);
    return status;
}

static void print_merge_summary(const struct analysis_request *request, const struct report *report)
{
    const struct summary_context context = {request->timeline, find_store(&request->input), false};
    const struct exports *exports = &request->exports;
    struct buffer logdir = {0};

    summary_print(report, &context, request->timeline ? SUMMARY_ALL : SUMMARY_FINDINGS);
    if (exports->logdir) {
        text_add_shell_word(&logdir, exports->logdir);
        log_progress("wrote %s; to see it, run: xprof --logdir %s", exports->logdir,
                     buffer_string(&logdir));
    }
    if (exports->split_ranks)
        log_progress("wrote %s; give it to HolisticTraceAnalysis as its trace_dir",
                     exports_ranks_folder(exports, request->timeline).text);
    buffer_free(&logdir);
}

int run_analysis_merge(const struct analysis_request *request)
{
    struct report report = {0};
    struct error err;
    int rc = analyse(request, &report, &err);

    distributed_leave(request->team, NULL);
    if (rc == 0)
        print_merge_summary(request, &report);
    return finish(rc, &report, &err);
}

int run_analysis(const struct analysis_command *command, struct command_request *request)
{
    const struct summary_context context = {.store = find_store(&request->analysis.input)};
    struct report report = {0};
    struct error err;
    int rc = analyse(&request->analysis, &report, &err);

    if (rc == 0) {
        summary_print(&report, &context, SUMMARY_WARNINGS);
        rc = write_result(command, request, &report, &err);
    }
    return finish(rc, &report, &err);
}

int run_analysis_subcommand(const struct subcommand *self, int argc, char **argv)
{
    const struct analysis_command *command = self->analysis;
    struct settings settings = settings_default();
    struct command_request *request = &settings.request;
    struct error err;
    int status = settings_parse_inputs(&self->spec, argc, argv, &settings);

    if (status != OPTIONS_PROCEED)
        return status;
    if (command->check && command->check(request, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    request->analysis.analyses = command->analyses;
    request->analysis.options = &request->options;
    request->analysis.brief = command->brief;
    request->options.bandwidth.baseline = request->analysis.baseline;
    request->options.diagnose.baseline = request->analysis.baseline;
    return find_input_and_run(self, &settings, command->run ? command->run : run_analysis);
}
