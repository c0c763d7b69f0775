#include "merge/input/input.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/cli/progress.h"
#include "merge/input/find_files.h"
#include "merge/read/chrome/chrome.h"
#include "merge/repair/library_kernels.h"
#include "merge/repair/repair.h"

struct input {
    const struct input_request *request;
    const struct sort_budget *budget;
    struct trace *trace;
    struct found_files files;

    const struct native_reader *reader; /* of our own files, or NULL */
    void *state;
    struct import import;
    struct live live;
    const struct event_sink *sink;
};

static int64_t size_of(const struct input *input, enum input_kind kind)
{
    int64_t size_bytes = 0;
    struct stat status;

    for (size_t i = 0; i < input->files.count; i++) {
        const struct found_file *file = &input->files.items[i];

        if (file->kind == kind && stat(file->path, &status) == 0)
            size_bytes += status.st_size;
    }
    return size_bytes;
}

static bool has_traces(const struct input *input)
{
    return input->import.sources.count;
}

static int import_file(struct input *input, struct found_file *file, struct error *err)
{
    int rc =
        input->import.staged ? 0 : import_start(&input->import, input->trace, input->budget, err);

    if (rc < 0)
        return rc;
    struct input_file given = {file->path, file->format};

    rc =
        (given.format->dialect ? chrome_import : given.format->import)(&input->import, &given, err);
    if (rc == 0 || rc == -ENOMEM)
        return rc;
    file->kind = rc == -EALREADY ? INPUT_TIMELINE : INPUT_UNUSABLE;
    file->format = rc == -EALREADY ? &timeline_json_format : NULL;
    if (file->kind == INPUT_UNUSABLE && !(file->why = strdup(err->message)))
        return error_no_memory(err);
    rc = spill_buffer_check(input->import.staged, err);
    return rc < 0 ? rc : trace_check(input->trace, err);
}

static const struct found_file *first_of(const struct input *input, enum input_kind kind)
{
    for (size_t i = 0; i < input->files.count; i++) {
        if (input->files.items[i].kind == kind)
            return &input->files.items[i];
    }
    return NULL;
}

/* Opens all files that are of the same kind as `first`: the stores, or the timelines. */
static int open_ours(struct input *input, const struct found_file *first, struct error *err)
{
    struct input_file *files = calloc(input->files.count + 1, sizeof(*files));
    size_t count = 0;

    input->reader = first->format->reader;
    if (!files || !(input->state = calloc(1, input->reader->state_bytes))) {
        free(files);
        return error_no_memory(err);
    }
    for (const struct found_file *file = first; file < ARRAY_END(input->files); file++) {
        if (file->kind == first->kind)
            files[count++] = (struct input_file){file->path, file->format};
    }
    int rc = input->reader->open(input->request, files, count, input->trace, input->state, err);

    free(files);
    return rc;
}

/* Adds a note for each file that cannot be used. That is an error only if no file can. */
static int report_unusable(struct input *input, bool has_usable, struct error *err)
{
    for (size_t i = 0; i < input->files.count; i++) {
        const char *why = input->files.items[i].why;

        if (why && !has_usable)
            return error_set(err, -EINVAL, "%s", why);
        if (why)
            trace_note(input->trace, "", "left out: %s", why);
    }
    return has_usable ? 0 : error_set(err, -EINVAL, "there is no input");
}

/* Returns the first option given that applies only to other tools' traces, or NULL. */
static const char *import_option(const struct input_request *request)
{
    if (request->hosts || request->ranks_per_host)
        return request->hosts ? "--hosts" : "--ranks-per-host";
    if (request->no_align)
        return "--no-align";
    return request->run > 1 ? "--run" : NULL;
}

static int check_options(const struct input *input, const struct found_file *ours,
                         struct error *err)
{
    const char *option = import_option(input->request);

    if (input->request->capture && (!ours || ours->kind != INPUT_STORE))
        return error_set(
            err, -EINVAL,
            "--capture chooses among the captures of a store, but %s is no store; name "
            "the job's NAME.store, or choose with --from and --to",
            ours ? ours->path : input->import.sources.items[0].path);
    if (ours && option && !has_traces(input))
        return error_set(err, -EINVAL,
                         "%s is for other tools' traces, while %s has its hosts and clocks already",
                         option, ours->path);
    return 0;
}

