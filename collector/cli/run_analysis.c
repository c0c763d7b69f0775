#include "collector/cli/run_analysis.h"

#include <unistd.h>

#include "analysis/render/html.h"
#include "analysis/render/json.h"
#include "analysis/report/summary.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/cli/write_result.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

#define PREFIX "clustertrace: "

static const char *store_among(const struct input_request *input)
{
    for (size_t i = 0; i < input->count; i++) {
        if (text_ends_with(input->paths[i], ".store") || text_ends_with(input->paths[i], ".store/"))
            return input->paths[i];
    }
    return NULL;
}

/* `advice` is followed by the folder once more if `as_word`. */
static void add_export_line(struct buffer *out, const char *folder, const char *advice,
                            bool as_word)
{
    struct buffer line = {0};

    buffer_printf(&line, PREFIX "wrote %s; %s", folder, advice);
    if (as_word)
        text_add_shell_word(&line, folder);
    text_add_printable(out, buffer_string(&line));
    buffer_add_char(out, '\n');
    buffer_free(&line);
}

void command_add_summary(const struct analysis_request *request, const struct report *report,
                         struct buffer *out)
{
    const struct summary_context context = {request->timeline, store_among(&request->input), false};
    const struct exports *exports = &request->exports;

    if (request->timeline) {
        summary_add_all(report, &context, out);
    } else {
        summary_add_warnings(report, &context, out);
        summary_add_findings(report, PREFIX, out);
    }
    if (exports->logdir)
        add_export_line(out, exports->logdir, "to see it, run: xprof --logdir ", true);
    if (exports->split_ranks)
        add_export_line(out, exports_ranks_folder(exports, request->timeline).text,
                        "give it to HolisticTraceAnalysis as its trace_dir", false);
}

int command_fail(const struct report *report, const struct error *err)
{
    int status = log_failure(err);

    file_write_all(STDERR_FILENO, report->trace.choices.data, report->trace.choices.size);
    return status;
}

/* Text has them at its end, and JSON and HTML within. */
static void warn_of_lacks(const struct report *report)
{
    for (size_t i = 0; i < report->lacks.count; i++)
        log_warning("%s", trace_name(&report->trace, report->lacks.items[i]));
}

int command_guard_output(const struct command_request *request, struct error *err)
{
    struct analysis_request reads = request->analysis;

    reads.traffic.baseline =
        request->bandwidth.baseline ? request->bandwidth.baseline : request->diagnose.baseline;
    reads.top.against = request->top.against;
    return request->out ? overwrite_guard_answer(request->out, &reads, err) : 0;
}

int command_answer(const struct command *command, const struct command_request *request)
{
    struct buffer warnings = {0}, json = {0};
    struct analysis_request analysis = request->analysis;
    struct report report = {0};
    struct error err;
    int rc = command_guard_output(request, &err);

    for (size_t i = 0; i < ANALYSE_MAX_ANALYSES; i++)
        analysis.analyses[i] = (struct analysis_choice){
            command->analyses[i].analysis, (const char *)request + command->analyses[i].options};
    analysis.brief = command->brief;
    if (rc == 0 && (rc = analyse(&analysis, &report, &err)) == 0) {
        summary_add_warnings(
            &report, &(struct summary_context){.store = store_among(&analysis.input)}, &warnings);
        file_write_all(STDERR_FILENO, warnings.data, warnings.size);
        if (request->format == FORMAT_OWN && !command->add_own)
            render_html_prepare(&report);
        render_json_answer(&report, command->parts, &json);
    }
    if (rc == 0 && !command->brief && request->format >= FORMAT_CSV)
        warn_of_lacks(&report);
    if (rc == 0)
        rc = delivery_write(command, request, &report, &json, &err);
    int status = rc < 0 ? command_fail(&report, &err) : EXIT_DONE;

    buffer_free(&warnings);
    buffer_free(&json);
    report_free(&report);
    return status;
}
