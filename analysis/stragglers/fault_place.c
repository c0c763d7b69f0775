/* Finds where the time of a fault goes. Each place's time in the delayed steps is compared with its
 * time in steps that are like them but for the delay: the peers' for a fault of some ranks, and the
 * ranks' own other steps for a fault that they all have. */
#include <math.h>
#include <stdlib.h>

#include "analysis/steps/activity.h"
#include "analysis/stragglers/faults.h"
#include "base/hash.h"
#include "base/median.h"
#include "base/text.h"

/* A place must hold this share of a fault's time. Samples are coarse, so less will do for them. */
#define PLACE_EXPLAINS 0.6
#define SAMPLES_EXPLAIN 0.5

/* The share that a module must hold if the backward pass has the rest. */
#define FORWARD_EXPLAINS 0.25

/* By this much, a place's share of the extra GPU time must exceed its share of the usual. */
#define SINGLED_OUT 0.15

struct place_sum {
    struct place place;
    double delayed_ns, usual_ns; /* in the two kinds of step */
    double brief_ns;             /* the excess in slices that have no step */
    double usual_brief_ns;       /* the time of such kernels in one usual step */
    double length_ns;            /* in the delayed steps; it is least for the innermost place */
    double usual_length_ns;
    double calls, usual_calls; /* the slices that those lengths are sums of */
};

/* For one fault. */
struct place_tally {
    ARRAY(struct place_sum) sums;
    struct map indexes; /* into sums, plus one */
    double delayed_steps, usual_steps;
    struct place_sum kernels; /* all of them */
};

/* A bit for each examined fault, for which a step is one of the two kinds. */
struct step_roles {
    size_t rank, at;
    uint32_t is_delayed, is_usual;
};

struct place_search {
    struct faults *faults;
    struct place_tally tallies[MAX_EXAMINED_FAULTS];
    struct step_roles roles; /* of the step that was asked for last */
};

static struct step_roles roles_of(const struct faults *faults, size_t rank, size_t at)
{
    const struct step_model *model = faults->work.model;
    struct rank_step step = model_rank_step(model, &model->ranks[rank], at);
    const struct step_delays *delays = delays_in(&faults->delays, rank, at);
    struct step_roles roles = {.rank = rank, .at = at};

    for (size_t i = 0; i < faults->examined_count && step.step >= model->first_steady; i++) {
        const struct fault *fault = faults->examined[i];
        uint32_t own = delays->fault[fault_slot(fault->work, false)];
        uint32_t common = delays->fault[fault_slot(fault->work, true)];
        bool is_delayed = own == fault->number, is_usual = !own && fault->kind != FAULT_PAUSE;

        if (fault_is_common(fault)) {
            is_delayed = !own && common == fault->number;
            is_usual &= !common && step.is_steady;
        } else {
            is_usual &= fault_longest_ns(faults, fault, step.step) > 0;
        }
        is_usual = is_usual && map_find(&faults->sets_hit,
                                        (uint64_t)fault->number << 32 | faults->work.set_of[rank]);
        roles.is_delayed |= (uint32_t)is_delayed << i;
        roles.is_usual |= (uint32_t)is_usual << i;
    }
    return roles;
}

static void count_steps(struct place_search *search)
{
    const struct step_model *model = search->faults->work.model;

    for (size_t rank = 0; rank < model->rank_count; rank++) {
        for (size_t at = 0; at < model->ranks[rank].steps.count; at++) {
            const struct rank_step step = model_rank_step(model, &model->ranks[rank], at);
            double compute_ns = (double)(step.parts[PART_COMPUTE] + step.parts[PART_OVERLAP]);

            search->roles = roles_of(search->faults, rank, at);
            FIELD_BITS_EACH (i, search->roles.is_delayed) {
                search->tallies[i].delayed_steps++;
                search->tallies[i].kernels.delayed_ns += compute_ns;
                search->tallies[i].kernels.calls += step.work.kernels;
            }
            FIELD_BITS_EACH (i, search->roles.is_usual) {
                search->tallies[i].usual_steps++;
                search->tallies[i].kernels.usual_ns += compute_ns;
                search->tallies[i].kernels.usual_calls += step.work.kernels;
            }
        }
    }
}

/* Returns NULL when out of memory. */
static struct place_sum *sum_of(struct place_tally *tally, struct place place)
{
    struct map_slot *slot = map_insert(&tally->indexes, hash_pair(places_key(place), place.module));

    if (!slot || (!slot->number && !ARRAY_PUSH(tally->sums, (struct place_sum){.place = place})))
        return NULL;
    slot->number = slot->number ? slot->number : tally->sums.count;
    return &tally->sums.items[slot->number - 1];
}

