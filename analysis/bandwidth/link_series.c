#include "analysis/bandwidth/link_series.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/bandwidth/link_fit.h"
#include "analysis/bandwidth/time_series.h"
#include "analysis/links/link_list.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "base/hash.h"
#include "base/text.h"

#define MAX_COURSES 16

struct link_course {
    const struct link *link;
    struct bandwidth_series bytes, timed_bytes, timed_ns;
};

struct link_series {
    struct sorter *sorter;
    struct link_fit *fits[SOURCE_COUNT];
    struct link_course courses[MAX_COURSES];
    size_t course_count;
    int64_t without_rate, without_latency; /* links between hosts */
};

/* The link at hand. */
struct sweep {
    int src, dst;
    struct link_course *course;   /* NULL if it has none */
    int64_t busy_until_ns;        /* with large transfers */
    int64_t timed_until_ns;       /* with those of them that have a time */
    struct traffic_passage alone; /* a large one that none has overlapped yet, unless of 0 parts */
};

struct link_series *link_series_create(const struct sort_budget *budget, int percent)
{
    struct link_series *links = calloc(1, sizeof(*links));
    bool done = links && (links->sorter = sorter_create(budget, percent));

    for (size_t i = 0; i < SOURCE_COUNT && done; i++)
        done = (links->fits[i] = link_fit_create()) != NULL;
    if (done)
        return links;
    link_series_destroy(links);
    return NULL;
}

void link_series_destroy(struct link_series *links)
{
    if (!links)
        return;
    sorter_destroy(links->sorter);
    for (size_t i = 0; i < SOURCE_COUNT; i++)
        link_fit_destroy(links->fits[i]);
    free(links);
}

int link_series_add(struct link_series *links, const struct traffic_passage *passage,
                    struct error *err)
{
    const struct transfer_sample *sample = &passage->sample;
    /* Ties go by content, since the order of reading differs between inputs. */
    uint64_t content = hash_pair(hash_pair((uint64_t)sample->end_ns, (uint64_t)sample->time_ns),
                                 hash_pair((uint64_t)sample->bytes, (uint64_t)passage->parts));
    struct sort_key key = {
        {traffic_pair(passage->src, passage->dst), (uint64_t)sample->start_ns, content}};

    return sorter_add(links->sorter, key, passage, sizeof(*passage), err);
}

static void choose_courses(struct link_series *links, const struct link_list *all)
{
    const struct link *chosen[MAX_COURSES];
    size_t count = link_list_choose(all, false, link_compare_interest, chosen, MAX_COURSES);

    links->course_count = MIN(count, MAX_COURSES);
    for (size_t i = 0; i < links->course_count; i++)
        links->courses[i].link = chosen[i];
}

static struct sweep begin_link(struct link_series *links, int src, int dst)
{
    struct sweep sweep = {.src = src, .dst = dst};

    for (size_t i = 0; i < links->course_count; i++) {
        if (links->courses[i].link->src == src && links->courses[i].link->dst == dst)
            sweep.course = &links->courses[i];
    }
    return sweep;
}

static bool is_large(const struct traffic_passage *passage)
{
    return passage->sample.bytes / passage->parts > LARGE_TRANSFER_BYTES;
}

static void add_to_course(struct sweep *sweep, const struct trace *trace,
                          const struct traffic_passage *passage)
{
    const struct transfer_sample *sample = &passage->sample;
    struct link_course *course = sweep->course;
    int64_t from_ns = CLAMP(sweep->timed_until_ns, sample->start_ns, sample->end_ns);

    bandwidth_series_add(&course->bytes, trace, sample->bytes, sample->start_ns, sample->end_ns);
    if (sample->time_ns == UNKNOWN || !is_large(passage) ||
        sample->error_ns > sample->time_ns / TRAFFIC_DOUBT_DIVISOR)
        return;
    bandwidth_series_add(&course->timed_bytes, trace, sample->bytes, sample->start_ns,
                         sample->end_ns);
    if (passage->source == SOURCE_NETWORK_STEPS) {
        bandwidth_series_add(&course->timed_ns, trace, sample->time_ns, sample->start_ns,
                             sample->end_ns);
        return;
    }
    bandwidth_series_add(&course->timed_ns, trace, sample->end_ns - from_ns, from_ns,
                         sample->end_ns);
    sweep->timed_until_ns = MAX(sweep->timed_until_ns, sample->end_ns);
}

static void fit(struct link_series *links, const struct traffic_passage *passage)
{
    if (passage->parts && passage->sample.time_ns != UNKNOWN)
        link_fit_add(links->fits[passage->source], passage->sample.bytes / passage->parts,
                     passage->sample.time_ns / passage->parts, passage->sample.error_ns,
                     passage->sample.overstated);
}

static bool is_negligible(int64_t shared_ns, const struct transfer_sample *sample)
{
    return shared_ns <= (sample->end_ns - sample->start_ns) / TRAFFIC_DOUBT_DIVISOR;
}

