#include "merge/write/destinations.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/cli/progress.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "merge/codec/gzip_file.h"
#include "store/file_names.h"

#define MAX_NUMBER 100000

/* What a process of a distributed merge reports to the leader about its part. */
struct part_report {
    uint64_t digest;
    int64_t entries;
    struct gzip_file_totals totals;
};

static int make_folders(const char *folder, struct error *err)
{
    struct path path = path_format("%s/", folder);

    for (char *at = path.text; *at && (at = strchr(at + 1, '/')); *at = '/') {
        *at = '\0';
        if (mkdir(path.text, 0777) < 0 && !file_exists(path.text))
            return error_system(err, "cannot create %s", path.text);
    }
    return 0;
}

/* Creates the temporary folder in `within`, and the parents of the final one. */
static int start_folder(struct pending_folder *pending, const char *within, struct error *err)
{
    struct path temporary =
        path_format("%s/.clustertrace-%016llx.tmp", within, (unsigned long long)hash_random());
    struct stat earlier;
    /* If the folder exists and the user made it private, its replacement is private too. */
    mode_t mode = stat(pending->final.text, &earlier) == 0 ? (earlier.st_mode & 0777) | 0700 : 0777;
    int rc = make_folders(path_directory(pending->final.text).text, err);

    if (rc == 0 && mkdir(temporary.text, mode) < 0)
        rc = error_system(err, "cannot create %s", pending->final.text);
    if (rc == 0)
        pending->temporary = temporary;
    return rc;
}

/* Renames a folder to the first of NAME.1, NAME.2 and so on that is absent or empty. */
static int rename_numbered(const char *folder, const char *name, struct path *to, struct error *err)
{
    for (int number = 1; number < MAX_NUMBER; number++) {
        *to = path_format("%s.%d", name, number);
        if (rename(folder, to->text) == 0)
            return 0;
        if (errno != ENOTEMPTY && errno != EEXIST && errno != ENOTDIR)
            break;
    }
    return error_system(err, "cannot make room for %s", name);
}

/* Gives the folder its final name. If that is taken, `takes_name` moves the earlier folder aside.
 * Otherwise the new one gets a number, as in a logdir, where TensorBoard may be showing the earlier
 * run. */
static int finish_folder(const struct pending_folder *pending, bool takes_name, struct error *err)
{
    const char *temporary = pending->temporary.text, *final = pending->final.text;
    struct path other;

    if (rename(temporary, final) == 0)
        return 0;
    if (errno != ENOTEMPTY && errno != EEXIST)
        return error_system(err, "cannot write %s", final);
    int rc = rename_numbered(takes_name ? final : temporary, final, &other, err);

    if (rc < 0 || !takes_name)
        return rc;
    progress_clear();
    log_progress("the earlier files are now in %s", path_shortened(other.text));
    return rename(temporary, final) < 0 ? error_system(err, "cannot write %s", final) : 0;
}

static void close_folder(const struct pending_folder *pending, bool takes_name,
                         struct canvas *canvas)
{
    if (!pending->temporary.text[0])
        return;
    if (canvas->rc == 0)
        canvas->rc = finish_folder(pending, takes_name, canvas->err);
    if (canvas->rc < 0)
        file_remove_directory(pending->temporary.text);
}

static void add_writer(struct canvas *canvas, struct writer *writer)
{
    assert(canvas->writer_count < ARRAY_LEN(canvas->writers));
    canvas_check_memory(canvas, writer);
    if (writer)
        canvas->writers[canvas->writer_count++] = writer;
}

/* Opens the timeline's file or, in a distributed merge, this process's part of it. */
static void open_timeline(struct destinations *destinations, struct canvas *canvas)
{
    const char *path = canvas->pass->path;
    int index = distributed_index(canvas->team);
    struct gzip_options options = {path, canvas->pass->exports->pftrace_fd,
                                   path && text_ends_with(path, ".gz"), index > 0,
                                   canvas->pass->trial_bytes};
    struct path part;

    if (options.is_part) {
        part = distributed_path(canvas->team, index, "part");
        options.path = part.text;
    }
    canvas->rc = gzip_file_open(options, &destinations->output, canvas->err);
    if (canvas->rc < 0)
        return;
    if (!path || file_names_is_pftrace(path))
        add_writer(canvas, pftrace_writer_create(canvas, destinations->output));
    else
        add_writer(canvas, json_writer_create(canvas, destinations->output, options.is_part));
}

