/* What every sanitized process is told. */
#ifndef TESTS_SANITIZE_OPTIONS_H
#define TESTS_SANITIZE_OPTIONS_H

/* The build defines these when it has a sanitizer. */
#ifndef RUNTIME
#define RUNTIME ""
#define REPORTS ""
#define SUPPRESSIONS ""
#endif

/* The rig preloads its skewed clock ahead of the runtime, and that replaces no allocator. */
#define ADDRESS_OPTIONS \
    "log_path=" REPORTS "/address:verify_asan_link_order=0:allocator_may_return_null=1"
#define UNDEFINED_OPTIONS "log_path=" REPORTS "/undefined:print_stacktrace=1"
#define THREAD_OPTIONS                                                                 \
    "log_path=" REPORTS "/thread:suppressions=" SUPPRESSIONS "/thread.txt:exitcode=0:" \
    "atexit_sleep_ms=0:die_after_fork=0:allocator_may_return_null=1"

#endif