static int open_files(struct input *input, struct error *err)
{
    const struct found_file *store = first_of(input, INPUT_STORE),
                            *timeline = first_of(input, INPUT_TIMELINE);
    int rc = report_unusable(input, store || timeline || has_traces(input), err);

    if (rc == 0 && timeline && (store || has_traces(input)))
        return error_set(err, -EINVAL,
                         "%s is a timeline, which cannot be mixed with %s; name what it was made "
                         "from, such as its store (NAME.store), in its place",
                         timeline->path, store ? store->path : input->import.sources.items[0].path);
    if (rc == 0)
        rc = check_options(input, store ? store : timeline, err);
    if (rc == 0 && (store || timeline))
        rc = open_ours(input, store ? store : timeline, err);
    const char *unread = found_files_unread(&input->files);

    if (unread)
        trace_note(input->trace, "",
                   "the subfolders of a folder that has traces itself are not read, so %s and any "
                   "like it were left out; name those subfolders too if they belong to the run",
                   unread);
    else if (input->files.search_was_cut)
        trace_note(
            input->trace, "",
            "the subfolders of a folder that has traces itself are not read, and are too "
            "large to search; name those too that hold traces of the run, or only its files");
    input->live.store = input->state;
    if (rc == 0 && has_traces(input))
        rc = repair_resolve(&input->import, input->request, store ? &input->live : NULL, err);
    return rc;
}

int input_open(const struct input_request *request, const struct sort_budget *budget,
               struct trace *trace, struct input **out, struct error *err)
{
    struct input *input = *out = calloc(1, sizeof(*input));
    const char *kernels = getenv(COMM_KERNELS_VARIABLE);
    int rc = 0;

    if (!input)
        return error_no_memory(err);
    *input = (struct input){.request = request, .budget = budget, .trace = trace};
    if (kernels && *kernels)
        rc = comm_kernels_read(&trace->comm_kernels, kernels, err);
    for (size_t i = 0; i < request->count && rc == 0; i++)
        rc = found_files_add(&input->files, request->paths[i], err);
    progress_begin_bytes(size_of(input, INPUT_FOREIGN));
    for (size_t i = 0; i < input->files.count && rc == 0; i++) {
        if (input->files.items[i].kind == INPUT_FOREIGN)
            rc = import_file(input, &input->files.items[i], err);
    }
    if (rc == 0)
        rc = open_files(input, err);
    return rc < 0 ? rc : trace_check(trace, err);
}

/* When a store and other tools' traces are read together, the store's events are also used to
 * repair those. */
static int take_live(void *context, struct event *event, struct error *err)
{
    struct input *input = context;

    repair_watch_live(&input->live, input->trace, event);
    return input->sink->take(input->sink->context, event, err);
}

static int read_ours(void *context, const struct event_sink *sink, struct error *err)
{
    struct input *input = context;

    return input->reader->read(input->state, input->budget, sink, err);
}

static int read_all(void *context, const struct event_sink *sink, struct error *err)
{
    struct input *input = context;
    int rc = 0;

    input->sink = sink;
    progress_begin_bytes(size_of(input, INPUT_TIMELINE));
    if (first_of(input, INPUT_STORE))
        rc = library_kernels_pair(
            input->trace, input->budget, &(struct event_source){read_ours, input},
            has_traces(input) ? &(struct event_sink){take_live, input} : sink, err);
    else if (input->reader)
        rc = read_ours(input, sink, err);
    if (rc == 0 && has_traces(input))
        rc = repair_deliver(&input->import, input->reader ? &input->live : NULL, sink, err);
    return rc;
}

int input_read(struct input *input, const struct event_sink *sink, struct error *err)
{
    return selection_apply(&input->request->selection, input->trace, input->budget,
                           &(struct event_source){read_all, input}, sink, err);
}

void input_close(struct input *input)
{
    if (!input)
        return;
    if (input->state)
        input->reader->close(input->state);
    free(input->state);
    import_free(&input->import);
    free(input->live.ranks.items);
    found_files_free(&input->files);
    free(input);
}
