#include "store/naming.h"

#include "base/array.h"
#include "base/text.h"

static const char *const extensions[] = {".json.gz", ".json"};

static int stem_size(const char *timeline)
{
    for (size_t i = 0; i < ARRAY_LEN(extensions); i++) {
        if (text_ends_with(timeline, extensions[i]))
            return (int)(strlen(timeline) - strlen(extensions[i]));
    }
    return (int)strlen(timeline);
}

int naming_check_output(const char *timeline, struct error *err)
{
    int rc = file_check_writable(timeline, err);

    if (rc < 0 || timeline[stem_size(timeline)])
        return rc;
    return error_set(err, -EINVAL,
                     "cannot write %s: a timeline's format follows its name, which must end in "
                     ".json.gz or .json",
                     timeline);
}

struct path naming_store(const char *timeline)
{
    return path_format("%.*s.store", stem_size(timeline), timeline);
}

struct path naming_numbered(const char *timeline, int number)
{
    int stem = stem_size(timeline);
    return path_format("%.*s.%d%s", stem, timeline, number, timeline + stem);
}

struct path naming_kept_spool(const char *job, const char *part)
{
    return path_format("clustertrace.%s.%s.spool", job, part);
}
