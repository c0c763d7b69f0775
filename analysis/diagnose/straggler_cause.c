/* What a late rank did instead. */
#include <math.h>

#include "analysis/diagnose/stragglers.h"
#include "base/median.h"
#include "base/text.h"

/* To explain a delay is to account for this share of it. */
#define EXPLAINS 0.4
#define MAX_CHAIN 4096
#define MAX_NAMED_LINKS 4

const char *cause_name(enum cause cause)
{
#define X(id, name) name,
    static const char *const names[] = {CAUSE_TABLE(X)};
#undef X
    return names[cause];
}

bool stragglers_add_range(struct stragglers *stragglers, const struct trace *trace,
                          const struct event *event)
{
    return rank_sums_add(&stragglers->ranges, trace->ranks.count, trace_rank_of(trace, event),
                         event->name, event->end_ns - event->start_ns);
}

/* A late rank beside its peers, over the steps that count. */
struct comparison {
    size_t rank, peers[MAX_PEERS], peer_count;
    double steps;
    double excess_ns[PART_COUNT];
};

/* A rank that is late now and then is compared in the steps in which it works longer. */
static void compare(const struct model *model, bool only_slow_steps, struct comparison *found)
{
    const struct rank_model *rank = &model->ranks[found->rank];
    size_t passed[MAX_PEERS] = {0};

    found->peer_count = stages_choose_peers(model, found->rank, found->peers);
    for (size_t at = rank->first_steady; at < rank->steps.count; at++) {
        struct rank_step own = model_rank_step(model, rank, at), other;
        int64_t usual[PART_COUNT][MAX_PEERS];
        size_t count = 0;

        for (size_t i = 0; i < found->peer_count; i++) {
            if (!steps_find_part(model, &model->ranks[found->peers[i]], own.step, &passed[i],
                                 &other))
                continue;
            other.parts[PART_COMPUTE] += other.parts[PART_OVERLAP];
            for (int part = 0; part < PART_COUNT; part++)
                usual[part][count] = other.parts[part];
            count++;
        }
        if (!count ||
            (only_slow_steps && own.parts[PART_WORK] <= median_of(usual[PART_WORK], count)))
            continue;
        found->steps++;
        found->excess_ns[PART_COMPUTE] += (double)own.parts[PART_OVERLAP];
        for (int part = 0; part < PART_COUNT; part++)
            found->excess_ns[part] += (double)(own.parts[part] - median_of(usual[part], count));
    }
}

/* Of the ranges that explain the delay, the innermost: the one in which the peers spend least. */
static uint32_t find_range(const struct stragglers *stragglers, const struct trace *trace,
                           const struct comparison *found, double *excess_ns)
{
    int64_t least_ns = INT64_MAX;
    uint32_t best = 0;

    MAP_EACH (slot, rank_sums_keys(&stragglers->ranges, found->rank)) {
        uint32_t name = (uint32_t)slot->key;
        int64_t usual[MAX_PEERS], own_ns = rank_sums_get(&stragglers->ranges, found->rank, name);

        if (own_ns < 0 || (double)own_ns < EXPLAINS * found->excess_ns[PART_WORK])
            continue;
        for (size_t i = 0; i < found->peer_count; i++) {
            int64_t other_ns = rank_sums_get(&stragglers->ranges, found->peers[i], name);

            usual[i] = MAX(other_ns, 0);
        }
        double more_ns = (double)(own_ns - median_of(usual, found->peer_count));

        if (more_ns >= EXPLAINS * found->excess_ns[PART_WORK] &&
            (own_ns < least_ns || (own_ns == least_ns &&
                                   strcmp(trace_name(trace, name), trace_name(trace, best)) < 0))) {
            least_ns = own_ns;
            best = name;
            *excess_ns = more_ns;
        }
    }
    return best;
}

