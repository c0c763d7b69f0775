#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/cli/client_options.h"
#include "collector/cli/download_store.h"
#include "collector/output/overwrite.h"
#include "store/file_names.h"

#define DEFAULT_WAIT_NS (30 * NS_PER_S)
#define ASK_EVERY_NS (50 * NS_PER_MS)
#define NOT_GIVEN (-1)

static const struct option_spec capture_options[] = {
    {"duration", 'd', OPTION_DURATION, LIVE_AT(duration_ns), "TIME",
     "record this long; without it, take what --keep-last holds back"},
    {"out", 'o', OPTION_TEXT, LIVE_AT(out), "FILE",
     "the timeline (NAME.captureN.json.gz, beside the job's)"},
    {"job", 0, OPTION_TEXT, LIVE_AT(job), "NAME", "if several are running"},
    {"wait", 0, OPTION_DURATION, LIVE_AT(wait_ns), "TIME",
     "for the nodes' parts, after the window has closed (30s)"},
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

static int follow(const struct connection *remote, Ct__CaptureProgress **progress, bool is_last,
                  struct error *err)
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

/* The name is made here, of the job's, so that the collector does not choose a path. */
static struct path name_copy(const Ct__CaptureProgress *progress)
{
    bool is_plain = run_is_job_name(progress->job) && !strchr(".-", *progress->job);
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

static int deliver(const struct connection *remote, const Ct__CaptureProgress *progress,
                   const char *out, struct error *err)
{
    if (!out && connection_shares(remote, progress->job, progress->number, progress->timeline)) {
        live_name_timeline(path_shortened(progress->timeline));
        return 0;
    }
    struct path path = out ? path_format("%s", out) : name_copy(progress);
    int rc = overwrite_guard_timeline(path.text, NULL, err);

    if (rc == 0)
        rc = connection_fetch(remote, progress->job, progress->number, path.text, err);
    if (rc == 0)
        live_name_timeline(path.text);
    return rc;
}

static int await_writing(const struct connection *remote, Ct__CaptureProgress **progress,
                         struct error *err)
{
    int rc = 0;

    while (rc == 0 && (*progress)->phase < CT__CAPTURE_PHASE__CAPTURE_WRITTEN) {
        clock_sleep_ns(ASK_EVERY_NS);
        rc = follow(remote, progress, false, err);
    }
    if (rc == 0)
        print_lines((*progress)->lines);
    return rc;
}

static int see_through(const struct connection *remote, Ct__CaptureProgress **progress,
                       const char *out, struct error *err)
{
    struct error ignored;
    int rc = await_writing(remote, progress, err);

    if (rc < 0)
        return log_failure(err);
    bool is_written = (*progress)->phase == CT__CAPTURE_PHASE__CAPTURE_WRITTEN;

    if (is_written)
        rc = deliver(remote, *progress, out, err);
    follow(remote, progress, true, &ignored);
    return rc < 0 ? log_failure(err) : is_written ? EXIT_DONE : EXIT_FAILED;
}

static void announce(const Ct__CaptureOrder *order, const char *job, uint32_t number,
                     uint32_t nodes)
{
    log_progress("capture %u of job %s: %s%s on %u node%s", number, job,
                 order->duration_ns ? "recording for " : "collecting what is held back",
                 order->duration_ns ? text_duration((double)order->duration_ns).text : "", nodes,
                 text_plural(nodes));
}

static int order_capture(const struct connection *remote, const Ct__CaptureOrder *order,
                         const char *out)
{
    Ct__CaptureProgress *progress = NULL;
    struct error err;

    if (connection_call(remote, METHOD_START_CAPTURE, order, &ct__capture_progress__descriptor,
                        &progress, &err) < 0)
        return log_failure(&err);
    announce(order, progress->job, progress->number, progress->nodes);
    int status = see_through(remote, &progress, out, &err);

    message_free(progress);
    return status;
}

/* Each shard gets the same order, and makes an excerpt of its store, from which the timeline is
 * written here. */
struct shared_capture {
    Ct__CaptureOrder order;
    Ct__CaptureProgress *progress[SHARDS_MAX];
    bool has_nodes[SHARDS_MAX];
    struct path directory;
};

static int consider_part(struct shared_capture *c, uint32_t shard, const Ct__Part *part,
                         bool is_named, struct error *err)
{
    if (!part->is_running || (is_named && strcmp(part->job, c->order.job) != 0))
        return 0;
    if (*c->order.job && strcmp(part->job, c->order.job) != 0)
        return error_set(err, -EINVAL,
                         "several jobs are running; choose one with --job: %s, %s, ...",
                         c->order.job, part->job);
    c->order.job = part->job;
    c->order.number = MAX(c->order.number, part->last_capture + 1);
    c->has_nodes[shard] = true;
    return 0;
}

static int complete_order(const struct all_shards *shards, struct shared_capture *c,
                          struct error *err)
{
    const struct remote_shard *first = &shards->all[0];
    bool is_named = *c->order.job;
    int rc = 0;

    for (const struct remote_shard *shard = first; shard < first + shards->count; shard++) {
        for (size_t i = 0; shard->rc == 0 && i < shard->reply->n_parts && rc == 0; i++)
            rc = consider_part(c, shard->index, shard->reply->parts[i], is_named, err);
    }
    if (rc < 0)
        return rc;
    if (!c->order.number)
        return error_set(err, -EINVAL, "no job%s%s is running; 'collector status' lists the jobs",
                         is_named ? " " : "", c->order.job);
    if (c->order.duration_ns && first->rc < 0)
        return error_set(err, first->rc, "a window is set by the clock of shard 0: %s",
                         first->problem.message);
    if (c->order.duration_ns)
        c->order.start_ns = CLAMP(first->reply->now_ns, 0, EVENT_MAX_NS) + clock_now_ns() -
                            first->replied_ns + CAPTURES_LEAD_NS;
    return 0;
}

static int order_part(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct shared_capture *c = shard->context;

    return c->has_nodes[shard->index]
               ? connection_call(&shard->remote, METHOD_START_CAPTURE, &c->order,
                                 &ct__capture_progress__descriptor, &c->progress[shard->index], err)
               : 0;
}

static int fetch_part(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct shared_capture *c = shard->context;
    Ct__CaptureProgress **progress = &c->progress[shard->index];
    struct error ignored;
    int rc = *progress ? await_writing(&shard->remote, progress, err) : 0;

    if (rc < 0 || !*progress)
        return rc;
    if ((*progress)->phase == CT__CAPTURE_PHASE__CAPTURE_WRITTEN)
        rc = connection_fetch(&shard->remote, c->order.job, c->order.number,
                              download_store_segment_path(c->directory.text, shard->index, 1).text,
                              err);
    else
        rc = error_set(err, -EIO, "it could not make its part");
    follow(&shard->remote, progress, true, &ignored);
    return rc;
}

static int capture_parts(struct all_shards *shards, struct shared_capture *c, const char *out,
                         struct error *err)
{
    const Ct__CaptureProgress *any = NULL;
    uint32_t nodes = 0;

    all_shards_each(shards, order_part, c);
    for (size_t i = 0; i < shards->count; i++) {
        any = c->progress[i] ? c->progress[i] : any;
        nodes += c->progress[i] ? c->progress[i]->nodes : 0;
        if (c->has_nodes[i] && shards->all[i].rc < 0)
            *err = shards->all[i].problem;
    }
    if (!any)
        return -EIO;
    struct path path = out ? path_format("%s", out) : name_copy(any);

    announce(&c->order, c->order.job, c->order.number, nodes);
    all_shards_each(shards, fetch_part, c);
    all_shards_warn(shards);
    int rc = overwrite_guard_timeline(path.text, NULL, err);

    if (rc == 0)
        rc = download_store_write_timeline(c->directory.text, c->order.number, path.text, err);
    if (rc == 0)
        live_name_timeline(path.text);
    return rc;
}

static int capture_on_shards(struct all_shards *shards, const Ct__CaptureOrder *order,
                             const char *out)
{
    struct shared_capture c = {.order = *order};
    struct error err;
    int rc = complete_order(shards, &c, &err);

    if (rc == 0 && (rc = download_store_make_directory(out ? path_directory(out).text : ".",
                                                       &c.directory, &err)) == 0) {
        rc = capture_parts(shards, &c, out, &err);
        file_remove_directory(c.directory.text);
    }
    for (size_t i = 0; i < shards->count; i++)
        message_free(c.progress[i]);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

static int capture(const struct subcommand *self, int argc, char **argv)
{
    struct live_settings settings = {.duration_ns = NOT_GIVEN, .wait_ns = DEFAULT_WAIT_NS};
    Ct__CaptureOrder order = CT__CAPTURE_ORDER__INIT;
    struct all_shards shards = {0};
    struct error err;
    int status = live_parse(self, argc, argv, false, &settings);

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

const struct subcommand capture_subcommand = {
    "capture",
    "Records one window on all ranks of a running job, and writes its timeline",
    capture,
    .spec = {.name = "collector capture",
             .usage = "Usage: collector capture [--duration 5s] [OPTION...]\n"
                      "\n"
                      "Has all ranks of a running job record from the same instant, and writes a\n"
                      "timeline of only that window.\n" LIVE_FINDING,
             .options = {capture_options, remote_options}},
};
