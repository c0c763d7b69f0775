#include "collector/output/overwrite.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cli/progress.h"
#include "base/text.h"
#include "collector/output/output_files.h"
#include "merge/input/find_files.h"
#include "merge/read/store/store_reader.h"
#include "proto/tls/tls.h"

#define HEAD_BYTES 4096
#define COMPARED_BYTES (64 << 10)

#define REMEDY "; choose another name for --out"

/* What a file holds, from the least protected to the most. */
enum file_content {
    CONTENT_NONE,     /* no file, an empty one, a pipe or a device */
    CONTENT_TEXT,     /* text that is not a trace */
    CONTENT_UNKNOWN,  /* binary, damaged or unreadable, so it may be a trace */
    CONTENT_TIMELINE, /* ours */
    CONTENT_FOREIGN,  /* another tool's trace */
    CONTENT_SEGMENT,
};

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;

    return path && stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* The absolute path, with symbolic links resolved if it exists. */
static struct path resolved(const char *path)
{
    struct path real;
    return realpath(path, real.text) ? real : path_absolute(path);
}

static enum file_content classify(const char *path)
{
    char head[HEAD_BYTES];
    struct error ignored;
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return CONTENT_NONE;
    enum input_kind kind = detect_format(path, NULL, &ignored);

    if (kind == INPUT_STORE)
        return CONTENT_SEGMENT;
    if (kind == INPUT_TIMELINE)
        return CONTENT_TIMELINE;
    if (kind == INPUT_FOREIGN || detect_format_is_perfetto(path))
        return CONTENT_FOREIGN;
    if (file_read_text(path, head, sizeof(head)) < 0)
        return CONTENT_UNKNOWN;
    size_t size = MIN((size_t)status.st_size, sizeof(head) - 1);

    for (size_t i = 0; i < size; i++) {
        if ((unsigned char)head[i] < ' ' && (!head[i] || !strchr("\t\n\r\033", head[i])))
            return CONTENT_UNKNOWN;
    }
    char first = head[strspn(head, " \t\n\r")];
    bool is_damaged_json = kind == INPUT_UNUSABLE && (first == '{' || first == '[');

    return is_damaged_json ? CONTENT_UNKNOWN : CONTENT_TEXT;
}

/* A store that has no segment yet is recognised by its name and its lock file. */
static bool is_store(const char *folder)
{
    return store_detect(folder) || (text_ends_with(folder, ".store") && outputs_is_store(folder));
}

/* Refuses to write `path` if `folder`, which need not exist yet, is in a store or spool. */
static int check_outside_stores(const char *path, const char *folder, const char *option,
                                struct error *err)
{
    struct path existing = resolved(path_nearest_existing(folder).text);

    if (!is_store(existing.text))
        return 0;
    return error_set(err, -EEXIST,
                     "%s would be written into the store or spool %s; give %s a place outside it",
                     path, path_shortened(existing.text), option);
}

/* Whether `input` is `path`, or a file directly in the folder `path`. */
static bool is_at(const char *input, const char *path)
{
    return is_same_file(input, path) ||
           is_same_file(path_directory(resolved(input).text).text, path);
}

/* Whether reading `input` would read `path`. A folder stands for the files that it would supply. */
static bool reads(const char *input, const char *path)
{
    struct found_files files = {0};
    struct error ignored;
    bool is_read = is_at(input, path);

    if (!is_read)
        found_files_add(&files, input, &ignored);
    for (size_t i = 0; i < files.count && !is_read; i++)
        is_read = is_at(files.items[i].path, path);
    found_files_free(&files);
    return is_read;
}

static bool is_credential(const char *path)
{
    static const char *const variables[] = {CONTACT_TOKEN_FILE_VARIABLE, TLS_CA_VARIABLE,
                                            TLS_CERT_VARIABLE, TLS_KEY_VARIABLE};
    struct contact contact;

    for (size_t i = 0; i < ARRAY_LEN(variables); i++) {
        if (is_same_file(job_setting(variables[i]), path))
            return true;
    }
    return contact_read(path, &contact);
}

