#include "merge/repair/group_runs.h"

#include <stdlib.h>
#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "merge/repair/assign_ranks.h"

/* Ranks trace at the same time, and their clocks are usually within NEAR_NS of each other. Files
 * more than FAR_NS apart are ranks of one run only if they state the same job size and
 * communicate. */
#define NEAR_NS (60 * NS_PER_S)
#define FAR_NS (86400 * NS_PER_S)

/* Two clocks that are each an hour off are this far apart. A larger gap gets a warning. */
#define SKEW_NS (7200 * NS_PER_S)

/* A time after this one, in 2001, is taken to be Unix time. */
#define UNIX_TIME_FROM_NS (INT64_C(1000000000) * NS_PER_S)

#define MAX_LISTED_RUNS 100

/* Two files that were put in one run on weak evidence. */
struct weak_match {
    const struct import_source *earlier, *later;
};

struct file_run {
    ARRAY(struct import_source *) sources; /* the files */
    struct map latest;                     /* the latest window of each process, by identity_of() */
    struct map sites;                      /* site_of() each process without a rank */
    int64_t first_ns, last_ns, world_size;
    int64_t first_step, last_step; /* -1 without steps */
    bool lacks_ranks, communicates;
    /* Files taken for ranks despite a large gap or different steps, for windows despite a large
     * gap, and for one process only because their pids are equal. */
    struct weak_match as_ranks, as_windows, as_process;
};

struct run_list {
    struct import *import;
    ARRAY(struct file_run) all;
    bool failed;
};

static int64_t start_of(const struct import_source *source)
{
    return source->base_ns + source->first_ns;
}

static int64_t end_of(const struct import_source *source)
{
    return source->base_ns + source->last_ns;
}

/* Loops over the processes of a source, skipping those that are merged into another. */
#define OWN_PROCESSES_EACH(process, import, source)                                            \
    for (struct import_process *process = (import)->processes.items + (source)->first_process; \
         (process) <                                                                           \
         (import)->processes.items + (source)->first_process + (source)->process_count;        \
         (process)++)                                                                          \
        if ((process)->same_as == (size_t)((process) - (import)->processes.items))

/* A key that is equal for all windows of one process. */
static uint64_t identity_of(const struct import_process *process)
{
    return process->rank >= 0 ? (uint64_t)process->rank : import_process_key(process);
}

/* A key that is equal for processes that share a clock. It is 0 if that is unknown, or if the
 * process has a rank, which identifies it better. */
static uint64_t site_of(const struct import_process *process)
{
    if (process->rank >= 0)
        return 0;
    return process->host ? process->host : process->name_slot;
}

static bool have_steps(const struct import_source *a, const struct import_source *b)
{
    return a->first_step >= 0 && b->first_step >= 0;
}

/* Whether two sources overlap in time by more than the last GPU work of one window can reach into
 * the next. */
static bool overlap(const struct import_source *earlier, const struct import_source *later)
{
    int64_t shorter_ns = MIN(end_of(earlier) - start_of(earlier), end_of(later) - start_of(later));
    return end_of(earlier) - start_of(later) >= shorter_ns / 2;
}

/* Whether `later` can be the next window of the process that wrote `earlier`. */
static bool continues(const struct import *import, const struct import_process *earlier,
                      const struct import_process *later)
{
    const struct import_source *a = &import->sources.items[earlier->source];
    const struct import_source *b = &import->sources.items[later->source];

    if (a == b)
        return true;
    if ((earlier->pid && later->pid && earlier->pid != later->pid) ||
        (earlier->host && later->host && earlier->host != later->host))
        return false;
    if (have_steps(a, b))
        return b->first_step > a->last_step;
    return !overlap(a, b) && (start_of(b) - end_of(a) <= FAR_NS || later->pid);
}

static bool is_same_kind(const struct file_run *run, const char *format, int64_t world_size)
{
    return !strcmp(run->sources.items[0]->format, format) &&
           (!run->world_size || !world_size || run->world_size == world_size);
}

static bool share_a_folder(const struct import_source *a, const struct import_source *b)
{
    return !strcmp(path_directory(a->path).text, path_directory(b->path).text);
}

/* Scores how badly the source fits into the run: lower is better, and negative means not at all.
 * The same folder matters most, then continuing a known process, then being close in time. */
