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

/* The search for traces in skipped subfolders stops after this many directory entries. */
#define MAX_PEEKED_ENTRIES 200

/* Removes the files from `first` on for which `drops` is true, or all of them if it is NULL. */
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
    string_table_free(&files->unread);
}

/* `why` is NULL, or says why the path cannot be used. */
static int add_file(struct found_files *files, const char *path, const char *why, struct error *err)
{
    struct found_file file = {.path = strdup(path), .kind = INPUT_UNUSABLE};
    struct error refusal;

    if (!why && (file.kind = detect_format(path, &file.format, &refusal)) <= INPUT_UNUSABLE)
        why = refusal.message;
    if (file.path && (!why || (file.why = strdup(why))) && ARRAY_PUSH(*files, file))
        return 0;
    free(file.path);
    free(file.why);
    return error_no_memory(err);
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

/* Whether a file in a folder is skipped without a warning. That includes an Nsight Systems report
 * that has its SQLite export beside it. */
static bool is_skipped_silently(const struct found_file *file)
{
    const char *ending = strrchr(file->path, '.');

    return file->kind == INPUT_OTHER ||
           (file->kind == INPUT_UNUSABLE && ending && strcmp(ending, ".sqlite") != 0 &&
            file_exists(path_format("%.*s.sqlite", (int)(ending - file->path), file->path).text));
}

/* TensorFlow and JAX write each trace both as XSpace and as JSON. The JSON has only the first
 * million events, so it is skipped. */
static void skip_json_copies(struct found_files *files, size_t first)
{
    for (size_t i = first; i < files->count; i++) {
        const char *path = files->items[i].path;

        if (files->items[i].format != &xplane_format || !text_ends_with(path, XPLANE_EXTENSION))
            continue;
        int stem = (int)(strlen(path) - strlen(XPLANE_EXTENSION));
        struct path json = path_format("%.*s.trace.json.gz", stem, path);
        struct path for_perfetto =
            path_format("%.*sperfetto_trace.json.gz", (int)(path_last_part(path) - path), path);

        for (size_t j = first; j < files->count; j++) {
            if (!strcmp(files->items[j].path, json.text) ||
                !strcmp(files->items[j].path, for_perfetto.text))
                files->items[j].kind = INPUT_OTHER;
        }
    }
}

/* Counts the files from `first` on whose kind is `least` or later, except timelines. */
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

/* Searches a folder's tree for a trace, and adds the first to `unread`. Returns 1 if there is one.
 * Each entry that it looks at takes one from *allowance. */
static int find_unread(struct found_files *files, const char *folder, int depth, int *allowance,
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
            rc = depth < MAX_FOLDER_DEPTH ? find_unread(files, path.text, depth + 1, allowance, err)
                                          : 0;
        } else if (detect_format(path.text, NULL, &why) == INPUT_FOREIGN) {
            string_table_add_string(&files->unread, path.text);
            rc = files->unread.text.failed ? error_no_memory(err) : 1;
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
        return depth ? add_file(files, folder, err->message, err) : rc;
    }
    /* The first pass adds the folder's files. If none is an input, the second adds its
     * subfolders. */
    for (int pass = 0; pass < 2 && !count_from(files, first, INPUT_STORE); pass++) {
        for (int i = 0; i < count && rc == 0; i++) {
            struct path path = path_format("%s%s%s", folder, slash, entries[i]->d_name);

            if (!pass && !is_folder(path.text))
                rc = add_file(files, path.text, NULL, err);
            else if (pass && depth < MAX_FOLDER_DEPTH && is_folder(path.text))
                rc = add_folder(files, path.text, depth + 1, err);
        }
        has_own_traces = !pass && count_from(files, first, INPUT_FOREIGN);
    }
    for (int i = 0; i < count && has_own_traces && rc >= 0; i++) {
        struct path path = path_format("%s%s%s", folder, slash, entries[i]->d_name);

        if (is_folder(path.text))
            rc = find_unread(files, path.text, depth + 1, &allowance, err);
    }
    files->search_was_cut |= allowance < 0;
    free_entries(entries, count);
    skip_json_copies(files, first);
    drop_from(files, first, is_skipped_silently);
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
        return add_file(files, path, NULL, err);
    int rc = add_folder(files, path, 0, err);

    if (rc == 0 && files->count == first)
        return error_set(err, -ENOENT,
                         "%s holds no trace, store, spool or timeline; name one of its files to "
                         "see why that is skipped",
                         path);
    return rc;
}

const char *found_files_unread(const struct found_files *files)
{
    for (size_t id = 1; id <= files->unread.offsets.count; id++) {
        struct path wanted = path_absolute(string_table_get(&files->unread, id));
        size_t at = 0;

        while (at < files->count &&
               strcmp(path_absolute(files->items[at].path).text, wanted.text) != 0)
            at++;
        if (at == files->count)
            return string_table_get(&files->unread, id);
    }
    return NULL;
}
