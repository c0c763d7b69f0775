#include "agent/drain/flush.h"

#include "base/process/descriptor.h"
#include "store/file_names.h"

void flush_queue_resume_recent(struct keep_last *recent, const struct journal_page *page,
                               uint64_t spooled, bool remove)
{
    keep_last_resume(recent, spooled, remove);
    recent->dropped.until_ns = page->dropped_ns;
    recent->dropped.cap_bytes = page->dropped_cap_bytes;
    if (page->held_count > (page->recalled != 0) && !recent->held.count) {
        recent->dropped.until_ns = page->saved.raw_ns;
        recent->dropped.cap_bytes = -1;
    }
    for (size_t at = 0; at < recent->held.count && page->recalled_as <= spooled; at++) {
        if (recent->held.items[at].number == page->recalled)
            keep_last_forget(recent, at, remove);
    }
}

static void resume(struct flush_queue *queue)
{
    struct journal_page *page = &queue->journal.page;
    struct batch_source *source = &queue->batch.source;

    queue->spool = spool_resume(page->spool.text, page->released, page->source.batches);
    if (!queue->spool)
        return;
    source->stream = page->source.stream;
    source->batches = queue->rings.history.spooled = spool_last(queue->spool);
    flush_queue_resume_recent(&queue->recent, page, source->batches, true);
    page->recalled = 0;
    /* Open the rings before spooling a new batch, which a ring could mistake for the one that its
     * bookmarks were waiting for. */
    ring_set_discover(&queue->rings, &queue->batch);
}

static void save(struct flush_queue *queue)
{
    struct journal_page *page = &queue->journal.page;

    page->source = queue->batch.source;
    page->dropped_ns = queue->recent.dropped.until_ns;
    page->dropped_cap_bytes = queue->recent.dropped.cap_bytes;
    page->held_count = queue->recent.held.count;
    journal_save(&queue->journal);
}

static void start(struct flush_queue *queue)
{
    const struct batch_source *source = &queue->batch.source;
    struct path part = path_format("%016llx", (unsigned long long)source->stream);

    queue->spool = spool_create(file_names_kept_spool(source->job, part.text).text);
    queue->journal.page.started_ns = clock_now_ns();
    /* Without a journal, assume that whatever an earlier agent began to take from a ring was
     * spooled, so that nothing is duplicated. */
    queue->rings.history.spooled = UINT64_MAX;
}

int flush_queue_open(struct flush_queue *queue, const char *job, int journal, struct error *err)
{
    int rc = journal_open(&queue->journal, journal, queue->rings.directory, err);

    if (rc < 0 || (rc = batch_builder_init(&queue->batch, job, err)) < 0)
        return rc;
    queue->recent.directory = queue->rings.directory;
    if (queue->journal.resumes)
        resume(queue);
    else
        start(queue);
    if (!queue->spool)
        return error_no_memory(err);
    queue->journal.page.spool = path_format("%s", spool_directory(queue->spool));
    save(queue);
    return 0;
}

void flush_queue_close(struct flush_queue *queue)
{
    spool_destroy(queue->spool);
    ring_set_free(&queue->rings);
    keep_last_free(&queue->recent);
    batch_builder_free(&queue->batch);
    buffer_free(&queue->packed);
    descriptor_close(&queue->journal.fd);
}

static void notice_times(struct flush_queue *queue)
{
    struct journal_page *page = &queue->journal.page;

    for (size_t i = 0; i < queue->batch.processes.count; i++) {
        const Ct__Process *process = queue->batch.processes.items[i];

        if (process->transfers)
            page->communicated_ns = clock_now_ns();
        if (process->rows)
            page->started_ns = MIN(page->started_ns, process->first_ns);
    }
}

static void note_loss(struct flush_queue *queue, struct error *err)
{
    error_format(err, "the node agent has lost events: %s", err->message);
    batch_builder_add_note(&queue->batch, 0, err->message, false);
}

/* Applies --keep-last. If the window has to be shortened, the user is warned at once, and not only
 * after a crash. */
static int hold_back(struct flush_queue *queue, struct error *err)
{
    const struct journal_page *page = &queue->journal.page;
    const struct dropped_detail *dropped = &queue->recent.dropped;
    struct keep_last_limits limits = {clock_now_ns(), page->keep_ns, page->communicated_ns,
                                      ring_set_measure_budget(&queue->rings)};
    int rc = keep_last_hold(&queue->recent, &queue->batch, &limits, err);

    if (dropped->until_ns && dropped->cap_bytes >= 0 && !queue->warned_shortened) {
        struct error text = dropped_detail_describe(dropped, queue->batch.source.host,
                                                    page->keep_ns, limits.now_ns);

        queue->rings.on_note(queue->rings.context, 0, text.message);
        queue->warned_shortened = true;
    }
    return rc;
}

int flush_queue_flush(struct flush_queue *queue, Ct__Origin origin, bool holds_back,
                      struct error *err)
{
    struct journal_page *page = &queue->journal.page;
    struct batch_builder *batch = &queue->batch;

    notice_times(queue);
    RING_SET_EACH (ring, &queue->rings) {
        page->keep_ns = MAX(page->keep_ns, ring_reader_keep_ns(ring->reader));
        ring_reader_prepare(ring->reader, batch);
    }
    int held = page->keep_ns && holds_back ? hold_back(queue, err) : 0;
    int rc = batch_builder_finish(batch, origin, &queue->packed, err);

    if (rc == 0)
        rc = spool_append(queue->spool, &queue->packed, err);
    batch->source.batches = spool_last(queue->spool);
    save(queue);
    ring_set_commit(&queue->rings);
    if (rc == 0 && held == 0)
        return 0;
    note_loss(queue, err);
    return rc < 0 ? rc : held;
}

static void recall(struct flush_queue *queue, size_t at)
{
    struct journal_page *page = &queue->journal.page;
    struct error err;

    page->recalled = queue->recent.held.items[at].number;
    page->recalled_as = queue->batch.source.batches + 1;
    save(queue);
    if (keep_last_load(&queue->recent, at, &queue->batch.source, &queue->packed, &err) < 0 ||
        spool_append(queue->spool, &queue->packed, &err) < 0)
        note_loss(queue, &err);
    queue->batch.source.batches = spool_last(queue->spool);
    save(queue);
    keep_last_forget(&queue->recent, at, true);
    page->recalled = 0;
    save(queue);
}

void flush_queue_recall(struct flush_queue *queue, Ct__Window *window)
{
    int64_t keep_ns = queue->journal.page.keep_ns;

    keep_last_check_files(&queue->recent, keep_ns);
    dropped_detail_report(&queue->recent.dropped, window, keep_ns, &queue->batch);
    for (size_t at = 0; at < queue->recent.held.count;) {
        const struct held_batch *held = &queue->recent.held.items[at];

        if (held->last_ns >= window->start_ns && held->first_ns <= window->end_ns)
            recall(queue, at);
        else
            at++;
    }
    window->start_ns = MAX(window->start_ns, queue->journal.page.started_ns);
    if (queue->recent.expired_ns < window->end_ns)
        window->start_ns = MAX(window->start_ns, queue->recent.expired_ns);
}
