#include "agent/drain/flush.h"

#include "store/file_names.h"

void flush_queue_resume_recent(struct keep_last *recent, const struct journal_page *page,
                               uint64_t spooled, bool remove)
{
    keep_last_resume(recent, spooled);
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

static void resume(struct flush_queue *outbox)
{
    struct journal_page *page = &outbox->journal.page;
    struct batch_source *source = &outbox->draft.source;

    outbox->spool = spool_resume(page->spool.text, page->released, page->source.batches);
    if (!outbox->spool)
        return;
    source->stream = page->source.stream;
    source->batches = outbox->rings.history.spooled = spool_last(outbox->spool);
    flush_queue_resume_recent(&outbox->recent, page, source->batches, true);
    keep_last_disown(&outbox->recent, source->batches + 1);
    page->recalled = 0;
    /* Before any new batch, which would seem to be the one that a ring was waiting for. */
    ring_set_discover(&outbox->rings, &outbox->draft);
}

static void save(struct flush_queue *outbox)
{
    struct journal_page *page = &outbox->journal.page;

    page->source = outbox->draft.source;
    page->dropped_ns = outbox->recent.dropped.until_ns;
    page->dropped_cap_bytes = outbox->recent.dropped.cap_bytes;
    page->held_count = outbox->recent.held.count;
    journal_save(&outbox->journal);
}

static void start(struct flush_queue *outbox)
{
    const struct batch_source *source = &outbox->draft.source;
    struct path part = path_format("%016llx", (unsigned long long)source->stream);

    outbox->spool = spool_create(file_names_kept_spool(source->job, part.text).text);
    outbox->journal.page.started_ns = clock_now_ns();
    /* With no journal to say more, what an agent has begun to take from a ring is not doubled. */
    outbox->rings.history.spooled = UINT64_MAX;
}

int flush_queue_open(struct flush_queue *outbox, const char *job, int journal, struct error *err)
{
    int rc = journal_open(&outbox->journal, journal, outbox->rings.directory, err);

    if (rc < 0 || (rc = batch_builder_init(&outbox->draft, job, err)) < 0)
        return rc;
    outbox->recent.directory = outbox->rings.directory;
    if (outbox->journal.resumes)
        resume(outbox);
    else
        start(outbox);
    if (!outbox->spool)
        return error_no_memory(err);
    outbox->journal.page.spool = path_format("%s", spool_directory(outbox->spool));
    save(outbox);
    return 0;
}

void flush_queue_close(struct flush_queue *outbox)
{
    spool_destroy(outbox->spool);
    ring_set_free(&outbox->rings);
    keep_last_free(&outbox->recent);
    batch_builder_free(&outbox->draft);
    buffer_free(&outbox->batch);
    journal_close(&outbox->journal);
}

static void notice_times(struct flush_queue *outbox)
{
    struct journal_page *page = &outbox->journal.page;

    for (size_t i = 0; i < outbox->draft.processes.count; i++) {
        const Ct__Process *process = outbox->draft.processes.items[i];

        if (process->transfers)
            page->communicated_ns = clock_now_ns();
        if (process->rows)
            page->started_ns = MIN(page->started_ns, process->first_ns);
    }
}

static void note_loss(struct flush_queue *outbox, struct error *err)
{
    error_format(err, "the node agent has lost events: %s", err->message);
    batch_builder_add_note(&outbox->draft, 0, err->message, false);
}

/* The user hears at once that the window is shorter, so as not to learn it after a crash. */
static int hold_back(struct flush_queue *outbox, struct error *err)
{
    const struct journal_page *page = &outbox->journal.page;
    const struct dropped_detail *dropped = &outbox->recent.dropped;
    struct keep_last_limits limits = {clock_now_ns(), page->keep_ns, page->communicated_ns,
                                      ring_set_measure_budget(&outbox->rings)};
    int rc = keep_last_hold(&outbox->recent, &outbox->draft, &limits, err);

    if (dropped->until_ns && dropped->cap_bytes >= 0 && !outbox->said_shortened) {
        struct error text = dropped_detail_describe(dropped, outbox->draft.source.host,
                                                    page->keep_ns, limits.now_ns);

        outbox->rings.on_note(outbox->rings.context, 0, text.message);
        outbox->said_shortened = true;
    }
    return rc;
}

int flush_queue_flush(struct flush_queue *outbox, Ct__Origin origin, bool holds_back,
                      struct error *err)
{
    struct journal_page *page = &outbox->journal.page;
    struct batch_builder *draft = &outbox->draft;

    page->keep_ns = MAX(page->keep_ns, ring_set_keep_ns(&outbox->rings));
    notice_times(outbox);
    ring_set_prepare(&outbox->rings, draft);
    int held = page->keep_ns && holds_back ? hold_back(outbox, err) : 0;
    int rc = batch_builder_finish(draft, origin, &outbox->batch, err);

    if (rc == 0)
        rc = spool_append(outbox->spool, &outbox->batch, err);
    draft->source.batches = spool_last(outbox->spool);
    save(outbox);
    ring_set_commit(&outbox->rings);
    if (rc == 0 && held == 0)
        return 0;
    note_loss(outbox, err);
    return rc < 0 ? rc : held;
}

static void recall(struct flush_queue *outbox, size_t at)
{
    struct journal_page *page = &outbox->journal.page;
    struct error err;

    page->recalled = outbox->recent.held.items[at].number;
    page->recalled_as = outbox->draft.source.batches + 1;
    save(outbox);
    if (keep_last_load(&outbox->recent, at, &outbox->draft.source, &outbox->batch, &err) < 0 ||
        spool_append(outbox->spool, &outbox->batch, &err) < 0)
        note_loss(outbox, &err);
    outbox->draft.source.batches = spool_last(outbox->spool);
    save(outbox);
    keep_last_forget(&outbox->recent, at, true);
    page->recalled = 0;
    save(outbox);
}

void flush_queue_recall(struct flush_queue *outbox, Ct__Window *window)
{
    int64_t keep_ns = outbox->journal.page.keep_ns;

    keep_last_check_files(&outbox->recent, keep_ns);
    dropped_detail_report(&outbox->recent.dropped, window, keep_ns, &outbox->draft);
    for (size_t at = 0; at < outbox->recent.held.count;) {
        const struct held_batch *held = &outbox->recent.held.items[at];

        if (held->last_ns >= window->start_ns && held->first_ns <= window->end_ns)
            recall(outbox, at);
        else
            at++;
    }
    window->start_ns = MAX(window->start_ns, outbox->journal.page.started_ns);
    if (outbox->recent.expired_ns < window->end_ns)
        window->start_ns = MAX(window->start_ns, outbox->recent.expired_ns);
}
