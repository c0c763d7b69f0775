#include "collector/cli/view_command.h"

#include <ctype.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/view/browser.h"
#include "collector/view/server.h"
#include "merge/input/detect_format.h"
#include "store/file_names.h"

#define PERFETTO "https://ui.perfetto.dev"

/* The page's content security policy lets it fetch plain HTTP from this port of 127.0.0.1 alone. */
#define PERFETTO_PORT 9001

#define MAX_NAME_BYTES 100

struct view_settings {
    struct settings common; /* first, for the tables that all commands share */
    int64_t port;           /* or UNKNOWN */
    bool no_browser;
    const char *ui;
};

#define VIEW_AT(member) offsetof(struct view_settings, member)

static const struct option_spec view_options[] = {
    {"no-browser", 0, OPTION_FLAG, VIEW_AT(no_browser), NULL, "only print the address"},
    {"port", 0, OPTION_NUMBER, VIEW_AT(port), "N",
     "on 127.0.0.1; any but 9001 needs SSH's forwarding (9001 if free)"},
    {"ui", 0, OPTION_TEXT, VIEW_AT(ui), "URL", "your own copy of Perfetto (" PERFETTO ")"},
    {0},
};

/* Empty unless it is the address of a page. */
static struct path origin_of(const char *ui)
{
    const char *host =
        text_after(ui, "https://") ? text_after(ui, "https://") : text_after(ui, "http://");

    for (const char *at = ui; *at; at++) {
        if (!isgraph((unsigned char)*at) || *at == '#')
            host = NULL;
    }
    int size = host && *host && *host != '/' ? (int)(host + strcspn(host, "/?") - ui) : 0;

    return path_format("%.*s", size, ui);
}

static bool can_go_as_it_is(const struct input_request *input)
{
    const struct chrome_dialect *dialect;
    struct error ignored;
    const char *path = input->paths[0];

    if (input->count > 1 || selection_is_partial(&input->selection) || input->attempt != UNKNOWN ||
        input->capture || input->run || input->hosts || input->ranks_per_host || input->no_align)
        return false;
    return detect_format_is_perfetto(path) ||
           (file_names_is_timeline(path) && sniff(path, &dialect, &ignored) == INPUT_TIMELINE);
}

/* Into a file without a name, which nobody else can open and nothing leaves behind. Returns its
 * descriptor, or -1 after printing why. */
static int merge_privately(struct analysis_request *request)
{
    const char *directory = path_temporary_directory();
    struct buffer lines = {0};
    struct report report = {0};
    struct error err;
    int opened = file_open_unnamed(directory);
    int fd = opened < 0 ? -1 : fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int rc = fd < 0 ? sorter_spill_failure(directory, &err) : 0;

    if (opened >= 0)
        close(opened);
    request->exports.pftrace_fd = fd;
    if (rc == 0 && (rc = analyse(request, &report, &err)) == 0)
        command_add_summary(request, &report, &lines);
    file_write_all(STDERR_FILENO, lines.data, lines.size);
    if (rc < 0)
        command_fail(&report, &err);
    if (rc < 0 && fd >= 0)
        close(fd);
    buffer_free(&lines);
    report_free(&report);
    return rc < 0 ? -1 : fd;
}

/* Its last part is the title that Perfetto shows. */
static struct path secret_path(const char *input, bool was_merged)
{
    char name[MAX_NAME_BYTES];

    text_copy(name, sizeof(name), path_last_part(input));
    for (char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr(".-", *at))
            *at = '_';
    }
    return path_format("/%016llx%016llx/%s%s", (unsigned long long)hash_random(),
                       (unsigned long long)hash_random(), *name && *name != '.' ? name : "trace",
                       was_merged ? ".pftrace" : "");
}

static void print_ssh_hint(int port)
{
    const struct passwd *user = getpwuid(geteuid());
    char host[256] = "";

    gethostname(host, sizeof(host) - 1);
    log_progress("if your browser is on another machine, first run there: ssh -N -L "
                 "%d:127.0.0.1:%d %s%s%s",
                 PERFETTO_PORT, port, user ? user->pw_name : "", user ? "@" : "", host);
}

