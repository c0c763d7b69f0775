#include "merge/input/detect_format.h"

#include <ctype.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/codec/xplane_fields.h"
#include "merge/read/store/store_reader.h"
#include "merge/write/timeline.h"
#include "store/file_names.h"

#define HEAD_BYTES 4096

/* A dialect shows within this many entries. */
#define SNIFFED_ENTRIES 5000

#define READABLE                                                                               \
    "name a trace of PyTorch, TensorFlow, PaddlePaddle or Horovod, a SQLite export of Nsight " \
    "Systems or nvprof, or clustertrace's own timeline or store"

struct sniffing {
    const struct chrome_dialect *dialect;
    bool is_timeline, has_entries;
    int64_t entries;
};

static int sniff_key(void *context, const char *key, struct json *json, struct error *err)
{
    struct sniffing *sniffing = context;

    sniffing->is_timeline = !strcmp(key, "clustertrace") || !strcmp(key, TIMELINE_RANK_KEY);
    if (!strcmp(key, "span_indx") || !strcmp(key, "ExtraInfo"))
        sniffing->dialect = &chrome_paddle_profiler;
    else if (!strcmp(key, "schemaVersion"))
        sniffing->dialect = json_peek(json) == '"' ? &chrome_paddle_profiler : &chrome_kineto;
    else if (!strcmp(key, "distributedInfo") || !strcmp(key, "deviceProperties"))
        sniffing->dialect = &chrome_kineto;
    return sniffing->is_timeline || sniffing->dialect ? CHROME_STOP
                                                      : chrome_skip_key(context, key, json, err);
}

static const struct chrome_dialect *by_process_name(const char *name)
{
    if (strstr(name, ":cpu:block:") || text_ends_with(name, ":cuda_api") ||
        text_after(name, "memory usage on "))
        return &chrome_paddle_timeline;
    if (*name == '/' && (text_ends_with(name, " Compute") || text_ends_with(name, " Tensors")))
        return &chrome_tensorflow1;
    return strstr(name, "/host:CPU") || strstr(name, "/device:GPU:") ? &chrome_tensorflow2 : NULL;
}

static const struct chrome_dialect *by_category(const struct chrome_entry *entry)
{
    static const char *const kineto[] = {"cpu_op",          "kernel",       "user_annotation",
                                         "python_function", "cuda_runtime", "Operator",
                                         "Kernel",          "Runtime"};

    if (json_member(entry->args, "start_time") && json_member(entry->args, "end_time") &&
        entry->name && entry->name->size && entry->name->text[entry->name->size - 1] == ']')
        return &chrome_paddle_profiler;
    for (size_t i = 0; i < ARRAY_LEN(kineto); i++) {
        if (json_text_is(entry->cat, kineto[i]))
            return &chrome_kineto;
    }
    return NULL;
}

static int sniff_entry(void *context, const struct chrome_entry *entry, struct error *err)
{
    struct sniffing *sniffing = context;
    struct buffer name = {0};

    (void)err;
    sniffing->has_entries |= entry->phase;
    if (entry->phase == 'M' && json_text_is(entry->name, "process_name")) {
        json_add_text(&name, json_member(entry->args, "name"));
        sniffing->dialect = by_process_name(buffer_string(&name));
    } else {
        json_add_text(&name, entry->name);
        sniffing->dialect =
            text_after(buffer_string(&name), "NEGOTIATE_") ? &chrome_horovod : by_category(entry);
    }
    buffer_free(&name);
    /* These two say too little in their events, and their names may have been sorted to the end. */
    sniffing->entries += entry->phase != 'M' && entry->cat && !json_text_is(entry->cat, "Op");
    return sniffing->dialect || sniffing->entries >= SNIFFED_ENTRIES ? CHROME_STOP : 0;
}

static enum input_kind sniff_json(const char *path, const struct chrome_dialect **dialect,
                                  struct error *why)
{
    struct sniffing sniffing = {0};
    struct damage damage = {0};
    struct chrome_visitor visitor = {&sniffing, &damage, sniff_key, .on_entry = sniff_entry};
    struct json json;
    int rc = json_open(&json, path, why);

    if (rc == 0)
        rc = chrome_walk(&json, path, &visitor, why);
    json_close(&json);
    *dialect = sniffing.dialect ? sniffing.dialect : &chrome_plain;
    if (rc < 0)
        return INPUT_UNUSABLE;
    if (sniffing.is_timeline)
        return INPUT_TIMELINE;
    if (sniffing.dialect || sniffing.has_entries)
        return INPUT_CHROME;
    if (visitor.has_events && visitor.is_object && !damage_explain(&damage))
        return error_set(why, INPUT_UNUSABLE,
                         "%s holds no events; check that the profiler was active for some steps",
                         path);
    if (damage_explain(&damage) && (visitor.is_object || !damage.causes[DAMAGE_SYNTAX].count))
        return error_set(why, INPUT_UNUSABLE,
                         "%s holds no events, since %s; copy it again from where it was written",
                         path, damage_explain(&damage));
    return error_set(why, INPUT_OTHER, "%s is not a trace, but %s without traceEvents; " READABLE,
                     path, damage_explain(&damage) ? "text" : "JSON");
}

static enum input_kind refuse_report(const char *path, struct error *why)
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

