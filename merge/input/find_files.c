#include "merge/input/find_files.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/codec/xplane_fields.h"
#include "merge/read/store/store_reader.h"

/* TensorBoard keeps a trace in LOGDIR/RUN/plugins/profile/TIME. */
#define MAX_FOLDER_DEPTH 5

/* The search for traces that were passed over ends after this many entries of a folder's tree. */
#define MAX_PEEKED_ENTRIES 200

static void drop_from(struct found_files *files, size_t first,
                      bool (*drops)(const struct found_file *))
{
    size_t kept = first;

    for (size_t i = first; i < files->count; i++) {
        if (drops && !drops(&files->items[i])) {
            files->items[kept++] = files->items[i];
            continue;
        }
        free(files->items[i].path);
        free(files->items[i].why);
    }
    files->count = kept;
}

void found_files_free(struct found_files *files)
{
    drop_from(files, 0, NULL);
    free(files->items);
    for (size_t i = 0; i < files->unread.count; i++)
        free(files->unread.items[i]);
    free(files->unread.items);
}

static int add_found(struct found_files *files, const char *path, enum input_kind kind,
                     const struct trace_format *format, const char *why, struct error *err)
{
    struct found_file file = {.path = strdup(path), .kind = kind, .format = format};

    if (file.kind <= INPUT_UNUSABLE)
        file.why = strdup(why);
    if (file.path && (file.why || file.kind > INPUT_UNUSABLE) && ARRAY_PUSH(*files, file))
        return 0;
    free(file.path);
    free(file.why);
    return error_no_memory(err);
}

static int add_file(struct found_files *files, const char *path, struct error *err)
{
    const struct trace_format *format = NULL;
    struct error why;
    enum input_kind kind = detect_format(path, &format, &why);

    return add_found(files, path, kind, format, why.message, err);
}

static bool is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) && !store_detect(path);
}

static bool is_timeline(const struct found_file *file)
{
    return file->kind == INPUT_TIMELINE;
}

/* A report of Nsight Systems usually lies beside its export. */
static bool needs_no_word(const struct found_file *file)
{
    const char *ending = strrchr(file->path, '.');

    return file->kind == INPUT_OTHER ||
           (file->kind == INPUT_UNUSABLE && ending && strcmp(ending, ".sqlite") != 0 &&
            file_exists(path_format("%.*s.sqlite", (int)(ending - file->path), file->path).text));
}

/* TensorFlow and JAX write a trace twice, and the JSON has only its first million events. */
static void pass_over_twins(struct found_files *files, size_t first)
{
    for (size_t i = first; i < files->count; i++) {
        const char *path = files->items[i].path;

        if (files->items[i].format != &xplane_format || !text_ends_with(path, XPLANE_EXTENSION))
            continue;
        int stem = (int)(strlen(path) - strlen(XPLANE_EXTENSION));
        struct path twin = path_format("%.*s.trace.json.gz", stem, path);
        struct path for_perfetto =
            path_format("%.*sperfetto_trace.json.gz", (int)(path_last_part(path) - path), path);

        for (size_t j = first; j < files->count; j++) {
            if (!strcmp(files->items[j].path, twin.text) ||
                !strcmp(files->items[j].path, for_perfetto.text))
                files->items[j].kind = INPUT_OTHER;
        }
    }
}

static size_t count_from(const struct found_files *files, size_t first, enum input_kind least)
{
    size_t count = 0;

    for (size_t i = first; i < files->count; i++)
        count += files->items[i].kind >= least && files->items[i].kind != INPUT_TIMELINE;
    return count;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void free_entries(struct dirent **entries, int count)
{
    while (count)
        free(entries[--count]);
    free(entries);
}

/* Adds the first trace in a folder's tree to `unread`. Returns 1 if there is one. */
static int peek(struct found_files *files, const char *folder, int depth, int *allowance,
                struct error *err)
{
    struct dirent **entries;
    int count = *allowance >= 0 ? scandir(folder, &entries, is_visible, versionsort) : -1, rc = 0;

    if (count < 0)
        return 0;
    for (int i = 0; i < count && rc == 0 && (*allowance)-- > 0; i++) {
        struct path path = path_format("%s/%s", folder, entries[i]->d_name);
        struct error why;

        if (is_folder(path.text)) {
            rc = depth < MAX_FOLDER_DEPTH ? peek(files, path.text, depth + 1, allowance, err) : 0;
        } else if (detect_format(path.text, NULL, &why) == INPUT_CHROME) {
            char *copy = strdup(path.text);

            rc = copy && ARRAY_PUSH(files->unread, copy) ? 1 : error_no_memory(err);
            if (rc < 0)
                free(copy);
        }
    }
    free_entries(entries, count);
    return rc;
}

static int add_folder(struct found_files *files, const char *folder, int depth, struct error *err)
{
    const char *slash = text_ends_with(folder, "/") ? "" : "/";
    size_t first = files->count;
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, versionsort), rc = 0;
    int allowance = MAX_PEEKED_ENTRIES;
    bool has_own_traces = false;

    if (count < 0) {
        rc = error_system(err, "cannot read %s", folder);
        return depth ? add_found(files, folder, INPUT_UNUSABLE, NULL, err->message, err) : rc;
    }
    for (int pass = 0; pass < 2 && !count_from(files, first, INPUT_STORE); pass++) {
        for (int i = 0; i < count && rc == 0; i++) {
            struct path path = path_format("%s%s%s", folder, slash, entries[i]->d_name);

            if (!pass && !is_folder(path.text))
                rc = add_file(files, path.text, err);
            else if (pass && depth < MAX_FOLDER_DEPTH && is_folder(path.text))
                rc = add_folder(files, path.text, depth + 1, err);
        }
        has_own_traces = !pass && count_from(files, first, INPUT_CHROME);
    }
    for (int i = 0; i < count && has_own_traces && rc >= 0; i++) {
        struct path path = path_format("%s%s%s", folder, slash, entries[i]->d_name);

        if (is_folder(path.text))
            rc = peek(files, path.text, depth + 1, &allowance, err);
    }
    files->search_was_cut |= allowance < 0;
    free_entries(entries, count);
    pass_over_twins(files, first);
    drop_from(files, first, needs_no_word);
    if (count_from(files, first, INPUT_STORE))
        drop_from(files, first, is_timeline);
    return MIN(rc, 0);
}

int found_files_add(struct found_files *files, const char *path, struct error *err)
{
    size_t first = files->count;

    if (access(path, R_OK) < 0)
        return error_system(err, "cannot read %s", path);
    if (!is_folder(path))
        return add_file(files, path, err);
    int rc = add_folder(files, path, 0, err);

    if (rc == 0 && files->count == first)
        return error_set(err, -ENOENT,
                         "%s holds no trace, store, spool or timeline; name a file of it to learn "
                         "what that seems to be",
                         path);
    return rc;
}

const char *found_files_unread(const struct found_files *files)
{
    for (size_t i = 0; i < files->unread.count; i++) {
        struct path wanted = path_absolute(files->unread.items[i]);
        size_t at = 0;

        while (at < files->count &&
               strcmp(path_absolute(files->items[at].path).text, wanted.text) != 0)
            at++;
        if (at == files->count)
            return files->unread.items[i];
    }
    return NULL;
}
