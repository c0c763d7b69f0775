/* Linked into a sanitized gpuagent in the place of execvpe(). A sanitizer sees the probe's memory
 * and threads only if its runtime is loaded before libc, and a traced shell or Python
 * has none, so this preloads it into the command. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/sanitize/options.h"

/* A traced program's leaks and crashes are its own, and some tests ask for them. */
#define AS_IF_UNTRACED ":handle_segv=0:handle_sigbus=0:handle_sigfpe=0"

static void join(const char *name, const char *first, const char *second)
{
    char *value;

    if (asprintf(&value, "%s:%s", first ? first : "", second ? second : "") < 0 ||
        setenv(name, value, 1) < 0)
        abort();
    free(value);
}

static void prepend(const char *name, const char *entry)
{
    join(name, entry, getenv(name));
}

/* The linker chooses the name. NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*) */
int __wrap_execvpe(const char *file, char *const arguments[], char *const environment[])
{
    environ = (char **)environment;
    /* Behind the rig's skewed clock, which would deadlock if the runtime's allocator called it. */
    join("LD_PRELOAD", getenv("LD_PRELOAD"), RUNTIME);
    prepend("ASAN_OPTIONS", ADDRESS_OPTIONS AS_IF_UNTRACED ":detect_leaks=0");
    prepend("UBSAN_OPTIONS", UNDEFINED_OPTIONS);
    prepend("TSAN_OPTIONS", THREAD_OPTIONS AS_IF_UNTRACED);
    return execvp(file, arguments);
}
