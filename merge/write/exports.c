#include "merge/write/exports.h"

#include <ctype.h>
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/ordered_pool.h"
#include "base/text.h"
#include "merge/codec/xplane_fields.h"
#include "store/file_names.h"

#define MAX_HOST_IN_NAME 64

struct path exports_ranks_folder(const struct exports *exports, const char *timeline)
{
    struct path folder = file_names_ranks(timeline ? timeline : DEFAULT_TIMELINE);

    if (exports->ranks_folder)
        folder = path_format("%s", exports->ranks_folder);
    for (size_t size = strlen(folder.text); size > 1 && folder.text[size - 1] == '/';)
        folder.text[--size] = '\0';
    return folder;
}

static int check_creatable(const char *folder, const char *option, struct error *err)
{
    if (!*folder)
        return error_set(err, -EINVAL, "the name for %s is empty or too long", option);
    if (access(path_format("%s/.", path_nearest_existing(folder).text).text, W_OK | X_OK) == 0)
        return 0;
    int rc = error_system(err, "cannot write the folder %s", folder);

    return error_set(err, rc, "%s; give %s a place that you can write to", err->message, option);
}

/* HolisticTraceAnalysis reads every file in a folder, so the folder must hold nothing but rank
 * files. */
static int check_only_ranks(const char *folder, struct error *err)
{
    DIR *directory = opendir(folder);
    int rc = 0;

    for (struct dirent *entry; directory && rc == 0 && (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
            !file_names_is_rank_file(entry->d_name))
            rc = error_set(err, -ENOTEMPTY,
                           "%s holds other files, such as %s; give --split-ranks a new folder "
                           "with --out",
                           folder, entry->d_name);
    }
    if (directory)
        closedir(directory);
    return rc;
}

int exports_check(const struct exports *exports, const char *timeline, struct error *err)
{
    struct path ranks = exports_ranks_folder(exports, timeline);
    int rc = exports->logdir ? check_creatable(exports->logdir, "--logdir", err) : 0;

    if (exports->threads > ORDERED_POOL_MAX_THREADS)
        return error_set(err, -EINVAL, "--threads is at most %d", ORDERED_POOL_MAX_THREADS);
    if (exports->max_bytes && !timeline)
        return error_set(err, -EINVAL,
                         "--max-size limits only a timeline, not exports; name one with --out, or "
                         "choose with --steps or --ranks");
    if (exports->xplane_bytes > EXPORTS_MAX_XPLANE_BYTES)
        return error_set(err, -EINVAL,
                         "--xplane-size is at most 1800M, since a protobuf cannot reach 2 GiB");
    if (rc == 0 && exports->split_ranks && (rc = check_creatable(ranks.text, "--out", err)) == 0)
        rc = check_only_ranks(ranks.text, err);
    return rc;
}

struct path exports_directory(const struct exports *exports, const char *timeline)
{
    if (timeline)
        return path_directory(timeline);
    if (exports->split_ranks)
        return path_nearest_existing(exports_ranks_folder(exports, NULL).text);
    return exports->logdir ? path_nearest_existing(exports->logdir)
                           : path_format("%s", path_temporary_directory());
}

struct path exports_xplane_name(size_t rank, const char *host, int64_t part)
{
    char safe[MAX_HOST_IN_NAME];

    text_copy(safe, sizeof(safe), host ? host : "");
    for (char *at = safe; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '-')
            *at = '_';
    }
    struct path suffix = part > 1 ? path_format("_part%lld", (long long)part) : (struct path){""};

    return path_format("rank%zu%s%s%s" XPLANE_EXTENSION, rank, *safe ? "_" : "", safe, suffix.text);
}