static void announce(const struct view_settings *settings, const char *path, int port)
{
    struct path address =
        path_format("%s%s#!/?url=http://127.0.0.1:%d%s", settings->ui,
                    text_ends_with(settings->ui, "/") ? "" : "/", PERFETTO_PORT, path);
    bool opened = !settings->no_browser && port == PERFETTO_PORT && view_browser_open(address.text);

    log_progress("serving http://127.0.0.1:%d%s until Ctrl-C; the trace stays in your browser",
                 port, path);
    print_ssh_hint(port);
    log_progress(opened ? "opening this in your browser:" : "open this in your browser:");
    printf("%s\n", address.text);
    fflush(stdout);
}

static int start_listening(struct view_server *server, int64_t wanted, struct error *err)
{
    int port = view_server_listen(server, wanted == UNKNOWN ? PERFETTO_PORT : (int)wanted, err);

    if (port < 0 && wanted != UNKNOWN)
        return error_set(err, port, "%s; choose another --port", err->message);
    if (port != -EADDRINUSE)
        return port;
    log_warning("port %d is in use, and Perfetto loads from no other; for a browser on this "
                "machine, stop what uses it, such as another 'collector view'",
                PERFETTO_PORT);
    return view_server_listen(server, 0, err);
}

static int serve(const struct view_settings *settings, int fd, const char *path)
{
    struct path origin = origin_of(settings->ui);
    struct view_server *server = NULL;
    struct error err;
    int rc = view_server_create(fd, path, origin.text, &server, &err);

    if (rc == 0 && (rc = start_listening(server, settings->port, &err)) > 0) {
        announce(settings, path, rc);
        view_server_run(server);
    }
    view_server_destroy(server);
    close(fd);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

static int view(struct view_settings *settings)
{
    struct analysis_request *request = &settings->common.request.analysis;
    const char *first = request->input.paths[0];
    int fd = can_go_as_it_is(&request->input) ? open(first, O_RDONLY | O_CLOEXEC) : -1;
    bool merges = fd < 0;

    if (merges && (fd = merge_privately(request)) < 0)
        return EXIT_FAILED;
    return serve(settings, fd, secret_path(first, merges).text);
}

/* NULL if no job has run here. */
static char *default_input(void)
{
    static struct path store;

    store = file_names_store(DEFAULT_TIMELINE);
    if (file_exists(DEFAULT_TIMELINE))
        return DEFAULT_TIMELINE;
    return file_exists(store.text) ? store.text : NULL;
}

static int run_view(const struct subcommand *self, int argc, char **argv)
{
    struct view_settings settings = {settings_default(), UNKNOWN, false, PERFETTO};
    struct input_request *input = &settings.common.request.analysis.input;
    char *fallback = default_input();
    struct operands inputs;
    struct error err;
    int status = options_parse(&self->spec, argc, argv, &settings, &inputs);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!inputs.count && !fallback)
        return options_reject(&self->spec, "there is no " DEFAULT_TIMELINE " here; name an input");
    if (settings.port > UINT16_MAX)
        return options_reject(&self->spec, "--port is at most 65535");
    if (!origin_of(settings.ui).text[0])
        return options_reject(&self->spec, "--ui takes an address such as " PERFETTO);
    if (selection_check(&input->selection, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    input->paths = inputs.count ? inputs.items : &fallback;
    input->count = (size_t)MAX(inputs.count, 1);
    return view(&settings);
}

#define VIEW_SUMMARY "Opens a timeline in Perfetto, in your browser"

const struct subcommand view_subcommand = {
    .word = "view",
    .summary = VIEW_SUMMARY,
    .run = run_view,
    .spec = {.name = "collector view",
             .usage =
                 "Usage: collector view [INPUT...] [OPTION...]\n\n" VIEW_SUMMARY ".\n"
                 "It is served on loopback, to you alone. The default is " DEFAULT_TIMELINE ".\n"
                 "A store, another tool's traces or a selection is merged first.\n",
             .options = {view_options, input_options, analysis_options}},
};
