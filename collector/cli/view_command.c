/* `collector view`: shows any input in Perfetto. It serves one file on loopback, and opens
 * Perfetto's page with that file's URL. The trace goes only to the user's browser. */
#include <ctype.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/cli/run_analysis.h"
#include "collector/view/browser.h"
#include "collector/view/server.h"
#include "merge/input/detect_format.h"
#include "store/file_names.h"

#define PERFETTO "https://ui.perfetto.dev"

/* Perfetto's content security policy allows plain HTTP only from this port of 127.0.0.1. */
#define PERFETTO_PORT 9001

#define MAX_NAME_BYTES 100
#define DEFAULT_FOR_NS 100000000

struct view_settings {
    struct settings common;
    int64_t port; /* UNKNOWN if not given */
    bool no_browser;
    const char *ui;
    int64_t at_ns, for_ns; /* the time to zoom in on; UNKNOWN if not given */
};

#define VIEW_AT(member) offsetof(struct view_settings, member)

static const struct option_spec view_options[] = {
    {"at", 0, OPTION_DURATION, VIEW_AT(at_ns), "TIME", "zoom in on this time, such as a finding's"},
    {"for", 0, OPTION_DURATION, VIEW_AT(for_ns), "TIME", "with --at: how much to show (100ms)"},
    {"no-browser", 0, OPTION_FLAG, VIEW_AT(no_browser), NULL, "only print the address"},
    {"port", 0, OPTION_NUMBER, VIEW_AT(port), "N",
     "port on 127.0.0.1; any but 9001 needs SSH forwarding (9001 if free)"},
    {"ui", 0, OPTION_TEXT, VIEW_AT(ui), "URL",
     "address of your own copy of Perfetto (" PERFETTO ")"},
    {0},
};

/* The scheme, host and port of a URL, as in an Origin header. Empty if it is not a valid HTTP or
 * HTTPS URL. */
static struct path origin_of(const char *ui)
{
    const char *host = text_after(ui, text_after(ui, "https") ? "https://" : "http://");

    for (const char *at = ui; *at; at++) {
        if (!isgraph((unsigned char)*at) || *at == '#')
            host = NULL;
    }
    int size = host && *host && *host != '/' ? (int)(host + strcspn(host, "/?") - ui) : 0;

    return path_format("%.*s", size, ui);
}

/* Whether the input is one file that Perfetto can read, and no option changes its contents.
 * Another tool's .pftrace counts its times from elsewhere than our reports do. */
static bool can_serve_unchanged(const struct input_request *input, bool needs_our_times)
{
    struct error ignored;
    const char *path = input->paths[0];

    if (input->count > 1 || selection_is_partial(&input->selection) || input->attempt != UNKNOWN ||
        input->capture || input->run || input->hosts || input->ranks_per_host || input->no_align)
        return false;
    return (!needs_our_times && detect_format_is_perfetto(path)) ||
           (file_names_is_timeline(path) && detect_format(path, NULL, &ignored) == INPUT_TIMELINE);
}

/* Merges the input into an unnamed temporary file, which no one else can open and which disappears
 * on exit. Returns its descriptor, or -1 after printing the error. */
static int merge_privately(struct analysis_request *request)
{
    const char *directory = path_temporary_directory();
    struct error err;
    int opened = file_open_unnamed(directory);
    int fd = opened < 0 ? -1 : fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

    if (fd < 0) {
        sorter_spill_error(directory, errno, &err);
        log_failure(&err);
    }
    if (opened >= 0)
        close(opened);
    request->exports.pftrace_fd = fd;
    if (fd < 0 || run_analysis_merge(request) == EXIT_DONE)
        return fd;
    close(fd);
    return -1;
}

/* An unguessable URL path for the file. Its last component is the title that Perfetto shows. */
static struct path secret_path(const char *input, bool was_merged)
{
    char name[MAX_NAME_BYTES];

