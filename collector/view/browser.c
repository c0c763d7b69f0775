#include "collector/view/browser.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/process/child.h"

#define MAX_WORDS 32

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && *value;
}

/* Runs one command line from $BROWSER. The address replaces a word "%s", or else is appended. The
 * process is detached, so that Ctrl-C here does not close the browser. */
static bool start(char *line, const char *address)
{
    char *words[MAX_WORDS + 3] = {"/usr/bin/env"}, *rest = NULL;
    bool has_address = false;
    struct error ignored;
    size_t count = 1;

    for (char *word;
         count <= MAX_WORDS && (word = strtok_r(count > 1 ? NULL : line, " ", &rest));) {
        has_address |= !strcmp(word, "%s");
        words[count++] = strcmp(word, "%s") != 0 ? word : (char *)address;
    }
    if (count == 1 || child_check_command(words[1], &ignored) < 0)
        return false;
    words[count] = has_address ? NULL : (char *)address;
    signal(SIGCHLD, SIG_IGN);
    return child_start_detached(words, -1, -1) > 0;
}

bool view_browser_open(const char *address)
{
    bool has_desktop =
        !is_set("SSH_CONNECTION") && (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY"));
    const char *fallback = has_desktop ? "xdg-open" : "";
    struct path commands = path_format("%s", is_set("BROWSER") ? getenv("BROWSER") : fallback);

    for (char *rest = commands.text, *line; (line = strsep(&rest, ":"));) {
        if (start(line, address))
            return true;
    }
    return false;
}