static bool add_time(struct place_tally *tally, struct place place, const struct place_time *time,
                     bool is_delayed)
{
    struct place_sum *sum = sum_of(tally, place);

    if (sum && is_delayed) {
        sum->delayed_ns += (double)time->ns;
        sum->length_ns += (double)time->length_ns;
        sum->calls += time->share;
    } else if (sum) {
        sum->usual_ns += (double)time->ns;
        sum->usual_length_ns += (double)time->length_ns;
        sum->usual_calls += time->share;
    }
    return sum;
}

/* Where kernels were trimmed, the time in a range that loads data counts as any other. */
static bool may_hold(const struct faults *faults, const struct fault *fault, struct place place)
{
    return place.work == fault->work || (faults->work.model->trimmed_steps &&
                                         fault->work == WORK_HOST && place.work == WORK_INPUT);
}

/* A module's time counts for its path and for its class, since all of a class may be slow. */
static bool take_time(void *context, const struct place_time *time)
{
    struct place_search *search = context;
    struct place of_class = time->place;

    of_class.module = 0;
    if (search->roles.rank != time->rank || search->roles.at != time->at)
        search->roles = roles_of(search->faults, time->rank, time->at);
    FIELD_BITS_EACH (i, search->roles.is_delayed | search->roles.is_usual) {
        struct place_tally *tally = &search->tallies[i];
        bool is_delayed = search->roles.is_delayed >> i & 1;

        if (!may_hold(search->faults, search->faults->examined[i], time->place))
            continue;
        if (!add_time(tally, of_class, time, is_delayed) ||
            (time->place.module && !add_time(tally, time->place, time, is_delayed)))
            return false;
    }
    return true;
}

/* Returns how much more a rank has under a key than its median peer. */
static double over_peers(const struct rank_sums *sums, size_t rank, const size_t *peers,
                         size_t count, uint64_t key)
{
    int64_t usual[MAX_PEERS];

    for (size_t i = 0; i < count; i++)
        usual[i] = MAX(rank_sums_get(sums, peers[i], key), 0);
    return (double)(MAX(rank_sums_get(sums, rank, key), 0) - median_of(usual, count));
}

/* Adds a straggler's short slices. Outside its delayed steps they are like its peers'. */
static bool add_brief(const struct faults *faults, const struct fault *fault,
                      struct place_tally *tally, size_t rank)
{
    const struct rank_sums *brief = &faults->places.brief;
    size_t peers[MAX_PEERS], count = stages_choose_peers(faults->work.model, rank, peers);
    double share = (double)fault->timing.count / (double)faults->work.model->steps->count;

    MAP_EACH (slot, rank_sums_keys(brief, rank)) {
        if (!may_hold(faults, fault, places_of_key(slot->key)))
            continue;
        struct place_sum *sum = sum_of(tally, places_of_key(slot->key));

        if (!sum)
            return false;
        sum->brief_ns += over_peers(brief, rank, peers, count, slot->key);
        sum->length_ns += share * (double)MAX(rank_sums_get(brief, rank, slot->key), 0);
    }
    return true;
}

/* A short kernel that slows down can become long enough to be sorted, and all of its time then
 * seems to be extra. This estimates what each kernel had in short slices of a usual step. */
static void estimate_brief_kernels(const struct faults *faults, const struct fault *fault,
                                   struct place_tally *tally)
{
    const struct step_model *model = faults->work.model;
    size_t rank = (size_t)fault->ranks.items[0];
    size_t peers[MAX_PEERS], count = stages_choose_peers(model, rank, peers);
    double steps = fmax(tally->delayed_steps, 1);
    double other_steps = fmax((double)model->steps->count - (double)fault->timing.count, 1);

    for (struct place_sum *sum = tally->sums.items; sum < ARRAY_END(tally->sums); sum++) {
        uint64_t key = places_key(sum->place);
        int64_t most_ns = rank_sums_get(&faults->places.brief, rank, key);

        for (size_t i = 0; i < count; i++)
            most_ns = MAX(most_ns, rank_sums_get(&faults->places.brief, peers[i], key));
        if (sum->place.type != PLACE_OPERATION || most_ns <= 0)
            continue;
        sum->usual_brief_ns = (double)most_ns / (double)model->steps->count;
        /* A straggler's short slices have been compared with its peers'. */
        if (fault->kind == FAULT_STRAGGLER)
            continue;
        double more_calls = sum->calls / steps - sum->usual_calls / fmax(tally->usual_steps, 1);
        double grown_ns = fmin(fmax(more_calls, 0) * MIN_SORTED_NS, (double)most_ns / other_steps);

        sum->brief_ns -= grown_ns * steps;
        sum->usual_brief_ns = fmax(sum->usual_brief_ns, grown_ns);
    }
}