/* A transfer that shared the link with a large one says nothing of the link's own speed. */
static void fit_if_alone(struct link_series *links, struct sweep *sweep,
                         const struct traffic_passage *passage)
{
    const struct transfer_sample *sample = &passage->sample, *earlier = &sweep->alone.sample;
    bool alone = is_negligible(sweep->busy_until_ns - sample->start_ns, sample);

    if (passage->source == SOURCE_NETWORK_STEPS || (alone && !is_large(passage))) {
        fit(links, passage);
    } else if (is_large(passage)) {
        if (is_negligible(earlier->end_ns - sample->start_ns, earlier))
            fit(links, &sweep->alone);
        sweep->alone = alone ? *passage : (struct traffic_passage){0};
        sweep->busy_until_ns = MAX(sweep->busy_until_ns, sample->end_ns);
    }
}

static int worth_of(const struct link_line *line)
{
    return 4 * !isnan(line->bytes_per_s) + 2 * (line->latency_ns != UNKNOWN) + !!line->transfers;
}

static void finish_link(struct link_series *links, const struct sweep *sweep,
                        struct long_table *table)
{
    static const char *const names[SOURCE_COUNT] = {"messages", "network steps", "gets and puts"};
    struct link_line lines[SOURCE_COUNT];
    const struct report *report = table->report;
    struct buffer *out = long_table_row(table);
    size_t best = 0;

    fit(links, &sweep->alone);
    for (size_t i = 0; i < SOURCE_COUNT; i++) {
        lines[i] = link_fit_finish(links->fits[i]);
        best = worth_of(&lines[i]) > worth_of(&lines[best]) ? i : best;
    }
    const struct link_line *line = &lines[best];
    enum basis basis = line->overstated ? BASIS_LOWER_BOUND : BASIS_MEASURED;

    links->without_rate += sweep->src != sweep->dst && isnan(line->bytes_per_s);
    links->without_latency += sweep->src != sweep->dst && line->latency_ns == UNKNOWN;
    json_writer_text(out, "src", report_host(report, sweep->src));
    json_writer_text(out, "dst", report_host(report, sweep->dst));
    json_writer_number(out, "latency_ns", line->latency_ns);
    json_writer_rate(out, "bytes_per_s", line->bytes_per_s);
    json_writer_number(out, "transfers", line->transfers);
    json_writer_text(out, "fitted_to", line->transfers ? names[best] : NULL);
    json_writer_number(out, "min_bytes", line->transfers ? line->min_bytes : UNKNOWN);
    json_writer_number(out, "max_bytes", line->transfers ? line->max_bytes : UNKNOWN);
    json_writer_number(out, "error_ns", line->transfers ? line->error_ns : UNKNOWN);
    json_writer_text(out, "basis", line->transfers ? basis_name(basis) : NULL);
}

static void tell_lacks(const struct link_series *links, struct report *report)
{
    if (links->without_rate)
        report_lack(
            report,
            "No bandwidth could be fitted for %lld link%s; record messages of several "
            "sizes, one at a time, some over 64 KiB and much longer than the clocks' error.",
            (long long)links->without_rate, text_plural(links->without_rate));
    if (links->without_latency)
        report_lack(report,
                    "No latency could be fitted for %lld link%s; record small messages whose "
                    "receiver is waiting, with a clock error under half their time.",
                    (long long)links->without_latency, text_plural(links->without_latency));
}

int link_series_answer_fits(struct link_series *links, struct report *report, struct error *err)
{
    struct long_table table = long_table_begin(report, &report->answer, "link_fits");
    struct sweep sweep = {.src = -1};
    struct sorted_record record;
    int rc = sorter_rewind(links->sorter, err);

    choose_courses(links, &report->links);
    while (rc >= 0 && (rc = sorter_next(links->sorter, &record, err)) > 0) {
        const struct traffic_passage *passage = record.data;

        if (passage->src != sweep.src || passage->dst != sweep.dst) {
            if (sweep.src >= 0)
                finish_link(links, &sweep, &table);
            sweep = begin_link(links, passage->src, passage->dst);
        }
        if (sweep.course)
            add_to_course(&sweep, &report->trace, passage);
        fit_if_alone(links, &sweep, passage);
    }
    if (sweep.src >= 0)
        finish_link(links, &sweep, &table);
    long_table_end(&table);
    tell_lacks(links, report);
    return rc;
}

void link_series_answer_courses(const struct link_series *links, struct report *report)
{
    for (size_t i = 0; i < links->course_count; i++) {
        const struct link_course *course = &links->courses[i];

        bandwidth_series_answer(
            &(struct traffic_series){"link", report_host(report, course->link->src),
                                     report_host(report, course->link->dst), &course->bytes,
                                     &course->timed_bytes, &course->timed_ns},
            report);
    }
}
