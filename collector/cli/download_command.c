/* `collector download`: copies a finished job's timeline from `collector serve`. Shards have no
 * timeline of the whole job, so their stores are copied and merged here. */
#include <stdio.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/cli/client_options.h"
#include "collector/cli/download_store.h"
#include "collector/output/overwrite.h"
#include "collector/server/retention.h"
#include "store/file_names.h"

static const struct option_spec download_options[] = {
    {"out", 'o', OPTION_TEXT, CLIENT_AT(out), "FILE",
     "where to save it, ending in .json.gz (JOB.json.gz)"},
    {0},
};

static int copy_timeline(const struct connection *remote, const struct client_settings *settings,
                         const char *path, struct error *err)
{
    /* Job names are reused, so an existing file of that name may be the only copy of another
     * run. */
    if (settings->out || !file_exists(path))
        return connection_fetch(remote, settings->job, 0, path, err);
    return connection_shares(remote, settings->job, 0, path)
               ? 0
               : error_set(err, -EEXIST, "%s is there already; name the copy with --out", path);
}

/* Gives the copied store its final name. An earlier store or timeline there may be of another run,
 * so it is renamed with a number. */
static int move_store_into_place(const char *copy_directory, const char *timeline,
                                 struct error *err)
{
    struct path store = file_names_store(timeline);
    bool has_store = file_exists(store.text);
    int rc = has_store || file_exists(timeline) ? outputs_set_aside(timeline, has_store, err) : 0;

    if (rc == 0 && rename(copy_directory, store.text) < 0)
        rc = error_system(err, "cannot create %s", store.text);
    return rc;
}

static int merge_shards(struct all_shards *shards, const char *job, const char *path,
                        struct error *err)
{
    struct path copy_directory, store = file_names_store(path);

    if (!text_ends_with(path, RETENTION_EXTENSION) || outputs_is_store(store.text))
        return error_set(err, -EINVAL,
                         "the shards' stores are copied beside the timeline, which cannot be done "
                         "at %s; choose another file for --out",
                         path);
    int rc = download_store_make_directory(path_directory(path).text, &copy_directory, err);

    if (rc < 0)
        return rc;
    if ((rc = download_store_job(shards, job, copy_directory.text, err)) < 0 ||
        (rc = move_store_into_place(copy_directory.text, path, err)) < 0) {
        file_remove_directory(copy_directory.text);
        return rc;
    }
    log_progress("copied the shards' stores into %s", store.text);
    return download_store_write_timeline(store.text, 0, path, err);
}

static int copy(const struct client_settings *settings, const char *path, struct error *err)
{
    struct all_shards shards = {0};
    int rc = overwrite_guard_timeline(path, NULL, err);

    if (rc == 0)
        rc = all_shards_open(&shards, settings->collector, settings->job, err);
    if (rc == 0)
        rc = shards.count > 1 ? merge_shards(&shards, settings->job, path, err)
                              : copy_timeline(&shards.all[0].remote, settings, path, err);
    all_shards_close(&shards);
    return rc;
}

static int download(const struct subcommand *self, int argc, char **argv)
{
    struct client_settings settings = {0};
    struct error err;
    int parsed = client_parse(self, argc, argv, true, &settings);

    if (parsed != OPTIONS_PROCEED)
        return parsed;
    struct path named = retention_timeline(".", settings.job);
    const char *path = settings.out ? settings.out : path_last_part(named.text);

    if (!text_ends_with(path, RETENTION_EXTENSION) && !text_after(path, "/dev/"))
        return options_reject(&self->spec, "--out must end in " RETENTION_EXTENSION
                                           "; 'collector merge' converts the copy");
    if (copy(&settings, path, &err) < 0)
        return log_failure(&err);
    client_name_timeline(path);
    return EXIT_DONE;
}

SUBCOMMAND(
    download, download, NULL, "JOB [OPTION...]",
    "Copies a finished job's timeline from a running collector",
    "From shards, it copies their stores into one, and writes the timeline here.\n" CLIENT_HELP,
    download_options, client_options);
