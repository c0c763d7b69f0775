#include "agent/probe/nvtx/range_stack.h"

#include <stdlib.h>

#include "agent/probe/recorder.h"
#include "base/array.h"

/* Limits the memory of a program that pushes and never pops. Ranges nested deeper than this are
 * recorded without their end. */
#define MAX_DEPTH 65536

struct stack {
    const void *domain;
    ARRAY(uint64_t) ids;
    int forgotten; /* open ranges beyond those in `ids` */
    struct stack *next;
};

static PROBE_THREAD_LOCAL struct stack *stacks;

static void on_thread_exit(void *unused)
{
    (void)unused;
    while (stacks) {
        struct stack *stack = stacks;

        stacks = stack->next;
        free(stack->ids.items);
        free(stack);
    }
}

/* Ranges that are open at a fork belong to the parent's ring, so the child must not end them. */
static void on_fork_in_child(void)
{
    for (struct stack *stack = stacks; stack; stack = stack->next) {
        for (size_t i = 0; i < stack->ids.count; i++)
            stack->ids.items[i] = 0;
    }
}

DEFINE_WATCH_THREAD(on_thread_exit, on_fork_in_child)

PROBE_APART static struct stack *add_stack(const void *domain)
{
    struct stack *stack = recorder_is_off() ? NULL : calloc(1, sizeof(*stack));

    if (!stack)
        return NULL;
    watch_thread();
    stack->domain = domain;
    stack->next = stacks;
    return stacks = stack;
}

static struct stack *find_stack(const void *domain)
{
    struct stack *stack = stacks;

    while (stack && stack->domain != domain)
        stack = stack->next;
    return stack;
}

int nvtx_stack_push(const void *domain, uint64_t id)
{
    struct stack *stack = find_stack(domain);

    if (!stack && !(stack = add_stack(domain)))
        return -1;
    int level = (int)stack->ids.count + stack->forgotten;
    /* In a sandbox even realloc() may make a forbidden system call. */
    bool may_grow = level < MAX_DEPTH && !recorder_is_off();

    if (stack->forgotten || !may_grow || !ARRAY_PUSH(stack->ids, id))
        stack->forgotten += level < INT32_MAX;
    return level;
}

int nvtx_stack_pop(const void *domain, uint64_t *id)
{
    struct stack *stack = find_stack(domain);

    if (!stack || (!stack->forgotten && !stack->ids.count))
        return -1;
    if (stack->forgotten) {
        stack->forgotten--;
        recorder_count_lost(1);
    } else {
        *id = stack->ids.items[--stack->ids.count];
    }
    return (int)stack->ids.count + stack->forgotten;
}
