#include "store/trim/step_log.h"

#include <stdlib.h>

#include "base/model/nccl_events.h"
#include "base/model/step_name.h"
#include "base/period.h"

/* GPU records arrive up to half a second after the ranges around them, so the latest OPEN_STEPS can
 * still change. A message with fewer than MIN_FINAL_STEPS would be mostly overhead. */
#define OPEN_STEPS 64
#define MIN_FINAL_STEPS 256

/* The first search for a round covers this many collectives, and each later one twice as many. */
#define FIRST_SEARCH 4096
#define LAST_SEARCH 16384

/* The pause before a collective is taken as its minimum over this many rounds, to ignore one-off
 * delays. */
#define PAUSE_SAMPLES 8

/* Beyond this, the oldest collectives that belong to no step are forgotten. */
#define MAX_COLLECTIVES (STEP_ROWS_MAX / 2)

void step_messages_clear(step_messages *messages)
{
    for (size_t i = 0; i < messages->count; i++)
        message_free(messages->items[i]);
    free(messages->items);
    *messages = (step_messages){0};
}

void step_logs_clear(struct map *logs)
{
    MAP_EACH (slot, logs) {
        struct step_log *log = slot->pointer;

        free(log->steps.items);
        free(log->collectives.items);
        free(log->round.items);
    }
    map_free_with_values(logs);
}

/* Only the best kind of step that the process has shown is kept. Switches to `kind` if that is
 * better, and returns whether it is now the log's kind. */
static bool adopt_kind(struct step_log *log, Ct__StepKind kind)
{
    if (kind > log->kind) {
        log->kind = kind;
        log->steps.count = 0;
    }
    return kind == log->kind;
}

int step_logs_add_rows(struct map *logs, const Ct__StepRows *message, struct error *err)
{
    struct step_log *log = map_find_or_add(logs, message->process, sizeof(*log));

    if (!log)
        return error_no_memory(err);
    bool has_steps = message->kind != CT__STEP_KIND__STEP_KIND_COLLECTIVES;
    step_rows rows = {0}, *kept = has_steps ? &log->steps : &log->collectives;
    int rc = step_rows_decode(message, &rows, err);
    bool is_wanted = rc == 0 && (!has_steps || adopt_kind(log, message->kind)), done = true;

    for (size_t i = 0; is_wanted && i < rows.count; i++)
        done = done && ARRAY_PUSH(*kept, rows.items[i]);
    free(rows.items);
    if (message->n_round)
        log->round.count = 0;
    for (size_t i = 0; i < message->n_round; i++)
        done = done && ARRAY_PUSH(log->round, message->round[i]);
    log->searched = MAX(log->searched, MIN(message->searched, LAST_SEARCH));
    log->has_kernels |= message->has_kernels;
    return done ? rc : error_no_memory(err);
}

static int64_t step_number_of(const struct event *event, const char *name)
{
    if (event->category != CATEGORY_USER_ANNOTATION && event->category != CATEGORY_CPU_OP)
        return STEP_NONE;
    if (fields_get(&event->fields, FIELD_STEP, -1) >= 0)
        return MIN(event->fields.value[FIELD_STEP], STEP_ROWS_MAX_NUMBER);
    return step_name_number(name);
}

static bool is_nccl_kernel(const struct event *event, const char *name)
{
    return event->category == CATEGORY_KERNEL && strstr(name, "nccl");
}

/* How much of the event is time that its process spends in a collective. */
static int64_t busy_ns_of(const struct step_log *log, const struct event *event, const char *name)
{
    int64_t length_ns = event->end_ns - event->start_ns;

    if (event->category == CATEGORY_NCCL) {
        bool is_at_work = !strcmp(name, NCCL_RUNNING) || !strcmp(name, NCCL_MOVING);

        return is_at_work && !log->has_kernels ? length_ns : 0;
    }
    if (is_nccl_kernel(event, name) || event_awaits_collective(event))
        return length_ns;
    if (op_family(event_op(event)) != FAMILY_COLLECTIVE)
        return 0;
    return CLAMP(fields_get(&event->fields, FIELD_CALL_NS, length_ns), 0, length_ns);
}

bool step_log_covers(const struct event *event, const char *name)
{
    if (event->shape != SHAPE_SLICE || fields_has(&event->fields, FIELD_NEW_GROUP))
        return false;
    return event->category == CATEGORY_NCCL || is_nccl_kernel(event, name) ||
           op_family(event_op(event)) == FAMILY_COLLECTIVE || event_awaits_collective(event) ||
           step_number_of(event, name) != STEP_NONE;
}

