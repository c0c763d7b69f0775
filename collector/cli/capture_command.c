/* `collector capture`: has all ranks of a running job record one window, and gets its timeline.
 *
 * A single collector writes the timeline itself, and this command waits for it and copies it if
 * needed. With shards, each one extracts its part of the window, and the timeline is merged
 * here. */
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/cli/client_options.h"
#include "collector/cli/download_store.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

#define DEFAULT_WAIT_NS (30 * NS_PER_S)
#define POLL_EVERY_NS (50 * NS_PER_MS)
#define NOT_GIVEN (-1)

static const struct option_spec capture_options[] = {
    {"duration", 'd', OPTION_DURATION, CLIENT_AT(duration_ns), "TIME",
     "how long to record; without it, save what --keep-last has buffered"},
    {"out", 'o', OPTION_TEXT, CLIENT_AT(out), "FILE",
     "the timeline to write (NAME.captureN.json.gz, beside the job's)"},
    {"job", 0, OPTION_TEXT, CLIENT_AT(job), "NAME", "which job, if several are running"},
    {"wait", 0, OPTION_DURATION, CLIENT_AT(wait_ns), "TIME",
     "how long to wait for the nodes' data after the window (30s)"},
    {0},
};

static int choose_format(const char *out, Ct__Format *format, struct error *err)
{
    int rc = file_names_check_output(out, err);

    if (rc == 0)
        rc = overwrite_guard_timeline(out, NULL, err);
    for (*format = 0; rc == 0 && captures_extension(*format); ++*format) {
        if (text_ends_with(out, captures_extension(*format)))
            return 0;
    }
    return rc < 0 ? rc : error_set(err, -EINVAL, "a capture cannot be written as %s", out);
}

/* Replaces *progress with the capture's current state. `is_last` tells the collector that this
 * command is done with the capture. */
static int poll_capture(const struct connection *remote, Ct__CaptureProgress **progress,
                        bool is_last, struct error *err)
{
    Ct__CaptureQuery query = CT__CAPTURE_QUERY__INIT;
    Ct__CaptureProgress *next = NULL;

    query.job = (*progress)->job;
    query.number = (*progress)->number;
    query.is_last = is_last;
    int rc = connection_call(remote, METHOD_FOLLOW_CAPTURE, &query,
                             &ct__capture_progress__descriptor, &next, err);

    if (rc < 0)
        return error_set(err, rc,
                         "%s; what it received is in the job's store, for 'collector merge "
                         "--capture %u'",
                         err->message, query.number);
    message_free(*progress);
    *progress = next;
    return 0;
}

/* Prints the collector's summary, with control characters escaped. */
static void print_lines(const char *lines)
{
    struct buffer out = {0};
    char *copy = strdup(lines), *rest = copy;

    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        text_add_printable(&out, line);
        buffer_add_char(&out, '\n');
    }
    file_write_all(STDERR_FILENO, out.data, out.size);
    buffer_free(&out);
    free(copy);
}

/* An unused file name for a local copy of the timeline. It is built here from the job's name, so
 * that the collector cannot choose a path on this host. */
static struct path name_copy(const Ct__CaptureProgress *progress)
{
    bool is_plain = job_is_valid_name(progress->job) && !strchr(".-", *progress->job);
    const char *extension = captures_extension(CT__FORMAT__FORMAT_JSON_GZ);

    for (Ct__Format format = 0; captures_extension(format); format++) {
        if (text_ends_with(progress->timeline, captures_extension(format)))
            extension = captures_extension(format);
    }
    struct path first = outputs_capture(
        path_format("%s%s", is_plain ? progress->job : "job", extension).text, progress->number);
    struct path path = first;

    for (int number = 1; file_exists(path.text); number++)
        path = file_names_numbered(first.text, number);
    return path;
}

/* Copies the timeline here, unless no --out was given and the collector's file is visible on this
 * host. */
static int deliver(const struct connection *remote, const Ct__CaptureProgress *progress,
                   const char *out, struct error *err)
{
    if (!out && connection_shares(remote, progress->job, progress->number, progress->timeline)) {
        client_name_timeline(path_shortened(progress->timeline));
        return 0;
    }
    struct path path = out ? path_format("%s", out) : name_copy(progress);
    int rc = overwrite_guard_timeline(path.text, NULL, err);

    if (rc == 0)
        rc = connection_fetch(remote, progress->job, progress->number, path.text, err);
    if (rc == 0)
        client_name_timeline(path.text);
    return rc;
}

