#include "merge/write/destinations.h"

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

/* What a process of a team says of its part. */
struct receipt {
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

/* `within` takes the temporary folder. */
static int start_folder(struct folder_draft *draft, const char *within, struct error *err)
{
    struct path temporary =
        path_format("%s/.clustertrace-%016llx.tmp", within, (unsigned long long)hash_random());
    struct stat earlier;
    /* A folder that the user made private stays so. */
    mode_t mode = stat(draft->final.text, &earlier) == 0 ? (earlier.st_mode & 0777) | 0700 : 0777;
    int rc = make_folders(path_directory(draft->final.text).text, err);

    if (rc == 0 && mkdir(temporary.text, mode) < 0)
        rc = error_system(err, "cannot create %s", draft->final.text);
    if (rc == 0)
        draft->temporary = temporary;
    return rc;
}

/* Renames a folder to the first of NAME.1, NAME.2 and so on that holds nothing. */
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

/* An earlier run in a logdir keeps its name, since TensorBoard may be showing it. */
static int finish_folder(const struct folder_draft *draft, bool takes_name, struct error *err)
{
    const char *temporary = draft->temporary.text, *final = draft->final.text;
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

static void close_folder(const struct folder_draft *draft, bool takes_name, struct canvas *canvas)
{
    if (!draft->temporary.text[0])
        return;
    if (canvas->rc == 0)
        canvas->rc = finish_folder(draft, takes_name, canvas->err);
    if (canvas->rc < 0)
        file_remove_directory(draft->temporary.text);
}

static void add_writer(struct destinations *destinations, struct canvas *canvas,
                       struct writer *writer)
{
    canvas_check_memory(canvas, writer);
    if (writer)
        destinations->writers[destinations->count++] = writer;
}

static void open_timeline(struct destinations *destinations, struct canvas *canvas,
                          const char *path, int fd)
{
    int64_t trial_bytes = canvas->pass->trial_bytes;

    if (trial_bytes)
        canvas->rc = gzip_file_open_trial(path, trial_bytes, &destinations->output, canvas->err);
    else if (path)
        canvas->rc = gzip_file_open(path, &destinations->output, canvas->err);
    else
        canvas->rc = gzip_file_open_unnamed(fd, &destinations->output, canvas->err);
    if (canvas->rc == 0)
        add_writer(destinations, canvas,
                   !path || file_names_is_pftrace(path)
                       ? pftrace_writer_create(canvas, destinations->output)
                       : json_writer_create(canvas, destinations->output));
}

static void open_part(struct destinations *destinations, struct canvas *canvas)
{
    canvas->rc = gzip_file_open_part(
        distributed_path(canvas->team, distributed_index(canvas->team), "part").text,
        text_ends_with(canvas->pass->path, ".gz"), &destinations->output, canvas->err);
    if (canvas->rc == 0)
        add_writer(destinations, canvas, json_writer_create_for_part(canvas, destinations->output));
}

/* The header has each rank's events and each host's clock, so it tells inputs apart. */
static uint64_t digest_of(const struct canvas *canvas)
{
    return hash_pair(hash_pair(hash_string(CLUSTERTRACE_VERSION), hash_string(canvas->header)),
                     (uint64_t)canvas->trace->base_unix_ns);
}

void destinations_add_parts(struct destinations *destinations, struct canvas *canvas)
{
    for (int index = 1; index < distributed_size(canvas->team) && canvas->rc == 0; index++) {
        struct path path = distributed_path(canvas->team, index, "part");
        struct receipt receipt = {0};

        canvas->rc = distributed_await(canvas->team, index, "receipt", &receipt, sizeof(receipt),
                                       canvas->err);
        if (canvas->rc == 0)
            canvas->rc = receipt.digest != digest_of(canvas)
                             ? distributed_disagree(index, canvas->err)
                             : gzip_file_add_part(destinations->output, path.text, &receipt.totals,
                                                  canvas->err);
        canvas->pass->entries += receipt.entries;
        unlink(path.text);
    }
}

static void open_ranks(struct destinations *destinations, struct canvas *canvas, const char *folder)
{
    struct folder_draft *draft = &destinations->ranks;

    if (!realpath(folder, draft->final.text))
        draft->final = path_format("%s", folder);
    canvas->rc = start_folder(draft, path_directory(draft->final.text).text, canvas->err);
    if (canvas->rc == 0)
        add_writer(destinations, canvas,
                   json_writer_create_for_ranks(canvas, draft->temporary.text));
}

/* Profilers name a run after its start. One that does not know the date gets today's. */
static void open_logdir(struct destinations *destinations, struct canvas *canvas,
                        const struct exports *exports)
{
    const time_t year_2000 = 946684800;
    time_t start = canvas->trace->base_unix_ns / NS_PER_S;
    struct folder_draft *draft = &destinations->run;
    struct tm parts = {0};
    char name[64] = "";

    if (start < year_2000)
        start = time(NULL);
    localtime_r(&start, &parts);
    strftime(name, sizeof(name), "%Y_%m_%d_%H_%M_%S", &parts);
    draft->final = path_format("%s/plugins/profile/%s", exports->logdir, name);
    canvas->rc = start_folder(draft, exports->logdir, canvas->err);
    if (canvas->rc == 0)
        add_writer(destinations, canvas,
                   xplane_writer_create(canvas, draft->temporary.text,
                                        exports->xplane_bytes ? exports->xplane_bytes
                                                              : EXPORTS_DEFAULT_XPLANE_BYTES));
}

void destinations_open(struct destinations *destinations, struct canvas *canvas)
{
    const struct exports *exports = canvas->pass->exports;
    const char *path = canvas->pass->path;

    *destinations = (struct destinations){0};
    if (path && distributed_index(canvas->team))
        open_part(destinations, canvas);
    else if (path || exports->pftrace_fd)
        open_timeline(destinations, canvas, path, exports->pftrace_fd);
    if (canvas->rc == 0 && exports->split_ranks)
        open_ranks(destinations, canvas, exports_ranks_folder(exports, path).text);
    if (canvas->rc == 0 && exports->logdir)
        open_logdir(destinations, canvas, exports);
}

/* The timeline appears last, so that whoever waits for it finds the rest. */
void destinations_close(struct destinations *destinations, struct canvas *canvas)
{
    for (size_t i = 0; i < destinations->count; i++)
        destinations->writers[i]->close(destinations->writers[i]);
    close_folder(&destinations->ranks, true, canvas);
    close_folder(&destinations->run, false, canvas);
    if (!destinations->output)
        return;
    struct receipt receipt = {digest_of(canvas), .entries = canvas->pass->entries};

    if (canvas->rc == 0)
        canvas->rc = gzip_file_finish(destinations->output, &receipt.totals, canvas->err);
    canvas->pass->file_bytes = receipt.totals.file_bytes;
    canvas->pass->text_bytes = receipt.totals.text_bytes;
    canvas->rc = gzip_file_close(destinations->output, canvas->rc, canvas->err);
    if (canvas->rc == 0 && distributed_index(canvas->team))
        canvas->rc =
            distributed_publish(canvas->team, "receipt", &receipt, sizeof(receipt), canvas->err);
}
