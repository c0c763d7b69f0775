#include "collector/job/timeline_task.h"

#include <stdlib.h>
#include <unistd.h>

#include "analysis/analyse.h"
#include "analysis/report/summary.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/job/timeline_retry.h"
#include "store/trim/extract_capture.h"

void timeline_task_start(const struct run *run, struct subprocess *task, const char *timeline,
                         uint32_t capture)
{
    struct path number = path_format("%u", capture);
    struct path memory = path_format("%lld", (long long)run->options->memory_bytes);
    struct path slow = path_format("%g", run->options->slow_fraction);

    subprocess_start(task, (const char *[]){TIMELINE_TASK_ARGUMENT, run->outputs.store.text,
                                            timeline, number.text, memory.text, slow.text, NULL});
}

static void summarise(const struct analysis_request *request, const struct report *report,
                      struct buffer *out)
{
    /* A capture's lines go to another terminal than the job's. */
    struct summary_context context = {request->timeline, request->input.paths[0],
                                      .rank_0_has_warned = !request->input.capture};

    if (request->input.capture) {
        summary_add_warnings(report, &context, out);
        summary_add_findings(report, "clustertrace: ", out);
    } else {
        summary_add_all(report, &context, out);
    }
}

static int write_timeline(char **words)
{
    struct analysis_request request = {
        .input = {words, 1, .attempt = UNKNOWN, .capture = strtoll(words[2], NULL, 10)},
        .timeline = words[1],
        .memory_bytes = strtoll(words[3], NULL, 10),
        .slow_fraction = strtod(words[4], NULL),
    };
    struct report report = {0};
    struct buffer lines = {0};
    struct error err;
    int rc = analyse(&request, &report, &err);

    if (rc == 0)
        summarise(&request, &report, &lines);
    file_write_all(STDERR_FILENO, lines.data, lines.size);
    buffer_free(&lines);
    report_free(&report);
    if (rc == 0)
        return EXIT_DONE;
    int status = log_failure(&err);

    return timeline_retry_can_help(rc) ? TIMELINE_TASK_EXIT_NO_ROOM : status;
}

int timeline_task_main(char **words)
{
    struct error err;

    if (!text_ends_with(words[1], CAPTURES_EXCERPT_EXTENSION))
        return write_timeline(words);
    return extract_capture_write(words[0], (uint32_t)strtoul(words[2], NULL, 10), words[1], &err) <
                   0
               ? log_failure(&err)
               : EXIT_DONE;
}

void timeline_task_add_remedy(const char *store, uint32_t capture, struct buffer *out)
{
    struct buffer line = {0};

    buffer_add_string(&line, "clustertrace: to write it from the store, run: collector merge ");
    text_add_shell_word(&line, store);
    if (capture)
        buffer_printf(&line, " --capture %u", capture);
    text_add_printable(out, buffer_string(&line));
    buffer_add_char(out, '\n');
    buffer_free(&line);
}