/* Polls until the collector has written the capture or given up, and prints its summary. */
static int await_writing(const struct connection *remote, Ct__CaptureProgress **progress,
                         struct error *err)
{
    int rc = 0;

    while (rc == 0 && (*progress)->phase < CT__CAPTURE_PHASE__CAPTURE_WRITTEN) {
        clock_sleep_ns(POLL_EVERY_NS);
        rc = poll_capture(remote, progress, false, err);
    }
    if (rc == 0)
        print_lines((*progress)->lines);
    return rc;
}

static void announce(const Ct__CaptureOrder *order, const char *job, uint32_t number,
                     uint32_t nodes)
{
    struct path window =
        path_format("recording for %s", text_duration((double)order->duration_ns).text);

    log_progress("capture %u of job %s: %s on %u node%s", number, job,
                 order->duration_ns ? window.text : "collecting what is held back", nodes,
                 text_plural(nodes));
}

/* The capture on a single collector. Returns the exit status. */
static int order_capture(const struct connection *remote, const Ct__CaptureOrder *order,
                         const char *out)
{
    Ct__CaptureProgress *progress = NULL;
    struct error err, ignored;

    if (connection_call(remote, METHOD_START_CAPTURE, order, &ct__capture_progress__descriptor,
                        &progress, &err) < 0)
        return log_failure(&err);
    announce(order, progress->job, progress->number, progress->nodes);
    int rc = await_writing(remote, &progress, &err);
    bool is_written = progress->phase == CT__CAPTURE_PHASE__CAPTURE_WRITTEN;

    if (rc == 0) {
        rc = is_written ? deliver(remote, progress, out, &err) : 0;
        poll_capture(remote, &progress, true, &ignored);
    }
    message_free(progress);
    if (rc < 0)
        return log_failure(&err);
    return is_written ? EXIT_DONE : EXIT_FAILED;
}

/* A capture across shards. Each gets the same order, and extracts the window from its store. */
struct shared_capture {
    Ct__CaptureOrder order;
    Ct__CaptureProgress *progress[SHARDS_MAX];
    bool has_nodes[SHARDS_MAX];
    struct path directory;
};

/* Takes note of one job that a shard lists. Fails if several are running and none was named. */
static int consider_job(struct shared_capture *shared, uint32_t shard, const Ct__Part *part,
                        bool is_named, struct error *err)
{
    if (!part->is_running || (is_named && strcmp(part->job, shared->order.job) != 0))
        return 0;
    if (*shared->order.job && strcmp(part->job, shared->order.job) != 0)
        return error_set(err, -EINVAL,
                         "several jobs are running; choose one with --job: %s, %s, ...",
                         shared->order.job, part->job);
    shared->order.job = part->job;
    shared->order.number = MAX(shared->order.number, part->last_capture + 1);
    shared->has_nodes[shard] = true;
    return 0;
}

/* Fills in the job, a capture number that is new on every shard, and the start time by the clock of
 * shard 0. */
static int complete_order(const struct all_shards *shards, struct shared_capture *shared,
                          struct error *err)
{
    const struct remote_shard *first = &shards->all[0];
    bool is_named = *shared->order.job;
    int rc = 0;

    for (const struct remote_shard *shard = first; shard < first + shards->count; shard++) {
        for (size_t i = 0; shard->rc == 0 && i < shard->reply->n_parts && rc == 0; i++)
            rc = consider_job(shared, shard->index, shard->reply->parts[i], is_named, err);
    }
    if (rc < 0)
        return rc;
    if (!shared->order.number)
        return error_set(err, -EINVAL, "no job%s%s is running; 'collector status' lists the jobs",
                         is_named ? " " : "", shared->order.job);
    if (shared->order.duration_ns && first->rc < 0)
        return error_set(err, first->rc, "a window is set by the clock of shard 0: %s",
                         first->problem.message);
    if (shared->order.duration_ns)
        shared->order.start_ns = CLAMP(first->reply->now_ns, 0, EVENT_MAX_NS) + clock_now_ns() -
                                 first->replied_ns + CAPTURES_LEAD_NS;
    return 0;
}