/* Returns a hash by which processes check that they read the same input. The header serves for
 * that, since it has each rank's count of events and each host's clock. */
static uint64_t digest_of(const struct canvas *canvas)
{
    return hash_pair(hash_pair(hash_string(CLUSTERTRACE_VERSION), hash_string(canvas->header)),
                     (uint64_t)canvas->trace->base_unix_ns);
}

void destinations_add_parts(struct destinations *destinations, struct canvas *canvas)
{
    for (int index = 1; index < distributed_size(canvas->team) && canvas->rc == 0; index++) {
        struct path path = distributed_path(canvas->team, index, "part");
        struct part_report report = {0};

        canvas->rc =
            distributed_await(canvas->team, index, "receipt", &report, sizeof(report), canvas->err);
        if (canvas->rc == 0)
            canvas->rc = report.digest != digest_of(canvas)
                             ? distributed_disagree(index, canvas->err)
                             : gzip_file_add_part(destinations->output, path.text, &report.totals,
                                                  canvas->err);
        canvas->pass->entries += report.entries;
        unlink(path.text);
    }
}

static void open_ranks(struct destinations *destinations, struct canvas *canvas, const char *folder)
{
    struct pending_folder *pending = &destinations->ranks;

    if (!realpath(folder, pending->final.text))
        pending->final = path_format("%s", folder);
    canvas->rc = start_folder(pending, path_directory(pending->final.text).text, canvas->err);
    if (canvas->rc == 0)
        add_writer(canvas, json_writer_create_for_ranks(canvas, pending->temporary.text));
}

/* Names the run after its start time, as profilers do. A trace that has no date gets the current
 * time. */
static void open_logdir(struct destinations *destinations, struct canvas *canvas,
                        const struct exports *exports)
{
    const time_t year_2000 = 946684800;
    time_t start = canvas->trace->base_unix_ns / NS_PER_S;
    struct pending_folder *pending = &destinations->run;
    struct tm parts = {0};
    char name[64] = "";

    if (start < year_2000)
        start = time(NULL);
    localtime_r(&start, &parts);
    strftime(name, sizeof(name), "%Y_%m_%d_%H_%M_%S", &parts);
    pending->final = path_format("%s/plugins/profile/%s", exports->logdir, name);
    canvas->rc = start_folder(pending, exports->logdir, canvas->err);
    if (canvas->rc == 0)
        add_writer(canvas,
                   xplane_writer_create(canvas, pending->temporary.text,
                                        exports->xplane_bytes ? exports->xplane_bytes
                                                              : EXPORTS_DEFAULT_XPLANE_BYTES));
}

void destinations_open(struct destinations *destinations, struct canvas *canvas)
{
    const struct exports *exports = canvas->pass->exports;
    const char *path = canvas->pass->path;

    *destinations = (struct destinations){0};
    if (path || exports->pftrace_fd)
        open_timeline(destinations, canvas);
    if (canvas->rc == 0 && exports->split_ranks)
        open_ranks(destinations, canvas, exports_ranks_folder(exports, path).text);
    if (canvas->rc == 0 && exports->logdir)
        open_logdir(destinations, canvas, exports);
}

/* The timeline gets its name last, so that whoever waits for it finds the other outputs
 * complete. */
void destinations_close(struct destinations *destinations, struct canvas *canvas)
{
    for (size_t i = 0; i < canvas->writer_count; i++)
        canvas->writers[i]->close(canvas->writers[i]);
    close_folder(&destinations->ranks, true, canvas);
    close_folder(&destinations->run, false, canvas);
    if (!destinations->output)
        return;
    struct part_report report = {digest_of(canvas), .entries = canvas->pass->entries};

    if (canvas->rc == 0)
        canvas->rc = gzip_file_finish(destinations->output, &report.totals, canvas->err);
    canvas->pass->file_bytes = report.totals.file_bytes;
    canvas->pass->text_bytes = report.totals.text_bytes;
    canvas->rc = gzip_file_close(destinations->output, canvas->rc, canvas->err);
    if (canvas->rc == 0 && distributed_index(canvas->team))
        canvas->rc =
            distributed_publish(canvas->team, "receipt", &report, sizeof(report), canvas->err);
}
