/* read_trace INPUT: reads every event and argument, as a merge does, and does nothing with them. */
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "merge/input/input.h"

static int count(void *events, struct event *event, struct error *err)
{
    (void)event;
    (void)err;
    ++*(long long *)events;
    return 0;
}

int main(int argc, char **argv)
{
    struct input_request request = {argv + 1, (size_t)argc - 1, .attempt = UNKNOWN};
    struct sort_budget budget = {160 << 20, path_temporary_directory()};
    int64_t start_ns = clock_now_ns();
    struct trace trace = {.texts = spill_buffer_create(&budget, 5)};
    struct input *input = NULL;
    long long events = 0;
    struct error err;

    if (input_open(&request, &budget, &trace, &input, &err) < 0 ||
        input_read(input, &(struct event_sink){count, &events}, &err) < 0)
        return log_failure(&err);
    input_close(input);
    spill_buffer_destroy(trace.texts);
    trace_free(&trace);
    printf("{\"events\": %lld, \"ns\": %lld}\n", events, (long long)(clock_now_ns() - start_ns));
    return 0;
}
