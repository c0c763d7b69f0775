#include "collector/cli/download_store.h"

#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "analysis/report/summary.h"
#include "base/cli/progress.h"
#include "base/hash.h"
#include "collector/cli/settings.h"
#include "store/batch_reader.h"
#include "store/shard_parts.h"

/* A segment's number has eight digits. Each shard gets a range of this size. */
#define SEGMENTS_PER_SHARD 1000000

/* How often to fetch a segment that the collector rewrites during the copy, to fit its size cap. */
#define MAX_TRIES 3

struct store_download {
    const char *job, *directory;
    uint32_t segments[SHARDS_MAX];
    shard_parts parts[SHARDS_MAX];
    struct all_shards *shards;
    atomic_int_least64_t total_bytes, copied_bytes; /* relaxed: only for the progress line */
    size_t succeeded;
};

int download_store_make_directory(const char *parent, struct path *directory, struct error *err)
{
    *directory =
        path_format("%s/.clustertrace-%016llx.tmp", parent, (unsigned long long)hash_random());
    return mkdir(directory->text, 0700) < 0 ? error_system(err, "cannot write in %s", parent) : 0;
}

struct path download_store_segment_path(const char *directory, uint32_t shard, uint32_t ordinal)
{
    return segment_path(directory, shard * SEGMENTS_PER_SHARD + ordinal);
}

/* Reads which runs of the job a copied segment belongs to. */
static int read_parts(const char *segment, shard_parts *parts, struct error *err)
{
    struct batch_reader files = {0};
    int rc = batch_reader_add(&files, segment, err);

    if (rc == 0)
        rc = batch_reader_scan(&files, shard_parts_take, parts, err);
    batch_reader_free(&files);
    return rc;
}

/* Copies one shard's segments. Each shard has a thread, and writes only its own array entries. */
static int copy_store(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct store_download *download = shard->context;
    uint32_t *count = &download->segments[shard->index];
    int rc = 0;

    for (uint32_t number = 1; rc == 0 && *count + 1 < SEGMENTS_PER_SHARD; number++) {
        struct path path =
            download_store_segment_path(download->directory, shard->index, *count + 1);

        rc = -EAGAIN;
        for (int i = 0; i < MAX_TRIES && rc == -EAGAIN; i++)
            rc = connection_fetch_segment(&shard->remote, download->job, &number, path.text,
                                          &download->copied_bytes, err);
        if (rc < 0 || !number)
            break;
        ++*count;
        rc = read_parts(path.text, &download->parts[shard->index], err);
    }
    return rc;
}

static int add_size(void *context, struct error *err)
{
    struct remote_shard *shard = context;
    struct store_download *download = shard->context;
    Ct__FetchRequest request = CT__FETCH_REQUEST__INIT;
    Ct__Chunk *chunk = NULL;

    request.job = (char *)download->job;
    request.wants_store_size = true;
    int rc = connection_call(&shard->remote, METHOD_FETCH, &request, &ct__chunk__descriptor, &chunk,
                             err);

    if (rc == 0)
        atomic_fetch_add_explicit(&download->total_bytes, (int64_t)chunk->size,
                                  memory_order_relaxed);
    message_free(chunk);
    return rc;
}

static int copy_all(void *context, struct error *err)
{
    struct store_download *download = context;

    (void)err;
    download->succeeded = all_shards_each(download->shards, copy_store, download);
    return 0;
}

static void copy_with_progress(struct store_download *download)
{
    struct background_thread thread = {0};
    int64_t shown_bytes = 0;

    all_shards_each(download->shards, add_size, download);
    progress_open();
    progress_stage("copying");
    progress_begin_bytes(atomic_load_explicit(&download->total_bytes, memory_order_relaxed));
    for (background_thread_start(&thread, copy_all, download); !background_thread_poll(&thread);
         clock_sleep_ns(10 * NS_PER_MS)) {
        int64_t copied_bytes = atomic_load_explicit(&download->copied_bytes, memory_order_relaxed);

        progress_add_bytes(copied_bytes - shown_bytes);
        shown_bytes = copied_bytes;
    }
    progress_close();
}

static void discard(struct store_download *download, uint32_t shard)
{
    for (; download->segments[shard]; download->segments[shard]--)
        unlink(download_store_segment_path(download->directory, shard, download->segments[shard])
                   .text);
}

/* A shard that took no part in the job's latest run may still hold an earlier one. Drops those. */
static void discard_earlier_runs(struct store_download *download)
{
    struct shard_part last[SHARDS_MAX];
    shard_parts all = {last, 0, SHARDS_MAX};

    for (size_t i = 0; i < download->shards->count; i++) {
        if (download->parts[i].count && download->segments[i])
            last[all.count++] = ARRAY_END(download->parts[i])[-1];
    }
    for (uint32_t i = 0; i < download->shards->count; i++) {
        if (download->parts[i].count && download->segments[i] &&
            !shard_parts_are_one_run(ARRAY_END(download->parts[i]) - 1, shard_parts_latest(&all)))
            discard(download, i);
    }
}

int download_store_job(struct all_shards *shards, const char *job, const char *directory,
                       struct error *err)
{
    struct store_download download = {job, directory, .shards = shards};
    size_t holders = 0;

    copy_with_progress(&download);
    for (uint32_t i = 0; i < shards->count; i++) {
        if (shards->all[i].rc < 0)
            discard(&download, i);
    }
    discard_earlier_runs(&download);
    for (size_t i = 0; i < shards->count; i++) {
        holders += download.segments[i] > 0;
        shard_parts_free(&download.parts[i]);
    }
    if (!download.succeeded)
        return all_shards_failure(shards, err);
    all_shards_warn(shards);
    return holders ? 0
                   : error_set(err, -ENOENT,
                               "the collector has no job named %s, or no data from it; "
                               "'collector status' lists the jobs",
                               job);
}

int download_store_write_timeline(const char *store, uint32_t capture, const char *timeline,
                                  struct error *err)
{
    struct analysis_request request = settings_default().request.analysis;
    struct summary_context context = {timeline, capture ? NULL : store, false};
    struct report report = {0};

    request.input = (struct input_request){(char *[]){(char *)store}, 1, .attempt = UNKNOWN,
                                           .capture = capture};
    request.timeline = timeline;
    int rc = analyse(&request, &report, err);

    if (rc == 0)
        summary_print(&report, &context, SUMMARY_FINDINGS);
    report_free(&report);
    return rc;
}
