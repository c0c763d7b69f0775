#include "collector/server/job_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/job/timeline_retry.h"
#include "collector/job/timeline_task.h"
#include "collector/output/provenance.h"
#include "store/file_names.h"

#define MAX_WRITERS 4
#define MAX_METERS 2

/* A finished job keeps its live figures until a scraper has seen them. */
#define REMEMBER_NS (300 * NS_PER_S)
#define MAX_REMEMBERED 256
#define CHECK_EVERY_NS NS_PER_S

/* A younger node cannot be of a run that was given up and then renamed, which spares the search. */
#define YOUNG_NS NS_PER_S

struct entry {
    struct run run; /* first, since the intake's list points to it */
    struct background_thread load;
    struct subprocess writer;
    struct timeline_retry retry;
    int64_t ready_ns; /* it does not end before this */
    int64_t finished_ns, checked_ns;
    bool is_superseded; /* it was taken up again after a later run had got its name */
    bool is_spent;
};

static struct entry *entry_at(const struct job_table *roster, size_t i)
{
    return (struct entry *)roster->intake->runs.items[i];
}

static void destroy(struct entry *entry)
{
    subprocess_stop(&entry->writer);
    run_close(&entry->run);
    outputs_release(&entry->run.outputs, false);
    free(entry);
}

static void say(const struct run *run, const char *prefix, const char *text, const char *more)
{
    struct buffer line = {0};

    buffer_add_string(&line, prefix);
    text_add_printable(&line, text);
    text_add_printable(&line, more);
    run_log(run, buffer_string(&line));
    buffer_free(&line);
}

/* The token is not this collector's, which stays off the disk. */
static int mark_unsealed(const struct run *run, struct error *err)
{
    struct contact contact = {.addresses = "127.0.0.1:0"};

    contact_make_token(&contact);
    text_copy(contact.job, sizeof(contact.job), run->source.job);
    return outputs_save_contact(&run->outputs, &contact, err);
}

static int load(void *context, struct error *err)
{
    return run_open(context, err);
}

/* All shards must call a job alike, so there a name stands for its newest run. */
static void choose_alias(const struct job_table *roster, struct run *run)
{
    const char *file = path_last_part(run->outputs.timeline.text);
    int stem_bytes = (int)(strlen(file) - strlen(RETENTION_EXTENSION));
    bool is_taken = run->outputs.resumed;

    for (size_t i = 0; i < roster->intake->runs.count; i++) {
        const struct run *other = &entry_at(roster, i)->run;

        is_taken |= other->stage == CT__STAGE__STAGE_COLLECTING &&
                    !strcmp(run_name(other), run->source.job);
    }
    if (is_taken && !run_is_sharded(run) &&
        strcmp(run->outputs.timeline.text,
               retention_timeline(roster->archive->directory, run->source.job).text) != 0)
        snprintf(run->alias, sizeof(run->alias), "%.*s", stem_bytes, file);
}

static int add_entry(struct job_table *roster, const char *job, const char *timeline, bool resume,
                     struct run **out, struct error *err)
{
    struct entry *entry = ARRAY_RESERVE(roster->intake->runs, 1) ? calloc(1, sizeof(*entry)) : NULL;

    if (!entry)
        return error_no_memory(err);
    struct run *run = &entry->run;
    int rc = outputs_claim(&run->outputs, timeline, resume, err);

    run->options = roster->options;
    batch_source_init(&run->source, job);
    if (rc == 0)
        rc = provenance_begin(&run->outputs, err);
    if (rc == 0)
        rc = mark_unsealed(run, err);
    /* A store that is resumed on a full disk has its mark already. */
    if (run->outputs.resumed)
        rc = 0;
    else if (rc == 0)
        rc = run_open(run, err);
    if (rc < 0) {
        outputs_release(&run->outputs, true);
        destroy(entry);
        if (!roster->is_refusing)
            log_warning("cannot take job %s: %s; its nodes keep their events until that has passed",
                        job, err->message);
        roster->is_refusing = true;
        return error_set(err, -EIO, "it cannot take the job: %s", err->message);
    }
    roster->is_refusing = false;
    choose_alias(roster, run);
    run->is_loading = run->outputs.resumed;
    say(run, run->is_loading ? "clustertrace: resumed; " : "clustertrace: began; ",
        run_is_sharded(run) ? "this shard's part goes into " : "its timeline will be ",
        run_is_sharded(run) ? run->outputs.store.text : run->outputs.timeline.text);
    if (run->is_loading)
        background_thread_start(&entry->load, load, run);
    roster->intake->runs.items[roster->intake->runs.count++] = *out = run;
    return 0;
}

