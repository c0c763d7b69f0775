#include <unistd.h>

#include "analysis/report/summary.h"
#include "analysis/top/tables.h"
#include "base/file.h"
#include "base/log.h"
#include "collector/cli/run_analysis.h"

#define TEXT_ROWS 30

static int check_usage(const struct top_request *top, struct error *err)
{
    if (top->cpu && top->gpu)
        return error_set(err, -EINVAL, "give --cpu or --gpu, not both");
    if (top->cpu && top->by == TOP_BY_KERNEL)
        return error_set(err, -EINVAL, "kernels have no CPU time; try --by op");
    if (top->sort == TOP_SORT_CHANGE && !top->against)
        return error_set(err, -EINVAL, "--sort change needs --against");
    if (top->folded && top->against)
        return error_set(err, -EINVAL, "folded stacks show one run; leave out --against");
    return top->match ? top_tables_check_match(top->match, err) : 0;
}

/* The selection holds for both runs, but --run and --attempt only for the inputs. */
static int read_other(const struct command_request *request)
{
    struct analysis_request other = request->analysis;
    struct top_request top = request->top;
    char *paths[] = {(char *)top.against, NULL};
    struct buffer warnings = {0};
    struct report report = {0};
    struct error err;

    if (command_guard_output(request, &err) < 0)
        return log_failure(&err);
    other.input.paths = paths;
    other.input.count = 1;
    other.input.run = 0;
    other.input.attempt = UNKNOWN;
    other.analyses[0] = (struct analysis_choice){&top_analysis, &top};
    top.only_fills = true;
    int rc = analyse(&other, &report, &err);

    if (rc == 0) {
        summary_add_warnings(&report, &(struct summary_context){0}, &warnings);
        if (warnings.size)
            log_progress("in %s:", top.against);
        file_write_all(STDERR_FILENO, warnings.data, warnings.size);
        top_table_restart(top.shared);
    } else {
        log_error("--against: %s", err.message);
    }
    buffer_free(&warnings);
    report_free(&report);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int run(const struct command *command, const struct command_request *given)
{
    struct command_request request = *given;
    struct top_request *top = &request.top;
    struct top_table table = {0};
    struct error err;

    top->folded = request.format == FORMAT_OWN;
    if (top->folded && top->by == TOP_BY_AUTO)
        top->by = TOP_BY_SCOPE;
    if (request.format == FORMAT_TEXT && !top->limit)
        top->limit = TEXT_ROWS;
    if (check_usage(top, &err) < 0) {
        log_error("%s", err.message);
        return EXIT_USAGE;
    }
    top->shared = &table;
    int status = top->against ? read_other(&request) : EXIT_DONE;

    if (status == EXIT_DONE)
        status = command_answer(command, &request);
    top_table_free(&table);
    return status;
}

const struct command top_command = {run,
                                    {WITH(top_analysis, top)},
                                    .table = "top",
                                    .add_text = top_add_text,
                                    .add_own = top_add_folded};