static int64_t misfit(const struct run_list *runs, const struct file_run *run,
                      const struct import_source *source)
{
    int64_t gap_ns = MAX(start_of(source) - run->last_ns, 0);
    bool is_known = false, may_be_skewed = run->communicates || source->is_opaque;

    if (!is_same_kind(run, source->format, source->world_size))
        return -1;
    OWN_PROCESSES_EACH (process, runs->import, source) {
        const struct import_process *earlier = map_pointer(&run->latest, identity_of(process));
        bool is_full =
            run->world_size && MAX((int64_t)run->latest.count, process->rank) >= run->world_size;

        if (earlier ? !continues(runs->import, earlier, process) : is_full)
            return -1;
        is_known |= earlier != NULL;
        may_be_skewed &= !site_of(process) || !map_find(&run->sites, site_of(process));
    }
    if (!is_known && gap_ns > (may_be_skewed ? NEAR_NS : NS_PER_S))
        return -1;
    int64_t folder_cost = share_a_folder(source, ARRAY_END(run->sources)[-1]) ? 0 : 2 * FAR_NS;

    return folder_cost + (is_known ? 0 : FAR_NS) + MIN(gap_ns, FAR_NS);
}

static void add_source(struct run_list *runs, struct file_run *run, struct import_source *source)
{
    run->first_ns = MIN(run->first_ns, start_of(source));
    run->last_ns = MAX(run->last_ns, end_of(source));
    if (source->first_step >= 0 && (run->first_step < 0 || source->first_step < run->first_step))
        run->first_step = source->first_step;
    run->last_step = MAX(run->last_step, source->last_step);
    run->world_size = MAX(run->world_size, source->world_size);
    run->communicates |= source->operation_count > 0;
    runs->failed |= !ARRAY_PUSH(run->sources, source);
    OWN_PROCESSES_EACH (process, runs->import, source) {
        struct map_slot *slot = map_insert(&run->latest, identity_of(process));

        run->lacks_ranks |= process->rank < 0;
        runs->failed |= !slot || (site_of(process) && !map_insert(&run->sites, site_of(process)));
        if (slot)
            slot->pointer = process;
    }
}

/* Remembers if a source continues a process on weak evidence. In containers, processes of other
 * ranks and other runs can have the same pid. */
static void flag_weak_windows(const struct run_list *runs, struct file_run *run,
                              const struct import_source *source)
{
    OWN_PROCESSES_EACH (process, runs->import, source) {
        const struct import_process *earlier = map_pointer(&run->latest, identity_of(process));

        if (!earlier)
            continue;
        const struct import_source *before = &runs->import->sources.items[earlier->source];

        if (start_of(source) - end_of(before) > FAR_NS)
            run->as_windows = (struct weak_match){before, source};
        else if (process->rank < 0 && !site_of(process) && !have_steps(before, source))
            run->as_process = (struct weak_match){before, source};
    }
}

/* Adds the source to the run that it fits best, or to a new one. */
static void place_source(struct run_list *runs, struct import_source *source)
{
    struct file_run empty = {
        .first_ns = INT64_MAX, .last_ns = INT64_MIN, .first_step = -1, .last_step = -1};
    struct file_run *best = NULL;
    int64_t least = INT64_MAX;

    for (struct file_run *run = runs->all.items; run != ARRAY_END(runs->all); run++) {
        int64_t found = misfit(runs, run, source);

        if (found >= 0 && found < least) {
            best = run;
            least = found;
        }
    }
    if (!best && ARRAY_PUSH(runs->all, empty))
        best = &runs->all.items[runs->all.count - 1];
    runs->failed |= !best;
    if (!best)
        return;
    flag_weak_windows(runs, best, source);
    add_source(runs, best, source);
}

static bool share_no_step(const struct file_run *a, const struct file_run *b)
{
    return a->first_step >= 0 && b->first_step >= 0 &&
           (a->last_step < b->first_step || b->last_step < a->first_step);
}

/* Only Unix times count, since clocks that start at boot can be any distance apart. */
static bool are_far_apart(const struct file_run *run, const struct file_run *later)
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

/* Whether `later` holds other ranks of `run`, whose clocks are far off. Without rank numbers, both
 * must communicate to suggest that. */
static bool complements(const struct file_run *run, const struct file_run *later)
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

static void free_run(struct file_run *run)
{
    free(run->sources.items);
    map_free(&run->latest);
    map_free(&run->sites);
}

static void merge_runs(struct run_list *runs, struct file_run *run, const struct file_run *later)
{
    if (are_far_apart(run, later) || share_no_step(run, later))
        run->as_ranks = (struct weak_match){run->sources.items[0], later->sources.items[0]};
    else if (later->as_ranks.later)
        run->as_ranks = later->as_ranks;
    if (later->as_windows.later)
        run->as_windows = later->as_windows;
    if (later->as_process.later)
        run->as_process = later->as_process;
    for (size_t i = 0; i < later->sources.count; i++)
        add_source(runs, run, later->sources.items[i]);
}

