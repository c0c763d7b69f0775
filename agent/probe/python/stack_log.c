#include "agent/probe/python/stack_log.h"

#include <stdio.h>

#include "agent/probe/capture.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"

#define STANDING_NS (500 * NS_PER_MS)

/* Equal samples are joined up to this length, which is also what a killed process can lose. */
#define MAX_RUN_NS (250 * NS_PER_MS)

#define MAX_TEXT_BYTES 8192
#define KNOWN_WAITS 1024

/* Places where a thread has stood and then moved on. While the process is paused, it must stand
 * there twice as long to be recorded again. So the waits in every step do not fill the trace. */
static struct known_wait {
    uint64_t hash;
    int64_t patience_ns;
} known_waits[KNOWN_WAITS];

/* Returns the text of the stack's outer levels, valid until the next call. */
static const char *text_of(const struct python_stack *stack, size_t levels)
{
    static char text[MAX_TEXT_BYTES];
    size_t first = stack->count - (levels + 1) / 2, size = 0;

    for (size_t i = first; i < stack->count; i++) {
        const struct source_line *frame = &stack->frames[i];
        char line[16] = "";

        if (size + sizeof(*frame) + sizeof(line) > sizeof(text))
            break;
        if (i > first || levels % 2 == 0)
            snprintf(line, sizeof(line), ":%d", frame->line);
        size += (size_t)snprintf(text + size, sizeof(text) - size, ";%s%s %s", frame->file, line,
                                 frame->function);
    }
    return text + 1;
}

static void record_run(struct stack_log *log)
{
    struct fields fields;

    fields_start(&fields, FIELD_THREAD, log->thread);
    if (log->run_until_ns && log->stack.count)
        recorder_slice(CATEGORY_PYTHON_SAMPLE,
                       &(struct label){.text = text_of(&log->stack, 2 * log->stack.count)},
                       log->run_from_ns, log->run_until_ns, &fields);
    log->run_from_ns = log->run_until_ns = 0;
}

static void end_standing(struct stack_log *log, int64_t now_ns)
{
    struct fields fields;

    if (!log->standing_levels)
        return;
    fields.present = 0;
    if (!log->standing_is_in_window)
        fields_set(&fields, FIELD_CANCELLED, 1);
    recorder_end(log->standing_event, now_ns, &fields);
    log->standing_levels = 0;
    log->standing_changed_ns = now_ns;
}

/* Call it before the levels from `kept` on are replaced. */
static void leave_levels(struct stack_log *log, size_t kept, int64_t now_ns)
{
    record_run(log);
    if (log->standing_levels <= kept)
        return;
    for (const struct stack_level *left = &log->levels[kept];
         left < &log->levels[log->standing_levels]; left++)
        known_waits[left->hash % KNOWN_WAITS] =
            (struct known_wait){left->hash, 2 * (now_ns - left->since_ns)};
    end_standing(log, now_ns);
}

void stack_log_update(struct stack_log *log, const struct python_stack *stack, int64_t now_ns)
{
    uint64_t hashes[2 * PYTHON_STACK_MAX_FRAMES], hash = 0;
    size_t count = 0, kept = 0;

    for (size_t i = stack->count; i-- > 0;) {
        const struct source_line *frame = &stack->frames[i];

        hash = hash_pair(hash_pair(hash, hash_string(frame->file)), hash_string(frame->function));
        hashes[count++] = hash;
        hash = hash_pair(hash, (uint64_t)frame->line);
        hashes[count++] = hash;
    }
    while (kept < MIN(count, 2 * log->stack.count) && hashes[kept] == log->levels[kept].hash)
        kept++;
    if (kept == count && stack->count == log->stack.count)
        return;
    leave_levels(log, kept, now_ns);
    for (size_t i = kept; i < count; i++)
        log->levels[i] = (struct stack_level){hashes[i], now_ns};
    log->stack.count = stack->count;
    memcpy(log->stack.frames, stack->frames, stack->count * sizeof(*stack->frames));
}

void stack_log_add_sample(struct stack_log *log, int64_t from_ns, int64_t until_ns)
{
    if (log->run_until_ns != from_ns) {
        record_run(log);
        log->run_from_ns = from_ns;
    }
    log->run_until_ns = until_ns;
}

static bool has_stood(const struct stack_level *level, bool is_paused, int64_t now_ns)
{
    const struct known_wait *known = &known_waits[level->hash % KNOWN_WAITS];
    bool is_known = is_paused && known->hash == level->hash;

    return now_ns - level->since_ns >= (is_known ? known->patience_ns : STANDING_NS);
}

void stack_log_flush(struct stack_log *log, bool is_paused, int64_t now_ns)
{
    size_t levels = 2 * log->stack.count;
    struct fields fields;

    if (now_ns - log->run_from_ns >= MAX_RUN_NS)
        record_run(log);
    while (levels > log->standing_levels && !has_stood(&log->levels[levels - 1], is_paused, now_ns))
        levels--;
    if (levels <= log->standing_levels)
        return;
    /* No two begin at once, which would leave their order open. */
    int64_t since_ns = MAX(log->levels[levels - 1].since_ns, log->standing_changed_ns + NS_PER_US);

    end_standing(log, since_ns);
    fields_start(&fields, FIELD_THREAD, log->thread);
    log->standing_event =
        recorder_begin(CATEGORY_PYTHON_STACK, &(struct label){.text = text_of(&log->stack, levels)},
                       since_ns, &fields);
    /* If the ring was full, the next call tries again. */
    log->standing_levels = log->standing_event ? levels : 0;
    log->standing_changed_ns = since_ns;
    log->standing_is_in_window = capture_admits(CATEGORY_PYTHON_SAMPLE, since_ns, NULL);
}

void stack_log_finish(struct stack_log *log, int64_t now_ns)
{
    record_run(log);
    end_standing(log, now_ns);
}
