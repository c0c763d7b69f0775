/* `collector top`: where the time goes, in one run or compared with another. */
#include <unistd.h>

#include "analysis/report/summary.h"
#include "analysis/top/tables.h"
#include "base/log.h"
#include "collector/cli/run_analysis.h"

#define TEXT_ROWS 30

#define TOP_AT(member) SETTING_AT(request.options.top.member)

static const struct option_spec top_options[] = {
    {"by", 0, OPTION_CHOICE, TOP_AT(by), TOP_BY_NAMES,
     "what to group by (kernel if there are any, else op)"},
    {"sort", 0, OPTION_CHOICE, TOP_AT(sort), TOP_SORT_NAMES,
     "what to sort by (total, or change with --against)"},
    {"cpu", 0, OPTION_FLAG, TOP_AT(cpu), NULL, "leave out GPU work"},
    {"gpu", 0, OPTION_FLAG, TOP_AT(gpu), NULL,
     "give each row the time of the GPU work it launched"},
    {"match", 0, OPTION_TEXT, TOP_AT(match), "REGEX", "only rows whose name matches"},
    {"min-time", 0, OPTION_DURATION, TOP_AT(min_ns), "TIME", "only rows with at least this total"},
    {"depth", 0, OPTION_NUMBER, TOP_AT(depth), "N", "count ranges nested deeper in their parent"},
    {"limit", 0, OPTION_NUMBER, TOP_AT(limit), "N", "show at most N rows (30 in text, else all)"},
    {"against", 0, OPTION_TEXT, TOP_AT(against), "OTHER", "compare with another run"},
    FORMAT_OPTION("|folded"),
    {0},
};

static int check_usage(struct command_request *request, struct error *err)
{
    struct top_request *top = &request->options.top;

    request->analysis.against = top->against;
    top->folded = request->format == FORMAT_OWN;
    if (top->folded && top->by == TOP_BY_AUTO)
        top->by = TOP_BY_SCOPE;
    if (request->format == FORMAT_TEXT && !top->limit)
        top->limit = TEXT_ROWS;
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

/* Reads the run of --against into the shared table. The selection applies to both runs, but --run
 * and --attempt only to the inputs. */
static int read_other_run(const struct command_request *request)
{
    struct analysis_request other = request->analysis;
    struct analysis_options options = request->options;
    struct buffer warnings = {0};
    struct report report = {0};
    struct error err;

    other.input.paths = (char *[]){(char *)options.top.against, NULL};
    other.input.count = 1;
    other.input.run = 0;
    other.input.attempt = UNKNOWN;
    other.options = &options;
    options.top.only_fills = true;
    int rc = analyse(&other, &report, &err);

    if (rc == 0) {
        summary_add_warnings(&report, &(struct summary_context){0}, &warnings);
        if (warnings.size)
            log_progress("in %s:", options.top.against);
        file_write_all(STDERR_FILENO, warnings.data, warnings.size);
        top_table_restart(options.top.shared);
    } else {
        log_error("--against: %s", err.message);
    }
    buffer_free(&warnings);
    report_free(&report);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int run(const struct analysis_command *command, struct command_request *request)
{
    struct top_table table = {0};

    request->options.top.shared = &table;
    int status = request->options.top.against ? read_other_run(request) : EXIT_DONE;

    if (status == EXIT_DONE)
        status = run_analysis(command, request);
    request->options.top.shared = NULL;
    top_table_free(&table);
    return status;
}

static const struct analysis_command top_command = {ONE_ANALYSIS(top_analysis, top, top_add_text),
                                                    .table = "top", .add_own = top_add_folded,
                                                    .check = check_usage, .run = run};
ANALYSIS_SUBCOMMAND(top,
                    "Shows where the time goes, by kernel, operation, scope, source line or device",
                    top_options);