bool step_logs_add_event(struct map *logs, uint64_t process, const struct event *event,
                         const char *name)
{
    struct step_log *log = map_find_or_add(logs, process, sizeof(*log));

    if (!log)
        return false;
    if (event->end_ns < event->start_ns)
        return true;
    struct step_row row = {event->start_ns, event->end_ns, .number = step_number_of(event, name)};

    if (row.number != STEP_NONE) {
        Ct__StepKind kind = row.number >= 0 ? CT__STEP_KIND__STEP_KIND_NUMBERED_RANGES
                                            : CT__STEP_KIND__STEP_KIND_RANGES;

        return row.end_ns == row.start_ns || !adopt_kind(log, kind) || ARRAY_PUSH(log->steps, row);
    }
    log->has_kernels |= is_nccl_kernel(event, name);
    row.busy_ns = busy_ns_of(log, event, name);
    row.number = event_signature(event);
    return (!row.busy_ns && row.number == EVENT_NO_SIGNATURE) || ARRAY_PUSH(log->collectives, row);
}

static int compare_rows(const void *left, const void *right)
{
    const struct step_row *a = left, *b = right;

    if (a->start_ns != b->start_ns)
        return COMPARE(a->start_ns, b->start_ns);
    return a->end_ns != b->end_ns ? COMPARE(b->end_ns, a->end_ns) : COMPARE(a->number, b->number);
}

static void keep_outermost(step_rows *steps)
{
    size_t kept = 0;

    ARRAY_SORT(*steps, compare_rows);
    for (size_t i = 0; i < steps->count; i++) {
        struct step_row *outer = kept ? &steps->items[kept - 1] : NULL;

        if (outer && steps->items[i].end_ns <= outer->end_ns)
            outer->busy_ns = MIN(outer->busy_ns + steps->items[i].busy_ns, EVENT_MAX_NS);
        else
            steps->items[kept++] = steps->items[i];
    }
    steps->count = kept;
}

/* The collectives that have signatures, in order. If a round has been found, the first is the last
 * call of the latest round. */
struct call_sequence {
    struct step_row **rows;
    size_t count;
};

/* A round begins with the collective that follows the longest pause. */
static size_t find_round_start(struct call_sequence calls, size_t period)
{
    size_t middle = (calls.count - 2 * period) / 2, first = 0;
    int64_t longest_ns = INT64_MIN;

    for (size_t i = middle + 1; i <= middle + period; i++) {
        int64_t pause_ns = INT64_MAX;

        for (size_t at = i, n = 0; at < calls.count && n < PAUSE_SAMPLES; at += period, n++)
            pause_ns = MIN(pause_ns, calls.rows[at]->end_ns - calls.rows[at - 1]->end_ns);
        if (pause_ns > longest_ns) {
            longest_ns = pause_ns;
            first = i;
        }
    }
    return first;
}

/* Sets the log's round if the calls repeat. False when out of memory. */
static bool search_round(struct step_log *log, struct call_sequence calls)
{
    uint64_t *signatures = calloc(calls.count, sizeof(*signatures));

    if (!signatures)
        return false;
    for (size_t i = 0; i < calls.count; i++)
        signatures[i] = (uint64_t)calls.rows[i]->number;
    size_t period = period_find(signatures + period_margin(calls.count), calls.count);
    bool done = ARRAY_RESERVE(log->round, period);

    if (period && done) {
        size_t first = find_round_start(calls, period);

        for (size_t i = 0; i < period; i++)
            log->round.items[i] = (uint32_t)signatures[first + i];
        log->round.count = period;
    }
    log->searched = calls.count;
    free(signatures);
    return done;
}

static bool is_round(const struct step_log *log, struct step_row *const *rows)
{
    for (size_t i = 0; i < log->round.count; i++) {
        if (rows[i]->number != log->round.items[i])
            return false;
    }
    return true;
}

static void consume_calls(struct call_sequence *calls, size_t count)
{
    for (size_t i = 0; i < count; i++)
        calls->rows[i]->number = EVENT_NO_SIGNATURE;
    *calls = (struct call_sequence){calls->rows + count, calls->count - count};
}

/* Makes a step of each round, and consumes the calls up to the last round's final one. It gives up
 * after `max_misses` calls in a row that start no round. */
static bool take_rounds(struct step_log *log, struct call_sequence *calls, size_t max_misses)
{
    size_t period = log->round.count;

    for (size_t i = 1; period && i + period <= calls->count && i < max_misses;) {
        if (!is_round(log, calls->rows + i)) {
            i++;
            continue;
        }
        struct step_row step = {calls->rows[i - 1]->end_ns, calls->rows[i + period - 1]->end_ns,
                                .number = (int64_t)period};

        adopt_kind(log, CT__STEP_KIND__STEP_KIND_ROUNDS);
        if (step.end_ns > step.start_ns && !ARRAY_PUSH(log->steps, step))
            return false;
        consume_calls(calls, i + period - 1);
        log->searched = 0;
        i = 1;
    }
    return true;
}

/* Alternates between taking rounds and searching for a new one. Each search covers a fixed number
 * of calls, so that all ranks find the same round. */
static bool fold_calls(struct step_log *log, struct call_sequence calls)
{
    for (;;) {
        if (!take_rounds(log, &calls, MAX(log->searched, FIRST_SEARCH)))
            return false;
        if (log->searched >= LAST_SEARCH && calls.count >= LAST_SEARCH) {
            consume_calls(&calls, LAST_SEARCH / 2);
            log->searched = LAST_SEARCH / 2;
        }
        size_t wanted = MAX(2 * log->searched, FIRST_SEARCH);

        if (calls.count < wanted)
            return true;
        if (!search_round(log, (struct call_sequence){calls.rows, wanted}))
            return false;
    }
}

