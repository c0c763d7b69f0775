#include "agent/probe/seccomp_filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/syscall.h>

#include "base/array.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define ARCHITECTURE 0 /* a filter that checks the architecture refuses this */
#endif

/* No kernel has a call with this number, so it shows the filter's default action. */
#define UNKNOWN_CALL 999

static const uint32_t probe_calls[] = {
    UNKNOWN_CALL,  SYS_brk,     SYS_clock_gettime, SYS_close,          SYS_flock,  SYS_fstat,
    SYS_ftruncate, SYS_futex,   SYS_getcwd,        SYS_getdents64,     SYS_getpid, SYS_getppid,
    SYS_getrandom, SYS_gettid,  SYS_lseek,         SYS_madvise,        SYS_mmap,   SYS_mprotect,
    SYS_mremap,    SYS_munmap,  SYS_newfstatat,    SYS_openat,         SYS_ppoll,  SYS_pread64,
    SYS_prlimit64, SYS_read,    SYS_renameat,      SYS_rt_sigprocmask, SYS_statfs, SYS_symlinkat,
    SYS_unlinkat,  SYS_write,
#ifdef __x86_64__
    SYS_poll,      SYS_symlink,
#endif
};

/* Runs the filter for one system call, and returns its action. Assumes SECCOMP_RET_KILL if the
 * result depends on the call's arguments, or on an instruction that libseccomp does not
 * generate. */
static uint32_t action_for(const struct sock_fprog *filter, uint32_t call)
{
    uint32_t value = 0;

    for (size_t at = 0; at < filter->len; at++) {
        const struct sock_filter *step = &filter->filter[at];

        switch (step->code) {
        case BPF_LD | BPF_W | BPF_ABS:
            if (step->k > offsetof(struct seccomp_data, arch))
                return SECCOMP_RET_KILL;
            value = step->k == offsetof(struct seccomp_data, nr) ? call : ARCHITECTURE;
            break;
        case BPF_JMP | BPF_JA:
            at += step->k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            at += value == step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JGE | BPF_K:
            at += value >= step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JGT | BPF_K:
            at += value > step->k ? step->jt : step->jf;
            break;
        case BPF_RET | BPF_K:
            return step->k & ~SECCOMP_RET_DATA;
        default:
            return SECCOMP_RET_KILL;
        }
    }
    return SECCOMP_RET_KILL;
}

static bool spares(const struct sock_fprog *filter, const uint32_t *calls, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t action = action_for(filter, calls[i]);

        if (action != SECCOMP_RET_ALLOW && action != SECCOMP_RET_LOG && action != SECCOMP_RET_ERRNO)
            return false;
    }
    return true;
}

bool seccomp_filter_is_harmless(const struct sock_fprog *filter)
{
    return spares(filter, probe_calls, ARRAY_LEN(probe_calls));
}

bool seccomp_filter_spares_sockets(const struct sock_fprog *filter)
{
    static const uint32_t calls[] = {SYS_socket, SYS_sendmsg};

    return spares(filter, calls, ARRAY_LEN(calls));
}
