#include "store/batch_reader.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/cli/progress.h"
#include "base/hash.h"
#include "base/map.h"
#include "base/ordered_pool.h"

/* How often to list a directory again if trimming removes one of its segments meanwhile. */
#define MAX_LISTINGS 5

/* Decoding is faster than visiting, so more threads would only wait. */
#define DECODING_THREADS 3
#define MAX_AHEAD (DECODING_THREADS + 1)

static void drop_files_from(struct batch_reader *files, size_t first)
{
    while (files->files.count > first) {
        struct batch_file *file = &files->files.items[--files->files.count];

        segment_reader_close(&file->reader);
        free(file->path);
    }
}

static int add_file(struct batch_reader *files, const char *path, struct error *err)
{
    struct batch_file file = {.path = strdup(path)};

    if (!file.path || !ARRAY_PUSH(files->files, file)) {
        free(file.path);
        return error_no_memory(err);
    }
    struct segment_reader *reader = &ARRAY_END(files->files)[-1].reader;
    int rc = segment_reader_open(reader, path, err);

    if (rc != -EMFILE)
        return rc;
    file_raise_open_limit();
    return segment_reader_open(reader, path, err);
}

static int add_directory(struct batch_reader *files, const char *path, struct error *err)
{
    uint32_t *numbers = NULL;
    size_t count = 0;
    int rc = segment_list(path, &numbers, &count, err);

    for (size_t i = 0; i < count && rc == 0; i++)
        rc = add_file(files, segment_path(path, numbers[i]).text, err);
    free(numbers);
    return rc;
}

int batch_reader_add(struct batch_reader *files, const char *path, struct error *err)
{
    size_t first = files->files.count;
    struct stat status;
    int rc = -ENOENT;

    if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
        return add_file(files, path, err);
    for (int i = 0; i < MAX_LISTINGS && rc == -ENOENT; i++) {
        drop_files_from(files, first);
        rc = add_directory(files, path, err);
    }
    return rc;
}

void batch_reader_free(struct batch_reader *files)
{
    drop_files_from(files, 0);
    free(files->files.items);
    *files = (struct batch_reader){0};
}

/* Marks a batch in a bitmap of its stream's numbers. Returns 1 if it is new, 0 if not, or an
 * error. */
static int mark_seen(struct map *seen, const Ct__Batch *batch, struct error *err)
{
    struct map_slot *slot = map_insert(seen, hash_pair(batch->stream, batch->number / 64));
    uint64_t bit = UINT64_C(1) << batch->number % 64;

    if (!slot)
        return error_no_memory(err);
    bool first = !(slot->number & bit);
    slot->number |= bit;
    return first;
}

/* A batch that has been read, and is being decoded or waiting for its visit. */
struct decode_job {
    struct buffer bytes;
    int64_t offset;
    Ct__Batch *batch;
    struct columns *columns;
    int rc, columns_rc;
    struct error err;
};

struct file_scan {
    batch_visitor *visit; /* only one of these two is set */
    batch_columns_visitor *visit_columns;
    void *context;
    struct map seen;
    struct map replaced; /* by stream: the last batch number that a compacted batch replaces */

    struct ordered_pool *pool;
    struct decode_job jobs[MAX_AHEAD];
    size_t max_ahead, added, taken;
};

static int mark_new(struct file_scan *scan, const Ct__Batch *batch, struct error *err)
{
    struct map_slot *slot = map_find(&scan->replaced, batch->stream);

    if (slot && batch->number <= slot->number)
        return 0;
    if (batch->first_number) {
        if (!(slot = map_insert(&scan->replaced, batch->stream)))
            return error_no_memory(err);
        slot->number = batch->number;
    }
    return mark_seen(&scan->seen, batch, err);
}

static void decode(void *context, size_t number)
{
    struct file_scan *scan = context;
    struct decode_job *job = &scan->jobs[number % scan->max_ahead];

    job->rc = batch_unpack(&job->bytes, &job->batch, &job->err);
    job->columns_rc = 0;
    if (job->rc == 0 && scan->visit_columns)
        job->columns_rc = columns_decode(job->batch, &job->columns, &job->err);
}

