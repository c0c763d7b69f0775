#include "merge/read/input.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

/* In a folder that holds several formats the first wins: a timeline is made from its store. */
static const struct reader *const readers[] = {&store_reader, &timeline_reader};

struct selection {
    const struct reader *reader;
    ARRAY(char *) paths;
};

static int select_path(struct selection *selection, const struct reader *reader, const char *path,
                       struct error *err)
{
    if (selection->reader && selection->reader != reader)
        return error_set(err, -EINVAL,
                         "%s and %s are a timeline and a store or spool, which cannot be "
                         "mixed; name the timeline's store (NAME.store) in its place",
                         selection->paths.items[0], path);
    char *copy = strdup(path);

    selection->reader = reader;
    if (copy && ARRAY_PUSH(selection->paths, copy))
        return 0;
    free(copy);
    return error_no_memory(err);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int select_in_folder(struct selection *selection, const char *folder, struct error *err)
{
    size_t before = selection->paths.count;
    struct dirent **entries;
    int count = scandir(folder, &entries, is_visible, alphasort), rc = 0;

    if (count < 0)
        return error_system(err, "cannot read %s", folder);
    for (size_t r = 0; r < ARRAY_LEN(readers) && selection->paths.count == before; r++) {
        for (int i = 0; i < count && rc == 0; i++) {
            struct path path = path_format("%s/%s", folder, entries[i]->d_name);

            if (readers[r]->detect(path.text))
                rc = select_path(selection, readers[r], path.text, err);
        }
    }
    while (count)
        free(entries[--count]);
    free(entries);
    if (rc == 0 && selection->paths.count == before)
        return error_set(err, -ENOENT,
                         "%s holds no store, spool or timeline; name one that gpuagent or "
                         "the collector wrote",
                         folder);
    return rc;
}

static int select_input(struct selection *selection, const char *path, struct error *err)
{
    struct stat status;

    if (stat(path, &status) < 0 || access(path, R_OK) < 0)
        return error_system(err, "cannot read %s", path);
    for (size_t r = 0; r < ARRAY_LEN(readers); r++) {
        if (readers[r]->detect(path))
            return select_path(selection, readers[r], path, err);
    }
    if (S_ISDIR(status.st_mode))
        return select_in_folder(selection, path, err);
    if (!S_ISREG(status.st_mode))
        return error_set(err, -EINVAL,
                         "%s is not a regular file; an input is read twice, so save it "
                         "to one",
                         path);
    return error_set(err, -EINVAL,
                     "%s is %s; name a timeline, store or spool that clustertrace wrote", path,
                     status.st_size ? "not a trace" : "empty");
}

int input_open(struct input *input, const struct input_request *request, struct trace *trace,
               struct error *err)
{
    struct selection selection = {0};
    int rc = 0;

    for (size_t i = 0; i < request->count && rc == 0; i++)
        rc = select_input(&selection, request->paths[i], err);
    *input = (struct input){.reader = selection.reader};
    if (rc == 0 && !selection.reader)
        rc = error_set(err, -EINVAL, "there is no input");
    if (rc == 0)
        rc = input->reader->open(
            &(struct input_request){selection.paths.items, selection.paths.count, request->attempt},
            trace, &input->state, err);
    for (size_t i = 0; i < selection.paths.count; i++)
        free(selection.paths.items[i]);
    free(selection.paths.items);
    return rc < 0 ? rc : trace_check(trace, err);
}

void input_close(struct input *input)
{
    if (input->state)
        input->reader->close(input->state);
    *input = (struct input){0};
}