/* Returns the extra time in a place, in the mean delayed step. */
static double excess_of(const struct place_tally *tally, const struct place_sum *sum)
{
    return (sum->delayed_ns + sum->brief_ns) / fmax(tally->delayed_steps, 1) -
           sum->usual_ns / fmax(tally->usual_steps, 1);
}

/* On the host, a range is better than the operators in it. A kernel may be in many ranges. */
static bool is_better(const struct trace *trace, const struct place_sum *a,
                      const struct place_sum *b)
{
    if (a->place.type != b->place.type && a->place.work != WORK_KERNELS)
        return a->place.type < b->place.type;
    if (a->length_ns != b->length_ns)
        return a->length_ns < b->length_ns;
    if (a->place.type != b->place.type)
        return a->place.type < b->place.type;
    if (a->place.module != b->place.module)
        return strcmp(trace_name(trace, a->place.module), trace_name(trace, b->place.module)) > 0;
    return strcmp(trace_name(trace, a->place.name), trace_name(trace, b->place.name)) < 0;
}

/* Returns the innermost of the places that hold `least_ns`, or NULL. */
static const struct place_sum *find_innermost(const struct trace *trace,
                                              const struct place_tally *tally, double least_ns)
{
    const struct place_sum *best = NULL;

    for (const struct place_sum *sum = tally->sums.items; sum < ARRAY_END(tally->sums); sum++) {
        if (excess_of(tally, sum) >= least_ns && (!best || is_better(trace, sum, best)))
            best = sum;
    }
    return best;
}

/* Returns the name of a frame such as "train.py:31 tokenize" without its line. */
static uint32_t function_of(struct trace *trace, const char *frame, struct buffer *scratch)
{
    const char *colon = strchr(frame, ':'), *function = strrchr(frame, ' ');

    scratch->size = 0;
    if (colon && function && colon < function)
        buffer_add(scratch, frame, (size_t)(colon - frame));
    buffer_add_string(scratch, scratch->size ? function : frame);
    return string_table_add_string(&trace->names, buffer_string(scratch));
}

/* Adds a stack's times to one of its frames. Its depth makes an outer frame slightly longer. */
static bool add_frame(struct place_tally *tally, struct place place, const struct place_sum *stack,
                      size_t depth)
{
    struct place_sum *sum = sum_of(tally, place);

    if (!sum)
        return false;
    sum->delayed_ns += stack->delayed_ns;
    sum->usual_ns += stack->usual_ns;
    sum->length_ns += stack->length_ns + (double)depth;
    return true;
}

/* Whether a frame is one through which PyTorch calls every module, or runs the backward pass. */
static bool is_plumbing(const char *frame)
{
    static const char *const files[] = {"module.py:", "graph.py:", "_tensor.py:", "autograd/"};
    static const char *const functions[] = {" _call_impl", " _wrapped_call_impl", " inner",
                                            " _engine_run_backward", " backward"};
    bool is_in_file = false;

    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        is_in_file |= text_after(frame, files[i]) != NULL;
    for (size_t i = 0; is_in_file && i < ARRAY_LEN(functions); i++) {
        if (text_ends_with(frame, functions[i]))
            return true;
    }
    return false;
}

/* Adds a stack to each of its functions, and to each of its lines. A line has its function for a
 * module. A function that recurs is counted once. */
static bool add_stack(struct trace *trace, const struct place_sum *stack,
                      struct place_tally *functions, struct place_tally *lines)
{
    struct buffer scratch = {0};
    struct map seen = {0};
    char *frames = strdup(trace_name(trace, stack->place.name)), *rest = frames;
    bool ok = frames;

    for (size_t depth = 0; ok && rest; depth++) {
        const char *frame = strsep(&rest, ";");
        struct place function = {function_of(trace, frame, &scratch), .type = PLACE_STACK};
        struct place line = {string_table_add_string(&trace->names, frame),
                             .module = function.name};

        if (!is_plumbing(frame) && !map_find(&seen, function.name))
            ok = map_insert(&seen, function.name) && add_frame(functions, function, stack, depth) &&
                 add_frame(lines, line, stack, depth);
    }
    free(frames);
    map_free(&seen);
    buffer_free(&scratch);
    return ok;
}