    text_copy(name, sizeof(name), path_last_part(input));
    for (char *at = name; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr(".-", *at))
            *at = '_';
    }
    const char *title = *name && *name != '.' ? name : "trace";

    return path_format("/%016llx%016llx/%s%s", (unsigned long long)hash_random(),
                       (unsigned long long)hash_random(), title, was_merged ? ".pftrace" : "");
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

/* The arguments with which Perfetto zooms in once the trace has loaded. They are in nanoseconds. */
static struct path zoom_arguments(const struct view_settings *settings)
{
    int64_t for_ns = settings->for_ns == UNKNOWN ? DEFAULT_FOR_NS : settings->for_ns;

    if (settings->at_ns == UNKNOWN)
        return (struct path){0};
    return path_format("&visStart=%lld&visEnd=%llu", (long long)settings->at_ns,
                       (unsigned long long)settings->at_ns + (unsigned long long)for_ns);
}

static void announce(const struct view_settings *settings, const char *path, int port)
{
    struct path address = path_format("%s%s#!/?url=http://127.0.0.1:%d%s%s", settings->ui,
                                      text_ends_with(settings->ui, "/") ? "" : "/", PERFETTO_PORT,
                                      path, zoom_arguments(settings).text);
    bool opened = !settings->no_browser && port == PERFETTO_PORT && view_browser_open(address.text);

    log_progress("serving http://127.0.0.1:%d%s until Ctrl-C; the trace stays in your browser",
                 port, path);
    print_ssh_hint(port);
    log_progress(opened ? "opening this in your browser:" : "open this in your browser:");
    printf("%s\n", address.text);
    fflush(stdout);
}

/* Returns the port, or an error. */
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
    struct view_server server = {fd, path, .origin = origin.text};
    struct error err;
    int rc = start_listening(&server, settings->port, &err);

    if (rc > 0) {
        announce(settings, path, rc);
        view_server_run(&server);
    }
    close(fd);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

static int run_view(const struct subcommand *self, int argc, char **argv)
{
    struct view_settings settings = {settings_default(), UNKNOWN, false,
                                     PERFETTO,           UNKNOWN, UNKNOWN};
    struct input_request *input = &settings.common.request.analysis.input;
    struct path store = file_names_store(DEFAULT_TIMELINE);
    char *fallback = file_exists(DEFAULT_TIMELINE) ? DEFAULT_TIMELINE : store.text;
    int status = settings_parse_inputs(&self->spec, argc, argv, &settings.common);

    if (status != OPTIONS_PROCEED)
        return status;
    if (!input->count && !file_exists(fallback))
        return options_reject(&self->spec, "there is no " DEFAULT_TIMELINE " here; name an input");
    if (settings.port > UINT16_MAX)
        return options_reject(&self->spec, "--port is at most 65535");
    if (settings.for_ns != UNKNOWN && (settings.at_ns == UNKNOWN || !settings.for_ns))
        return options_reject(&self->spec, "--for takes a time above 0, and needs --at");
    if (!origin_of(settings.ui).text[0])
        return options_reject(&self->spec, "--ui takes an address such as " PERFETTO);
    if (!input->count) {
        input->paths = &fallback;
        input->count = 1;
    }
    bool is_unchanged = can_serve_unchanged(input, settings.at_ns != UNKNOWN);
    int fd = is_unchanged ? open(input->paths[0], O_RDONLY | O_CLOEXEC) : -1;
    bool merges = fd < 0;

    if (merges && (fd = merge_privately(&settings.common.request.analysis)) < 0)
        return EXIT_FAILED;
    return serve(&settings, fd, secret_path(input->paths[0], merges).text);
}

SUBCOMMAND(view, run_view, NULL, "[INPUT...] [OPTION...]",
           "Opens a timeline in Perfetto, in your browser",
           "It is served on loopback, only to you. The default is " DEFAULT_TIMELINE ".\n"
           "A store, another tool's traces or a selection is merged first.\n",
           view_options, input_options, analysis_options);