static void empty_job(struct decode_job *job)
{
    message_free(job->batch);
    columns_free(job->columns);
    job->batch = NULL;
    job->columns = NULL;
}

static int visit_job(struct file_scan *scan, const struct decode_job *job, struct error *err)
{
    int rc = job->rc < 0 ? 1 : mark_new(scan, job->batch, err);

    if (rc <= 0)
        return rc;
    if (job->rc < 0 || job->columns_rc < 0)
        return error_set(err, job->rc < 0 ? job->rc : job->columns_rc, "%s", job->err.message);
    if (scan->visit)
        return scan->visit(scan->context, job->batch, err);
    if (!job->columns && !job->batch->n_steps)
        return 0;
    return scan->visit_columns(scan->context, job->batch, job->columns, err);
}

static void count_damage(struct batch_file *file, int64_t offset, int64_t size_bytes)
{
    if (size_bytes && (!file->damaged_bytes || offset < file->first_damage))
        file->first_damage = offset;
    file->damaged_bytes += size_bytes;
}

static int take_oldest(struct file_scan *scan, struct batch_file *file, struct error *err)
{
    struct decode_job *job = &scan->jobs[scan->taken++ % scan->max_ahead];

    ordered_pool_take(scan->pool);
    int rc = visit_job(scan, job, err);

    empty_job(job);
    progress_add_bytes((int64_t)job->bytes.size);
    if (rc != -EBADMSG)
        return rc;
    count_damage(file, job->offset, (int64_t)job->bytes.size);
    return 0;
}

static void add_job(struct file_scan *scan, struct segment_reader *reader)
{
    struct decode_job *job = &scan->jobs[scan->added++ % scan->max_ahead];
    struct buffer used = job->bytes;

    job->bytes = reader->batch;
    job->offset = reader->offset - (int64_t)job->bytes.size;
    reader->batch = used;
    ordered_pool_add(scan->pool);
}

static int scan_file(struct file_scan *scan, struct batch_file *file, struct error *err)
{
    struct segment_reader reader = file->reader;
    int rc = 0, more = 1;

    file->damaged_bytes = file->first_damage = 0;
    while (rc == 0 && (more > 0 || scan->taken < scan->added)) {
        if (more <= 0 || scan->added - scan->taken == scan->max_ahead)
            rc = take_oldest(scan, file, err);
        else if ((more = segment_reader_next(&reader)) > 0)
            add_job(scan, &reader);
    }
    if (more < 0 && rc == 0)
        rc = error_set(err, more, "cannot read %s: %s", file->path, strerror(-more));
    count_damage(file, reader.first_damage, reader.damaged_bytes);
    buffer_free(&reader.batch);
    return rc;
}

static int scan_files(struct file_scan *scan, struct batch_reader *files, int threads,
                      struct error *err)
{
    int64_t total_bytes = 0;

    scan->pool = ordered_pool_create(threads, decode, scan);
    int rc = scan->pool ? 0 : error_no_memory(err);

    scan->max_ahead = threads > 1 ? MAX_AHEAD : 1;
    for (size_t i = 0; i < files->files.count; i++)
        total_bytes += files->files.items[i].reader.size_bytes;
    progress_begin_bytes(total_bytes);
    for (size_t i = 0; i < files->files.count && rc == 0; i++) {
        files->scanning = files->files.items[i].path;
        rc = scan_file(scan, &files->files.items[i], err);
    }
    ordered_pool_destroy(scan->pool);
    for (size_t i = 0; i < MAX_AHEAD; i++) {
        empty_job(&scan->jobs[i]);
        buffer_free(&scan->jobs[i].bytes);
    }
    map_free(&scan->seen);
    map_free(&scan->replaced);
    return rc;
}

int batch_reader_scan(struct batch_reader *files, batch_visitor *visit, void *context,
                      struct error *err)
{
    return scan_files(&(struct file_scan){.visit = visit, .context = context}, files, 1, err);
}

int batch_reader_scan_columns(struct batch_reader *files, batch_columns_visitor *visit,
                              void *context, struct error *err)
{
    return scan_files(&(struct file_scan){.visit_columns = visit, .context = context}, files,
                      MIN(ordered_pool_threads(), DECODING_THREADS), err);
}
