#include "merge/input/detect_format.h"

#include <ctype.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/codec/decompress.h"
#include "merge/read/common/chrome_walk.h"
#include "merge/read/sqlite/database.h"
#include "store/file_names.h"

#define HEAD_BYTES 4096

/* Chrome JSON that no row has recognised after this many events is read as plain Chrome JSON. */
#define MAX_PROBED_EVENTS 5000

static const struct trace_format *const formats[] = {
#define X(format) &(format),
    FORMAT_TABLE(X) NULL
#undef X
};

/* Sets `found`, unless it is set, to the first row whose function `detect` returns true. */
#define FIND_FORMAT(found, detect, ...)                            \
    for (size_t i = 0; !(found) && formats[i]; i++) {              \
        if (formats[i]->detect && formats[i]->detect(__VA_ARGS__)) \
            (found) = formats[i];                                  \
    }

/* Says what a file is instead of a trace. Without a remedy, it lists the formats. */
static enum input_kind not_a_trace(const char *path, const char *what, const char *remedy,
                                   struct error *why)
{
    error_format(why, "%s is not a trace, but %s; %s", path, what,
                 remedy ? remedy : "the formats that can be read are:");
    for (size_t i = 0; !remedy && formats[i]; i++) {
        const char *container = formats[i]->read_database ? " (SQLite)" : "";

        if (!i || strcmp(formats[i]->name, formats[i - 1]->name) != 0)
            error_format(why, "%s%s %s%s", why->message, i ? "," : "", formats[i]->name, container);
    }
    return INPUT_OTHER;
}

static int import_database(struct import *import, const struct input_file *file, struct error *err)
{
    int rc = database_import(import, file->path, formats, err);

    if (rc == -ENOEXEC)
        not_a_trace(file->path, "a SQLite database of some other program", NULL, err);
    return rc;
}

/* Stands for all SQLite formats. The row is chosen only on import, because a compressed database
 * must be unpacked to a temporary file before its tables can be listed. */
static const struct trace_format any_database = {.name = "database", .import = import_database};

struct json_detection {
    const struct trace_format *format;
    bool has_entries;
    int64_t events;
};

static int probe_key(void *context, const char *key, struct json *json, struct error *err)
{
    struct json_detection *detection = context;

    (void)err;
    FIND_FORMAT(detection->format, detect_key, key, json_peek(json));
    if (detection->format)
        return CHROME_STOP;
    json_copy(json, NULL, 0);
    return 0;
}

static int probe_entry(void *context, const struct chrome_entry *entry, struct error *err)
{
    struct json_detection *detection = context;
    struct buffer name = {0};

    (void)err;
    detection->has_entries |= entry->phase;
    if (entry->phase == 'M' && json_text_is(entry->name, "process_name")) {
        const char *process = json_text(&name, json_member(entry->args, "name"));

        FIND_FORMAT(detection->format, detect_process, process);
    } else {
        json_add_text(&name, entry->name);
        FIND_FORMAT(detection->format, detect_event, entry, buffer_string(&name));
    }
    buffer_free(&name);
    /* Events without a category or with "Op" do not count towards the limit. The tools that write
     * those are recognised by their process names, which may have been sorted to the end. */
    detection->events += entry->phase != 'M' && entry->cat && !json_text_is(entry->cat, "Op");
    return detection->format || detection->events >= MAX_PROBED_EVENTS ? CHROME_STOP : 0;
}

static enum input_kind accept_as(const struct trace_format *found, const struct trace_format **out)
{
    if (out)
        *out = found;
    if (!found->reader)
        return INPUT_FOREIGN;
    return found == &store_format ? INPUT_STORE : INPUT_TIMELINE;
}

static enum input_kind detect_json(const char *path, const struct trace_format **format,
                                   struct error *why)
{
    struct json_detection detection = {0};
    struct damage damage = {0};
    struct chrome_visitor visitor = {&detection, &damage, probe_key, .on_entry = probe_entry};

    if (chrome_walk_file(path, &chrome_format, &visitor, why) < 0)
        return INPUT_UNUSABLE;
    if (detection.format || detection.has_entries)
        return accept_as(detection.format ? detection.format : &chrome_format, format);
    const char *reason = damage_explain(&damage);

    if (visitor.has_events && visitor.is_object && !reason)
        return error_set(why, INPUT_UNUSABLE,
                         "%s holds no events; check that the profiler was active for some steps",
                         path);
    if (reason && (visitor.is_object || !damage.causes[DAMAGE_SYNTAX].count))
        return error_set(why, INPUT_UNUSABLE,
                         "%s holds no events, since %s; copy it again from where it was written",
                         path, reason);
    return not_a_trace(path, reason ? "text without traceEvents" : "JSON without traceEvents", NULL,
                       why);
}

static enum input_kind refuse_nsys_report(const char *path, struct error *why)
{
    struct buffer word = {0};

    text_add_shell_word(&word, path);
    error_format(why,
                 "%s is a report of Nsight Systems, whose format is closed; export it with: nsys "
                 "export --type sqlite %s",
                 path, buffer_string(&word));
    buffer_free(&word);
    return INPUT_UNUSABLE;
}

static bool is_text(const char *head, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)head[i] < '\a')
            return false;
    }
    return true;
}

