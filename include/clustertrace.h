/* Lets a C or C++ program start and stop its own trace, and mark its steps and ranges.
 *
 * Just include this file; there is nothing to link (before glibc 2.34, add -ldl). The first call
 * loads the probe from the path in CLUSTERTRACE_PROBE, which gpuagent sets. If that is unset, every
 * call does nothing. With CLUSTERTRACE_DISABLE defined, the calls compile to nothing.
 *
 * All functions are thread-safe, copy the names that they are given, and preserve errno. */
#ifndef CLUSTERTRACE_H
#define CLUSTERTRACE_H

#include <stdint.h>

#if defined(__linux__) && !defined(CLUSTERTRACE_DISABLE)
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/auxv.h>
#endif

#ifdef __cplusplus
#define CLUSTERTRACE_CAST_(type, value) static_cast<type>(value)
#define CLUSTERTRACE_NULL_ nullptr
#else
#define CLUSTERTRACE_CAST_(type, value) ((type)(value))
#define CLUSTERTRACE_NULL_ ((void *)0)
#endif

/* For clustertrace_step(): one more than the last step's number, or 0 for the first. */
#define CLUSTERTRACE_NEXT_STEP (-1)

/* Identifies a range that has begun. It is 0 if the range is not being recorded. */
typedef uint64_t clustertrace_range;

/* The table that the probe exports as clustertrace_calls_v1. Programs use the functions below. */
struct clustertrace_calls {
    int (*is_recording)(void);
    void (*start)(void);
    void (*stop)(void);
    void (*reset)(void);
    void (*step)(int64_t number);
    void (*step_end)(void);
    clustertrace_range (*begin)(const char *name);
    clustertrace_range (*begin_async)(const char *name);
    void (*end)(clustertrace_range range);
    void (*mark)(const char *name);
};

#if defined(__linux__) && !defined(CLUSTERTRACE_DISABLE)

static inline const struct clustertrace_calls *clustertrace_load_(void)
{
    int saved_errno = errno;
    /* A set-user-id program must not load a library that its caller chooses. */
    const char *path = getauxval(AT_SECURE) ? "" : getenv("CLUSTERTRACE_PROBE");
    void *probe = path && *path ? dlopen(path, RTLD_LAZY) : CLUSTERTRACE_NULL_;
    void *calls = probe ? dlsym(probe, "clustertrace_calls_v1") : CLUSTERTRACE_NULL_;

    errno = saved_errno;
    return CLUSTERTRACE_CAST_(const struct clustertrace_calls *, calls);
}

static inline const struct clustertrace_calls *clustertrace_calls_(void)
{
    static const struct clustertrace_calls *calls;
    static int loaded;

    /* Acquire: pairs with the release below. Threads that race here all find the same table. */
    if (!__atomic_load_n(&loaded, __ATOMIC_ACQUIRE)) {
        __atomic_store_n(&calls, clustertrace_load_(), __ATOMIC_RELAXED);
        __atomic_store_n(&loaded, 1, __ATOMIC_RELEASE);
    }
    return __atomic_load_n(&calls, __ATOMIC_RELAXED);
}

#else

static inline const struct clustertrace_calls *clustertrace_calls_(void)
{
    return CLUSTERTRACE_NULL_;
}

#endif

/* Whether this process is being traced, and recording is not paused. */
static inline int clustertrace_is_recording(void)
{
    return clustertrace_calls_() && clustertrace_calls_()->is_recording();
}

/* Resumes recording in this process. */
static inline void clustertrace_start(void)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->start();
}

/* Pauses recording in this process, and ends the current step. */
static inline void clustertrace_stop(void)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->stop();
}

/* Discards what this process has recorded so far. */
static inline void clustertrace_reset(void)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->reset();
}

/* Begins a step, and ends the previous one. `gpuagent --steps` selects steps by these numbers. */
static inline void clustertrace_step(int64_t number)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->step(number);
}

/* Ends the current step. Without this, a step lasts until the next one or the program's exit. */
static inline void clustertrace_step_end(void)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->step_end();
}

/* Begins a range on this thread. It must nest properly with the thread's other ranges. */
static inline clustertrace_range clustertrace_begin(const char *name)
{
    return clustertrace_calls_() ? clustertrace_calls_()->begin(name) : 0;
}

/* Begins a range that may overlap others, or end on another thread. */
static inline clustertrace_range clustertrace_begin_async(const char *name)
{
    return clustertrace_calls_() ? clustertrace_calls_()->begin_async(name) : 0;
}

/* Ends a range of either kind. Does nothing for 0. */
static inline void clustertrace_end(clustertrace_range range)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->end(range);
}

/* Records an instant event. */
static inline void clustertrace_mark(const char *name)
{
    if (clustertrace_calls_())
        clustertrace_calls_()->mark(name);
}

#define CLUSTERTRACE_JOIN_(a, b) a##b
#define CLUSTERTRACE_VARIABLE_(line) CLUSTERTRACE_JOIN_(clustertrace_scope_, line)

#ifdef __cplusplus

namespace clustertrace
{

/* A range that lasts as long as this object. */
class scope
{
  public:
    explicit scope(const char *name) : range_(clustertrace_begin(name))
    {
    }
    scope(const scope &) = delete;
    scope &operator=(const scope &) = delete;
    ~scope()
    {
        clustertrace_end(range_);
    }

  private:
    clustertrace_range range_;
};

} // namespace clustertrace

/* A range from here to the end of the enclosing block. */
#define CLUSTERTRACE_SCOPE(name) const clustertrace::scope CLUSTERTRACE_VARIABLE_(__LINE__)(name)

#else

static inline void clustertrace_leave_(const clustertrace_range *range)
{
    clustertrace_end(*range);
}

#define CLUSTERTRACE_SCOPE(name)                                                   \
    __attribute__((cleanup(clustertrace_leave_), unused)) const clustertrace_range \
    CLUSTERTRACE_VARIABLE_(__LINE__) = clustertrace_begin(name)

#endif

#endif
