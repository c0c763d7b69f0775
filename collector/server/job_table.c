#include "collector/server/job_table.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/job/job_log.h"
#include "collector/output/provenance.h"
#include "store/file_names.h"

/* A finished job stays in memory this long, so that Prometheus can scrape its final figures. */
#define REMEMBER_NS (300 * NS_PER_S)
#define MAX_REMEMBERED 256
#define CHECK_EVERY_NS NS_PER_S

/* A node that started less than this ago cannot belong to a run that was given up and then renamed,
 * so renamed runs are not searched for it. */
#define YOUNG_NS NS_PER_S

struct job_entry {
    struct job job; /* first, so that a pointer in the server's list is also one to the entry */
    struct background_thread load;
    int64_t ready_ns; /* the job does not end before this */
    int64_t finished_ns, checked_ns;
    bool is_superseded; /* it was reopened after a later run had taken its name */
};

static struct job_entry *entry_at(const struct job_table *table, size_t i)
{
    return (struct job_entry *)table->server->jobs.items[i];
}

static void destroy(struct job_entry *entry)
{
    job_close(&entry->job);
    outputs_release(&entry->job.outputs, false);
    free(entry);
}

/* Marks the store as unsealed. The mark has a dummy token, so that the real one stays off the
 * disk. */
static int mark_unsealed(const struct job *job, struct error *err)
{
    struct contact contact = {.addresses = "127.0.0.1:0"};

    contact_make_token(&contact);
    text_copy(contact.job, sizeof(contact.job), job->source.job);
    return outputs_save_contact(&job->outputs, &contact, err);
}

static int load(void *context, struct error *err)
{
    return job_open(context, err);
}

/* Names a run after its numbered timeline, such as JOB.1, if another run has the job's name. Not on
 * a shard: all shards must use the same name, which then means the newest run. */
static void choose_alias(const struct job_table *table, struct job *job)
{
    bool is_taken = job->outputs.resumed;

    for (size_t i = 0; i < table->server->jobs.count; i++) {
        const struct job *other = &entry_at(table, i)->job;

        is_taken |= other->stage == CT__STAGE__STAGE_COLLECTING &&
                    !strcmp(job_display_name(other), job->source.job);
    }
    if (is_taken && !job_is_sharded(job) &&
        strcmp(job->outputs.timeline.text,
               retention_timeline(table->retention->directory, job->source.job).text) != 0)
        text_copy(job->alias, sizeof(job->alias),
                  retention_name(path_last_part(job->outputs.timeline.text)).text);
}

static void log_start(const struct job *job)
{
    const struct path *path = job_is_sharded(job) ? &job->outputs.store : &job->outputs.timeline;
    const char *what = job_is_sharded(job) ? "this shard's part goes into" : "its timeline will be";
    struct path start =
        path_format("clustertrace: %s; %s ", job->is_loading ? "resumed" : "began", what);

    job_log_untrusted(job, start.text, path->text, "");
}

/* Adds a run with a new store, or with `resume` starts to load an existing one. */
static int add_entry(struct job_table *table, const char *name, const char *timeline, bool resume,
                     struct job **out, struct error *err)
{
    struct job_entry *entry =
        ARRAY_RESERVE(table->server->jobs, 1) ? calloc(1, sizeof(*entry)) : NULL;

    if (!entry)
        return error_no_memory(err);
    struct job *job = &entry->job;
    int rc = outputs_claim(&job->outputs, timeline, resume, err);

    job->options = table->server->options;
    batch_source_init(&job->source, name);
    if (rc == 0)
        rc = provenance_begin(&job->outputs, err);
    if (rc == 0)
        rc = mark_unsealed(job, err);
    /* A resumed store goes on even if a full disk refuses these, since it has its mark already. */
    if (job->outputs.resumed)
        rc = 0;
    else if (rc == 0)
        rc = job_open(job, err);
    if (rc < 0) {
        outputs_release(&job->outputs, true);
        destroy(entry);
        if (!table->is_refusing)
            log_warning("cannot take job %s: %s; its nodes keep their events until that has passed",
                        name, err->message);
        table->is_refusing = true;
        return error_set(err, -EIO, "it cannot take the job: %s", err->message);
    }
    table->is_refusing = false;
    choose_alias(table, job);
    job->is_loading = job->outputs.resumed;
    log_start(job);
    if (job->is_loading)
        background_thread_start(&entry->load, load, job);
    table->server->jobs.items[table->server->jobs.count++] = *out = job;
    return 0;
}

