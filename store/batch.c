#include "store/batch.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/map.h"
#include "base/progress.h"
#include "base/text.h"
#include "store/event.h"
#include "store/segment.h"

#define MAX_GAP_EVENTS (UINT64_C(1) << 50)

/* Of a directory from which trimming removes a segment meanwhile. */
#define MAX_LISTINGS 5

void batch_source_init(struct batch_source *source, const char *job)
{
    *source = (struct batch_source){.stream = hash_random(), .clock = clock_identity()};
    text_copy(source->job, sizeof(source->job), job);
    clock_host_name(source->host);
}

Ct__Batch batch_next(struct batch_source *source, Ct__Origin origin)
{
    Ct__Batch batch = CT__BATCH__INIT;
    struct clock_pair now = clock_read_pair();

    batch.version = WIRE_VERSION;
    batch.job = source->job;
    batch.stream = source->stream;
    batch.number = ++source->batches;
    batch.host = source->host;
    batch.clock = source->clock;
    batch.raw_ns = now.raw_ns;
    batch.unix_ns = now.unix_ns;
    batch.origin = origin;
    return batch;
}

static bool is_within_limits(const Ct__Batch *batch)
{
    bool valid = batch->version && batch->number && batch->first_number <= batch->number &&
                 batch_is_time(batch->raw_ns) && batch_is_time(batch->unix_ns);

    for (size_t i = 0; i < batch->n_launches; i++)
        valid &= batch->launches[i]->rank < JOB_MAX_RANKS &&
                 batch->launches[i]->size <= JOB_MAX_RANKS && batch_is_time(batch->launches[i]->ended_ns);
    for (size_t i = 0; i < batch->n_processes; i++) {
        const Ct__Process *process = batch->processes[i];

        valid &= process->rank < JOB_MAX_RANKS && process->size <= JOB_MAX_RANKS &&
                 batch_is_time(process->first_ns) && batch_is_time(process->last_ns) &&
                 batch_is_time(process->ended_ns) && batch_is_time(process->reset_ns) &&
                 batch_is_time(process->started_ns);
    }
    for (size_t i = 0; i < batch->n_gaps; i++)
        valid &= batch_is_time(batch->gaps[i]->first_ns) && batch_is_time(batch->gaps[i]->last_ns) &&
                 batch->gaps[i]->events < MAX_GAP_EVENTS;
    for (size_t i = 0; i < batch->n_windows; i++)
        valid &= batch_is_time(batch->windows[i]->start_ns) && batch_is_time(batch->windows[i]->end_ns);
    for (size_t i = 0; i < batch->n_pings; i++) {
        const Ct__Pings *pings = batch->pings[i];

        valid &= pings->n_received_ns == pings->n_sent_ns &&
                 pings->n_answered_ns == pings->n_sent_ns &&
                 pings->n_returned_ns == pings->n_sent_ns;
    }
    return valid;
}

int batch_unpack(const struct buffer *bytes, Ct__Batch **out, struct error *err)
{
    Ct__Batch *batch = message_unpack(&ct__batch__descriptor, bytes->data, bytes->size);
    int rc = 0;

    if (batch && batch->version > WIRE_VERSION)
        rc = error_set(err, -ENOTSUP,
                       "a batch has version %u, and this clustertrace reads up to %d; "
                       "upgrade it",
                       batch->version, WIRE_VERSION);
    else if (!batch || !is_within_limits(batch))
        rc = error_set(err, -EBADMSG, "a batch is malformed");
    if (rc < 0)
        message_free(batch);
    else
        *out = batch;
    return rc;
}

static void drop_files_from(struct batch_files *files, size_t first)
{
    while (files->files.count > first) {
        struct batch_file *file = &files->files.items[--files->files.count];

        segment_reader_close(&file->reader);
        free(file->path);
    }
}

static int add_file(struct batch_files *files, const char *path, struct error *err)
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

static int add_directory(struct batch_files *files, const char *path, struct error *err)
{
    uint32_t *numbers = NULL;
    size_t count = 0;
    int rc = segment_list(path, &numbers, &count, err);

    for (size_t i = 0; i < count && rc == 0; i++)
        rc = add_file(files, segment_path(path, numbers[i]).text, err);
    free(numbers);
    return rc;
}

int batch_files_add(struct batch_files *files, const char *path, struct error *err)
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

void batch_files_free(struct batch_files *files)
{
    drop_files_from(files, 0);
    free(files->files.items);
    *files = (struct batch_files){0};
}

/* Keeps a word of bits for each 64 numbers of a stream. Returns 1 the first time. */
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

struct scan {
    struct map seen;
    struct map replaced; /* by stream: the last number that a condensed batch stands for */
    batch_visitor *visit;
    void *context;
};

static int mark_new(struct scan *scan, const Ct__Batch *batch, struct error *err)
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

static int scan_batch(struct scan *scan, struct segment_reader *reader, struct error *err)
{
    Ct__Batch *batch = NULL;
    int rc = batch_unpack(&reader->batch, &batch, err);

    if (rc == 0 && (rc = mark_new(scan, batch, err)) > 0)
        rc = scan->visit(scan->context, batch, err);
    message_free(batch);
    if (rc != -EBADMSG)
        return rc;
    if (!reader->damaged_bytes)
        reader->first_damage = reader->offset - (int64_t)reader->batch.size;
    reader->damaged_bytes += (int64_t)reader->batch.size;
    return 0;
}

static int scan_file(struct scan *scan, struct batch_file *file, struct error *err)
{
    struct segment_reader reader = file->reader;
    int rc = 0, more = 0;

    while (rc == 0 && (more = segment_reader_next(&reader)) > 0) {
        rc = scan_batch(scan, &reader, err);
        progress_add_bytes((int64_t)reader.batch.size);
    }
    if (more < 0)
        rc = error_set(err, more, "cannot read %s: %s", file->path, strerror(-more));
    file->damaged_bytes = reader.damaged_bytes;
    file->first_damage = reader.first_damage;
    buffer_free(&reader.batch);
    return rc;
}

int batch_files_scan(struct batch_files *files, batch_visitor *visit, void *context,
                     struct error *err)
{
    struct scan scan = {.visit = visit, .context = context};
    int64_t total_bytes = 0;
    int rc = 0;

    for (size_t i = 0; i < files->files.count; i++)
        total_bytes += files->files.items[i].reader.size_bytes;
    progress_begin_bytes(total_bytes);
    for (size_t i = 0; i < files->files.count && rc == 0; i++)
        rc = scan_file(&scan, &files->files.items[i], err);
    map_free(&scan.seen);
    map_free(&scan.replaced);
    return rc;
}
