/* Lets a probe that is built against a newer glibc load under 2.28. It defines the functions that
 * newer headers make the probe call, but that 2.28 lacks entirely. They are hidden, so the job's
 * own calls never reach them. cmake/old_glibc.cmake handles the functions that 2.28 has under an
 * older symbol version. */
#include <features.h>
#include <linux/fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>

/* Declared here, because their usual headers would redirect them to the new names. */
struct stat;
long syscall(long number, ...);
long strtol(const char *text, char **end, int base);
long long strtoll(const char *text, char **end, int base);
unsigned long strtoul(const char *text, char **end, int base);
unsigned long long strtoull(const char *text, char **end, int base);
int __isoc99_vsscanf(const char *text, const char *format, va_list args);

/* On these architectures, the kernel's struct stat is the same as glibc's. */
#if __GLIBC_PREREQ(2, 33) && (defined(__x86_64__) || defined(__aarch64__))
int fstatat(int at, const char *path, struct stat *status, int flags)
{
    return (int)syscall(SYS_newfstatat, at, path, status, flags);
}

int fstat(int fd, struct stat *status)
{
    return (int)syscall(SYS_fstat, fd, status);
}

int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}

int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
#endif

#if __GLIBC_PREREQ(2, 30)
int gettid(void)
{
    return (int)syscall(SYS_gettid);
}
#endif

/* C23's forms differ only in reading "0b1" as binary. */
#if __GLIBC_PREREQ(2, 38)
#define AS_BEFORE_C23(type, name)                                \
    type __isoc23_##name(const char *text, char **end, int base) \
    {                                                            \
        return name(text, end, base);                            \
    }

AS_BEFORE_C23(long, strtol)
AS_BEFORE_C23(long long, strtoll)
AS_BEFORE_C23(unsigned long, strtoul)
AS_BEFORE_C23(unsigned long long, strtoull)

int __isoc23_sscanf(const char *text, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    int count = __isoc99_vsscanf(text, format, args);
    va_end(args);
    return count;
}
#endif
