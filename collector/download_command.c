#include "base/log.h"
#include "base/text.h"
#include "collector/archive.h"
#include "collector/live_commands.h"

static const struct option_spec download_options[] = {
    {"out", 'o', OPTION_TEXT, LIVE_AT(out), "FILE", "the copy, ending in .json.gz (JOB.json.gz)"},
    {0},
};

static int copy(const struct live_settings *settings, const char *path, struct error *err)
{
    struct remote remote = {0};
    int rc = file_check_writable(path, err);

    if (rc == 0)
        rc = remote_open(&remote, settings->collector, settings->job, err);
    /* A job's name comes again, so a file of that name may be the only copy of another run. */
    if (rc == 0 && !settings->out && file_exists(path)) {
        if (!remote_shares(&remote, settings->job, 0, path))
            rc = error_set(err, -EEXIST, "%s is there already; name the copy with --out", path);
    } else if (rc == 0) {
        rc = remote_fetch(&remote, settings->job, 0, path, err);
    }
    remote_close(&remote);
    return rc;
}

static int download(const struct subcommand *self, int argc, char **argv)
{
    struct live_settings settings = {0};
    struct error err;
    int parsed = live_parse(self, argc, argv, true, &settings);

    if (parsed != OPTIONS_PROCEED)
        return parsed;
    struct path named = archive_timeline(".", settings.job);
    const char *path = settings.out ? settings.out : path_last_part(named.text);

    if (!text_ends_with(path, ARCHIVE_EXTENSION) && !text_after(path, "/dev/"))
        return options_reject(&self->spec, "--out must end in " ARCHIVE_EXTENSION
                                           "; 'collector merge' converts the copy");
    if (copy(&settings, path, &err) < 0)
        return log_failure(&err);
    live_name_timeline(path);
    return EXIT_DONE;
}

const struct subcommand download_subcommand = {
    "download",
    "Copies a finished job's timeline from a running collector",
    download,
    .spec = {.name = "collector download",
             .usage = "Usage: collector download JOB [OPTION...]\n"
                      "\n"
                      "Copies a finished job's timeline from 'collector serve'.\n" LIVE_FINDING,
             .options = {download_options, remote_options}},
};
