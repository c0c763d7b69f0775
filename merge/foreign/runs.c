#include "merge/foreign/runs.h"

#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

/* Ranks trace at the same time, by clocks that are usually within the first of these. Beyond the
 * second, they must say that they are ranks of one size of job, and communicate. */
#define NEAR_NS (60 * NS_PER_S)
#define FAR_NS (86400 * NS_PER_S)

/* Later than this, in 2001, a time is Unix time. */
#define UNIX_TIME_FROM_NS (INT64_C(1000000000) * NS_PER_S)

#define MAX_LISTED_RUNS 100

struct run {
    ARRAY(struct source *) sources; /* empty once it has joined another */
    struct map latest;              /* workers, by who they are */
    int64_t first_ns, last_ns, world_size;
    bool lacks_ranks, communicates;
};

struct runs {
    struct import *import;
    ARRAY(struct run) all;
    bool failed;
};

static int64_t start_of(const struct source *source)
{
    return source->base_ns + source->first_ns;
}

static int64_t end_of(const struct source *source)
{
    return source->base_ns + source->last_ns;
}

#define OWN_WORKERS_EACH(worker, import, source)                                               \
    for (struct worker *worker = (import)->workers.items + (source)->first_worker;             \
         (worker) < (import)->workers.items + (source)->first_worker + (source)->worker_count; \
         (worker)++)                                                                           \
        if ((worker)->same_as == (size_t)((worker) - (import)->workers.items))

static uint64_t who(const struct worker *worker)
{
    return worker->rank >= 0 ? (uint64_t)worker->rank : import_process_key(worker);
}

/* By more than the GPU's last work may reach into the next window. */
static bool overlap(const struct source *earlier, const struct source *later)
{
    int64_t shorter_ns = MIN(end_of(earlier) - start_of(earlier), end_of(later) - start_of(later));
    return end_of(earlier) - start_of(later) >= shorter_ns / 2;
}

/* Whether `later` can be the next window of the process that wrote `earlier`. */
static bool continues(const struct import *import, const struct worker *earlier,
                      const struct worker *later)
{
    const struct source *a = &import->sources.items[earlier->source];
    const struct source *b = &import->sources.items[later->source];

    if (a == b)
        return true;
    if ((earlier->pid && later->pid && earlier->pid != later->pid) ||
        (earlier->host && later->host && earlier->host != later->host))
        return false;
    if (a->last_step >= 0 && b->first_step >= 0)
        return b->first_step > a->last_step;
    return !overlap(a, b) && (start_of(b) - end_of(a) <= FAR_NS || later->pid);
}

static bool is_same_kind(const struct run *run, const char *format, int64_t world_size)
{
    return !strcmp(run->sources.items[0]->format, format) &&
           (!run->world_size || !world_size || run->world_size == world_size);
}

static bool share_a_folder(const struct source *a, const struct source *b)
{
    return !strcmp(path_directory(a->path).text, path_directory(b->path).text);
}

/* Lower is better, and negative if it does not belong there. */
static int64_t misfit(const struct runs *runs, const struct run *run, const struct source *source)
{
    int64_t gap_ns = MAX(start_of(source) - run->last_ns, 0);
    bool is_known = false;

    if (!is_same_kind(run, source->format, source->world_size))
        return -1;
    OWN_WORKERS_EACH (worker, runs->import, source) {
        const struct worker *earlier = map_pointer(&run->latest, who(worker));
        bool is_full =
            run->world_size && MAX((int64_t)run->latest.count, worker->rank) >= run->world_size;

        if (earlier ? !continues(runs->import, earlier, worker) : is_full)
            return -1;
        is_known |= earlier != NULL;
    }
    if (!is_known && gap_ns > (run->communicates ? NEAR_NS : NS_PER_S))
        return -1;
    return MIN(gap_ns, FAR_NS) + (is_known ? 0 : FAR_NS) +
           (share_a_folder(source, run->sources.items[run->sources.count - 1]) ? 0 : 2 * FAR_NS);
}

