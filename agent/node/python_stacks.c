#include "agent/node/python_stacks.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_NS (20 * NS_PER_S)
#define MAX_TEXT_BYTES 16384

/* A rank's own process is older than its loader's workers. */
static const struct ring_reader *find_rank(const struct ring_set *rings, uint32_t rank)
{
    const struct ring_reader *oldest = NULL;

    RING_SET_EACH (ring, rings) {
        const Ct__Process *process = ring_reader_process(ring->reader);

        if ((uint32_t)MAX(process->rank, 0) == rank && !process->end &&
            (!oldest || process->rank > ring_reader_process(oldest)->rank ||
             (process->rank == ring_reader_process(oldest)->rank &&
              process->started_ns < ring_reader_process(oldest)->started_ns)))
            oldest = ring->reader;
    }
    return oldest;
}

static int start_spy(struct spy *spy)
{
    struct path pid = path_format("%u", spy->stack.pid);
    /* Without stopping the process, which might never be let go again. */
    char *command[] = {"py-spy", "dump", "--nonblocking", "--pid", pid.text, NULL};
    posix_spawn_file_actions_t actions;

    if ((spy->fd = file_open_unnamed(path_temporary_directory())) < 0)
        return error_from_errno();
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, spy->fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, spy->fd, STDERR_FILENO);
    int rc = posix_spawnp(&spy->pid, command[0], &actions, NULL, command, environ);

    posix_spawn_file_actions_destroy(&actions);
    if (rc != 0)
        close(spy->fd);
    return -rc;
}

static void ask_one(struct python_stacks *stacks, struct spy spy, bool is_near,
                    struct batch_builder *draft)
{
    int rc = !is_near ? -ESRCH : ARRAY_RESERVE(stacks->spies, 1) ? start_spy(&spy) : -ENOMEM;
    struct error problem;

    if (rc == 0) {
        stacks->spies.items[stacks->spies.count++] = spy;
        return;
    }
    if (rc == -ENOENT)
        error_format(&problem, "py-spy is not on the PATH of %s; 'pip install py-spy' adds it",
                     draft->source.host);
    else if (!is_near)
        error_format(&problem, "it runs in another container; run 'py-spy dump --pid %u' there",
                     spy.stack.pid);
    else
        error_format(&problem, "cannot run py-spy: %s", strerror(-rc));
    spy.stack.problem = problem.message;
    batch_builder_add_stack(draft, &spy.stack);
}

void python_stacks_ask(struct python_stacks *stacks, const struct stack_request *request,
                       const struct ring_set *rings, struct batch_builder *draft)
{
    for (size_t i = 0; i < request->count; i++) {
        const struct ring_reader *reader = find_rank(rings, request->ranks[i]);
        struct spy spy = {CT__STACK__INIT, .deadline_ns = clock_now_ns() + PATIENCE_NS};

        if (!reader)
            continue;
        spy.stack.request = request->number;
        spy.stack.rank = request->ranks[i];
        spy.stack.pid = ring_reader_process(reader)->pid;
        ask_one(stacks, spy, ring_reader_is_near(reader), draft);
    }
}

/* Its first lines give the command line, which is no part of a trace. */
static char *past_command_line(char *text)
{
    char *version = strstr(text, "\nPython v");
    return version ? version + 1 : text;
}

static void take_answer(struct spy *spy, int wait_status, struct batch_builder *draft)
{
    static char text[MAX_TEXT_BYTES];
    ssize_t size = file_read_at(spy->fd, text, sizeof(text) - 1, 0);
    struct error problem;

    text[MAX(size, 0)] = '\0';
    error_format(&problem, "py-spy: %.*s", (int)strcspn(text, "\n"), text);
    if (WIFSIGNALED(wait_status))
        error_format(&problem, "py-spy did not finish");
    if (wait_status)
        spy->stack.problem = problem.message;
    else
        spy->stack.text = past_command_line(text);
    batch_builder_add_stack(draft, &spy->stack);
    close(spy->fd);
}

void python_stacks_collect(struct python_stacks *stacks, struct batch_builder *draft)
{
    for (size_t i = 0; i < stacks->spies.count;) {
        struct spy *spy = &stacks->spies.items[i];
        int wait_status = 0;

        if (waitpid(spy->pid, &wait_status, WNOHANG) != 0) {
            take_answer(spy, wait_status, draft);
            *spy = stacks->spies.items[--stacks->spies.count];
            continue;
        }
        if (clock_now_ns() > spy->deadline_ns)
            kill(spy->pid, SIGKILL);
        i++;
    }
}

void python_stacks_free(struct python_stacks *stacks)
{
    for (size_t i = 0; i < stacks->spies.count; i++) {
        kill(stacks->spies.items[i].pid, SIGKILL);
        close(stacks->spies.items[i].fd);
    }
    free(stacks->spies.items);
}
