#include "agent/node/recover.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/drain/flush.h"
#include "agent/node/clients.h"
#include "base/log.h"
#include "base/process/descriptor.h"
#include "store/batch_reader.h"
#include "store/file_names.h"
#include "store/trim/size_cap.h"

struct recovery {
    struct journal journal;
    struct segment_writer *writer;
    struct batch_builder batch;
    struct clock_pair stamp; /* the latest time seen in the journal or in any event */
    struct buffer bytes;
};

static int copy_batch(void *context, const Ct__Batch *found, struct error *err)
{
    struct recovery *r = context;

    if (found->stream != r->batch.source.stream || found->number <= r->journal.page.released)
        return 0;
    r->batch.source.batches = MAX(r->batch.source.batches, found->number);
    return message_pack(found, &r->bytes) ? segment_writer_append(r->writer, &r->bytes, NULL, err)
                                          : error_no_memory(err);
}

static int copy_spool(struct recovery *r, struct error *err)
{
    struct batch_reader files = {0};
    int rc = 0;

    /* The spool is missing if only the rings were copied to this host. The batch numbers then show
     * the loss. */
    if (file_exists(r->journal.page.spool.text))
        rc = batch_reader_add(&files, r->journal.page.spool.text, err);
    if (rc == 0)
        rc = batch_reader_scan(&files, copy_batch, r, err);
    batch_reader_free(&files);
    return rc;
}

static int copy_held(struct recovery *r, const char *directory, struct error *err)
{
    struct keep_last recent = {.directory = directory};
    Ct__Window window = CT__WINDOW__INIT;
    int rc = 0;

    flush_queue_resume_recent(&recent, &r->journal.page, r->batch.source.batches, false);
    for (size_t at = 0; at < recent.held.count && rc == 0; at++) {
        if ((rc = keep_last_load(&recent, at, &r->batch.source, &r->bytes, err)) == 0)
            rc = segment_writer_append(r->writer, &r->bytes, NULL, err);
    }
    if (recent.held.count) {
        window.is_recall = true;
        window.start_ns = recent.held.items[0].first_ns;
        window.end_ns = r->stamp.raw_ns;
        batch_builder_add_window(&r->batch, &window);
    }
    dropped_detail_report(&recent.dropped, &(Ct__Window){.end_ns = EVENT_MAX_NS},
                          r->journal.page.keep_ns, &r->batch);
    keep_last_free(&recent);
    return rc;
}

static int write_batch(struct recovery *r, Ct__Origin origin, struct error *err)
{
    for (size_t i = 0; i < r->batch.processes.count; i++) {
        int64_t later_ns = MAX(r->batch.processes.items[i]->last_ns - r->stamp.raw_ns, 0);

        r->stamp.raw_ns += later_ns;
        r->stamp.unix_ns = MIN(r->stamp.unix_ns + later_ns, EVENT_MAX_NS);
    }
    int rc = batch_builder_finish(&r->batch, origin, &r->bytes, err);

    return rc < 0 ? rc : segment_writer_append(r->writer, &r->bytes, NULL, err);
}

static void on_note(void *context, uint64_t launch, const char *text)
{
    if (!launch)
        batch_builder_add_note(context, 0, text, false);
}

static int copy_rings(struct recovery *r, const char *directory, uint64_t spooled,
                      struct error *err)
{
    struct ring_set rings = {directory, on_note, &r->batch, .history = {spooled, true}};
    struct clients clients = {.listener = -1, .directory = directory};
    int rc = 0;

    do {
        ring_set_drain(&rings, &r->batch);
        RING_SET_EACH (ring, &rings)
            ring_reader_prepare(ring->reader, &r->batch);
        rc = write_batch(r, CT__ORIGIN__ORIGIN_AGENT, err);
        ring_set_commit(&rings);
    } while (rc == 0 && ring_set_are_live(&rings));
    clients_resume(&clients);
    clients_add_launches(&clients, &r->batch);
    if (rc == 0)
        rc = write_batch(r, CT__ORIGIN__ORIGIN_IDLE_AGENT, err);
    clients_free(&clients);
    ring_set_free(&rings);
    return rc;
}

