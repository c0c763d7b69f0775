#include "merge/read/common/damage.h"

#include "base/text.h"
#include "merge/codec/json_parser.h"

#define MAX_NAMED_FILES 4

static const char *const texts[] = {
#define X(id, text) [DAMAGE_##id] = (text),
    DAMAGE_TABLE(X)
#undef X
};

static void add_first(struct buffer *line, const struct trace *trace,
                      const struct damaged_file *file, enum damage_cause cause)
{
    uint32_t table = file->damage->causes[cause].table;

    buffer_printf(line, "%s, at %s %lld%s%s: %s", file->path, table ? "row" : "byte",
                  (long long)file->damage->causes[cause].offset, table ? " of " : "",
                  trace_name(trace, table), texts[cause]);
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
    static const struct {
        enum damage_cause cause;
        enum json_fault fault; /* whose text it shares; or else: */
        const char *text;
    } reasons[] = {
        {DAMAGE_CUT_SHORT, JSON_CUT_SHORT, NULL},
        {DAMAGE_COMPRESSION, JSON_DAMAGED, NULL},
        {DAMAGE_UNREADABLE, JSON_UNREADABLE, NULL},
        {DAMAGE_DATABASE, .text = "the database is damaged or cut short (truncated)"},
        {DAMAGE_SYNTAX, JSON_SYNTAX, NULL},
        {DAMAGE_PROTOBUF, .text = "the protobuf is malformed"},
        {DAMAGE_NO_TIME, .text = "none has a valid timestamp"},
    };

    for (size_t i = 0; i < ARRAY_LEN(reasons); i++) {
        if (damage->causes[reasons[i].cause].count)
            return reasons[i].text ? reasons[i].text : json_fault_text(reasons[i].fault);
    }
    return NULL;
}