static void merge_complements(struct run_list *runs)
{
    size_t kept = 0;

    for (size_t i = 0; i < runs->all.count; i++) {
        struct file_run later = runs->all.items[i];
        size_t at = kept;

        while (at && !complements(&runs->all.items[at - 1], &later))
            at--;
        if (!at) {
            runs->all.items[kept++] = later;
            continue;
        }
        merge_runs(runs, &runs->all.items[at - 1], &later);
        free_run(&later);
    }
    runs->all.count = kept;
}

static struct import_process *main_worker(const struct import *import,
                                          const struct import_source *source)
{
    return &import->processes.items[import->processes.items[source->first_process].same_as];
}

/* Orders by start. Of two copies, the one with a known rank and host comes first. */
static int compare_sources(const void *left, const void *right, void *import)
{
    const struct import_source *a = *(void *const *)left, *b = *(void *const *)right;
    const struct import_process *x = main_worker(import, a), *y = main_worker(import, b);
    int order = COMPARE(2 * (x->rank < 0) + !x->host, 2 * (y->rank < 0) + !y->host);

    if (start_of(a) != start_of(b))
        return COMPARE(start_of(a), start_of(b));
    return order ? order : COMPARE(a, b);
}

static uint64_t hash_content(const struct import *import, const struct import_source *source)
{
    uint64_t key = hash_pair(source->digest, (uint64_t)start_of(source));

    OWN_PROCESSES_EACH (process, import, source) {
        key = hash_pair(key, (uint64_t)(process->rank_is_from_name ? -1 : process->rank));
        key = hash_pair(key, process->host_is_from_name ? 0 : process->host);
        key = hash_pair(key, hash_pair((uint64_t)process->pid, process->label));
    }
    return key;
}

/* Returns the first source that had this key, which may be this one. */
static const struct import_source *first_with(struct run_list *runs, struct map *seen, uint64_t key,
                                              struct import_source *source)
{
    struct map_slot *slot = map_insert(seen, key);

    runs->failed |= !slot;
    if (slot && !slot->pointer)
        slot->pointer = source;
    return slot ? slot->pointer : source;
}

/* Whether the source duplicates an earlier one. A file is often kept beside its compressed copy,
 * and JAX writes one under a second name. Equal files count separately only if their names give
 * different ranks. */
static bool is_copy(struct run_list *runs, struct map *seen, struct import_source *source)
{
    const struct import_process *process = main_worker(runs->import, source);
    uint64_t key = hash_content(runs->import, source);
    const struct import_source *original = first_with(runs, seen, key, source);

    if (process->rank_is_from_name)
        original = first_with(runs, seen, hash_pair(key, (uint64_t)process->rank), source);
    if (original != source)
        trace_note(runs->import->trace, "", "%s is a copy of %s, and was left out", source->path,
                   original->path);
    return original != source;
}

/* Whether two files with the same rank in their names are different processes that ran at the same
 * time. */
static bool ran_together(const struct import *import, const struct import_source *earlier,
                         const struct import_source *later)
{
    const struct import_process *a = main_worker(import, earlier), *b = main_worker(import, later);
    uint64_t a_site = assign_ranks_site(earlier), b_site = assign_ranks_site(later);

    if (a_site && b_site && a_site != b_site)
        return start_of(later) - end_of(earlier) <= NEAR_NS;
    return start_of(earlier) >= UNIX_TIME_FROM_NS && overlap(earlier, later) &&
           share_a_folder(earlier, later) && (a->pid != b->pid || a->host != b->host);
}

/* Discards the ranks that files of this format got from their names, but keeps them as keys that
 * tell the processes apart. */
static void forget_named_ranks(struct import *import, const char *format)
{
    for (size_t i = 0; i < import->sources.count; i++) {
        const struct import_source *source = &import->sources.items[i];
        struct import_process *process = main_worker(import, source);

        if (!process->rank_is_from_name || strcmp(source->format, format) != 0)
            continue;
        process->name_slot = hash_pair(assign_ranks_site(source), (uint64_t)process->rank);
        process->name_slot |= UINT64_C(1) << 63;
        process->rank = -1;
        process->rank_is_from_name = false;
    }
}

/* Distrusts the ranks in file names if two simultaneous processes have the same. Such a number may
 * be a local rank, or the rank of something else, such as a LoRA adapter. */
static void check_named_ranks(struct run_list *runs, struct import_source **ordered, size_t count)
{
    struct import *import = runs->import;
    struct map latest = {0};

    for (size_t i = 0; i < count && !runs->failed; i++) {
        const struct import_process *process = main_worker(import, ordered[i]);

        if (!process->rank_is_from_name)
            continue;
        struct map_slot *slot = map_insert(
            &latest, hash_pair(hash_string(ordered[i]->format), (uint64_t)process->rank));
        const struct import_source *earlier = slot ? slot->pointer : NULL;

        if (earlier && ran_together(import, earlier, ordered[i])) {
            trace_note(import->trace, "",
                       "%s and %s ran together and are both named rank %lld, so the ranks in the "
                       "names were not used; if they are different runs, pass the files of one",
                       earlier->path, ordered[i]->path, (long long)process->rank);
            forget_named_ranks(import, earlier->format);
        }
        runs->failed |= !slot;
        if (slot)
            slot->pointer = ordered[i];
    }
    map_free(&latest);
}

