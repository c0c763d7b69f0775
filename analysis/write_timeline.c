#include "analysis/write_timeline.h"

#include <stdlib.h>

#include "analysis/render/json.h"
#include "analysis/report/reduced.h"
#include "base/cli/progress.h"
#include "base/text.h"

/* A browser's tab has 2 to 4 GB, and Perfetto needs a few hundred bytes for each entry. */
#define BROWSER_TEXT_BYTES (INT64_C(1) << 30)
#define BROWSER_ENTRIES 5000000

/* Each try costs a pass, so the search ends with a file of this part of its limit. */
#define FULL_ENOUGH 0.85
#define AIM 0.95
#define MAX_GUESSES 4
#define MAX_REFINEMENTS 2

struct drawing {
    const struct analysis_request *request;
    struct report *report;
    struct timeline *timeline;
    struct timeline_extras extras;
    bool *differs;
    struct size_limit *reducer; /* NULL until the whole has proved too large */
};

static int draw(struct drawing *drawing, struct timeline_pass *pass, struct error *err)
{
    struct buffer header = {0};

    progress_stage(pass->trial_bytes ? "trying a size" : "writing");
    if (pass->level) {
        struct reduction reduction = size_limit_describe(drawing->reducer, pass->level);

        reduced_record(drawing->report, &reduction, drawing->differs,
                       drawing->request->exports.max_bytes);
        pass->reducer = drawing->reducer;
    }
    render_json_header(drawing->report, &header);
    drawing->extras.header = buffer_string(&header);
    int rc = header.failed ? error_no_memory(err)
                           : timeline_write(drawing->timeline, pass, &drawing->extras, err);

    buffer_free(&header);
    return rc;
}

/* -EFBIG past the limit. */
static int measure(struct drawing *drawing, int level, int64_t limit_bytes, int64_t *size_bytes,
                   struct error *err)
{
    const struct analysis_request *request = drawing->request;
    struct timeline_pass pass = {request->timeline, &(struct exports){0}, .level = level,
                                 .trial_bytes = limit_bytes};
    int rc = draw(drawing, &pass, err);

    *size_bytes = pass.file_bytes;
    return rc;
}

static int explain_too_small(struct drawing *drawing, struct error *err)
{
    int64_t least_bytes;
    int rc = measure(drawing, SIZE_LIMIT_LAST_LEVEL, INT64_MAX, &least_bytes, err);

    /* The header names the limit, so it may grow a little with that. */
    return rc < 0 ? rc
                  : error_set(err, -EFBIG,
                              "nothing fits in --max-size %lld, since the header and a summary of "
                              "each track take %s; allow at least %lldK, or choose ranks with "
                              "'collector merge --ranks'",
                              (long long)drawing->request->exports.max_bytes,
                              text_bytes((double)least_bytes).text,
                              (long long)(least_bytes + 64) / 1024 + 1);
}

/* The first level between the two that has no more than so many entries, or else the last. */
static int guess_level(const struct size_limit *reducer, int low, int high, double entries)
{
    int level = low + 1;

    while (level < high - 1 && (double)size_limit_weigh(reducer, level) > entries)
        level++;
    return level;
}

struct search {
    int too_large, fitting;
    int64_t fitting_bytes;
    double entries; /* that the next try should have */
};

static bool is_full_enough(const struct drawing *drawing, const struct search *search)
{
    return (double)search->fitting_bytes >=
           FULL_ENOUGH * (double)drawing->request->exports.max_bytes;
}

/* A try that fails stops at some point that depends on the threads, so nothing but its failure may
 * guide the search. */