static void resume_store(void *context, const char *name)
{
    struct job_table *roster = context;
    struct path timeline = retention_timeline(roster->archive->directory, name);
    struct contact contact;
    struct error err;
    struct run *run;

    if (outputs_find_unsealed(timeline.text, &contact) && run_is_job_name(contact.job) &&
        add_entry(roster, contact.job, timeline.text, true, &run, &err) < 0)
        log_warning("%s is not resumed: %s", name, err.message);
}

int job_table_resume(struct job_table *roster, struct error *err)
{
    return retention_each_store(roster->archive->directory, resume_store, roster, err);
}

static int not_yet(struct error *err)
{
    return error_set(err, -EAGAIN, "it is still busy with the job's store");
}

/* For a new run, the earlier one under that name is renamed. */
static int begin(struct job_table *roster, const char *job, const char *timeline, bool resume,
                 struct run **out, struct error *err)
{
    size_t unfinished = 0;

    for (size_t i = 0; i < roster->intake->runs.count; i++)
        unfinished += !entry_at(roster, i)->finished_ns;
    if (unfinished >= JOB_TABLE_MAX_JOBS)
        return error_set(err, -EAGAIN, "it serves %d jobs already", JOB_TABLE_MAX_JOBS);
    int rc = add_entry(roster, job, timeline, resume, out, err);

    for (size_t i = 0; rc == 0 && i < roster->intake->runs.count; i++) {
        struct entry *other = entry_at(roster, i);

        other->is_spent |= other->finished_ns &&
                           !strcmp(other->run.outputs.timeline.text, (*out)->outputs.timeline.text);
    }
    roster->archive->is_stale = true;
    return rc == 0 && (*out)->is_loading ? not_yet(err) : rc;
}

/* A timeline that is being written is finished first, but not one that waits for room. */
static int take_back(struct entry *entry, struct error *err)
{
    if (!entry->run.has_announced || subprocess_is_running(&entry->writer))
        return not_yet(err);
    entry->retry = (struct timeline_retry){0};
    return run_reopen(&entry->run, err);
}

/* The finished run that a node fits best. */
struct search {
    const struct retention *archive;
    const Ct__Greeting *greeting;
    struct path stem; /* of the names of the job's runs */
    enum fit fit;     /* that a run has to exceed */
    struct path timeline;
};

static void consider(struct search *search, const char *timeline)
{
    struct path store = file_names_store(timeline);
    struct contact contact;

    if (outputs_is_unsealed(store.text, &contact))
        return;
    enum fit fit = claims_fit_store(store.text, search->greeting);

    if (fit > search->fit) {
        search->fit = fit;
        search->timeline = path_format("%s", timeline);
    }
}

static void consider_numbered(void *context, const char *name)
{
    struct search *search = context;
    const char *rest = text_after(name, search->stem.text);

    if (!rest || *rest != '.')
        return;
    struct path timeline = retention_timeline(search->archive->directory, name);

    if (claims_may_have_met(file_names_store(timeline.text).text, search->greeting))
        consider(search, timeline.text);
}

/* The timeline of a finished run that the node fits better than `fit`, or an empty path. */
static struct path find_finished(const struct job_table *roster, const Ct__Greeting *greeting,
                                 const char *latest, enum fit fit)
{
    const char *name = path_last_part(latest);
    struct search search = {
        roster->archive, greeting,
        path_format("%.*s", (int)(strlen(name) - strlen(RETENTION_EXTENSION)), name), .fit = fit};
    struct error ignored;

    if (fit >= FIT_SAME_LAUNCH)
        return search.timeline;
    consider(&search, latest);
    if (greeting->age_ns > YOUNG_NS)
        retention_each_store(roster->archive->directory, consider_numbered, &search, &ignored);
    return search.timeline;
}

/* Commands take a name for its newest run, which is the last in the list. */
static void mark_superseded(struct job_table *roster)
{
    struct run **runs = roster->intake->runs.items;
    size_t last = roster->intake->runs.count - 1;
    struct entry *entry = entry_at(roster, last);

    entry->is_superseded = true;
    memmove(runs + 1, runs, last * sizeof(struct run *));
    runs[0] = &entry->run;
}