static int order_part(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct shared_capture *shared = shard->context;

    return shared->has_nodes[shard->index]
               ? connection_call(&shard->remote, METHOD_START_CAPTURE, &shared->order,
                                 &ct__capture_progress__descriptor, &shared->progress[shard->index],
                                 err)
               : 0;
}

static int fetch_part(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct shared_capture *shared = shard->context;
    Ct__CaptureProgress **progress = &shared->progress[shard->index];
    struct error ignored;
    int rc = *progress ? await_writing(&shard->remote, progress, err) : 0;

    if (rc < 0 || !*progress)
        return rc;
    if ((*progress)->phase == CT__CAPTURE_PHASE__CAPTURE_WRITTEN)
        rc = connection_fetch(
            &shard->remote, shared->order.job, shared->order.number,
            download_store_segment_path(shared->directory.text, shard->index, 1).text, err);
    else
        rc = error_set(err, -EIO, "it could not make its part");
    poll_capture(&shard->remote, progress, true, &ignored);
    return rc;
}

static int capture_parts(struct all_shards *shards, struct shared_capture *shared, const char *out,
                         struct error *err)
{
    const Ct__CaptureProgress *any = NULL;
    uint32_t nodes = 0;

    all_shards_each(shards, order_part, shared);
    for (size_t i = 0; i < shards->count; i++) {
        any = shared->progress[i] ? shared->progress[i] : any;
        nodes += shared->progress[i] ? shared->progress[i]->nodes : 0;
        if (shared->has_nodes[i] && shards->all[i].rc < 0)
            *err = shards->all[i].problem;
    }
    if (!any)
        return -EIO;
    struct path path = out ? path_format("%s", out) : name_copy(any);

    announce(&shared->order, shared->order.job, shared->order.number, nodes);
    all_shards_each(shards, fetch_part, shared);
    all_shards_warn(shards);
    int rc = overwrite_guard_timeline(path.text, NULL, err);

    if (rc == 0)
        rc = download_store_write_timeline(shared->directory.text, shared->order.number, path.text,
                                           err);
    if (rc == 0)
        client_name_timeline(path.text);
    return rc;
}

static int capture_on_shards(struct all_shards *shards, const Ct__CaptureOrder *order,
                             const char *out)
{
    struct shared_capture shared = {.order = *order};
    struct error err;
    int rc = complete_order(shards, &shared, &err);

    if (rc == 0 && (rc = download_store_make_directory(out ? path_directory(out).text : ".",
                                                       &shared.directory, &err)) == 0) {
        rc = capture_parts(shards, &shared, out, &err);
        file_remove_directory(shared.directory.text);
    }
    for (size_t i = 0; i < shards->count; i++)
        message_free(shared.progress[i]);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

static int capture(const struct subcommand *self, int argc, char **argv)
{
    struct client_settings settings = {.duration_ns = NOT_GIVEN, .wait_ns = DEFAULT_WAIT_NS};
    Ct__CaptureOrder order = CT__CAPTURE_ORDER__INIT;
    struct all_shards shards = {0};
    struct error err;
    int status = client_parse(self, argc, argv, false, &settings);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!settings.duration_ns || MAX(settings.duration_ns, settings.wait_ns) > CAPTURES_MAX_NS)
        return options_reject(&self->spec,
                              "--duration must be above 0, and it and --wait at most 1d");
    if (settings.out && choose_format(settings.out, &order.format, &err) < 0)
        return log_failure(&err);
    order.job = (char *)(settings.job ? settings.job : "");
    order.duration_ns = MAX(settings.duration_ns, 0);
    order.wait_ns = settings.wait_ns;
    order.is_private = settings.out != NULL;
    if (all_shards_open(&shards, settings.collector, settings.job, &err) < 0)
        status = log_failure(&err);
    else if (shards.count > 1)
        status = capture_on_shards(&shards, &order, settings.out);
    else
        status = order_capture(&shards.all[0].remote, &order, settings.out);
    all_shards_close(&shards);
    return status;
}

SUBCOMMAND(capture, capture, NULL, "[--duration 5s] [OPTION...]",
           "Records one window on all ranks of a running job, and writes its timeline",
           "All ranks start recording at the same instant.\n" CLIENT_HELP, capture_options,
           client_options);
