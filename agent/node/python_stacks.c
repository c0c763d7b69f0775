#include "agent/node/python_stacks.h"

#include <signal.h>
#include <stdlib.h>

#include "base/text.h"

#define PATIENCE_NS (20 * NS_PER_S)
#define MAX_TEXT_BYTES 16384

/* Finds a rank's main process: the oldest live one, since data loader workers start later. A
 * process without a rank stands for rank 0 only if there is no better one. */
static const struct ring_reader *find_rank(const struct ring_set *rings, uint32_t rank)
{
    const struct ring_reader *oldest = NULL;

    RING_SET_EACH (ring, rings) {
        const Ct__Process *process = ring_reader_process(ring->reader);

        const Ct__Process *best = oldest ? ring_reader_process(oldest) : NULL;

        if ((uint32_t)MAX(process->rank, 0) != rank || process->end)
            continue;
        if (!best || process->rank > best->rank ||
            (process->rank == best->rank && process->started_ns < best->started_ns))
            oldest = ring->reader;
    }
    return oldest;
}

static void start_dump(struct python_stacks *stacks, struct stack_dump dump, bool pid_is_local,
                       struct batch_builder *batch)
{
    struct path pid = path_format("%u", dump.stack.pid);
    /* --nonblocking does not pause the process, which might otherwise never be resumed. */
    const char *command[] = {"py-spy", "dump", "--nonblocking", "--pid", pid.text, NULL};
    struct error problem;
    int rc = -ENOMEM;

    if (pid_is_local && ARRAY_RESERVE(stacks->dumps, 1))
        rc = subprocess_start_program(&dump.process, command);
    if (rc == 0) {
        stacks->dumps.items[stacks->dumps.count++] = dump;
        return;
    }
    if (!pid_is_local)
        error_format(&problem, "it runs in another container; run 'py-spy dump --pid %s' there",
                     pid.text);
    else if (rc == -ENOENT)
        error_format(&problem, "py-spy is not on the PATH of %s; 'pip install py-spy' adds it",
                     batch->source.host);
    else
        error_format(&problem, "cannot run py-spy: %s", strerror(-rc));
    dump.stack.problem = problem.message;
    batch_builder_add_stack(batch, &dump.stack);
}

void python_stacks_ask(struct python_stacks *stacks, const struct stack_request *request,
                       const struct ring_set *rings, struct batch_builder *batch)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct ring_reader *reader = find_rank(rings, request->ranks[i]);
        struct stack_dump dump = {CT__STACK__INIT, .deadline_ns = clock_now_ns() + PATIENCE_NS};

        if (!reader)
            continue;
        dump.stack.request = request->number;
        dump.stack.rank = request->ranks[i];
        dump.stack.pid = ring_reader_process(reader)->pid;
        start_dump(stacks, dump, ring_reader_pid_is_local(reader), batch);
    }
}

/* Skips py-spy's first lines. They show the command line, which a trace must not contain. */
static char *past_command_line(char *text)
{
    char *version = strstr(text, "\nPython v");
    return version ? version + 1 : text;
}

static void take_answer(struct stack_dump *dump, struct batch_builder *batch)
{
    static char text[MAX_TEXT_BYTES];
    struct subprocess *process = &dump->process;
    const char *cause = buffer_string(&process->messages);
    struct error problem = {"py-spy did not finish"};

    text_copy(text, sizeof(text), buffer_string(&process->output));
    if (process->exit_status)
        error_format(&problem, "py-spy: %.*s", (int)strcspn(cause, "\n"), cause);
    if (process->succeeded)
        dump->stack.text = past_command_line(text);
    else
        dump->stack.problem = problem.message;
    batch_builder_add_stack(batch, &dump->stack);
    subprocess_stop(process);
}

void python_stacks_collect(struct python_stacks *stacks, struct batch_builder *batch)
{
    for (size_t i = 0; i < stacks->dumps.count;) {
        struct stack_dump *dump = &stacks->dumps.items[i];

        if (subprocess_poll(&dump->process)) {
            take_answer(dump, batch);
            *dump = stacks->dumps.items[--stacks->dumps.count];
            continue;
        }
        if (clock_now_ns() > dump->deadline_ns)
            kill(dump->process.pid, SIGKILL);
        i++;
    }
}

void python_stacks_free(struct python_stacks *stacks)
{
    /* subprocess_stop() would wait, and py-spy may be stuck on the hung rank. */
    for (size_t i = 0; i < stacks->dumps.count; i++)
        kill(stacks->dumps.items[i].process.pid, SIGKILL);
    free(stacks->dumps.items);
}
