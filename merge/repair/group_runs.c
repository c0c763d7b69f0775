#include "merge/repair/group_runs.h"

#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "merge/repair/assign_ranks.h"

/* Ranks trace at the same time, by clocks that are usually within the first of these. Beyond the
 * second, they must say that they are ranks of one size of job, and communicate. */
#define NEAR_NS (60 * NS_PER_S)
#define FAR_NS (86400 * NS_PER_S)

/* Two clocks that are each an hour off lie this far apart. More than that deserves a warning. */
#define SKEW_NS (7200 * NS_PER_S)

/* Later than this, in 2001, a time is Unix time. */
#define UNIX_TIME_FROM_NS (INT64_C(1000000000) * NS_PER_S)

#define MAX_LISTED_RUNS 100

/* Two files that were put in one run on weak evidence. */
struct doubt {
    const struct source *earlier, *later;
};

struct run {
    ARRAY(struct source *) sources; /* empty once it has joined another */
    struct map latest;              /* workers, by who they are */
    struct map sites;               /* of its workers without a rank */
    int64_t first_ns, last_ns, world_size;
    int64_t first_step, last_step; /* -1 without steps */
    bool lacks_ranks, communicates;
    struct doubt as_ranks, as_windows, as_process;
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

/* Workers with the same site have the same clock. 0 if it is unknown, or a rank says more. */
static uint64_t site_of(const struct worker *worker)
{
    return worker->rank >= 0 ? 0 : worker->host ? worker->host : worker->seat;
}

static bool have_steps(const struct source *a, const struct source *b)
{
    return a->first_step >= 0 && b->first_step >= 0;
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
    if (have_steps(a, b))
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
    bool is_known = false, may_be_skewed = run->communicates || source->is_opaque;

    if (!is_same_kind(run, source->format, source->world_size))
        return -1;
    OWN_WORKERS_EACH (worker, runs->import, source) {
        const struct worker *earlier = map_pointer(&run->latest, who(worker));
        bool is_full =
            run->world_size && MAX((int64_t)run->latest.count, worker->rank) >= run->world_size;

        if (earlier ? !continues(runs->import, earlier, worker) : is_full)
            return -1;
        is_known |= earlier != NULL;
        may_be_skewed &= !site_of(worker) || !map_find(&run->sites, site_of(worker));
    }
    if (!is_known && gap_ns > (may_be_skewed ? NEAR_NS : NS_PER_S))
        return -1;
    return MIN(gap_ns, FAR_NS) + (is_known ? 0 : FAR_NS) +
           (share_a_folder(source, run->sources.items[run->sources.count - 1]) ? 0 : 2 * FAR_NS);
}

static void add_source(struct runs *runs, struct run *run, struct source *source)
{
    run->first_ns = run->sources.count ? MIN(run->first_ns, start_of(source)) : start_of(source);
    run->last_ns = run->sources.count ? MAX(run->last_ns, end_of(source)) : end_of(source);
    if (!run->sources.count)
        run->first_step = run->last_step = -1;
    if (source->first_step >= 0 && (run->first_step < 0 || source->first_step < run->first_step))
        run->first_step = source->first_step;
    run->last_step = MAX(run->last_step, source->last_step);
    run->world_size = MAX(run->world_size, source->world_size);
    run->communicates |= source->operation_count > 0;
    runs->failed |= !ARRAY_PUSH(run->sources, source);
    OWN_WORKERS_EACH (worker, runs->import, source) {
        struct map_slot *slot = map_insert(&run->latest, who(worker));

        run->lacks_ranks |= worker->rank < 0;
        runs->failed |= !slot || (site_of(worker) && !map_insert(&run->sites, site_of(worker)));
        if (slot)
            slot->pointer = worker;
    }
}

/* In containers, processes of other ranks and of other runs have the same pid. */
static void doubt_windows(const struct runs *runs, struct run *run, const struct source *source)
{
    OWN_WORKERS_EACH (worker, runs->import, source) {
        const struct worker *earlier = map_pointer(&run->latest, who(worker));

        if (!earlier)
            continue;
        const struct source *before = &runs->import->sources.items[earlier->source];

        if (start_of(source) - end_of(before) > FAR_NS)
            run->as_windows = (struct doubt){before, source};
        else if (worker->rank < 0 && !site_of(worker) && !have_steps(before, source))
            run->as_process = (struct doubt){before, source};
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
    if (!best)
        return;
    doubt_windows(runs, best, source);
    add_source(runs, best, source);
}

static bool share_no_step(const struct run *a, const struct run *b)
{
    return a->first_step >= 0 && b->first_step >= 0 &&
           (a->last_step < b->first_step || b->last_step < a->first_step);
}

/* Clocks that count from their hosts' boots may be any distance apart. */
static bool are_far_apart(const struct run *run, const struct run *later)
{
    return later->first_ns >= UNIX_TIME_FROM_NS && later->first_ns - run->last_ns > SKEW_NS;
}

static bool share_a_key(const struct map *a, const struct map *b)
{
    MAP_EACH (slot, b) {
        if (map_find(a, slot->key))
            return true;
    }
    return false;
}

/* Other ranks of one run, whose clocks are far off. Without rank numbers only their communication
 * suggests that. */
static bool complements(const struct run *run, const struct run *later)
{
    bool communicate = run->communicates && later->communicates;

    if (run->world_size != later->world_size ||
        !is_same_kind(run, later->sources.items[0]->format, 0) ||
        (later->first_ns - run->last_ns > FAR_NS && !(communicate && run->world_size)) ||
        (are_far_apart(run, later) && share_no_step(run, later)) ||
        ((run->lacks_ranks || later->lacks_ranks) && !communicate) ||
        (run->world_size && (int64_t)(run->latest.count + later->latest.count) > run->world_size))
        return false;
    return !share_a_key(&run->latest, &later->latest) && !share_a_key(&run->sites, &later->sites);
}

static void free_run(struct run *run)
{
    free(run->sources.items);
    map_free(&run->latest);
    map_free(&run->sites);
    *run = (struct run){0};
}

static void join(struct runs *runs, struct run *run, const struct run *later)
{
    if (are_far_apart(run, later) || share_no_step(run, later))
        run->as_ranks = (struct doubt){run->sources.items[0], later->sources.items[0]};
    else if (later->as_ranks.later)
        run->as_ranks = later->as_ranks;
    if (later->as_windows.later)
        run->as_windows = later->as_windows;
    if (later->as_process.later)
        run->as_process = later->as_process;
    for (size_t i = 0; i < later->sources.count; i++)
        add_source(runs, run, later->sources.items[i]);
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
        join(runs, &runs->all.items[at - 1], &later);
        free_run(&later);
    }
    runs->all.count = kept;
}

static struct worker *main_worker(const struct import *import, const struct source *source)
{
    return &import->workers.items[import->workers.items[source->first_worker].same_as];
}

/* Of two copies, the one whose name says more comes first. */
static int compare_sources(const void *left, const void *right, void *import)
{
    const struct source *a = *(void *const *)left, *b = *(void *const *)right;
    const struct worker *x = main_worker(import, a), *y = main_worker(import, b);
    int order = COMPARE(2 * (x->rank < 0) + !x->host, 2 * (y->rank < 0) + !y->host);

    if (start_of(a) != start_of(b))
        return COMPARE(start_of(a), start_of(b));
    return order ? order : COMPARE(a, b);
}

static uint64_t hash_content(const struct import *import, const struct source *source)
{
    uint64_t key = hash_pair(source->digest, (uint64_t)start_of(source));

    OWN_WORKERS_EACH (worker, import, source) {
        key = hash_pair(key, (uint64_t)(worker->rank_is_from_name ? -1 : worker->rank));
        key = hash_pair(key, worker->host_is_from_name ? 0 : worker->host);
        key = hash_pair(key, hash_pair((uint64_t)worker->pid, worker->label));
    }
    return key;
}

static const struct source *first_with(struct runs *runs, struct map *seen, uint64_t key,
                                       struct source *source)
{
    struct map_slot *slot = map_insert(seen, key);

