#include "merge/read/common/damage.h"

#include "base/text.h"

#define MAX_NAMED_FILES 4

static const struct {
    const char *problem, *outcome;
} texts[] = {
#define X(id, problem, outcome) [DAMAGE_##id] = {problem, outcome},
    DAMAGE_TABLE(X)
#undef X
};

static void add_first(struct buffer *line, const struct trace *trace,
                      const struct damaged_file *file, enum damage_cause cause)
{
    uint32_t table = file->damage->causes[cause].table;
    long long offset = file->damage->causes[cause].offset;

    if (table)
        buffer_printf(line, "%s, at row %lld of %s", file->path, offset, trace_name(trace, table));
    else
        buffer_printf(line, "%s, at byte %lld", file->path, offset);
    buffer_printf(line, ": %s%s", texts[cause].problem, texts[cause].outcome);
}

static void note_cause(struct trace *trace, const struct damaged_file *files, size_t count,
                       enum damage_cause cause)
{
    struct buffer line = {0};
    int64_t times = 0, named = 0;

    for (size_t i = 0; i < count; i++) {
        if (!files[i].damage->causes[cause].count)
            continue;
        times += files[i].damage->causes[cause].count;
        if (!named++)
            add_first(&line, trace, &files[i], cause);
        else if (named <= MAX_NAMED_FILES)
            buffer_printf(&line, "%s %s", named == 2 ? "; likewise" : ",", files[i].path);
    }
    if (named > MAX_NAMED_FILES)
        buffer_printf(&line, " and %s more", text_count(named - MAX_NAMED_FILES).text);
    if (times > named)
        buffer_printf(&line, " (%s times in all)", text_count(times).text);
    if (named)
        trace_note(trace, "", "%s", buffer_string(&line));
    buffer_free(&line);
}

void damage_note(struct trace *trace, const struct damaged_file *files, size_t count)
{
    for (enum damage_cause cause = 0; cause < DAMAGE_COUNT; cause++)
        note_cause(trace, files, count, cause);
}

const char *damage_explain(const struct damage *damage)
{
    /* The causes up to DAMAGE_PROTOBUF stop the reading, or skip parts of the file. */
    for (enum damage_cause cause = 0; cause <= DAMAGE_PROTOBUF; cause++) {
        if (damage->causes[cause].count)
            return texts[cause].problem;
    }
    return damage->causes[DAMAGE_NO_TIME].count ? "none has a valid timestamp" : NULL;
}
