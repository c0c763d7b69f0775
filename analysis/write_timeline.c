#include "analysis/write_timeline.h"

#include <stdlib.h>

#include "analysis/render/json.h"
#include "analysis/report/reduced.h"
#include "analysis/utilization/gpu_model.h"
#include "base/cli/progress.h"
#include "base/text.h"

/* Above these, a browser may not open the timeline. A tab has 2 to 4 GB, and Perfetto needs a few
 * hundred bytes for each entry. */
#define BROWSER_TEXT_BYTES (INT64_C(1) << 30)
#define BROWSER_ENTRIES 5000000

/* Each trial costs a pass over all events, so the search aims at AIM of the size limit, and stops
 * once a file reaches FULL_ENOUGH of it. After MAX_GUESSES estimates it bisects. */
#define FULL_ENOUGH 0.85
#define AIM 0.95
#define MAX_GUESSES 4
#define MAX_REFINEMENTS 2

struct timeline_job {
    const struct analysis_request *request;
    struct report *report;
    struct timeline *timeline;
    struct timeline_extras extras;
    int64_t max_bytes;
    bool *differs;            /* by rank; see reduced_find_differing() */
    struct size_limit *limit; /* NULL until the full timeline has proved too large */
};

/* Writes the timeline once, or only measures it if the pass is a trial. Level 0 keeps every event,
 * and higher levels fold more of them; see size_limit.h. */
static int run_pass(struct timeline_job *job, struct timeline_pass *pass, struct error *err)
{
    struct buffer header = {0};

    progress_stage(pass->trial_bytes ? "trying a size" : "writing");
    if (pass->level) {
        struct reduction reduction = size_limit_describe(job->limit, pass->level);

        reduced_record(job->report, &reduction, job->differs, job->max_bytes);
        pass->limit = job->limit;
    }
    render_json_header(job->report, &header);
    job->extras.header = buffer_string(&header);
    int rc = header.failed ? error_no_memory(err)
                           : timeline_write(job->timeline, pass, &job->extras, err);

    buffer_free(&header);
    return rc;
}

/* A trial run that returns the file size at one level, or -EFBIG once it passes the limit. */
static int64_t measure(struct timeline_job *job, int level, int64_t limit_bytes, struct error *err)
{
    struct timeline_pass pass = {job->request->timeline, &(struct exports){0}, .level = level,
                                 .trial_bytes = limit_bytes};
    int rc = run_pass(job, &pass, err);

    return rc < 0 ? rc : pass.file_bytes;
}

/* Fails with the smallest --max-size that would work. */
static int explain_too_small(struct timeline_job *job, struct error *err)
{
    int64_t least_bytes = measure(job, SIZE_LIMIT_LAST_LEVEL, INT64_MAX, err);

    if (least_bytes < 0)
        return (int)least_bytes;
    /* The header contains the limit, so leave room for a longer number there. */
    return error_set(
        err, -EFBIG,
        "nothing fits in --max-size %lld, since the header and a summary of each track "
        "take %s; allow at least %lldK, or choose ranks with 'collector merge --ranks'",
        (long long)job->max_bytes, text_bytes((double)least_bytes).text,
        (long long)(least_bytes + 64) / 1024 + 1);
}

/* Returns the first level between `low` and `high`, exclusive, that has at most `entries` entries,
 * or else the last of them. */
static int guess_level(const struct size_limit *limit, int low, int high, double entries)
{
    int level = low + 1;

    while (level < high - 1 && (double)size_limit_weigh(limit, level) > entries)
        level++;
    return level;
}

struct level_search {
    int too_large, fitting; /* the closest levels known not to fit, and to fit */
    int64_t fitting_bytes;
    double entries; /* how many the next trial should aim for */
};

static bool is_full_enough(const struct timeline_job *job, const struct level_search *search)
{
    return (double)search->fitting_bytes >= FULL_ENOUGH * (double)job->max_bytes;
}

/* Scales the entries of the level that fits up to a file that nearly fills the limit. */
static double entries_to_fill(const struct timeline_job *job, const struct level_search *search)
{
    return (double)size_limit_weigh(job->limit, search->fitting) *
           (AIM * (double)job->max_bytes / (double)search->fitting_bytes);
}

/* Tries levels between the two bounds until they meet or the file is full enough. Where a failed
 * trial stops depends on thread timing, so only the fact that it failed may guide the search. That
 * keeps the output reproducible. */