/* Tells apart processes that overlap in time and have only a pid, since containers give every rank
 * the same one, or only a host and Unix times, as JAX's do. `ends` holds the latest source of each
 * process. */
static void separate_same_pids(struct run_list *runs, struct map *ends,
                               struct import_source *source)
{
    OWN_PROCESSES_EACH (process, runs->import, source) {
        struct map_slot *slot;

        bool is_ambiguous = source->is_one_process && start_of(source) >= UNIX_TIME_FROM_NS;

        is_ambiguous |= !process->host && (!process->label || source->has_split_gpus);
        if (process->rank >= 0 || !is_ambiguous)
            continue;
        while ((slot = map_insert(ends, identity_of(process))) && slot->pointer &&
               overlap(slot->pointer, source))
            process->duplicate_index++;
        runs->failed |= !slot;
        if (slot)
            slot->pointer = source;
    }
}

static void sort_into_runs(struct run_list *runs)
{
    struct import *import = runs->import;
    struct import_source **ordered = calloc(import->sources.count, sizeof(struct import_source *));
    struct map seen = {0}, ends = {0};
    size_t count = 0;

    runs->failed = !ordered;
    for (size_t i = 0; ordered && i < import->sources.count; i++)
        ordered[i] = &import->sources.items[i];
    if (ordered)
        qsort_r(ordered, import->sources.count, sizeof(struct import_source *), compare_sources,
                import);
    for (size_t i = 0; !runs->failed && i < import->sources.count; i++) {
        if (!is_copy(runs, &seen, ordered[i]))
            ordered[count++] = ordered[i];
    }
    check_named_ranks(runs, ordered, count);
    for (size_t i = 0; !runs->failed && i < count; i++) {
        separate_same_pids(runs, &ends, ordered[i]);
        place_source(runs, ordered[i]);
    }
    if (!runs->failed)
        merge_complements(runs);
    map_free(&seen);
    map_free(&ends);
    free(ordered);
}

static void describe_run(const struct file_run *run, size_t number, struct buffer *out)
{
    const struct import_source *first = run->sources.items[0];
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

static int fail_with_choices(const struct run_list *runs, int64_t wanted, struct error *err)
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
        "the inputs hold %zu unrelated runs; choose one with --run, or pass its files:",
        runs->all.count);
}

static void note_weak_match(struct trace *trace, struct weak_match weak, const char *taken_for,
                            const char *remedy)
{
    if (!weak.later)
        return;
    double apart_s = (double)(start_of(weak.later) - start_of(weak.earlier)) / NS_PER_S;
    struct path apart = path_format("%.1f s", apart_s);

    if (apart_s >= 2 * 86400)
        apart = path_format("%.0f days", apart_s / 86400);
    else if (apart_s >= 2 * 3600)
        apart = path_format("%.0f hours", apart_s / 3600);
    trace_note(trace, "", "%s and %s begin %s apart by their clocks, and were treated as %s; %s",
               weak.earlier->path, weak.later->path, apart.text, taken_for, remedy);
}

static void note_weak_matches(struct trace *trace, const struct file_run *run)
{
    const char *remedy = "if they are different runs, pass the files of one";

    note_weak_match(trace, run->as_ranks, "ranks of one run", remedy);
    note_weak_match(trace, run->as_windows, "profiling windows of one process", remedy);
    note_weak_match(trace, run->as_process, "profiling windows of one process",
                    "if they are different ranks, put rank0, rank1 and so on in their names");
}

int group_runs_choose(struct import *import, int64_t wanted, struct error *err)
{
    struct run_list runs = {.import = import};
    int rc = 0;

    sort_into_runs(&runs);
    if (runs.failed || !runs.all.count)
        rc = error_no_memory(err);
    else if (wanted ? (size_t)wanted > runs.all.count : runs.all.count > 1)
        rc = fail_with_choices(&runs, wanted, err);
    else
        note_weak_matches(import->trace, &runs.all.items[MAX(wanted, 1) - 1]);
    for (size_t i = 0; i < runs.all.count; i++) {
        for (size_t s = 0; s < runs.all.items[i].sources.count; s++)
            runs.all.items[i].sources.items[s]->chosen = (int64_t)i + 1 == MAX(wanted, 1);
        free_run(&runs.all.items[i]);
    }
    free(runs.all.items);
    return rc;
}
