/* Says why a straggler is late. If it has a fault, that is the cause. Otherwise it may have waited
 * for another rank, or have slow transfers. */
#include <math.h>

#include "analysis/steps/activity.h"
#include "analysis/stragglers/stragglers.h"
#include "base/text.h"

/* A cause must account for at least this share of the delay. */
#define EXPLAINS 0.4

/* How many waits are followed back, and how many of the ranks on the way are named. */
#define MAX_CHAIN 4096
#define MAX_NAMED_LINKS 4

/* Transfers vary much by themselves. A rank's are slow only if they take a fifth of a step longer
 * than its peers', in nine steps of ten, and in at least ten steps. */
#define SLOW_TRANSFERS_DIVISOR 5
#define SLOW_TRANSFERS_SHARE 0.9
#define SLOW_TRANSFERS_STEPS 10

#define MAX_NAMED_STEPS 5

enum straggler_cause straggler_cause_of(const struct step_model *model, const struct fault *fault,
                                        size_t rank)
{
    const struct fault_place *place = &fault->place;

    if (fault->work == WORK_KERNELS)
        return (double)model->ranks[rank].throttled_ns >= fault->total_ns ? CAUSE_THROTTLED
                                                                          : CAUSE_KERNELS;
    /* Where kernels were trimmed, only the range shows a wait for input. */
    if (fault->work == WORK_INPUT ||
        activity_loads_data(trace_name(&model->report->trace, place->name)))
        return CAUSE_INPUT;
    return place->name ? CAUSE_RANGE : CAUSE_HOST;
}

static void add_steps(const struct fault_timing *timing, struct buffer *out)
{
    size_t count = timing->steps.count;

    if (count > MAX_NAMED_STEPS || (int64_t)count < timing->count) {
        buffer_printf(out, "in %s steps", text_count(timing->count).text);
        return;
    }
    buffer_printf(out, "in step%s ", text_plural(timing->count));
    for (size_t i = 0; i < count; i++) {
        if (i)
            buffer_add_string(out, i + 1 < count ? ", " : " and ");
        buffer_printf(out, "%d", timing->steps.items[i]);
    }
}

void straggler_add_when(const struct fault_timing *timing, struct buffer *out)
{
    if (timing->pattern == PATTERN_SINCE)
        buffer_printf(out, "since step %lld", (long long)timing->first);
    else if (timing->pattern == PATTERN_TEMPORARY)
        buffer_printf(out, "from step %lld to step %lld", (long long)timing->first,
                      (long long)timing->last);
    else if (timing->pattern == PATTERN_PERIODIC)
        buffer_printf(out, "every %lld steps", (long long)timing->every);
    else if (timing->pattern != PATTERN_CONSTANT)
        add_steps(timing, out);
}

void straggler_add_place(const struct trace *trace, const struct fault_place *place,
                         struct buffer *out)
{
    const char *module = trace_name(trace, place->module), *name = trace_name(trace, place->name);

    buffer_add_string(out, place->is_partial ? ", mostly" : "");
    /* An index in a Sequential says less than the module's class. */
    if (module[strspn(module, "0123456789")] && strcmp(module, name) != 0)
        buffer_printf(out, " in %s ('%s')", module, name);
    else if (place->name)
        buffer_printf(out, " in '%s'", name);
    else if (place->line)
        buffer_printf(out, " at %s", trace_name(trace, place->line));
}

void straggler_describe(const struct step_model *model, const struct fault *fault, size_t rank,
                        struct buffer *out)
{
    const struct trace *trace = &model->report->trace;
    enum straggler_cause cause = straggler_cause_of(model, fault, rank);
    bool is_in_a_row = fault_is_in_a_row(fault) && !fault_moves(fault);
    struct quantity time = text_duration(fault_delay_ns(fault));
    const char *each = is_in_a_row ? model_per_step(model) : "";
    const char *than = fault_is_common(fault) ? "usual" : "its peers";
    const char *theirs = fault_is_common(fault) ? "usual" : "its peers'";
    size_t size = out->size;

    if (fault_moves(fault))
        buffer_add_string(out, "in some steps");
    else
        straggler_add_when(&fault->timing, out);
    buffer_add_string(out, out->size > size ? " " : "");
    if (cause == CAUSE_INPUT) {
        buffer_printf(out, "it waits %s longer%s than %s for input data", time.text, each, than);
        return;
    }
    if (fault->work == WORK_KERNELS)
        buffer_printf(out, "its kernels take %s longer%s than %s", time.text, each, theirs);
    else if (fault->place.name || fault->place.line)
        buffer_printf(out, "it spends %s longer%s than %s", time.text, each, than);
    else if (model->ranks[rank].has_kernels)
        buffer_printf(out, "its GPU waits for the CPU %s longer%s than %s", time.text, each,
                      theirs);
    else
        buffer_printf(out, "it works %s longer%s than %s between communication calls", time.text,
                      each, than);
    straggler_add_place(trace, &fault->place, out);
    if (cause == CAUSE_THROTTLED)
        buffer_printf(out, ", with %s", trace_name(trace, model->ranks[rank].throttled_by));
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

/* Follows the chain of waits back from a late arrival, and makes the rank on it with the costliest
 * fault the root cause. Returns false if none has enough to explain the delay. */
static bool follow_chain(const struct step_model *model, const struct fault *const *culprits,
                         size_t operation, struct straggler *straggler, struct buffer *detail)
{
    struct op_begin arrival = path_find_begin(model, operation, 0);
    double most_ns = EXPLAINS * (double)straggler->cost_ns;
    uint32_t named[MAX_NAMED_LINKS];
    size_t length = 0, links = 0;

    for (size_t hops = 0; hops < MAX_CHAIN && find_blocker(model, &arrival, straggler->group);
         hops++) {
        uint32_t rank = arrival.operation.rank;
        double excess_ns = culprits[rank] ? culprits[rank]->total_ns : 0;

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

/* Returns how much longer a rank's transfers take than its peers', or 0 if that may be noise. */
static double slow_transfers_ns(const struct work_table *table, size_t rank)
{
    double steps = 0, slow_steps = 0, sum_ns = 0;

    WORK_EACH (cell, table, rank) {
        if (!cell.is_steady)
            continue;
        steps++;
        slow_steps += cell.over_ns[WORK_TRANSFERS] > table->step_ns / SLOW_TRANSFERS_DIVISOR;
        sum_ns += (double)cell.over_ns[WORK_TRANSFERS];
    }
    return slow_steps >= fmax(SLOW_TRANSFERS_STEPS, SLOW_TRANSFERS_SHARE * steps) ? sum_ns : 0;
}

bool straggler_explain_victim(const struct faults *faults, const struct fault *const *culprits,
                              size_t arrival, struct straggler *straggler)
{
    const struct step_model *model = faults->work.model;
    double transfers_ns = slow_transfers_ns(&faults->work, straggler->rank);
    struct buffer detail = {0};

    if (follow_chain(model, culprits, arrival, straggler, &detail)) {
        straggler->cause = CAUSE_WAITING;
    } else if (!faults->slow_hosts.count && transfers_ns >= EXPLAINS * (double)straggler->cost_ns) {
        straggler->cause = CAUSE_TRANSFERS;
        straggler->root_cause = UNKNOWN;
        buffer_printf(&detail, "its transfers take %s longer than its peers' in total",
                      text_duration(transfers_ns).text);
    }
    bool explained = detail.size;

    straggler->detail =
        string_table_add_string(&model->report->trace.names, buffer_string(&detail));
    buffer_free(&detail);
    return explained;
}
