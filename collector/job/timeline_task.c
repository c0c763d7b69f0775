#include "collector/job/timeline_task.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "analysis/analyse.h"
#include "analysis/report/summary.h"
#include "base/log.h"
#include "base/text.h"
#include "store/trim/extract_capture.h"

/* The child's arguments are the store, the file to write, the logdir (empty for none), and one word
 * with these numbers: capture, flags, memory, slow fraction, threads, size limit, XPlane size. */
#define NUMBERS "%" PRId64 " %d %" PRId64 " %la %" PRId64 " %" PRId64 " %" PRId64

/* The flags. */
#define SPLITS_RANKS 1
#define SHORTENS_PATHS 2 /* the summary's reader has the collector's working directory */
#define SKIPS_WARNINGS 4 /* the reader has already seen those of rank 0 */
#define ADDS_SUMMARY 8   /* rank 0 needs a summary of its own, which follows a null byte */

/* With many jobs, each gets a folder of the logdir, which TensorBoard then lists by its name. */
static struct path choose_logdir(const struct job *job, const char *logdir)
{
    const char *store = path_last_part(job->outputs.store.text);

    if (!logdir || !job->options->is_shared)
        return path_format("%s", logdir ? logdir : "");
    return path_format("%s/%.*s", logdir, (int)(strlen(store) - strlen(".store")), store);
}

void timeline_task_start(const struct job *job, struct subprocess *task, const char *timeline,
                         uint32_t capture)
{
    const struct job_options *options = job->options;
    struct exports exports = capture ? (struct exports){0} : options->exports;
    int flags = exports.split_ranks ? SPLITS_RANKS : 0;

    if (!options->is_shared)
        flags |= SHORTENS_PATHS;
    if (options->forwards_to_rank_0 || options->runs_launcher)
        flags |= SKIPS_WARNINGS;
    if (!options->forwards_to_rank_0)
        flags |= ADDS_SUMMARY;
    struct path numbers =
        path_format(NUMBERS, (int64_t)capture, flags, options->memory_bytes, options->slow_fraction,
                    options->exports.threads, exports.max_bytes, exports.xplane_bytes);
    struct path logdir = choose_logdir(job, exports.logdir);
    const char *command[] = {"/proc/self/exe",
                             TIMELINE_TASK_ARGUMENT,
                             job->outputs.store.text,
                             timeline,
                             logdir.text,
                             numbers.text,
                             NULL};

    /* A single job's user is waiting for the timeline, so that child keeps our priority. If it
     * cannot start, subprocess_start() reports why. */
    if (capture || options->is_shared || subprocess_start_program(task, command) < 0)
        subprocess_start(task, command + 1);
}

static void summarise(const struct analysis_request *request, const struct report *report,
                      int flags, struct buffer *out)
{
    const char *timeline = request->timeline, *store = request->input.paths[0];
    struct summary_context context = {timeline, store, .rank_0_has_warned = flags & SKIPS_WARNINGS};

    /* A capture's lines go to the terminal of its command, which has seen no warnings yet. */
    if (request->input.capture) {
        context.rank_0_has_warned = false;
        summary_add_failure(report, "clustertrace: ", out);
        summary_add_warnings(report, &context, out);
        summary_add_findings(report, "clustertrace: ", out);
        return;
    }
    if (flags & SHORTENS_PATHS) {
        context.timeline = path_shortened(timeline);
        context.store = path_shortened(store);
    }
    summary_add_all(report, &context, out);
    if (flags & ADDS_SUMMARY) {
        buffer_add_char(out, '\0');
        summarise(request, report, SKIPS_WARNINGS, out);
    }
}

void timeline_task_split_summary(struct buffer *messages, struct buffer *for_rank_0)
{
    const char *text = buffer_string(messages);
    size_t size = strlen(text);

    buffer_add_string(for_rank_0, size < messages->size ? text + size + 1 : text);
    messages->size = size;
}

/* A timeline that is a link to /dev/stdout means the collector's output, not this child's. */
static int redirect_stdout(const char *timeline, struct error *err)
{
    if (!outputs_is_open_as(timeline, STDOUT_FILENO))
        return 0;
    int fd = open(path_format("/proc/%d/fd/1", getppid()).text, O_WRONLY | O_CLOEXEC);

    return fd < 0 || dup2(fd, STDOUT_FILENO) < 0 ? error_system(err, "cannot write %s", timeline)
                                                 : 0;
}

static int write_timeline(const struct analysis_request *request, int flags, struct error *err)
{
    struct report report = {0};
    struct buffer lines = {0};
    int rc = redirect_stdout(request->timeline, err);

    if (rc == 0 && (rc = analyse(request, &report, err)) == 0)
        summarise(request, &report, flags, &lines);
    file_write_all(STDERR_FILENO, lines.data, lines.size);
    buffer_free(&lines);
    report_free(&report);
    return rc;
}

int timeline_task_main(char **words)
{
    struct analysis_request request = {.input = {words, 1, .attempt = UNKNOWN},
                                       .timeline = words[1]};
    struct exports *exports = &request.exports;
    struct error err;
    int flags;

    if (sscanf(words[3], NUMBERS, &request.input.capture, &flags, &request.memory_bytes,
               &request.slow_fraction, &exports->threads, &exports->max_bytes,
               &exports->xplane_bytes) != 7)
        return EXIT_USAGE;
    exports->logdir = *words[2] ? words[2] : NULL;
    exports->split_ranks = flags & SPLITS_RANKS;
    int rc = text_ends_with(words[1], CAPTURES_EXCERPT_EXTENSION)
                 ? extract_capture_write(words[0], (uint32_t)request.input.capture, words[1], &err)
                 : write_timeline(&request, flags, &err);
    int status = rc < 0 ? log_failure(&err) : EXIT_DONE;

    return outputs_is_disk_full(rc) ? TIMELINE_TASK_EXIT_NO_ROOM : status;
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