static void resume_store(void *context, const char *name)
{
    struct job_table *table = context;
    struct path timeline = retention_timeline(table->retention->directory, name);
    struct contact contact;
    struct error err;
    struct job *job;

    if (outputs_find_unsealed(timeline.text, &contact) && job_is_valid_name(contact.job) &&
        add_entry(table, contact.job, timeline.text, true, &job, &err) < 0)
        log_warning("%s is not resumed: %s", name, err.message);
}

int job_table_resume(struct job_table *table, struct error *err)
{
    return retention_each_store(table->retention->directory, resume_store, table, err);
}

bool job_table_is_full(const struct job_table *table)
{
    size_t unfinished = 0;

    for (size_t i = 0; i < table->server->jobs.count; i++)
        unfinished += !entry_at(table, i)->finished_ns;
    return unfinished >= JOB_TABLE_MAX_JOBS;
}

static int not_yet(struct error *err)
{
    return error_set(err, -EAGAIN, "it is still busy with the job's store");
}

/* As add_entry(), for a greeting node, which has to try again while the store loads. A finished run
 * that had these files' names is dropped from memory. */
static int begin(struct job_table *table, const char *name, const char *timeline, bool resume,
                 struct job **out, struct error *err)
{
    if (job_table_is_full(table))
        return error_set(err, -EAGAIN, "it serves %d jobs already", JOB_TABLE_MAX_JOBS);
    int rc = add_entry(table, name, timeline, resume, out, err);

    for (size_t i = 0; rc == 0 && i < table->server->jobs.count; i++) {
        struct job_entry *other = entry_at(table, i);

        other->job.is_discarded |= other->finished_ns && !strcmp(other->job.outputs.timeline.text,
                                                                 (*out)->outputs.timeline.text);
    }
    table->retention->is_stale = true;
    return rc == 0 && (*out)->is_loading ? not_yet(err) : rc;
}

/* A search of the directory for the finished run that a node fits best. */
struct finished_search {
    const struct retention *retention;
    const Ct__Greeting *greeting;
    struct path stem;    /* with which the names of the job's runs begin */
    enum claims_fit fit; /* the best so far */
    struct path timeline;
};

static void consider(struct finished_search *search, const char *timeline)
{
    struct path store = file_names_store(timeline);
    struct contact contact;

    if (outputs_is_unsealed(store.text, &contact))
        return;
    enum claims_fit fit = claims_fit_store(store.text, search->greeting);

    if (fit > search->fit) {
        search->fit = fit;
        search->timeline = path_format("%s", timeline);
    }
}

static void consider_numbered(void *context, const char *name)
{
    struct finished_search *search = context;
    const char *rest = text_after(name, search->stem.text);

    if (!rest || *rest != '.')
        return;
    struct path timeline = retention_timeline(search->retention->directory, name);

    if (claims_may_have_met(file_names_store(timeline.text).text, search->greeting))
        consider(search, timeline.text);
}

/* Returns the timeline of a finished run that the node fits better than `fit`, or an empty path.
 * `latest` is the timeline without a number. */
static struct path find_finished(const struct job_table *table, const Ct__Greeting *greeting,
                                 const char *latest, enum claims_fit fit)
{
    struct finished_search search = {table->retention, greeting,
                                     retention_name(path_last_part(latest)), .fit = fit};
    struct error ignored;

    if (fit >= FIT_SAME_LAUNCH)
        return search.timeline;
    consider(&search, latest);
    if (greeting->age_ns > YOUNG_NS)
        retention_each_store(table->retention->directory, consider_numbered, &search, &ignored);
    return search.timeline;
}

/* Resumes a finished run. One that has been renamed goes to the front of the list, since commands
 * take a name to mean the last run that has it. */
static int reopen_finished(struct job_table *table, const char *name, const char *timeline,
                           bool is_latest, struct job **out, struct error *err)
{
    size_t added = table->server->jobs.count;
    int rc = begin(table, name, timeline, true, out, err);
    struct job **jobs = table->server->jobs.items;

    if (!is_latest && table->server->jobs.count > added) {
        entry_at(table, added)->is_superseded = true;
        memmove(jobs + 1, jobs, added * sizeof(struct job *));
        jobs[0] = *out;
    }
    return rc;
}

/* Routes a node to the run of its job that it fits best, even a finished one, and to the newest of
 * equals. If it fits none, a new run begins. */