static int narrow(struct drawing *drawing, struct search *search, struct error *err)
{
    const int64_t max_bytes = drawing->request->exports.max_bytes;
    const struct size_limit *reducer = drawing->reducer;

    for (int tries = 0; search->fitting - search->too_large > 1 && !is_full_enough(drawing, search);
         tries++) {
        int level = tries < MAX_GUESSES
                        ? guess_level(reducer, search->too_large, search->fitting, search->entries)
                        : (search->too_large + search->fitting) / 2;
        int64_t size_bytes;
        int rc = measure(drawing, level, max_bytes, &size_bytes, err);

        if (rc < 0 && rc != -EFBIG)
            return rc;
        *(rc == 0 ? &search->fitting : &search->too_large) = level;
        search->fitting_bytes = rc == 0 ? size_bytes : search->fitting_bytes;
        search->entries = (double)size_limit_weigh(reducer, level) *
                          (rc == 0 ? AIM * (double)max_bytes / (double)size_bytes : 0.25);
    }
    return 0;
}

/* Level 0 is too large. Returns one that fits, or an error. */
static int find_level(struct drawing *drawing, struct error *err)
{
    struct size_limit *reducer = drawing->reducer;
    struct search search = {0, SIZE_LIMIT_LAST_LEVEL + 1,
                            .entries = (double)size_limit_weigh(reducer, 0) / 2};
    int rc = narrow(drawing, &search, err);

    for (int i = 0; i < MAX_REFINEMENTS && rc == 0 && !is_full_enough(drawing, &search) &&
                    size_limit_refine(reducer, &search.too_large, &search.fitting);
         i++) {
        rc = timeline_survey(drawing->timeline, reducer, err);
        search.entries = (double)size_limit_weigh(reducer, search.fitting) * AIM *
                         (double)drawing->request->exports.max_bytes / (double)search.fitting_bytes;
        if (rc == 0)
            rc = narrow(drawing, &search, err);
    }
    if (rc < 0)
        return rc;
    return search.fitting <= SIZE_LIMIT_LAST_LEVEL ? search.fitting
                                                   : explain_too_small(drawing, err);
}

static int start_reducing(struct drawing *drawing, struct error *err)
{
    drawing->differs = reduced_find_differing(drawing->report);
    if (drawing->differs)
        drawing->reducer =
            size_limit_create(&drawing->report->trace, drawing->differs, &drawing->extras.totals);
    return drawing->reducer ? timeline_survey(drawing->timeline, drawing->reducer, err)
                            : error_no_memory(err);
}

/* Exports stay whole, so they get a pass of their own, before the report says that it is reduced.
 */
static int write_exports_apart(struct drawing *drawing, struct exports *exports, struct error *err)
{
    struct path folder = exports_ranks_folder(exports, drawing->request->timeline);
    struct exports apart = *exports;

    apart.ranks_folder = folder.text;
    *exports = (struct exports){0};
    return exports_are_wanted(&apart)
               ? draw(drawing, &(struct timeline_pass){.exports = &apart}, err)
               : 0;
}

/* Returns the level, or an error. Takes out of `exports` what it has written. */
static int fit(struct drawing *drawing, struct exports *exports, struct error *err)
{
    int64_t size_bytes;
    int rc = measure(drawing, 0, exports->max_bytes, &size_bytes, err);

    if (rc != -EFBIG)
        return rc;
    if ((rc = write_exports_apart(drawing, exports, err)) == 0)
        rc = start_reducing(drawing, err);
    return rc < 0 ? rc : find_level(drawing, err);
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

int drawing_write(const struct analysis_request *request, struct report *report,
                  struct timeline *timeline, const struct timeline_extras *extras,
                  struct error *err)
{
    struct drawing drawing = {request, report, timeline, .extras = *extras};
    struct exports exports = request->exports;
    struct timeline_pass pass = {request->timeline, .exports = &exports};
    int rc = timeline_finish(timeline, extras->totals.arrows, err);

    if (rc == 0 && request->timeline && exports.max_bytes)
        rc = pass.level = fit(&drawing, &exports, err);
    progress_clear();
    if (rc >= 0 && (rc = draw(&drawing, &pass, err)) == 0 && pass.file_bytes)
        warn_if_too_large(&report->trace, &pass);
    size_limit_destroy(drawing.reducer);
    free(drawing.differs);
    return rc;
}