    runs->failed |= !slot;
    if (slot && !slot->pointer)
        slot->pointer = source;
    return slot ? slot->pointer : source;
}

/* A file is often kept beside its compressed copy, and JAX writes one under a second name. Only
 * different ranks in their names keep equal files apart. */
static bool is_copy(struct runs *runs, struct map *seen, struct source *source)
{
    const struct worker *worker = main_worker(runs->import, source);
    uint64_t key = hash_content(runs->import, source);
    const struct source *original = first_with(runs, seen, key, source);

    if (worker->rank_is_from_name)
        original = first_with(runs, seen, hash_pair(key, (uint64_t)worker->rank), source);
    if (original != source)
        trace_note(runs->import->trace, "", "%s is a copy of %s, and was left out", source->path,
                   original->path);
    return original != source;
}

/* Whether two files with one rank in their names are two processes that ran together. */
static bool are_namesakes(const struct import *import, const struct source *earlier,
                          const struct source *later)
{
    const struct worker *a = main_worker(import, earlier), *b = main_worker(import, later);
    uint64_t a_site = assign_ranks_site(earlier), b_site = assign_ranks_site(later);

    if (a_site && b_site && a_site != b_site)
        return start_of(later) - end_of(earlier) <= NEAR_NS;
    return start_of(earlier) >= UNIX_TIME_FROM_NS && overlap(earlier, later) &&
           share_a_folder(earlier, later) && (a->pid != b->pid || a->host != b->host);
}

static void forget_named_ranks(struct import *import, const char *format)
{
    for (size_t i = 0; i < import->sources.count; i++) {
        const struct source *source = &import->sources.items[i];
        struct worker *worker = main_worker(import, source);

        if (!worker->rank_is_from_name || strcmp(source->format, format) != 0)
            continue;
        worker->seat = hash_pair(assign_ranks_site(source), (uint64_t)worker->rank) | UINT64_C(1)
                                                                                          << 63;
        worker->rank = -1;
        worker->rank_is_from_name = false;
    }
}

/* The rank in a name may count within a host, or be that of something else, such as an adapter. */
static void check_named_ranks(struct runs *runs, struct source **ordered, size_t count)
{
    struct import *import = runs->import;
    struct map latest = {0};

    for (size_t i = 0; i < count && !runs->failed; i++) {
        const struct worker *worker = main_worker(import, ordered[i]);

        if (!worker->rank_is_from_name)
            continue;
        struct map_slot *slot =
            map_insert(&latest, hash_pair(hash_string(ordered[i]->format), (uint64_t)worker->rank));
        const struct source *earlier = slot ? slot->pointer : NULL;

        if (earlier && are_namesakes(import, earlier, ordered[i])) {
            trace_note(import->trace, "",
                       "%s and %s ran together and are both named rank %lld, so the ranks in the "
                       "names were not used; if they are different runs, name the files of one",
                       earlier->path, ordered[i]->path, (long long)worker->rank);
            forget_named_ranks(import, earlier->format);
        }
        runs->failed |= !slot;
        if (slot)
            slot->pointer = ordered[i];
    }
    map_free(&latest);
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
    size_t count = 0;

    runs->failed = !ordered;
    for (size_t i = 0; ordered && i < import->sources.count; i++)
        ordered[i] = &import->sources.items[i];
    if (ordered)
        qsort_r(ordered, import->sources.count, sizeof(struct source *), compare_sources, import);
    for (size_t i = 0; !runs->failed && i < import->sources.count; i++) {
        if (!is_copy(runs, &seen, ordered[i]))
            ordered[count++] = ordered[i];
    }
    check_named_ranks(runs, ordered, count);
    for (size_t i = 0; !runs->failed && i < count; i++) {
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
    int64_t ranks = (int64_t)run->latest.count;
    time_t seconds = (time_t)(run->first_ns / NS_PER_S);
    struct buffer line = {0};
    char date[32];
    struct tm parts;

    buffer_printf(&line, "  --run %zu  %s, %lld", number, first->format, (long long)ranks);
    if (run->world_size > ranks)
        buffer_printf(&line, " of %lld", (long long)run->world_size);
    buffer_printf(&line, " rank%s", text_plural(MAX(ranks, run->world_size)));
    if (run->first_step >= 0)
        buffer_printf(&line, ", steps %lld-%lld", (long long)run->first_step,
                      (long long)run->last_step);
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

static void note_doubt(struct trace *trace, struct doubt doubt, const char *taken_for,
                       const char *remedy)
{
    if (!doubt.later)
        return;
    double apart_s = (double)(start_of(doubt.later) - start_of(doubt.earlier)) / NS_PER_S;
    struct path apart = apart_s >= 2 * 86400  ? path_format("%.0f days", apart_s / 86400)
                        : apart_s >= 2 * 3600 ? path_format("%.0f hours", apart_s / 3600)
                                              : path_format("%.1f s", apart_s);

    trace_note(trace, "", "%s and %s begin %s apart by their clocks, and were taken for %s; %s",
               doubt.earlier->path, doubt.later->path, apart.text, taken_for, remedy);
}

static void note_doubts(struct trace *trace, const struct run *run)
{
    const char *remedy = "if they are different runs, name the files of one";

    note_doubt(trace, run->as_ranks, "ranks of one run", remedy);
    note_doubt(trace, run->as_windows, "windows of one process", remedy);
    note_doubt(trace, run->as_process, "windows of one process",
               "if they are different ranks, put rank0, rank1 and so on in their names");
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
    else
        note_doubts(import->trace, &runs.all.items[MAX(wanted, 1) - 1]);
    for (size_t i = 0; i < runs.all.count; i++) {
        for (size_t s = 0; s < runs.all.items[i].sources.count; s++)
            runs.all.items[i].sources.items[s]->chosen = (int64_t)i + 1 == MAX(wanted, 1);
        free_run(&runs.all.items[i]);
    }
    free(runs.all.items);
    return rc;
}