static void add_source(struct runs *runs, struct run *run, struct source *source)
{
    run->first_ns = run->sources.count ? MIN(run->first_ns, start_of(source)) : start_of(source);
    run->last_ns = run->sources.count ? MAX(run->last_ns, end_of(source)) : end_of(source);
    run->world_size = MAX(run->world_size, source->world_size);
    run->communicates |= source->operation_count > 0;
    runs->failed |= !ARRAY_PUSH(run->sources, source);
    OWN_WORKERS_EACH (worker, runs->import, source) {
        struct map_slot *slot = map_insert(&run->latest, who(worker));

        run->lacks_ranks |= worker->rank < 0;
        runs->failed |= !slot;
        if (slot)
            slot->pointer = worker;
    }
}

static void place_source(struct runs *runs, struct source *source)
{
    struct run *best = NULL;
    int64_t least = INT64_MAX;

    for (struct run *run = runs->all.items; run != ARRAY_END(runs->all); run++) {
        int64_t found = misfit(runs, run, source);

        if (found >= 0 && found < least) {
            best = run;
            least = found;
        }
    }
    if (!best && ARRAY_PUSH(runs->all, (struct run){0}))
        best = &runs->all.items[runs->all.count - 1];
    runs->failed |= !best;
    if (best)
        add_source(runs, best, source);
}

/* Other ranks of one run, whose clocks are far off. Without rank numbers only their communication
 * suggests that. */
static bool complements(const struct run *run, const struct run *later)
{
    bool communicate = run->communicates && later->communicates;

    if (run->world_size != later->world_size ||
        !is_same_kind(run, later->sources.items[0]->format, 0) ||
        (later->first_ns - run->last_ns > FAR_NS && !(communicate && run->world_size)) ||
        ((run->lacks_ranks || later->lacks_ranks) && !communicate) ||
        (run->world_size && (int64_t)(run->latest.count + later->latest.count) > run->world_size))
        return false;
    MAP_EACH (slot, &later->latest) {
        if (map_find(&run->latest, slot->key))
            return false;
    }
    return true;
}

static void free_run(struct run *run)
{
    free(run->sources.items);
    map_free(&run->latest);
    *run = (struct run){0};
}

static void join_complements(struct runs *runs)
{
    size_t kept = 0;

    for (size_t i = 0; i < runs->all.count; i++) {
        struct run later = runs->all.items[i];
        size_t at = kept;

        while (at && !complements(&runs->all.items[at - 1], &later))
            at--;
        if (!at) {
            runs->all.items[kept++] = later;
            continue;
        }
        for (size_t s = 0; s < later.sources.count; s++)
            add_source(runs, &runs->all.items[at - 1], later.sources.items[s]);
        free_run(&later);
    }
    runs->all.count = kept;
}

static int compare_sources(const void *left, const void *right)
{
    const struct source *a = *(void *const *)left, *b = *(void *const *)right;
    return start_of(a) != start_of(b) ? COMPARE(start_of(a), start_of(b)) : COMPARE(a, b);
}

/* A file is often kept beside its compressed copy. */
static bool is_copy(struct runs *runs, struct map *seen, struct source *source)
{
    uint64_t key = hash_pair(source->digest, (uint64_t)start_of(source));

    OWN_WORKERS_EACH (worker, runs->import, source)
        key = hash_pair(key, hash_pair(who(worker), worker->host));
    struct map_slot *slot = map_insert(seen, key);

    runs->failed |= !slot;
    if (slot && slot->pointer)
        trace_note(runs->import->trace, "", "%s is a copy of %s, and was left out", source->path,
                   ((const struct source *)slot->pointer)->path);
    else if (slot)
        slot->pointer = source;
    return slot && slot->pointer != source;
}

/* Containers give every rank the same pid. `ends` has the latest source of each process. */
static void separate_twins(struct runs *runs, struct map *ends, struct source *source)
{
    OWN_WORKERS_EACH (worker, runs->import, source) {
        struct map_slot *slot;

        if (worker->rank >= 0 || worker->host || worker->label)
            continue;
        while ((slot = map_insert(ends, who(worker))) && slot->pointer &&
               overlap(slot->pointer, source))
            worker->twin++;
        runs->failed |= !slot;
        if (slot)
            slot->pointer = source;
    }
}

