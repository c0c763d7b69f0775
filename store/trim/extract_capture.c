#include "store/trim/extract_capture.h"

#include "base/hash.h"
#include "base/map.h"
#include "store/batch_reader.h"

#define PINGS_BEFORE_NS (10 * NS_PER_S)
#define WRITE_BYTES (1 << 20)

struct capture_stream {
    bool has_window;
    int64_t start_ns;
    uint64_t dropped; /* batches left out; later ones are renumbered to leave no hole */
};

struct extraction {
    uint32_t capture;
    struct map streams;
    struct map states; /* a hash of each launch's and process's state, as last copied */
    struct buffer batch, frames;
    struct atomic_file file;
};

static int find_window(void *context, const Ct__Batch *batch, struct error *err)
{
    struct extraction *e = context;
    struct capture_stream *stream = map_find_or_add(&e->streams, batch->stream, sizeof(*stream));

    if (!stream)
        return error_no_memory(err);
    for (size_t i = 0; i < batch->n_windows; i++) {
        if (batch->windows[i]->capture == e->capture)
            *stream = (struct capture_stream){true, batch->windows[i]->start_ns, 0};
    }
    return 0;
}

static bool has_changed(struct extraction *e, uint64_t id, const int64_t *values, size_t size_bytes)
{
    struct map_slot *slot = map_insert(&e->states, id);
    uint64_t state = hash_bytes(values, size_bytes);

    if (slot && slot->number == state)
        return false;
    if (slot)
        slot->number = state;
    return true;
}

static bool has_news(struct extraction *e, const Ct__Batch *batch)
{
    bool found = batch->shard || batch->first_number || batch->n_notes || batch->n_thread_names;

    for (size_t i = 0; i < batch->n_launches; i++) {
        const Ct__Launch *l = batch->launches[i];
        const int64_t values[] = {l->rank, l->size, l->attempt, l->end, l->is_launcher};

        found |= has_changed(e, l->id, values, sizeof(values));
    }
    for (size_t i = 0; i < batch->n_processes && !batch->is_recalled; i++) {
        const Ct__Process *p = batch->processes[i];
        const int64_t values[] = {p->rank, p->size, p->attempt, p->end, p->reset_ns};

        found |= has_changed(e, p->id, values, sizeof(values));
    }
    return found;
}

static int write_frames(struct extraction *e, struct error *err)
{
    int rc = e->frames.failed ? error_no_memory(err)
                              : atomic_file_write(&e->file, e->frames.data, e->frames.size, err);

    e->frames.size = 0;
    return rc;
}

static int copy_batch(void *context, const Ct__Batch *batch, struct error *err)
{
    struct extraction *e = context;
    struct capture_stream *stream = map_pointer(&e->streams, batch->stream);
    int64_t early_ns = stream->has_window ? stream->start_ns - batch->raw_ns : INT64_MAX;
    Ct__Batch copy = *batch;

    if (!has_news(e, batch) && early_ns > PINGS_BEFORE_NS) {
        stream->dropped++;
        return 0;
    }
    if (early_ns > 0)
        copy.events.len = 0;
    copy.number -= batch->first_number ? 0 : stream->dropped;
    if (!message_pack(&copy, &e->batch))
        return error_no_memory(err);
    segment_add_frame(&e->frames, &e->batch);
    return e->frames.size < WRITE_BYTES ? 0 : write_frames(e, err);
}

int extract_capture_write(const char *store, uint32_t capture, const char *path, struct error *err)
{
    struct extraction e = {.capture = capture};
    struct batch_reader files = {0};
    int rc = atomic_file_open(&e.file, path, 0600, err);

    if (rc < 0)
        return rc;
    segment_add_head(&e.frames);
    if ((rc = batch_reader_add(&files, store, err)) == 0 &&
        (rc = batch_reader_scan(&files, find_window, &e, err)) == 0 &&
        (rc = batch_reader_scan(&files, copy_batch, &e, err)) == 0)
        rc = write_frames(&e, err);
    batch_reader_free(&files);
    map_free_with_values(&e.streams);
    map_free(&e.states);
    buffer_free(&e.batch);
    buffer_free(&e.frames);
    return atomic_file_close(&e.file, rc, err);
}