static int check_not_input(const char *path, const struct analysis_request *request,
                           struct error *err)
{
    if (is_credential(path))
        return error_set(err, -EEXIST, "%s holds a token, key or certificate" REMEDY, path);
    if (!request)
        return 0;
    bool is_input = is_same_file(request->input.hosts, path) ||
                    is_same_file(request->baseline, path) ||
                    (request->against && reads(request->against, path));

    for (size_t i = 0; i < request->input.count && !is_input; i++)
        is_input = reads(request->input.paths[i], path);
    return is_input ? error_set(err, -EEXIST, "%s is an input" REMEDY, path) : 0;
}

static int refuse(const char *path, enum file_content content, struct error *err)
{
    static const char *const descriptions[] = {
        [CONTENT_UNKNOWN] = "is not an earlier result, and may be a trace",
        [CONTENT_TIMELINE] = "is a timeline",
        [CONTENT_FOREIGN] = "is another tool's trace",
        [CONTENT_SEGMENT] = "is a segment of a store",
    };

    return error_set(err, -EEXIST, "%s %s" REMEDY, path_shortened(path), descriptions[content]);
}

static int check(const char *path, enum file_content most_allowed,
                 const struct analysis_request *request, struct error *err)
{
    int rc = check_outside_stores(path, path_directory(resolved(path).text).text, "--out", err);

    if (rc < 0 || (rc = file_check_writable(path, err)) < 0)
        return rc;
    enum file_content content = classify(path);

    if (content != CONTENT_NONE && content < CONTENT_FOREIGN)
        rc = check_not_input(path, request, err);
    return rc == 0 && content > most_allowed ? refuse(path, content, err) : rc;
}

static int make_way_for_result(const struct atomic_file *file, struct error *err)
{
    enum file_content content = classify(file->final.text);
    return content > CONTENT_TEXT ? refuse(file->final.text, content, err) : 0;
}

int overwrite_guard_result(const char *path, const struct analysis_request *request,
                           struct error *err)
{
    atomic_file_guard(path, make_way_for_result);
    return check(path, CONTENT_TEXT, request, err);
}

static bool have_same_bytes(const char *path, const char *other)
{
    int a = open(path, O_RDONLY | O_CLOEXEC), b = open(other, O_RDONLY | O_CLOEXEC);
    char ours[COMPARED_BYTES], theirs[COMPARED_BYTES];
    bool is_same = a >= 0 && b >= 0;
    ssize_t size = 1;

    for (int64_t offset = 0; is_same && size; offset += size) {
        size = file_read_at(a, ours, sizeof(ours), offset);
        is_same = size >= 0 && file_read_at(b, theirs, sizeof(theirs), offset) == size &&
                  !memcmp(ours, theirs, (size_t)size);
    }
    if (a >= 0)
        close(a);
    if (b >= 0)
        close(b);
    return is_same;
}

/* Keeps an earlier timeline even if it is of the same job. It may be of another run, or hold detail
 * that the store has lost since. */
static int make_way_for_timeline(const struct atomic_file *file, struct error *err)
{
    const char *path = file->final.text;
    enum file_content content = classify(path);

    if (content > CONTENT_TIMELINE)
        return refuse(path, content, err);
    if (content == CONTENT_NONE || have_same_bytes(path, file->temporary.text))
        return 0;
    progress_clear();
    return outputs_set_aside(path, false, err);
}

int overwrite_guard_timeline(const char *path, const struct analysis_request *request,
                             struct error *err)
{
    atomic_file_guard(path, make_way_for_timeline);
    return check(path, CONTENT_TIMELINE, request, err);
}

int overwrite_check_exports(const struct analysis_request *request, struct error *err)
{
    const struct exports *exports = &request->exports;
    struct path ranks = exports_ranks_folder(exports, request->timeline);
    int rc = exports_check(exports, request->timeline, err);

    if (rc == 0 && exports->logdir)
        rc = check_outside_stores(exports->logdir, exports->logdir, "--logdir", err);
    if (rc < 0 || !exports->split_ranks)
        return rc;
    rc = check_outside_stores(ranks.text, ranks.text, "--out", err);
    return rc == 0 && file_exists(ranks.text) ? check_not_input(ranks.text, request, err) : rc;
}