static void free_tally(struct place_tally *tally)
{
    free(tally->sums.items);
    map_free(&tally->indexes);
}

/* Finds the innermost Python function that explains a fault, and its line with most of the time. */
static bool find_line(struct trace *trace, const struct place_tally *tally, struct fault *fault)
{
    struct place_tally functions = {.delayed_steps = tally->delayed_steps,
                                    .usual_steps = tally->usual_steps};
    struct place_tally lines = functions;
    double most_ns = 0;
    bool ok = true;

    for (size_t i = 0; ok && i < tally->sums.count; i++) {
        if (tally->sums.items[i].place.type == PLACE_STACK)
            ok = add_stack(trace, &tally->sums.items[i], &functions, &lines);
    }
    const struct place_sum *function =
        find_innermost(trace, &functions, SAMPLES_EXPLAIN * fault_delay_ns(fault));

    for (size_t i = 0; function && i < lines.sums.count; i++) {
        const struct place_sum *line = &lines.sums.items[i];

        if (line->place.module == function->place.name && excess_of(&lines, line) > most_ns) {
            most_ns = excess_of(&lines, line);
            fault->place.line = line->place.name;
        }
    }
    free_tally(&functions);
    free_tally(&lines);
    return ok;
}

/* Returns the share of a fault's time that a place holds. A GPU that is slow as a whole is slow in
 * every place, so there a place must hold much more of the extra time than of the usual. */
static double share_of(const struct place_tally *tally, const struct place_sum *sum,
                       const struct fault *fault)
{
    if (sum->place.type == PLACE_STACK)
        return 0;
    if (fault->work != WORK_KERNELS)
        return excess_of(tally, sum) / fault_delay_ns(fault);
    double share = excess_of(tally, sum) / fmax(excess_of(tally, &tally->kernels), 1);
    double usual_ns = sum->usual_ns + sum->usual_brief_ns * tally->usual_steps;

    return share >= usual_ns / fmax(tally->kernels.usual_ns, 1) + SINGLED_OUT ? share : 0;
}

/* Whether a place has the extra time without lasting longer for it. */
static bool is_no_longer(const struct place_tally *tally, const struct place_sum *sum)
{
    double steps = fmax(tally->delayed_steps, 1);
    double usual_ns = sum->usual_length_ns / fmax(tally->usual_steps, 1);

    /* A host that gets ahead again loads two batches in one of the GPU's steps. */
    if (sum->place.work == WORK_INPUT && sum->usual_calls > 0)
        usual_ns = sum->usual_length_ns / sum->usual_calls * sum->calls / steps;
    double longer_ns = sum->length_ns / steps - usual_ns;

    return tally->usual_steps > 0 && longer_ns < excess_of(tally, sum) / 4;
}

static const struct place_sum *
find_place(const struct trace *trace, const struct place_tally *tally, const struct fault *fault)
{
    const struct place_sum *best = NULL, *module = NULL, *copy = NULL;
    /* The kind of a pause already tells its place, even if a part of it lies in another step. */
    double least = fault->work <= WORK_HOST ? PLACE_EXPLAINS : SINGLED_OUT;

    /* A kernel and a module do not nest, so the one that holds clearly more is the better. */
    for (size_t i = 0; fault->work == WORK_KERNELS && i < tally->sums.count; i++)
        least = fmax(least, fmin(share_of(tally, &tally->sums.items[i], fault), 1) - SINGLED_OUT);
    for (const struct place_sum *sum = tally->sums.items; sum < ARRAY_END(tally->sums); sum++) {
        double share = share_of(tally, sum, fault);

        if (share >= least && (!best || is_better(trace, sum, best)))
            best = sum;
        if (share >= FORWARD_EXPLAINS && sum->place.module &&
            (!module || is_better(trace, sum, module)))
            module = sum;
        if (share >= least && sum->place.type == PLACE_COPY)
            copy = sum;
    }
    /* The host may merely have been waiting for the copy. */
    if (best && copy && is_no_longer(tally, best))
        return copy;
    /* Only a module's forward pass has its name. */
    bool is_backward = best && !strcmp(trace_name(trace, best->place.name), "backward");

    return module && is_backward ? module : best;
}

/* Whether a fault's time is in a module, or in the forward and the backward pass together. */
static bool is_in_model(const struct trace *trace, const struct place_tally *tally,
                        const struct fault *fault)
{
    double forward = 0, backward = 0;

    for (const struct place_sum *sum = tally->sums.items; sum < ARRAY_END(tally->sums); sum++) {
        const char *name = trace_name(trace, sum->place.name);

        if (strcasestr(name, "forward"))
            forward = fmax(forward, share_of(tally, sum, fault));
        else if (strcasestr(name, "backward"))
            backward = fmax(backward, share_of(tally, sum, fault));
    }
    return fault->place.is_module ||
           (forward >= SINGLED_OUT && forward + backward >= PLACE_EXPLAINS);
}