static int route(void *context, const Ct__Greeting *greeting, struct job **out, struct error *err)
{
    struct job_table *table = context;
    struct job_entry *best = NULL;
    enum claims_fit best_fit = FIT_NONE;

    for (size_t i = table->server->jobs.count; i-- > 0;) {
        struct job_entry *entry = entry_at(table, i);

        if (entry->finished_ns || entry->job.is_discarded ||
            strcmp(entry->job.source.job, greeting->job) != 0)
            continue;
        if (entry->job.is_loading)
            return not_yet(err);
        enum claims_fit fit = job_fit(&entry->job, greeting);

        if (fit > best_fit) {
            best = entry;
            best_fit = fit;
        }
    }
    struct path latest = retention_timeline(table->retention->directory, greeting->job);
    struct path finished = find_finished(table, greeting, latest.text, best_fit);

    if (finished.text[0])
        return reopen_finished(table, greeting->job, finished.text,
                               !strcmp(finished.text, latest.text), out, err);
    if (!best)
        return begin(table, greeting->job, latest.text, false, out, err);
    *out = &best->job;
    return best->job.stage == CT__STAGE__STAGE_COLLECTING ? 0 : job_finish_cancel(&best->job, err);
}

static enum job_verdict judge(void *context, struct job *job)
{
    (void)context;
    /* Closing the store would wait for a trim, and so delay the other jobs. */
    if (clock_now_ns() < ((struct job_entry *)job)->ready_ns || job->store.trim.is_running)
        return JOB_GOES_ON;
    job->finish.may_await_room = true;
    return job_judge(job, clock_now_ns() - shard_progress_totals(job).heard_ns);
}

const struct server_mode job_table_mode = {route, judge};

static void finish_loading(struct job_entry *entry)
{
    entry->job.is_loading = false;
    /* An agent may have missed its last acknowledgement, or have more to send. */
    entry->ready_ns = clock_now_ns() + JOB_LATE_AGENT_NS;
    if (entry->load.rc == 0)
        return;
    job_log_untrusted(&entry->job, "error: ", entry->load.err.message,
                      "; the store is left as it is");
    /* Otherwise each greeting of its agents would load it again. */
    claims_remove(entry->job.outputs.store.text);
    outputs_seal(&entry->job.outputs);
    entry->job.is_discarded = true;
}

/* Whether a finished job can leave memory. `remembered` is how many finished ones there are. */
static bool may_forget(struct job_entry *entry, size_t remembered)
{
    int64_t now_ns = clock_now_ns();

    /* Its agents get a moment for their last acknowledgements in any case. */
    if (now_ns - entry->checked_ns < CHECK_EVERY_NS)
        return false;
    entry->checked_ns = now_ns;
    return now_ns - entry->finished_ns > REMEMBER_NS || entry->is_superseded ||
           remembered > MAX_REMEMBERED || !file_exists(entry->job.outputs.store.text);
}

void job_table_poll(struct job_table *table)
{
    struct server *server = table->server;
    size_t remembered = 0, kept = 0;

    for (size_t i = 0; i < server->jobs.count; i++)
        remembered += entry_at(table, i)->finished_ns != 0;
    for (size_t i = 0; i < server->jobs.count; i++) {
        struct job_entry *entry = entry_at(table, i);

        if (background_thread_poll(&entry->load))
            finish_loading(entry);
        if (!entry->finished_ns && entry->job.stage == CT__STAGE__STAGE_FINISHED) {
            entry->finished_ns = entry->checked_ns = clock_now_ns();
            table->retention->is_stale = true;
        }
        if (entry->job.is_discarded || (entry->finished_ns && may_forget(entry, remembered))) {
            remembered -= entry->finished_ns != 0;
            destroy(entry);
        } else {
            server->jobs.items[kept++] = &entry->job;
        }
    }
    server->jobs.count = kept;
}

bool job_table_abandon_threads(struct job_table *table)
{
    bool is_busy = false;

    for (size_t i = 0; i < table->server->jobs.count; i++) {
        struct job_entry *entry = entry_at(table, i);

        is_busy |= background_thread_abandon(entry->job.is_loading ? &entry->load
                                                                   : &entry->job.store.trim);
    }
    return is_busy;
}

void job_table_close(struct job_table *table)
{
    for (size_t i = 0; i < table->server->jobs.count; i++)
        destroy(entry_at(table, i));
    free(table->server->jobs.items);
}
