#include "store/file_names.h"

#include "base/array.h"
#include "base/text.h"

#define PFTRACE ".pftrace"
#define STORE ".store"
#define RANK_FILE_ENDING ".aligned.json.gz"

static const char *const extensions[] = {".json.gz", ".json", PFTRACE};

static int stem_size(const char *timeline)
{
    for (size_t i = 0; i < ARRAY_LEN(extensions); i++) {
        if (text_ends_with(timeline, extensions[i]))
            return (int)(strlen(timeline) - strlen(extensions[i]));
    }
    return (int)strlen(timeline);
}

bool file_names_is_timeline(const char *path)
{
    return path[stem_size(path)];
}

bool file_names_is_pftrace(const char *path)
{
    return text_ends_with(path, PFTRACE);
}

int file_names_check_output(const char *timeline, struct error *err)
{
    int rc = file_check_writable(timeline, err);

    if (rc < 0 || file_names_is_timeline(timeline))
        return rc;
    return error_set(err, -EINVAL,
                     "cannot write %s: a timeline's format follows its name, which must end in "
                     ".json.gz or .json, or in " PFTRACE " for Perfetto's own",
                     timeline);
}

struct path file_names_store(const char *timeline)
{
    return path_format("%.*s" STORE, stem_size(timeline), timeline);
}

bool file_names_is_store(const char *path)
{
    return text_ends_with(path, STORE);
}

struct path file_names_timeline(const char *store, const char *like)
{
    return path_format("%.*s%s", (int)(strlen(store) - strlen(STORE)), store,
                       like + stem_size(like));
}

struct path file_names_ranks(const char *timeline)
{
    return path_format("%.*s.ranks", stem_size(timeline), timeline);
}

struct path file_names_rank_file(const char *folder, int64_t rank)
{
    return path_format("%s/rank%lld" RANK_FILE_ENDING, folder, (long long)rank);
}

bool file_names_is_rank_file(const char *name)
{
    const char *rest = text_after(name, "rank");
    return rest && text_take_number(&rest) >= 0 && !strcmp(rest, RANK_FILE_ENDING);
}

struct path file_names_numbered(const char *timeline, int number)
{
    int stem = stem_size(timeline);
    return path_format("%.*s.%d%s", stem, timeline, number, timeline + stem);
}

struct path file_names_kept_spool(const char *job, const char *part)
{
    return path_format("clustertrace.%s.%s.spool", job, part);
}