static int take_up_again(struct job_table *roster, const char *job, const char *timeline,
                         bool is_latest, struct run **out, struct error *err)
{
    size_t count = roster->intake->runs.count;
    int rc = begin(roster, job, timeline, true, out, err);

    if (!is_latest && roster->intake->runs.count > count)
        mark_superseded(roster);
    return rc;
}

/* A node goes to the run of its job's name that it fits best, even a finished one, and of equals to
 * the newest. If it fits none, it begins a new one. */
int roster_route(void *context, const Ct__Greeting *greeting, struct run **out, struct error *err)
{
    struct job_table *roster = context;
    struct entry *best = NULL;
    enum fit best_fit = FIT_NONE;

    for (size_t i = roster->intake->runs.count; i-- > 0;) {
        struct entry *entry = entry_at(roster, i);

        if (entry->finished_ns || entry->is_spent ||
            strcmp(entry->run.source.job, greeting->job) != 0)
            continue;
        if (entry->run.is_loading)
            return not_yet(err);
        enum fit fit = run_fit(&entry->run, greeting);

        if (fit > best_fit) {
            best = entry;
            best_fit = fit;
        }
    }
    struct path latest = retention_timeline(roster->archive->directory, greeting->job);
    struct path finished = find_finished(roster, greeting, latest.text, best_fit);

    if (finished.text[0])
        return take_up_again(roster, greeting->job, finished.text,
                             !strcmp(finished.text, latest.text), out, err);
    if (!best)
        return begin(roster, greeting->job, latest.text, false, out, err);
    *out = &best->run;
    return best->run.stage == CT__STAGE__STAGE_COLLECTING ? 0 : take_back(best, err);
}

static void finish_loading(struct entry *entry)
{
    entry->run.is_loading = false;
    /* An agent may have missed its last receipt, or have more to send. */
    entry->ready_ns = clock_now_ns() + RUN_STRAGGLER_NS;
    if (entry->load.rc == 0)
        return;
    say(&entry->run, "error: ", entry->load.err.message, "; the store is left as it is");
    /* Or each of its agents' greetings would load it again. */
    claims_remove(entry->run.outputs.store.text);
    outputs_seal(&entry->run.outputs);
    entry->is_spent = true;
}

static void collect(struct entry *entry)
{
    struct run *run = &entry->run;

    run_tend(run);
    enum verdict verdict = run_judge(run, clock_now_ns() - shard_progress_totals(run).heard_ns);

    if (verdict == GO_ON || clock_now_ns() < entry->ready_ns || run->keeper.trim.is_running)
        return;
    run_end(run, verdict == GAVE_UP);
    store_writer_close(&run->keeper);
    if (run->ledger.latest)
        return;
    run_log(run, "clustertrace: no batch came, so there is no timeline");
    outputs_release(&run->outputs, true);
    entry->is_spent = true;
}

/* The store is sealed last, so that a collector that is stopped leaves the writing to the next. */
static void finish(struct job_table *roster, struct entry *entry)
{
    struct run *run = &entry->run;
    struct buffer *summary = &entry->writer.messages;

    run->stage = CT__STAGE__STAGE_FINISHED;
    run->has_failed = !run_is_sharded(run) && !entry->writer.succeeded;
    if (run_is_sharded(run))
        shard_progress_add_summary(run, summary);
    else if (run->has_failed)
        timeline_task_add_remedy(run->outputs.store.text, 0, summary);
    if (entry->writer.succeeded)
        provenance_add_file(&run->outputs, run->outputs.timeline.text);
    if (!run->has_failed)
        provenance_finish(&run->outputs);
    claims_save(&run->claims, run->outputs.store.text);
    outputs_seal(&run->outputs);
    outputs_release(&run->outputs, false);
    run_log(run, buffer_string(summary));
    run_announce(run, buffer_string(summary), false);
    subprocess_stop(&entry->writer);
    entry->finished_ns = clock_now_ns();
    roster->archive->is_stale = true;
}

/* The store stays unsealed, so the timeline is owed by the next collector too. */
static void wait_for_room(struct entry *entry)
{
    struct run *run = &entry->run;
    struct buffer *lines = &entry->writer.messages;

    timeline_retry_note_failure(&entry->retry, run->outputs.store.text);
    if (!run->has_announced) {
        buffer_add_string(lines, TIMELINE_RETRY_PROMISE);
        run_log(run, buffer_string(lines));
        run_announce(run, buffer_string(lines), true);
    }
    subprocess_stop(&entry->writer);
}