static enum cause describe_work(const struct stragglers *stragglers, const struct model *model,
                                const struct comparison *found, struct buffer *detail)
{
    const struct trace *trace = &model->report->trace;
    const struct rank_model *rank = &model->ranks[found->rank];
    const double *excess_ns = found->excess_ns, enough_ns = EXPLAINS * excess_ns[PART_WORK];
    const char *each = model->step_source ? " a step" : "";
    double range_ns = 0;

    if (rank->has_kernels && excess_ns[PART_COMPUTE] >= enough_ns) {
        bool throttled = (double)rank->throttled_ns >= excess_ns[PART_COMPUTE];

        buffer_printf(detail, "its kernels take %s%s longer than its peers'",
                      text_duration(excess_ns[PART_COMPUTE] / found->steps).text, each);
        if (throttled)
            buffer_printf(detail, ", with %s", trace_name(trace, rank->throttled_by));
        return throttled ? CAUSE_THROTTLED : CAUSE_KERNELS;
    }
    if (excess_ns[PART_INPUT] >= enough_ns) {
        buffer_printf(detail, "it waits %s%s longer for its input than its peers",
                      text_duration(excess_ns[PART_INPUT] / found->steps).text, each);
        return CAUSE_INPUT;
    }
    uint32_t range = find_range(stragglers, trace, found, &range_ns);

    if (range) {
        buffer_printf(detail, "it spends %s%s longer than its peers in '%s'",
                      text_duration(range_ns / found->steps).text, each, trace_name(trace, range));
        return CAUSE_RANGE;
    }
    buffer_printf(detail,
                  rank->has_kernels ? "its GPU waits %s%s longer for the host than its peers'"
                                    : "it works %s%s longer than its peers between its calls",
                  text_duration(excess_ns[PART_WORK] / found->steps).text, each);
    return CAUSE_HOST;
}

/* Moves on to the latest operation that held the rank up before it began this one, since the group
 * last met. False if there is none. */
static bool find_holder(const struct model *model, struct beginning *arrival, uint64_t group)
{
    const struct rank_model *rank = &model->ranks[arrival->operation.rank];

    for (size_t at = arrival->point; at--;) {
        struct point point = model_point(model, rank, at);

        if (!point_is_end(&point))
            continue;
        struct joint joint = model_joint(model, model_operation(model, point.index).joint);

        if (joint_is_collective(&joint) && joint.group == group)
            return false;
        int64_t cause = path_cause_of(model, &point);

        if (cause >= 0) {
            *arrival = path_beginning_of(model, (size_t)cause, at);
            return true;
        }
    }
    return false;
}

/* Follows the waits back, to the rank among them whose own work is most in excess. */
static bool follow_chain(const struct model *model, size_t operation, struct straggler *straggler,
                         struct buffer *detail)
{
    struct beginning arrival = path_beginning_of(model, operation, 0);
    double most_ns = EXPLAINS * (double)straggler->cost_ns / (double)model_whole_steps(model);
    uint32_t named[MAX_NAMED_LINKS];
    size_t length = 0, links = 0;

    for (size_t hops = 0; hops < MAX_CHAIN && find_holder(model, &arrival, straggler->group);
         hops++) {
        uint32_t rank = arrival.operation.rank;
        double excess_ns = (double)excess_work_ns(&model->ranks[rank]);

        if (links < MAX_NAMED_LINKS)
            named[links] = rank;
        links++;
        if (excess_ns > most_ns && rank != straggler->rank) {
            most_ns = excess_ns;
            straggler->first_cause = rank;
            length = links;
        }
    }
    if (!length)
        return false;
    buffer_add_string(detail, "it waits for ");
    for (size_t i = 0; i < MIN(length - 1, MAX_NAMED_LINKS); i++)
        buffer_printf(detail, "rank %u, which waits %sfor ", named[i],
                      i + 1 == MAX_NAMED_LINKS && length > i + 2 ? "through others " : "");
    buffer_printf(detail, "rank %lld", (long long)straggler->first_cause);
    return true;
}

bool cause_find(const struct stragglers *stragglers, struct model *model, int64_t arrival,
                struct straggler *straggler)
{
    struct comparison found = {.rank = straggler->rank};
    struct buffer detail = {0};
    double enough_ns = EXPLAINS * (double)straggler->cost_ns * (double)model_steady_steps(model) /
                       (double)model_whole_steps(model);

    compare(model, straggler->moving, &found);
    straggler->first_cause = straggler->rank;
    /* Collectives that overlap compute each bear the same delay, so the cost can be several times
     * it. */
    if (found.excess_ns[PART_WORK] >= fmin(enough_ns, 0.05 * (double)straggler->span_ns) &&
        found.steps) {
        straggler->cause = describe_work(stragglers, model, &found, &detail);
    } else if (arrival >= 0 && follow_chain(model, (size_t)arrival, straggler, &detail)) {
        straggler->cause = CAUSE_WAITING;
    } else if (found.excess_ns[PART_EXPOSED] >= enough_ns && found.steps) {
        straggler->cause = CAUSE_TRANSFERS;
        straggler->first_cause = UNKNOWN;
        buffer_printf(&detail, "its transfers take %s longer than its peers' in all",
                      text_duration(found.excess_ns[PART_EXPOSED]).text);
    }
    bool explained = detail.size;

    straggler->detail =
        string_table_add_string(&model->report->trace.names, buffer_string(&detail));
    buffer_free(&detail);
    return explained;
}
