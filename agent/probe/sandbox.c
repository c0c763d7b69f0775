/* Turns the probe off when the process is about to enter a sandbox (seccomp) that could kill it for
 * a system call of the probe's. Once inside, even asking about the sandbox or reading the clock may
 * be fatal. So the preloaded probe intercepts the job's calls of prctl() and syscall(), and decides
 * beforehand. */
#include "agent/probe/sandbox.h"

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/recorder.h"
#include "agent/probe/seccomp_filter.h"
#include "agent/probe/sources.h"
#include "base/array.h"

_Atomic(void (*)(void)) sandbox_listener;

#if defined(__x86_64__) || defined(__aarch64__)

/* A result from this value to -1 is a negated errno. */
#define LOWEST_ERROR (-4095)

/* The functions that ours override: libc's, or another preloaded library's. */
static _Atomic(long (*)(long, ...)) next_syscall;
static _Atomic(int (*)(int, ...)) next_prctl;

__attribute__((constructor)) static void find_next(void)
{
    atomic_store(&next_syscall, (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"));
    atomic_store(&next_prctl, (int (*)(int, ...))dlsym(RTLD_NEXT, "prctl"));
}

/* Makes the system call directly, for calls that come before our constructor. A malloc() that is
 * initialising makes such calls, and dlsym() might re-enter that malloc(). */
static long call_kernel(long number, const long arguments[6])
{
#ifdef __x86_64__
    register long r10 __asm__("r10") = arguments[3], r8 __asm__("r8") = arguments[4],
                      r9 __asm__("r9") = arguments[5];
    long result;

    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]),
                       "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = arguments[0],
                     x1 __asm__("x1") = arguments[1], x2 __asm__("x2") = arguments[2],
                     x3 __asm__("x3") = arguments[3], x4 __asm__("x4") = arguments[4],
                     x5 __asm__("x5") = arguments[5];

    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    long result = x0;
#endif
    if (result >= 0 || result < LOWEST_ERROR)
        return result;
    errno = (int)-result;
    return -1;
}

/* Removes the probe from the environment. A sandbox survives exec, and the new program's probe
 * could not tell it from a container's usual filter. NVTX and CUDA must not load the probe later
 * either, since loading allocates. */
static void hide_probe(void)
{
    char *preloaded = getenv("LD_PRELOAD"), *entry = NULL;
    Dl_info probe;

    if (preloaded && dladdr((void *)hide_probe, &probe))
        entry = strstr(preloaded, probe.dli_fname);
    if (entry)
        memset(entry, ' ', strlen(probe.dli_fname));
    unsetenv(RING_DIRECTORY_VARIABLE);
    for (size_t i = 0; i < ARRAY_LEN(probe_sources); i++) {
        if (probe_sources[i].variable)
            unsetenv(probe_sources[i].variable);
    }
}

static void notify_listener(void)
{
    void (*listener)(void) = atomic_load(&sandbox_listener);

    if (listener && !recorder_is_off())
        listener();
}

static void turn_off(void)
{
    notify_listener();
    if (recorder_is_off() || !getenv(RING_DIRECTORY_VARIABLE))
        return;
    recorder_warn("a process of %s and its children are not traced from where it entered a sandbox "
                  "(seccomp) that could kill it for the probe's system calls; turn that off to "
                  "trace it",
                  program_invocation_short_name);
    STORE_RELAXED(recorder_turned_off, true);
    hide_probe();
}

/* Returns whether the probe can keep running under this filter. If the filter forbids sockets, the
 * probe stops using them. A NULL filter installs nothing: the caller is only testing what the
 * kernel supports. */
static bool adapt_to_filter(long address)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const struct sock_fprog *filter = (const struct sock_fprog *)address;

    if (filter)
        notify_listener();
    if (filter && !seccomp_filter_spares_sockets(filter))
        unsetenv(RING_HOLDER_VARIABLE);
    return !filter || seccomp_filter_is_harmless(filter);
}

/* Whether this call enters a sandbox that is unsafe for the probe. The casts matter: arguments that
 * the kernel reads as int may have garbage in their upper half. */
static bool enters_sandbox(long number, const long arguments[6])
{
    int operation = (int)arguments[0], mode = (int)arguments[1];

    if (number == SYS_seccomp && operation == SECCOMP_SET_MODE_STRICT)
        return mode == 0;
    if (number == SYS_seccomp)
        return operation == SECCOMP_SET_MODE_FILTER && !adapt_to_filter(arguments[2]);
    if (number != SYS_prctl)
        return false;
    if (operation == PR_SET_TSC)
        return mode == PR_TSC_SIGSEGV;
    return operation == PR_SET_SECCOMP &&
           (mode == SECCOMP_MODE_STRICT ||
            (mode == SECCOMP_MODE_FILTER && !adapt_to_filter(arguments[2])));
}

/* Both wrappers read more arguments than the caller may have passed, as libc's versions do. */
#define WRAPPER PROBE_EXPORT __attribute__((no_sanitize("address")))

WRAPPER long syscall(long number, ...) /* NOLINT(readability-inconsistent-*) */
{
    long (*next)(long, ...) = LOAD_RELAXED(next_syscall);
    long a[6];
    va_list args;

    va_start(args, number);
    for (size_t i = 0; i < 6; i++)
        a[i] = va_arg(args, long); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(args);
    if (enters_sandbox(number, a))
        turn_off();
    return next ? next(number, a[0], a[1], a[2], a[3], a[4], a[5]) : call_kernel(number, a);
}

WRAPPER int prctl(int option, ...)
{
    int (*next)(int, ...) = LOAD_RELAXED(next_prctl);
    long a[6] = {option};
    va_list args;

    va_start(args, option);
    for (size_t i = 1; i < 5; i++)
        a[i] = va_arg(args, long); /* NOLINT(clang-analyzer-valist.Uninitialized) */
    va_end(args);
    if (enters_sandbox(SYS_prctl, a))
        turn_off();
    return next ? next(option, a[1], a[2], a[3], a[4]) : (int)call_kernel(SYS_prctl, a);
}

#endif