/* Says what a file that no row has recognised seems to be. */
static enum input_kind refuse(const char *path, const char *head, size_t size, struct error *why)
{
    static const struct {
        size_t at;
        const char *magic;
        enum input_kind kind;
        const char *what, *remedy;
    } known[] = {
        {0, "<?xml", INPUT_OTHER,
         "XML, such as the Visual Profiler's session file, which holds only settings",
         "name the database that 'nvprof -o' wrote"},
        {0, "<!DOCTYPE", INPUT_OTHER, "a web page", "if it was a download, fetch the raw file"},
        {0, "<html", INPUT_OTHER, "a web page", "if it was a download, fetch the raw file"},
        {0, "version https://git-lfs", INPUT_UNUSABLE, "a Git LFS pointer",
         "fetch the file with 'git lfs pull'"},
        {0, "PK\3\4", INPUT_OTHER, "a zip archive or a checkpoint",
         "if it holds traces, unpack it and name the folder"},
        {257, "ustar", INPUT_OTHER, "a tar archive", "unpack it and name the folder"},
        {0, "BZh", INPUT_UNUSABLE, "compressed with bzip2", "unpack it, or use gzip or zstd"},
        {1, "7zXZ", INPUT_UNUSABLE, "compressed with xz", "unpack it, or use gzip or zstd"},
        {0, "\x1f\x8b", INPUT_UNUSABLE, "compressed twice", "unpack it once"},
        {0, "\x89PNG", INPUT_OTHER, "a picture", NULL},
        {0, "%PDF", INPUT_OTHER, "a PDF document", NULL},
        {0, "\177ELF", INPUT_OTHER, "a program", "to trace it, run it under gpuagent"},
        {0, "\x80\4", INPUT_OTHER, "a Python pickle, such as a memory snapshot", NULL},
    };

    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (text_after(head + known[i].at, known[i].magic)) {
            not_a_trace(path, known[i].what, known[i].remedy, why);
            return known[i].kind;
        }
    }
    bool is_benchmark_log = strstr(head, "busbw") || strstr(head, "nThread");

    if (is_text(head, size))
        return not_a_trace(path, is_benchmark_log ? "a log of nccl-tests" : "text", NULL, why);
    if (*head == '\n')
        return error_set(why, INPUT_OTHER,
                         "%s is not a trace that can be read, but seems to be a protobuf; if it is "
                         "Perfetto's, export it as Chrome JSON with 'traceconv json'",
                         path);
    return not_a_trace(path, "binary data of an unknown kind", NULL, why);
}

static bool is_named_like_a_trace(const char *path)
{
    for (size_t i = 0; formats[i]; i++) {
        if (formats[i]->extension && strstr(path_last_part(path), formats[i]->extension))
            return true;
    }
    return false;
}

static enum input_kind detect_content(const char *path, const struct trace_format **format,
                                      struct error *why)
{
    static const char *const why_empty[] = {
        [DECOMPRESSOR_FINE] = "is empty; check that the profiler had finished writing it",
        [DECOMPRESSOR_CUT_SHORT] = "is cut short (truncated) before its first event; copy it again",
        [DECOMPRESSOR_DAMAGED] = "has damaged compressed data from its start; copy it again",
        [DECOMPRESSOR_UNREADABLE] = "cannot be read from its start; copy it again",
    };
    const struct trace_format *found = NULL;
    char head[HEAD_BYTES + 1] = {0};
    struct decompressor *bytes = NULL;
    size_t size = 0;

    if (decompressor_open(path, &bytes, why) < 0)
        return INPUT_UNUSABLE;
    for (size_t more = 1; more && HEAD_BYTES - size >= DECOMPRESSOR_MIN_READ; size += more)
        more = decompressor_read(bytes, head + size, HEAD_BYTES - size);
    enum decompressor_fault fault = decompressor_fault(bytes);
    const char *first = json_scan_past_space(head);
    bool is_blank = first == head + size;
    /* Not a log in which mpirun has put "[rank]<stdout>:" or the like before each line. */
    bool is_array = *first == '[' && !isalpha((unsigned char)first[1]) && !strstr(head, "]<std");

    decompressor_close(bytes);
    FIND_FORMAT(found, detect_head, head, size);
    if (found || text_after(head, "SQLite format 3"))
        return accept_as(found ? found : &any_database, format);
    if (*first == '{' || is_array || (is_blank && size > HEAD_BYTES / 2))
        return detect_json(path, format, why);
    if (text_after(head, "NVIDIA Tegra Profiler Report") ||
        (size && (text_ends_with(path, ".nsys-rep") || text_ends_with(path, ".qdrep"))))
        return refuse_nsys_report(path, why);
    enum input_kind kind = is_blank ? error_set(why, INPUT_OTHER, "%s %s", path, why_empty[fault])
                                    : refuse(path, head, size, why);

    return is_named_like_a_trace(path) ? INPUT_UNUSABLE : kind;
}

enum input_kind detect_format(const char *path, const struct trace_format **format,
                              struct error *why)
{
    const struct trace_format *found = NULL;
    struct stat status;

    if (stat(path, &status) < 0) {
        error_format_errno(why, "cannot read %s", path);
        return INPUT_UNUSABLE;
    }
    FIND_FORMAT(found, detect_path, path);
    if (found)
        return accept_as(found, format);
    if (!S_ISREG(status.st_mode))
        return error_set(why, INPUT_OTHER,
                         "%s is not a regular file; an input is read twice, so save it to one",
                         path);
    return detect_content(path, format, why);
}

bool detect_format_is_perfetto(const char *path)
{
    char head[2] = "";
    struct stat status;

    return (file_names_is_pftrace(path) || text_ends_with(path, ".perfetto-trace")) &&
           stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           file_read_text(path, head, sizeof(head)) == 0 && *head == '\n';
}