static int narrow(struct timeline_job *job, struct level_search *search, struct error *err)
{
    const struct size_limit *limit = job->limit;

    for (int tries = 0; search->fitting - search->too_large > 1 && !is_full_enough(job, search);
         tries++) {
        int level = tries < MAX_GUESSES
                        ? guess_level(limit, search->too_large, search->fitting, search->entries)
                        : (search->too_large + search->fitting) / 2;
        int64_t size_bytes = measure(job, level, job->max_bytes, err);

        if (size_bytes < 0 && size_bytes != -EFBIG)
            return (int)size_bytes;
        if (size_bytes >= 0) {
            search->fitting = level;
            search->fitting_bytes = size_bytes;
            search->entries = entries_to_fill(job, search);
        } else {
            search->too_large = level;
            search->entries = (double)size_limit_weigh(limit, level) / 4;
        }
    }
    return 0;
}

/* Called when level 0 is too large. Returns a level that fits, or an error. If two adjacent levels
 * leave much of the limit unused, it subdivides the step between them and searches again. */
static int find_level(struct timeline_job *job, struct error *err)
{
    struct size_limit *limit = job->limit;
    struct level_search search = {0, SIZE_LIMIT_LAST_LEVEL + 1,
                                  .entries = (double)size_limit_weigh(limit, 0) / 2};
    int rc = narrow(job, &search, err);

    for (int i = 0; i < MAX_REFINEMENTS && rc == 0 && !is_full_enough(job, &search) &&
                    size_limit_refine(limit, &search.too_large, &search.fitting);
         i++) {
        rc = timeline_count_levels(job->timeline, limit, err);
        search.entries = entries_to_fill(job, &search);
        if (rc == 0)
            rc = narrow(job, &search, err);
    }
    if (rc < 0)
        return rc;
    return search.fitting <= SIZE_LIMIT_LAST_LEVEL ? search.fitting : explain_too_small(job, err);
}

/* Exports are never reduced, so they get their own pass, before the report is marked as reduced.
 * Clears `exports`. */
static int write_exports_first(struct timeline_job *job, struct exports *exports, struct error *err)
{
    struct path folder = exports_ranks_folder(exports, job->request->timeline);
    struct exports apart = *exports;

    apart.ranks_folder = folder.text;
    *exports = (struct exports){0};
    return exports_are_wanted(&apart)
               ? run_pass(job, &(struct timeline_pass){.exports = &apart}, err)
               : 0;
}

/* Returns the level at which the timeline fits, or an error. If that is not 0, the exports have
 * been written, and `exports` is cleared. */
static int fit(struct timeline_job *job, struct exports *exports, struct error *err)
{
    int64_t size_bytes = measure(job, 0, job->max_bytes, err);

    if (size_bytes != -EFBIG)
        return (int)MIN(size_bytes, 0);
    int rc = write_exports_first(job, exports, err);

    if (rc == 0 && (job->differs = reduced_find_differing(job->report)))
        job->limit = size_limit_create(&job->report->trace, job->differs, &job->extras.totals);
    if (rc == 0)
        rc = job->limit ? timeline_count_levels(job->timeline, job->limit, err)
                        : error_no_memory(err);
    return rc < 0 ? rc : find_level(job, err);
}

static void warn_if_too_large(struct trace *trace, const struct timeline_pass *pass)
{
    double excess = MAX((double)pass->text_bytes / (double)BROWSER_TEXT_BYTES,
                        (double)pass->entries / BROWSER_ENTRIES);

    if (excess <= 1)
        return;
    trace_note(trace, "",
               "the timeline may be too large for a browser, with %s entries in %s before "
               "compression; for one that opens, run 'collector merge' with --max-size %lldM",
               text_count(pass->entries).text, text_bytes((double)pass->text_bytes).text,
               MAX((long long)(0.8 * (double)pass->file_bytes / excess) >> 20, 1));
    trace_put_note_first(trace);
}

int write_timeline(const struct analysis_request *request, struct report *report,
                   struct timeline *timeline, const struct timeline_extras *extras,
                   struct error *err)
{
    struct timeline_job job = {request, report, timeline, *extras,
                               .max_bytes = request->exports.max_bytes};
    struct exports exports = request->exports;
    struct timeline_pass pass = {request->timeline, .exports = &exports};
    int rc = timeline_finish(timeline, extras->totals.arrows, err);

    gpu_model_list_sources(&report->trace);
    if (rc == 0 && request->timeline && exports.max_bytes)
        rc = pass.level = fit(&job, &exports, err);
    progress_clear();
    if (rc >= 0 && (rc = run_pass(&job, &pass, err)) == 0 && pass.file_bytes)
        warn_if_too_large(&report->trace, &pass);
    size_limit_destroy(job.limit);
    free(job.differs);
    return rc;
}