static void sort_into_runs(struct runs *runs)
{
    struct import *import = runs->import;
    struct source **ordered = calloc(import->sources.count, sizeof(struct source *));
    struct map seen = {0}, ends = {0};

    runs->failed = !ordered;
    for (size_t i = 0; ordered && i < import->sources.count; i++)
        ordered[i] = &import->sources.items[i];
    if (ordered)
        array_sort(ordered, import->sources.count, sizeof(struct source *), compare_sources);
    for (size_t i = 0; !runs->failed && i < import->sources.count; i++) {
        if (is_copy(runs, &seen, ordered[i]))
            continue;
        separate_twins(runs, &ends, ordered[i]);
        place_source(runs, ordered[i]);
    }
    if (!runs->failed)
        join_complements(runs);
    map_free(&seen);
    map_free(&ends);
    free(ordered);
}

static void describe_run(const struct run *run, size_t number, struct buffer *out)
{
    const struct source *first = run->sources.items[0];
    int64_t last_step = first->last_step, ranks = (int64_t)run->latest.count;
    time_t seconds = (time_t)(run->first_ns / NS_PER_S);
    struct buffer line = {0};
    char date[32];
    struct tm parts;

    for (size_t i = 0; i < run->sources.count; i++)
        last_step = MAX(last_step, run->sources.items[i]->last_step);
    buffer_printf(&line, "  --run %zu  %s, %lld", number, first->format, (long long)ranks);
    if (run->world_size > ranks)
        buffer_printf(&line, " of %lld", (long long)run->world_size);
    buffer_printf(&line, " rank%s", text_plural(MAX(ranks, run->world_size)));
    if (first->first_step >= 0)
        buffer_printf(&line, ", steps %lld-%lld", (long long)first->first_step,
                      (long long)last_step);
    if (run->first_ns >= UNIX_TIME_FROM_NS && gmtime_r(&seconds, &parts) &&
        strftime(date, sizeof(date), "%F %T UTC", &parts))
        buffer_printf(&line, ", %s", date);
    buffer_printf(&line, ": %s", first->path);
    if (run->sources.count > 1)
        buffer_printf(&line, " and %zu more", run->sources.count - 1);
    text_add_printable(out, buffer_string(&line));
    buffer_add_char(out, '\n');
    buffer_free(&line);
}

static int refuse(const struct runs *runs, int64_t wanted, struct error *err)
{
    struct buffer *list = &runs->import->trace->choices;

    for (size_t i = 0; i < MIN(runs->all.count, MAX_LISTED_RUNS); i++)
        describe_run(&runs->all.items[i], i + 1, list);
    if (runs->all.count > MAX_LISTED_RUNS)
        buffer_printf(list, "  and %zu more\n", runs->all.count - MAX_LISTED_RUNS);
    if (wanted)
        return error_set(err, -ENOENT,
                         "there is no run %lld; the inputs hold %zu:", (long long)wanted,
                         runs->all.count);
    return error_set(
        err, -EINVAL,
        "the inputs hold %zu unrelated runs; choose one with --run, or name its files:",
        runs->all.count);
}

int runs_choose(struct import *import, int64_t wanted, struct error *err)
{
    struct runs runs = {.import = import};
    int rc = 0;

    sort_into_runs(&runs);
    if (runs.failed || !runs.all.count)
        rc = error_no_memory(err);
    else if (wanted ? (size_t)wanted > runs.all.count : runs.all.count > 1)
        rc = refuse(&runs, wanted, err);
    for (size_t i = 0; i < runs.all.count; i++) {
        for (size_t s = 0; s < runs.all.items[i].sources.count; s++)
            runs.all.items[i].sources.items[s]->chosen = (int64_t)i + 1 == MAX(wanted, 1);
        free_run(&runs.all.items[i]);
    }
    free(runs.all.items);
    return rc;
}