static void start_writing(struct job_table *roster, struct entry *entry)
{
    struct run *run = &entry->run;
    struct error err;
    int rc = outputs_make_way(&run->outputs, &err);

    timeline_retry_begin(&entry->retry);
    if (rc == 0) {
        timeline_task_start(run, &entry->writer, run->outputs.timeline.text, 0);
        return;
    }
    buffer_add_string(&entry->writer.messages, "error: ");
    text_add_printable(&entry->writer.messages, err.message);
    buffer_add_char(&entry->writer.messages, '\n');
    if (timeline_retry_can_help(rc))
        wait_for_room(entry);
    else
        finish(roster, entry);
}

struct workload {
    size_t writers, meters, remembered;
};

static void write_timeline(struct job_table *roster, struct entry *entry, struct workload *load)
{
    struct run *run = &entry->run;

    /* A shard has only a part, of which it writes no timeline. */
    if (run_is_sharded(run) || subprocess_poll(&entry->writer)) {
        if (entry->writer.exit_status == TIMELINE_TASK_EXIT_NO_ROOM)
            wait_for_room(entry);
        else
            finish(roster, entry);
    } else if (subprocess_is_running(&entry->writer)) {
        if (subprocess_has_worked(&entry->writer))
            run_show_progress(run);
    } else if (load->writers < MAX_WRITERS &&
               timeline_retry_is_due(&entry->retry, run->outputs.store.text)) {
        load->writers++;
        start_writing(roster, entry);
    }
}

static void remember(struct entry *entry, struct workload *load)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns - entry->checked_ns < CHECK_EVERY_NS)
        return;
    entry->checked_ns = now_ns;
    /* Its agents get a moment for their last receipts in any case. */
    if (now_ns - entry->finished_ns < CHECK_EVERY_NS)
        return;
    entry->is_spent |= now_ns - entry->finished_ns > REMEMBER_NS || entry->is_superseded ||
                       load->remembered > MAX_REMEMBERED ||
                       !file_exists(entry->run.outputs.store.text);
    load->remembered -= entry->is_spent;
}

static void tend_entry(struct job_table *roster, struct entry *entry, struct workload *load)
{
    struct run *run = &entry->run;

    if (background_thread_poll(&entry->load))
        finish_loading(entry);
    if (run->is_loading || entry->is_spent)
        return;
    if (roster->measure_every_ns && live_bandwidth_tend(run, roster->measure_every_ns) &&
        load->meters < MAX_METERS) {
        load->meters++;
        live_bandwidth_start(run);
    }
    if (run->stage == CT__STAGE__STAGE_COLLECTING)
        collect(entry);
    else if (run->stage == CT__STAGE__STAGE_WRITING)
        write_timeline(roster, entry, load);
    else
        remember(entry, load);
}

void job_table_tend(struct job_table *roster)
{
    struct workload load = {0};
    size_t kept = 0;

    for (size_t i = 0; i < roster->intake->runs.count; i++) {
        const struct entry *entry = entry_at(roster, i);

        load.writers += subprocess_is_running(&entry->writer);
        load.meters += subprocess_is_running(&entry->run.meter.task);
        load.remembered += entry->finished_ns != 0;
    }
    for (size_t i = 0; i < roster->intake->runs.count; i++) {
        struct entry *entry = entry_at(roster, i);

        tend_entry(roster, entry, &load);
        if (entry->is_spent)
            destroy(entry);
        else
            roster->intake->runs.items[kept++] = &entry->run;
    }
    roster->intake->runs.count = kept;
}

void job_table_secure(struct job_table *roster)
{
    for (size_t i = 0; i < roster->intake->runs.count; i++) {
        struct run *run = &entry_at(roster, i)->run;

        if (!run->is_loading && run->stage == CT__STAGE__STAGE_COLLECTING)
            run_secure(run);
    }
}

bool job_table_abandon_chores(struct job_table *roster)
{
    bool is_busy = false;

    for (size_t i = 0; i < roster->intake->runs.count; i++) {
        struct entry *entry = entry_at(roster, i);

        is_busy |= background_thread_abandon(entry->run.is_loading ? &entry->load
                                                                   : &entry->run.keeper.trim);
    }
    return is_busy;
}

void job_table_close(struct job_table *roster)
{
    for (size_t i = 0; i < roster->intake->runs.count; i++)
        destroy(entry_at(roster, i));
    free(roster->intake->runs.items);
}
