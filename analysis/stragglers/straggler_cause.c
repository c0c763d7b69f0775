/* Finds why a straggler is late. If it works longer than its peers, the cause is the part of the
 * step that holds the extra time. Otherwise it may have waited for another rank, or have slow
 * transfers. */
#include <math.h>

#include "analysis/steps/activity.h"
#include "analysis/stragglers/stragglers.h"
#include "base/median.h"
#include "base/text.h"

/* A cause must account for at least this share of the delay. */
#define EXPLAINS 0.4

/* How many waits are followed back, and how many of the ranks on the way are named. */
#define MAX_CHAIN 4096
#define MAX_NAMED_LINKS 4

/* A late rank compared with its peers. */
struct peer_comparison {
    size_t rank, peers[MAX_PEERS], peer_count;
    double steps;                 /* how many were compared */
    double excess_ns[PART_COUNT]; /* over the median peer, summed; compute includes overlap */
};

/* Compares the rank with its peers in each steady step. For a rank that is late only now and then,
 * `only_slow_steps` limits that to the steps in which it works longer. */
static void compare(const struct step_model *model, bool only_slow_steps,
                    struct peer_comparison *found)
{
    const struct rank_model *rank = &model->ranks[found->rank];
    size_t passed[MAX_PEERS] = {0};

