#include "analysis/diagnose/findings/fault_finding.h"

/* A fault hits all ranks if the mean step that it hits has a delay on this share of them. */
#define ALL_RANKS_SHARE 0.9

/* Returns the kind of a fault's finding. */
static const char *kind_of(const struct step_model *model, const struct fault *fault)
{
    if (throttling_explains(model, fault))
        return "throttling";
    if (fault->work == WORK_GARBAGE)
        return "garbage_collection";
    /* What one rank saves in every step is rather a log than a checkpoint. */
    if (fault->work == WORK_CHECKPOINT &&
        (fault->rank == UNKNOWN || fault->timing.pattern != PATTERN_CONSTANT))
        return "checkpoint";
    if (fault->kind == FAULT_SHARED)
        return "input_starvation";
    if (fault->kind == FAULT_UNEVEN)
        return "uneven_batches";
    if (!fault_is_common(fault) || fault->rank != UNKNOWN)
        return "straggler";
    if (fault->work == WORK_TRANSFERS && fault_is_in_a_row(fault))
        return "slowdown";
    return fault->kind == FAULT_STALL ? "stall" : "slowdown";
}

void fault_finding_each(struct adviser *adviser,
                        void (*add)(struct adviser *, const struct fault *))
{
    const struct faults *faults = &adviser->stragglers->faults;
    size_t count = 0;

    for (size_t i = 0; i < faults->examined_count && count < MAX_STRAGGLER_FINDINGS; i++) {
        const struct fault *fault = faults->examined[i];

        if (fault->work == WORK_TRANSFERS && adviser->links_explain_transfers)
            continue;
        if (fault->is_listed && !strcmp(kind_of(adviser->model, fault), adviser->kind)) {
            add(adviser, fault);
            count++;
        }
    }
}

/* Returns the name of the host to fix, or NULL. */
static const char *host_of(const struct step_model *model, const struct fault *fault)
{
    if (!fault_has_culprit(fault))
        return NULL;
    return trace_host_of(&model->report->trace, (uint32_t)fault->ranks.items[0]);
}

void fault_finding_set_when(struct adviser *adviser, const struct fault *fault,
                            struct perf_finding *finding)
{
    const struct fault_timing *timing = &fault->timing;

    if (timing->pattern == PATTERN_SINCE)
        finding->from_step = timing->first;
    if (timing->pattern == PATTERN_PERIODIC)
        finding->every_steps = timing->every;
    for (size_t i = 0; timing->pattern >= PATTERN_TEMPORARY && i < timing->steps.count; i++)
        adviser->failed |= !ARRAY_PUSH(finding->steps, timing->steps.items[i]);
}

struct perf_finding *fault_finding_add(struct adviser *adviser, const struct fault *fault,
                                       const char *remedy)
{
    const struct report *report = adviser->model->report;
    const struct fault_place *place = &fault->place;
    struct perf_finding *finding = finding_add(adviser, fault->saving_ns, fault->rank, remedy);
    uint32_t where = place->name ? place->name : place->line;

    finding->start_ns = fault->worst_start_ns;
    finding->cost_in_step_ns = fault->in_step_ns;
    if (host_of(adviser->model, fault))
        buffer_add_string(&finding->host, host_of(adviser->model, fault));
    buffer_add_string(&finding->where,
                      trace_name(&report->trace, place->module ? place->module : where));
    fault_finding_set_when(adviser, fault, finding);
    return finding;
}

void fault_finding_add_who(const struct step_model *model, const struct fault *fault,
                           struct buffer *out)
{
    double all = ALL_RANKS_SHARE * (double)model->active_ranks * (double)fault->timing.count;

    if (fault->rank != UNKNOWN) {
        buffer_printf(out, "Rank %lld", (long long)fault->rank);
        if (host_of(model, fault))
            buffer_printf(out, " on %s", host_of(model, fault));
    } else if (model->active_ranks == 1) {
        buffer_add_string(out, "The job");
    } else {
        buffer_add_string(out, fault->delays >= all ? "Every rank" : "A part of the job");
    }
}

void fault_finding_finish(const struct adviser *adviser, const struct fault *fault,
                          struct perf_finding *finding)
{
    const struct trace *trace = &adviser->model->report->trace;

    if (fault->place.name && !fault->place.is_in_model && fault->place.line)
        buffer_printf(&finding->evidence, " The Python samples point to %s.",
                      trace_name(trace, fault->place.line));
    if (fault->timing.pattern != PATTERN_CONSTANT) {
        buffer_add_char(&finding->title, ' ');
        straggler_add_when(&fault->timing, &finding->title);
        buffer_printf(&finding->evidence,
                      " That costs %s in a step that it hits, and %s per step over the whole run.",
                      text_duration((double)fault->in_step_ns).text,
                      text_duration((double)fault->saving_ns).text);
    }
    if (fault->is_hidden)
        buffer_add_string(&finding->evidence, HIDDEN_SAVING);
}