/* Writes the old spool, the held detail and the rings into a new spool. The journal must be
 * open. */
static int copy(struct recovery *r, const char *directory, const char *spool, struct error *err)
{
    int rc = batch_builder_init(&r->batch, "", err);

    r->batch.source = r->journal.page.source;
    r->stamp = r->journal.page.saved;
    r->batch.stamp = &r->stamp;
    if (rc == 0)
        rc = segment_writer_open(spool, INT64_MAX, true, &r->writer, err);
    if (rc == 0)
        rc = copy_spool(r, err);
    uint64_t spooled = r->batch.source.batches;

    if (rc == 0)
        rc = copy_held(r, directory, err);
    if (rc == 0)
        rc = copy_rings(r, directory, spooled, err);
    if (rc == 0)
        rc = segment_writer_sync(r->writer, err);
    segment_writer_close(r->writer);
    batch_builder_free(&r->batch);
    buffer_free(&r->bytes);
    return rc;
}

/* Copies into a spool in the working directory, and then removes the originals. The journal must be
 * open. */
static int move(struct recovery *r, const char *directory, struct error *err)
{
    const struct journal_page *page = &r->journal.page;
    struct path part = path_format("%016llx", (unsigned long long)page->source.stream);
    struct path kept = file_names_kept_spool(path_last_part(page->source.job), part.text);
    struct path partial = path_format(".%s.tmp", kept.text);

    if (rendezvous_is_in_use(directory))
        return error_set(err, -EBUSY, "the job of %s is still running", directory);
    file_remove_directory(partial.text);
    if (mkdir(partial.text, 0700) < 0)
        return error_system(err, "cannot create %s here", kept.text);
    int rc = copy(r, directory, partial.text, err);
    bool replaces = !strcmp(path_absolute(kept.text).text, page->spool.text);

    if (rc == 0 && replaces)
        file_remove_directory(kept.text);
    if (rc == 0 && rename(partial.text, kept.text) < 0)
        rc = error_system(err, "cannot create %s", kept.text);
    if (rc < 0) {
        file_remove_directory(partial.text);
        return rc;
    }
    file_sync_parent(kept.text);
    if (!replaces && !strcmp(path_last_part(page->spool.text), kept.text))
        size_cap_remove_store(page->spool.text);
    file_remove_directory(directory);
    printf("%s\n", kept.text);
    return 0;
}

/* Copies the rings into `spool`, or with NULL moves them into a spool in the working directory. */
static int recover(const char *directory, const char *spool, struct error *err)
{
    struct recovery r = {0};
    int rc = journal_peek(&r.journal, directory, err);

    if (rc == 0)
        rc = spool ? copy(&r, directory, spool, err) : move(&r, directory, err);
    descriptor_close(&r.journal.fd);
    return rc;
}

int recover_copy(const char *directory, const char *spool)
{
    struct error err;

    if (recover(directory, spool, &err) == 0)
        return EXIT_DONE;
    fputs(err.message, stdout);
    return EXIT_FAILED;
}

int recover_all(char *const *directories, int count)
{
    glob_t found = {0};
    int status = EXIT_DONE, saved = 0;
    struct error err;

    if (!count)
        glob(path_format("%s/" SHM_DIRECTORY_PREFIX "%u-*", rendezvous_parent(), geteuid()).text,
             GLOB_ONLYDIR, NULL, &found);
    for (size_t i = 0; i < (count ? (size_t)count : found.gl_pathc); i++) {
        const char *directory = count ? directories[i] : found.gl_pathv[i];
        int rc = count || orphan_rings_detect(directory) ? recover(directory, NULL, &err) : -EBUSY;

        if (rc < 0 && (count || rc != -EBUSY))
            status = log_failure(&err);
        saved += rc == 0;
    }
    globfree(&found);
    if (saved)
        log_progress("'collector merge' reads %s, with the job's store if there is one",
                     saved > 1 ? "these" : "this");
    else if (status == EXIT_DONE)
        log_progress("no killed job has left anything in %s", rendezvous_parent());
    return status;
}