    found->peer_count = stages_choose_peers(model, found->rank, found->peers);
    for (size_t at = rank->first_steady; at < rank->steps.count; at++) {
        struct rank_step own = model_rank_step(model, rank, at), other;
        int64_t usual[PART_COUNT][MAX_PEERS];
        size_t count = 0;

        for (size_t i = 0; own.is_steady && i < found->peer_count; i++) {
            if (!steps_find_own(model, &model->ranks[found->peers[i]], own.step, &passed[i],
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

/* Returns the name of the range that explains the delay, or 0. If several do, they are nested, so
 * the one with the least time is taken as the innermost. Sets *excess_ns to the extra time in
 * it. */
static uint32_t find_range(const struct rank_sums *ranges, const struct trace *trace,
                           const struct peer_comparison *found, double *excess_ns)
{
    int64_t least_ns = INT64_MAX;
    uint32_t best = 0;

    MAP_EACH (slot, rank_sums_keys(ranges, found->rank)) {
        uint32_t name = (uint32_t)slot->key;
        int64_t usual[MAX_PEERS], own_ns = rank_sums_get(ranges, found->rank, name);

        if (own_ns < 0 || (double)own_ns < EXPLAINS * found->excess_ns[PART_WORK])
            continue;
        for (size_t i = 0; i < found->peer_count; i++) {
            int64_t other_ns = rank_sums_get(ranges, found->peers[i], name);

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

uint32_t straggler_find_trimmed_range(const struct stragglers *stragglers,
                                      const struct step_model *model, size_t rank, int64_t cost_ns)
{
    struct peer_comparison found = {.rank = rank, .excess_ns[PART_WORK] = (double)cost_ns};
    double range_ns = 0;

    found.peer_count = stages_choose_peers(model, rank, found.peers);
    return find_range(model->first_detailed ? &stragglers->ranges.trimmed
                                            : &stragglers->ranges.steady,
                      &model->report->trace, &found, &range_ns);
}

/* Names the cause of a rank that works longer than its peers, and describes it in `detail`. */
static enum straggler_cause describe_work(const struct stragglers *stragglers,
                                          const struct step_model *model,
                                          const struct peer_comparison *found,
                                          struct buffer *detail)
{
    const struct trace *trace = &model->report->trace;
    const struct rank_model *rank = &model->ranks[found->rank];
    const double *excess_ns = found->excess_ns, enough_ns = EXPLAINS * excess_ns[PART_WORK];
    const char *each = model_per_step(model);
    double range_ns = 0;

    if (rank->has_kernels && excess_ns[PART_COMPUTE] >= enough_ns) {
        bool throttled = (double)rank->throttled_ns >= excess_ns[PART_COMPUTE];

        buffer_printf(detail, "its kernels take %s longer%s than its peers'",
                      text_duration(excess_ns[PART_COMPUTE] / found->steps).text, each);
        if (throttled)
            buffer_printf(detail, ", with %s", trace_name(trace, rank->throttled_by));
        return throttled ? CAUSE_THROTTLED : CAUSE_KERNELS;
    }
    if (excess_ns[PART_INPUT] >= enough_ns) {
        buffer_printf(detail, "it waits %s longer%s than its peers for input data",
                      text_duration(excess_ns[PART_INPUT] / found->steps).text, each);
        return CAUSE_INPUT;
    }
    uint32_t range = find_range(&stragglers->ranges.steady, trace, found, &range_ns);

    if (range) {
        buffer_printf(detail, "it spends %s longer%s than its peers in '%s'",
                      text_duration(range_ns / found->steps).text, each, trace_name(trace, range));
        /* Where kernels were trimmed, only the range shows a wait for input. */
        bool is_input = model->trimmed_steps && activity_loads_data(trace_name(trace, range));

        return is_input ? CAUSE_INPUT : CAUSE_RANGE;
    }
    buffer_printf(detail,
                  rank->has_kernels
                      ? "its GPU waits for the CPU %s longer%s than its peers'"
                      : "it works %s longer%s than its peers between communication calls",
                  text_duration(excess_ns[PART_WORK] / found->steps).text, each);
    return CAUSE_HOST;
}

/* Moves `arrival` to the other rank's operation that last held this rank up before it. Looks back
 * no further than the group's previous collective, and returns false if there is none. */
static bool find_blocker(const struct step_model *model, struct op_begin *arrival, uint64_t group)
{
    const struct rank_model *rank = &model->ranks[arrival->operation.rank];

    for (size_t at = arrival->point; at--;) {
        struct rank_point point = model_point(model, rank, at);

        if (!point_is_end(&point))
            continue;
        struct graph_transfer transfer =
            model_transfer(model, model_op(model, point.index).transfer);

        if (is_collective(&transfer) && transfer.group == group)
            return false;
        int64_t cause = path_awaited_op(model, &point);

        if (cause >= 0) {
            *arrival = path_find_begin(model, (size_t)cause, at);
            return true;
        }
    }
    return false;
}

/* Follows the chain of waits back from a late arrival, and makes the rank on it with the most extra
 * work the root cause. Returns false if none has enough to explain the delay. */
static bool follow_chain(const struct step_model *model, size_t operation,
                         struct straggler *straggler, struct buffer *detail)
{
    struct op_begin arrival = path_find_begin(model, operation, 0);
    double most_ns = EXPLAINS * (double)straggler->cost_ns / (double)model_detailed_steps(model);
    uint32_t named[MAX_NAMED_LINKS];
    size_t length = 0, links = 0;

    for (size_t hops = 0; hops < MAX_CHAIN && find_blocker(model, &arrival, straggler->group);
         hops++) {
        uint32_t rank = arrival.operation.rank;
        double excess_ns = (double)excess_work_ns(&model->ranks[rank]);

        if (links < MAX_NAMED_LINKS)
            named[links] = rank;
        links++;
        if (excess_ns > most_ns && rank != straggler->rank) {
            most_ns = excess_ns;
            straggler->root_cause = rank;
            length = links;
        }
    }
    if (!length)
        return false;
    buffer_add_string(detail, "it waits for ");
    for (size_t i = 0; i < MIN(length - 1, MAX_NAMED_LINKS); i++)
        buffer_printf(detail, "rank %u, which waits %sfor ", named[i],
                      i + 1 == MAX_NAMED_LINKS && length > i + 2 ? "through others " : "");
    buffer_printf(detail, "rank %lld", (long long)straggler->root_cause);
    return true;
}

bool straggler_find_cause(const struct stragglers *stragglers, struct step_model *model,
                          int64_t arrival, struct straggler *straggler)
{
    struct peer_comparison found = {.rank = straggler->rank};
    struct buffer detail = {0};
    double enough_ns = EXPLAINS * (double)straggler->cost_ns * (double)model_steady_steps(model) /
                       (double)model_detailed_steps(model);

    compare(model, straggler->moving, &found);
    straggler->root_cause = straggler->rank;
    /* Collectives that overlap compute are each charged with the same delay, so the cost can be
     * several times the extra work. Extra work of 5% of the time is therefore always enough. */
    if (found.excess_ns[PART_WORK] >= fmin(enough_ns, 0.05 * (double)straggler->span_ns) &&
        found.steps) {
        straggler->cause = describe_work(stragglers, model, &found, &detail);
    } else if (arrival >= 0 && follow_chain(model, (size_t)arrival, straggler, &detail)) {
        straggler->cause = CAUSE_WAITING;
    } else if (found.excess_ns[PART_EXPOSED] >= enough_ns && found.steps) {
        straggler->cause = CAUSE_TRANSFERS;
        straggler->root_cause = UNKNOWN;
        buffer_printf(&detail, "its transfers take %s longer than its peers' in total",
                      text_duration(found.excess_ns[PART_EXPOSED]).text);
    }
    bool explained = detail.size;

    straggler->detail =
        string_table_add_string(&model->report->trace.names, buffer_string(&detail));
    buffer_free(&detail);
    return explained;
}