/* Returns how many times as many kernels the delayed steps run, or 0 if that does not account for
 * their extra time. */
static double count_more_kernels(const struct place_tally *tally)
{
    const struct place_sum *all = &tally->kernels;

    if (!all->usual_calls || !all->usual_ns || !tally->delayed_steps)
        return 0;
    double steps = tally->delayed_steps / tally->usual_steps;
    double more = all->calls / all->usual_calls / steps;
    double longer = all->delayed_ns / all->usual_ns / steps;

    return longer > 1 && more - 1 >= (1 - SINGLED_OUT) * (longer - 1) ? more : 0;
}

static bool choose_place(struct faults *faults, struct fault *fault, struct place_tally *tally)
{
    struct trace *trace = &faults->work.model->report->trace;

    for (size_t i = 0; fault->kind == FAULT_STRAGGLER && i < fault->ranks.count; i++) {
        if (!add_brief(faults, fault, tally, (size_t)fault->ranks.items[i]))
            return false;
    }
    if (fault->work == WORK_KERNELS) {
        estimate_brief_kernels(faults, fault, tally);
        fault->more_kernels = count_more_kernels(tally);
    }
    const struct place_sum *best = find_place(trace, tally, fault);

    if (best) {
        fault->place.name = best->place.name;
        fault->place.module = best->place.module;
        fault->place.is_copy = best->place.type == PLACE_COPY;
        fault->place.is_partial = share_of(tally, best, fault) < 1 - SINGLED_OUT;
        fault->place.is_no_longer = is_no_longer(tally, best);
    }
    for (size_t i = 0; best && i < tally->sums.count; i++) {
        const struct place *other = &tally->sums.items[i].place;

        fault->place.allocates |=
            activity_host_work(faults->work.model, other->name) == HOST_ALLOCATION &&
            share_of(tally, &tally->sums.items[i], fault) >= PLACE_EXPLAINS;
        fault->place.is_module |= other->name == best->place.name && other->module;
    }
    fault->place.is_in_model = is_in_model(trace, tally, fault);
    return find_line(trace, tally, fault);
}

int fault_place_find(struct faults *faults, struct error *err)
{
    struct place_search search = {.faults = faults};

    count_steps(&search);
    int rc = places_visit(&faults->places, faults->work.model, take_time, &search, err);

    for (size_t i = 0; i < faults->examined_count; i++) {
        if (rc == 0 && !choose_place(faults, faults->examined[i], &search.tallies[i]))
            rc = error_no_memory(err);
        free_tally(&search.tallies[i]);
    }
    return rc;
}

struct trimmed_sums {
    const struct step_model *model;
    struct rank_sums *sums;
};

static bool take_trimmed_time(void *context, const struct place_time *time)
{
    const struct trimmed_sums *trimmed = context;
    const struct step_model *model = trimmed->model;
    struct rank_step step = model_rank_step(model, &model->ranks[time->rank], time->at);

    if (time->place.type != PLACE_RANGE || time->place.work == WORK_KERNELS ||
        !(model->first_detailed ? step.step < model->first_detailed : step.is_steady))
        return true;
    return rank_sums_add(trimmed->sums, model->rank_count, time->rank, time->place.name, time->ns);
}

int fault_place_sum_trimmed(struct faults *faults, struct rank_sums *sums, struct error *err)
{
    struct trimmed_sums trimmed = {faults->work.model, sums};

    return places_visit(&faults->places, trimmed.model, take_trimmed_time, &trimmed, err);
}

uint32_t fault_place_in_trimmed(const struct step_model *model, const struct rank_sums *sums,
                                size_t rank, int64_t cost_ns)
{
    size_t peers[MAX_PEERS], count = stages_choose_peers(model, rank, peers);
    struct place_sum best = {.length_ns = INFINITY};

    MAP_EACH (slot, rank_sums_keys(sums, rank)) {
        struct place_sum sum = {.place.name = (uint32_t)slot->key,
                                .length_ns = (double)rank_sums_get(sums, rank, slot->key)};

        if (over_peers(sums, rank, peers, count, slot->key) >= SAMPLES_EXPLAIN * (double)cost_ns &&
            is_better(&model->report->trace, &sum, &best))
            best = sum;
    }
    return best.place.name;
}
