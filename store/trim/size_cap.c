#include "store/trim/size_cap.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/trim/compact.h"
#include "store/trim/drop_detail.h"

#define TEMPORARY_DIRECTORY ".trim"

/* The first segment is rewritten at every compaction. So final step summaries move out of it, into
 * a file of their own, once they take 1/64 of the cap. */
#define STEP_FILES_IN_CAP 64
#define MIN_STEP_FILE_BYTES (INT64_C(32) << 10)
#define MAX_STEP_FILE_BYTES (INT64_C(32) << 20)

/* A segment that is being written to replace another. */
struct rewriting {
    struct path directory;
    struct batch_reader inputs;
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

/* Opens segment `input` for reading, and an empty one for writing. */
static int start_rewriting(struct rewriting *rewriting, const char *directory, uint32_t input,
                           struct error *err)
{
    *rewriting = (struct rewriting){.directory = path_format("%s/" TEMPORARY_DIRECTORY, directory)};
    file_remove_directory(rewriting->directory.text);
    if (mkdir(rewriting->directory.text, 0700) < 0)
        return error_system(err, "cannot create %s", rewriting->directory.text);
    int rc =
        segment_writer_open(rewriting->directory.text, INT64_MAX, true, &rewriting->writer, err);
    return rc < 0 ? rc
                  : batch_reader_add(&rewriting->inputs, segment_path(directory, input).text, err);
}

/* If `rc` is 0, replaces `path` with what was written. If nothing was, `path` held only damage, and
 * is removed. */
static int finish_rewriting(struct rewriting *rewriting, const char *path, int rc,
                            struct error *err)
{
    struct path written = segment_path(rewriting->directory.text, 1);

    batch_reader_free(&rewriting->inputs);
    if (rc == 0)
        rc = segment_writer_sync(rewriting->writer, err);
    segment_writer_close(rewriting->writer);
    if (rc == 0 && (file_exists(written.text) ? rename(written.text, path) : unlink(path)) < 0)
        rc = error_system(err, "cannot replace %s", path);
    if (rc == 0)
        file_sync_parent(path);
    file_remove_directory(rewriting->directory.text);
    buffer_free(&rewriting->bytes);
    return rc;
}

void size_cap_remove_temporary(const char *directory)
{
    file_remove_directory(path_format("%s/" TEMPORARY_DIRECTORY, directory).text);
}

void size_cap_remove_store(const char *directory)
{
    size_cap_remove_temporary(directory);
    file_remove_directory(directory);
}

static int thin(const char *directory, uint32_t file, Ct__GapCause cause,
                enum drop_detail_depth depth, struct error *err)
{
    struct rewriting rewriting;
    int rc = start_rewriting(&rewriting, directory, file, err);

    if (rc == 0)
        rc = drop_detail_batches(&rewriting.inputs, cause, depth, write_batch, &rewriting, err);
    return finish_rewriting(&rewriting, segment_path(directory, file).text, rc, err);
}

int size_cap_thin(const char *directory, uint32_t file, Ct__GapCause cause, struct error *err)
{
    return thin(directory, file, cause, DROP_DETAIL_ONLY, err);
}

int size_cap_thin_to_steps(const char *directory, uint32_t file, Ct__GapCause cause,
                           struct error *err)
{
    return thin(directory, file, cause, DROP_DETAIL_TO_STEPS, err);
}

/* Compacts two segments into the first. A crash before the second is removed is harmless, since
 * readers skip the batches that a compacted one replaces. */
static int compact(const char *directory, uint32_t first, uint32_t second, bool keeps_final,
                   struct error *err)
{
    struct path kept = segment_path(directory, first), gone = segment_path(directory, second);
    struct rewriting rewriting;
    int rc = start_rewriting(&rewriting, directory, first, err);

    if (rc == 0)
        rc = batch_reader_add(&rewriting.inputs, gone.text, err);
    if (rc == 0)
        rc = compact_batches(&rewriting.inputs, keeps_final, write_batch, &rewriting, err);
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

static int scan_segment(const char *directory, uint32_t file, batch_visitor *visit, void *context,
                        struct error *err)
{
    struct batch_reader files = {0};
    int rc = batch_reader_add(&files, segment_path(directory, file).text, err);