static bool find_rounds(struct step_log *log)
{
    ARRAY(struct step_row *) calls = {0};
    bool done = true;

    for (size_t i = 0; i < log->collectives.count && done; i++) {
        if (log->collectives.items[i].number != EVENT_NO_SIGNATURE)
            done = ARRAY_PUSH(calls, &log->collectives.items[i]);
    }
    if (done && calls.count)
        done = fold_calls(log, (struct call_sequence){calls.items, calls.count});
    free(calls.items);
    return done;
}

/* Adds a span of busy time to the steps from index `at` on. Each step lasts until the next
 * begins. */
static void add_busy_time(step_rows *steps, size_t at, int64_t from_ns, int64_t to_ns)
{
    for (; at < steps->count && steps->items[at].start_ns < to_ns; at++) {
        struct step_row *step = &steps->items[at];
        int64_t until_ns = at + 1 < steps->count ? MIN(to_ns, step[1].start_ns) : to_ns;
        int64_t busy_ns = MAX(until_ns - MAX(from_ns, step->start_ns), 0);

        step->busy_ns = MIN(step->busy_ns + busy_ns, EVENT_MAX_NS);
    }
}

/* Moves the time of each collective into the step in which it began. Collectives outside all steps
 * are kept, and so are those that may be part of a further round. */
static void credit_steps(struct step_log *log, bool is_whole)
{
    step_rows *steps = &log->steps;
    int64_t first_ns = is_whole ? 0 : steps->items[0].start_ns, covered_ns = 0;
    size_t at = 0, kept = 0;

    for (size_t i = 0; i < log->collectives.count; i++) {
        struct step_row row = log->collectives.items[i];

        if (row.start_ns >= first_ns && row.start_ns < ARRAY_END(*steps)[-1].end_ns) {
            while (at + 1 < steps->count && steps->items[at + 1].start_ns <= row.start_ns)
                at++;
            add_busy_time(steps, at, MAX(row.start_ns, covered_ns), row.start_ns + row.busy_ns);
            covered_ns = MAX(covered_ns, row.start_ns + row.busy_ns);
            row.busy_ns = 0;
        }
        if (log->kind > CT__STEP_KIND__STEP_KIND_ROUNDS)
            row.number = EVENT_NO_SIGNATURE;
        if (row.busy_ns || row.number != EVENT_NO_SIGNATURE)
            log->collectives.items[kept++] = row;
    }
    log->collectives.count = kept;
}

static void drop_first(step_rows *rows, size_t count)
{
    rows->count -= count;
    memmove(rows->items, rows->items + count, rows->count * sizeof(*rows->items));
}

bool step_log_finish(struct step_log *log, bool is_whole)
{
    ARRAY_SORT(log->collectives, compare_rows);
    if (is_whole && log->kind <= CT__STEP_KIND__STEP_KIND_ROUNDS && !find_rounds(log))
        return false;
    keep_outermost(&log->steps);
    if (log->steps.count)
        credit_steps(log, is_whole);
    if (log->collectives.count > MAX_COLLECTIVES) {
        drop_first(&log->collectives, log->collectives.count - MAX_COLLECTIVES);
        log->searched = 0;
    }
    return true;
}

static bool write_rows(Ct__StepRows head, const struct step_row *rows, size_t count,
                       step_messages *out)
{
    for (size_t at = 0; at < count; at += STEP_ROWS_MAX) {
        if (!ARRAY_RESERVE(*out, 1))
            return false;
        out->items[out->count] = step_rows_encode(head, rows + at, MIN(count - at, STEP_ROWS_MAX));
        if (!out->items[out->count++])
            return false;
    }
    return true;
}

static Ct__StepRows head_of(const struct step_log *log, uint64_t process)
{
    Ct__StepRows head = CT__STEP_ROWS__INIT;

    head.process = process;
    head.kind = log->kind;
    head.has_kernels = log->has_kernels;
    return head;
}

bool step_log_write_final(struct step_log *log, uint64_t process, step_messages *out)
{
    if (log->steps.count < MIN_FINAL_STEPS + OPEN_STEPS)
        return true;
    size_t count = log->steps.count - OPEN_STEPS;
    bool done = write_rows(head_of(log, process), log->steps.items, count, out);

    drop_first(&log->steps, count);
    return done;
}

bool step_log_write(const struct step_log *log, uint64_t process, step_messages *out)
{
    Ct__StepRows head = head_of(log, process);

    if (!write_rows(head, log->steps.items, log->steps.count, out))
        return false;
    head.kind = CT__STEP_KIND__STEP_KIND_COLLECTIVES;
    head.searched = (uint32_t)log->searched;
    head.round = log->round.items;
    head.n_round = log->kind > CT__STEP_KIND__STEP_KIND_ROUNDS ? 0 : log->round.count;
    return write_rows(head, log->collectives.items, log->collectives.count, out);
}
