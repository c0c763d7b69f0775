#include "store/trim.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/batch_files.h"
#include "store/condense.h"
#include "store/thin.h"

#define DRAFT_DIRECTORY ".trim"

/* A segment that is being written in another's place. */
struct rewriting {
    struct path directory;
    struct segment_writer *writer;
    struct buffer bytes;
};

static int write_batch(void *context, const Ct__Batch *batch, struct error *err)
{
    struct rewriting *rewriting = context;

    if (!message_pack(batch, &rewriting->bytes))
        return error_no_memory(err);
    return segment_writer_append(rewriting->writer, &rewriting->bytes, NULL, err);
}

static int start_rewriting(struct rewriting *rewriting, const char *directory, struct error *err)
{
    *rewriting = (struct rewriting){.directory = path_format("%s/" DRAFT_DIRECTORY, directory)};
    file_remove_directory(rewriting->directory.text);
    if (mkdir(rewriting->directory.text, 0700) < 0)
        return error_system(err, "cannot create %s", rewriting->directory.text);
    return segment_writer_open(rewriting->directory.text, INT64_MAX, true, &rewriting->writer, err);
}

/* With `rc` 0, what was written replaces `path`. If that is nothing, `path` held only damage. */
static int finish_rewriting(struct rewriting *rewriting, const char *path, int rc,
                            struct error *err)
{
    struct path draft = segment_path(rewriting->directory.text, 1);

    if (rc == 0)
        rc = segment_writer_sync(rewriting->writer, err);
    segment_writer_close(rewriting->writer);
    if (rc == 0 && (file_exists(draft.text) ? rename(draft.text, path) : unlink(path)) < 0)
        rc = error_system(err, "cannot replace %s", path);
    if (rc == 0)
        file_sync_parent(path);
    file_remove_directory(rewriting->directory.text);
    buffer_free(&rewriting->bytes);
    return rc;
}

void trim_remove_draft(const char *directory)
{
    file_remove_directory(path_format("%s/" DRAFT_DIRECTORY, directory).text);
}

void store_remove(const char *directory)
{
    trim_remove_draft(directory);
    file_remove_directory(directory);
}

int trim_thin(const char *directory, uint32_t file, Ct__GapCause cause, struct error *err)
{
    struct path path = segment_path(directory, file);
    struct batch_files files = {0};
    struct rewriting rewriting;
    int rc = start_rewriting(&rewriting, directory, err);

    if (rc == 0)
        rc = batch_files_add(&files, path.text, err);
    if (rc == 0)
        rc = thin_batches(&files, cause, write_batch, &rewriting, err);
    batch_files_free(&files);
    return finish_rewriting(&rewriting, path.text, rc, err);
}

/* Readers pass over what the first stands for, so a crash may leave the second behind. */
static int condense(const char *directory, uint32_t first, uint32_t second, struct error *err)
{
    struct path kept = segment_path(directory, first), gone = segment_path(directory, second);
    struct batch_files files = {0};
    struct rewriting rewriting;
    int rc = start_rewriting(&rewriting, directory, err);

    if (rc == 0)
        rc = batch_files_add(&files, kept.text, err);
    if (rc == 0)
        rc = batch_files_add(&files, gone.text, err);
    if (rc == 0)
        rc = condense_batches(&files, write_batch, &rewriting, err);
    batch_files_free(&files);
    rc = finish_rewriting(&rewriting, kept.text, rc, err);
    if (rc == 0 && unlink(gone.text) < 0)
        rc = error_system(err, "cannot remove %s", gone.text);
    return rc;
}

static int64_t size_of(const char *directory, uint32_t file)
{
    struct stat status;
    return stat(segment_path(directory, file).text, &status) == 0 ? status.st_size : 0;
}

static int refuse_detail(void *context, const Ct__Batch *batch, struct error *err)
{
    (void)context;
    return batch->is_thinned ? 0 : error_set(err, -EEXIST, "it has detail");
}

/* A spool may have thinned its first batches, so the first alone does not tell. */
static bool is_thinned(const char *directory, uint32_t file)
{
    struct batch_files files = {0};
    struct error ignored;
    bool thinned = batch_files_add(&files, segment_path(directory, file).text, &ignored) == 0 &&
                   batch_files_scan(&files, refuse_detail, NULL, &ignored) == 0;

    batch_files_free(&files);
    return thinned;
}

struct trimming {
    const char *directory;
    uint32_t *files;
    size_t closed;  /* all but the last */
    size_t second;  /* those between the first and this have been condensed into the first */
    size_t thinned; /* so many have no detail */
    int64_t bytes, thinned_bytes;
};

static int64_t bytes_of(const struct trimming *t, size_t i)
{
    return size_of(t->directory, t->files[i]);
}

static int thin_next(struct trimming *t, struct error *err)
{
    size_t i = t->thinned++;
    int64_t before = bytes_of(t, i);
    int rc = is_thinned(t->directory, t->files[i])
                 ? 0
                 : trim_thin(t->directory, t->files[i], CT__GAP_CAUSE__GAP_STORE_FULL, err);

    t->bytes += bytes_of(t, i) - before;
    t->thinned_bytes += bytes_of(t, i);
    return rc;
}

static int condense_next(struct trimming *t, struct error *err)
{
    size_t i = t->second++;
    int64_t before = bytes_of(t, 0) + bytes_of(t, i);
    int rc = 0;

    if (bytes_of(t, 0) && bytes_of(t, i))
        rc = condense(t->directory, t->files[0], t->files[i], err);
    else if (bytes_of(t, i))
        t->files[0] = t->files[i];
    int64_t change = (rc < 0 ? before : bytes_of(t, 0)) - before;

    t->bytes += change;
    t->thinned_bytes += change;
    return rc;
}

int store_trim(const char *directory, int64_t cap_bytes, struct error *err)
{
    struct trimming t = {.directory = directory, .second = 1};
    size_t count = 0;
    int rc = segment_list(directory, &t.files, &count, err);

    t.closed = count ? count - 1 : 0;
    for (size_t i = 0; i < count; i++)
        t.bytes += bytes_of(&t, i);
    while (rc == 0 && t.bytes > cap_bytes - cap_bytes / 10) {
        /* Old summaries get half the room at most, so that the latest events keep their detail. */
        if (t.second < t.thinned && (t.thinned_bytes > cap_bytes / 2 || t.thinned == t.closed))
            rc = condense_next(&t, err);
        else if (t.thinned < t.closed)
            rc = thin_next(&t, err);
        else
            break;
    }
    free(t.files);
    return rc;
}