    if (rc == 0)
        rc = batch_reader_scan(&files, visit, context, err);
    batch_reader_free(&files);
    return rc;
}

/* Returns an error to stop the scan as soon as the answer is known. */
static int look_for_detail(void *context, const Ct__Batch *batch, struct error *err)
{
    (void)context;
    if (batch->is_in_thinned_segment)
        return error_set(err, -EALREADY, "it has been thinned");
    return batch->is_thinned ? 0 : error_set(err, -EEXIST, "it has detail");
}

/* The first batch alone does not always tell, since a spool may already have thinned some
 * batches. */
static bool is_thinned(const char *directory, uint32_t file)
{
    struct error ignored;
    int rc = scan_segment(directory, file, look_for_detail, NULL, &ignored);

    return rc == 0 || rc == -EALREADY;
}

static int stop_at_first(void *context, const Ct__Batch *batch, struct error *err)
{
    *(bool *)context = batch->origin == CT__ORIGIN__ORIGIN_STEPS;
    return error_set(err, -ECANCELED, "the first batch is enough");
}

static bool is_step_file(const char *directory, uint32_t file)
{
    struct error ignored;
    bool has_steps = false;

    scan_segment(directory, file, stop_at_first, &has_steps, &ignored);
    return has_steps;
}

static int measure_final(void *context, const Ct__Batch *batch, struct error *err)
{
    (void)err;
    if (batch->origin == CT__ORIGIN__ORIGIN_STEPS)
        *(int64_t *)context += (int64_t)ct__batch__get_packed_size(batch);
    return 0;
}

static int write_if_final(void *context, const Ct__Batch *batch, struct error *err)
{
    return batch->origin == CT__ORIGIN__ORIGIN_STEPS ? write_batch(context, batch, err) : 0;
}

/* Copies the final step summaries. A crash may leave them in both files, but readers take each
 * batch only once. */
static int copy_final(const char *directory, uint32_t from, uint32_t to, struct error *err)
{
    struct rewriting rewriting;
    int rc = start_rewriting(&rewriting, directory, from, err);

    if (rc == 0)
        rc = batch_reader_scan(&rewriting.inputs, write_if_final, &rewriting, err);
    return finish_rewriting(&rewriting, segment_path(directory, to).text, rc, err);
}

/* The state of one trim. From oldest to newest, a store has one compacted segment, segments of
 * final step summaries, thinned segments, and untouched ones. */
struct trimming {
    const char *directory;
    int64_t cap_bytes;
    uint32_t *files;
    size_t closed;                /* the number of segments, without the last */
    size_t second;                /* the index of the next to be compacted into the first */
    size_t thinned;               /* how many segments have no detail */
    uint32_t last_old;            /* the number of the last summary segment, or else of the first */
    int64_t bytes, thinned_bytes; /* not counting the summary segments */
    int64_t step_bytes;           /* the size of the summary segments */
};

static int64_t bytes_of(const struct trimming *t, size_t i)
{
    return size_of(t->directory, t->files[i]);
}

static void pass_step_files(struct trimming *t)
{
    /* Damage can hide a segment's kind, so search backwards for the last summary segment. */
    for (size_t i = t->closed; i-- > 1 && t->second == 1;) {
        if (is_step_file(t->directory, t->files[i]))
            t->second = i + 1;
    }
    for (size_t i = 1; i < t->second; i++)
        t->step_bytes += bytes_of(t, i);
    t->bytes = t->thinned_bytes = bytes_of(t, 0);
    for (size_t i = t->second; i <= t->closed; i++)
        t->bytes += bytes_of(t, i);
    t->last_old = t->files[t->second - 1];
    if (t->second > 1)
        t->thinned = t->second;
    else
        t->thinned_bytes = 0;
}

static int thin_next(struct trimming *t, struct error *err)
{
    size_t i = t->thinned++;
    int64_t before = bytes_of(t, i);
    int rc = is_thinned(t->directory, t->files[i])
                 ? 0
                 : size_cap_thin(t->directory, t->files[i], CT__GAP_CAUSE__GAP_STORE_FULL, err);

    t->bytes += bytes_of(t, i) - before;
    t->thinned_bytes += bytes_of(t, i);
    return rc;
}

/* Moves the first segment's final step summaries into a file of their own, under a number that
 * compaction has freed. Returns 1 if it did, 0 if not, or an error. */
static int set_steps_aside(struct trimming *t, uint32_t next, struct error *err)
{
    int64_t enough_bytes =
        CLAMP(t->cap_bytes / STEP_FILES_IN_CAP, MIN_STEP_FILE_BYTES, MAX_STEP_FILE_BYTES);
    int64_t final_bytes = 0;

    if (t->last_old + 1 >= next || bytes_of(t, 0) < enough_bytes)
        return 0;
    int rc = scan_segment(t->directory, t->files[0], measure_final, &final_bytes, err);

    if (rc < 0 || final_bytes < enough_bytes)
        return rc;
    rc = copy_final(t->directory, t->files[0], ++t->last_old, err);
    t->step_bytes += size_of(t->directory, t->last_old);
    return rc < 0 ? rc : 1;
}

static int compact_next(struct trimming *t, struct error *err)
{
    size_t i = t->second++;
    int64_t before = bytes_of(t, 0) + bytes_of(t, i);
    int rc = 0;

    if (bytes_of(t, 0) && bytes_of(t, i)) {
        rc = set_steps_aside(t, t->files[i], err);
        if (rc >= 0)
            rc = compact(t->directory, t->files[0], t->files[i], rc == 0, err);
    } else if (bytes_of(t, i)) {
        t->last_old = t->files[0] = t->files[i];
    }
    int64_t change = (rc < 0 ? before : bytes_of(t, 0)) - before;

    t->bytes += change;
    t->thinned_bytes += change;
    return rc;
}

/* Step summaries are never dropped, so they count against the cap only up to this size. The rest is
 * reserved for the latest events. */
static int64_t room_for_steps(const struct trimming *t)
{
    return t->cap_bytes - t->cap_bytes / 4;
}

static bool is_too_large(const struct trimming *t)
{
    return t->bytes + MIN(t->step_bytes, room_for_steps(t)) > t->cap_bytes - t->cap_bytes / 10;
}

int size_cap_enforce(const char *directory, int64_t cap_bytes, struct error *err)
{
    struct trimming t = {directory, cap_bytes, .second = 1};
    size_t count = 0;
    int rc = segment_list(directory, &t.files, &count, err);

    if (count) {
        t.closed = count - 1;
        pass_step_files(&t);
    }
    while (rc == 0 && is_too_large(&t)) {
        /* Trimmed events get at most half the cap, so that the latest ones keep their detail. */
        bool has_too_many_old = t.step_bytes + t.thinned_bytes > cap_bytes / 2;

        if (t.second < t.thinned && (has_too_many_old || t.thinned == t.closed))
            rc = compact_next(&t, err);
        else if (t.thinned < t.closed)
            rc = thin_next(&t, err);
        else
            break;
    }
    free(t.files);
    return rc < 0 ? rc : t.step_bytes > room_for_steps(&t);
}