static enum input_kind refuse(const char *path, const char *head, size_t size, struct error *why)
{
    static const struct {
        size_t at;
        const char *magic;
        enum input_kind kind;
        const char *what;
    } known[] = {
        {0, "<?xml", INPUT_OTHER,
         "XML, such as the Visual Profiler's session file, which holds only settings; name the "
         "database that 'nvprof -o' wrote"},
        {0, "<!DOCTYPE", INPUT_OTHER,
         "a web page; if it was a download, fetch the raw file instead"},
        {0, "<html", INPUT_OTHER, "a web page; if it was a download, fetch the raw file instead"},
        {0, "version https://git-lfs", INPUT_UNUSABLE,
         "a Git LFS pointer; fetch the file with 'git lfs pull'"},
        {0, "PK\3\4", INPUT_OTHER,
         "a zip archive or a checkpoint; if it holds traces, unpack it and name the folder"},
        {257, "ustar", INPUT_OTHER, "a tar archive; unpack it and name the folder"},
        {0, "BZh", INPUT_UNUSABLE, "compressed with bzip2; unpack it, or use gzip or zstd"},
        {1, "7zXZ", INPUT_UNUSABLE, "compressed with xz; unpack it, or use gzip or zstd"},
        {0, "\x1f\x8b", INPUT_UNUSABLE, "compressed twice; unpack it once"},
        {0, "\x89PNG", INPUT_OTHER, "a picture; " READABLE},
        {0, "%PDF", INPUT_OTHER, "a PDF document; " READABLE},
        {0, "\177ELF", INPUT_OTHER, "a program; to trace it, run it under gpuagent"},
        {0, "\x80\4", INPUT_OTHER, "a Python pickle, such as a memory snapshot; " READABLE},
    };

    for (size_t i = 0; i < ARRAY_LEN(known); i++) {
        if (text_after(head + known[i].at, known[i].magic))
            return error_set(why, known[i].kind, "%s is not a trace, but %s", path, known[i].what);
    }
    if (is_text(head, size))
        return error_set(why, INPUT_OTHER, "%s is not a trace, but %s; " READABLE, path,
                         strstr(head, "busbw") || strstr(head, "nThread") ? "a log of nccl-tests"
                                                                          : "text");
    if (*head == '\n')
        return error_set(why, INPUT_OTHER,
                         "%s is not a trace that can be read, but seems to be a protobuf; if it is "
                         "Perfetto's, export it as Chrome JSON with 'traceconv json'",
                         path);
    return error_set(why, INPUT_OTHER,
                     "%s is not a trace, but binary data of an unknown kind; " READABLE, path);
}

/* One that is named like a trace should not be passed over in silence. */
static bool has_name_of_trace(const char *path)
{
    const char *name = path_last_part(path);
    return strstr(name, ".json") || strstr(name, ".sqlite") || strstr(name, ".nvvp") ||
           strstr(name, XPLANE_EXTENSION);
}

static enum input_kind sniff_content(const char *path, const struct chrome_dialect **dialect,
                                     struct error *why)
{
    char head[HEAD_BYTES + 1] = {0};
    struct decompressor *bytes = NULL;
    size_t size = 0;

    if (decompressor_open(path, &bytes, why) < 0)
        return INPUT_UNUSABLE;
    for (size_t more = 1; more && HEAD_BYTES - size >= DECOMPRESSOR_MIN_READ; size += more)
        more = decompressor_read(bytes, head + size, HEAD_BYTES - size);
    enum decompressor_fault fault = decompressor_fault(bytes);
    const char *first = json_scan_past_space(head);

    decompressor_close(bytes);
    if (text_after(head, "SQLite format 3"))
        return INPUT_DATABASE;
    /* mpirun can start each line of a log with a rank in brackets. */
    if (*first == '{' ||
        (*first == '[' && !isalpha((unsigned char)first[1]) && !strstr(head, "]<std")) ||
        (first == head + size && size > HEAD_BYTES / 2))
        return sniff_json(path, dialect, why);
    if (text_after(head, "NVIDIA Tegra Profiler Report") ||
        (size && (text_ends_with(path, ".nsys-rep") || text_ends_with(path, ".qdrep"))))
        return refuse_report(path, why);
    enum input_kind kind =
        first == head + size
            ? error_set(why, INPUT_OTHER, "%s %s", path,
                        fault == DECOMPRESSOR_CUT_SHORT
                            ? "is cut short (truncated) before its first event; copy it again"
                        : fault ? "has damaged compressed data from its start; copy it again"
                                : "is empty; check that the profiler had finished writing it")
            : refuse(path, head, size, why);

    return has_name_of_trace(path) ? INPUT_UNUSABLE : kind;
}

enum input_kind sniff(const char *path, const struct chrome_dialect **dialect, struct error *why)
{
    struct stat status;

    if (stat(path, &status) < 0) {
        error_format_errno(why, "cannot read %s", path);
        return INPUT_UNUSABLE;
    }
    if (store_detect(path))
        return INPUT_STORE;
    if (!S_ISREG(status.st_mode))
        return error_set(why, INPUT_OTHER,
                         "%s is not a regular file; an input is read twice, so save it to one",
                         path);
    enum binary_format format = to_json_detect(path);

    *dialect = &chrome_xplane;
    if (format)
        return format == BINARY_XPLANE ? INPUT_CHROME : INPUT_TIMELINE;
    return sniff_content(path, dialect, why);
}

bool detect_format_is_perfetto(const char *path)
{
    char head[2] = "";
    struct stat status;

    return (file_names_is_pftrace(path) || text_ends_with(path, ".perfetto-trace")) &&
           stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           file_read_text(path, head, sizeof(head)) == 0 && *head == '\n';
}
