/* The macros that turn a row of the table in wrappers.c into a wrapper function. */
#ifndef AGENT_PROBE_MPI_WRAP_H
#define AGENT_PROBE_MPI_WRAP_H

#include "agent/probe/mpi/call.h"

/* Applies `f` to each of up to 13 (type, name) pairs, separated by commas. */
#define EACH(f, ...) EACH_N(__VA_ARGS__, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1)(f, __VA_ARGS__)
#define EACH_N(a, b, c, d, e, f, g, h, i, j, k, l, m, n, ...) EACH_##n
#define EACH_1(f, p) f p
#define EACH_2(f, p, ...) f p, EACH_1(f, __VA_ARGS__)
#define EACH_3(f, p, ...) f p, EACH_2(f, __VA_ARGS__)
#define EACH_4(f, p, ...) f p, EACH_3(f, __VA_ARGS__)
#define EACH_5(f, p, ...) f p, EACH_4(f, __VA_ARGS__)
#define EACH_6(f, p, ...) f p, EACH_5(f, __VA_ARGS__)
#define EACH_7(f, p, ...) f p, EACH_6(f, __VA_ARGS__)
#define EACH_8(f, p, ...) f p, EACH_7(f, __VA_ARGS__)
#define EACH_9(f, p, ...) f p, EACH_8(f, __VA_ARGS__)
#define EACH_10(f, p, ...) f p, EACH_9(f, __VA_ARGS__)
#define EACH_11(f, p, ...) f p, EACH_10(f, __VA_ARGS__)
#define EACH_12(f, p, ...) f p, EACH_11(f, __VA_ARGS__)
#define EACH_13(f, p, ...) f p, EACH_12(f, __VA_ARGS__)

#define AS_PARAMETER(type, name) type name
#define AS_ARGUMENT(type, name) name
#define WITHOUT_BRACKETS(...) __VA_ARGS__

/* Looks the function up at its first use. Threads that race here store the same address. */
static inline void *find_next(_Atomic(void *) *cache, const char *name)
{
    void *function = LOAD_RELAXED(*cache);

    if (!function) {
        function = library_find(name);
        STORE_RELAXED(*cache, function);
    }
    return function;
}

/* The calls that programs make in their tightest loops are fully inlined. */
PROBE_HOT PROBE_EXPORT __typeof__(MPI_Send) wrap_MPI_Send;
PROBE_HOT PROBE_EXPORT __typeof__(MPI_Recv) wrap_MPI_Recv;
PROBE_HOT PROBE_EXPORT __typeof__(MPI_Allreduce) wrap_MPI_Allreduce;

/* Declares wrap_NAME, and exports it as NAME with a hidden symbol version. binding.c explains
 * why. */
#define WRAP_EXPORT(name) PROBE_EXPORT_AS(#name "@CLUSTERTRACE_MPI", __typeof__(name), wrap_##name)

/* Declares `next`, the function that the wrapper overrides: MPI's own, or another PMPI tool's. */
#define WRAP_FIND_NEXT(name)                                              \
    static _Atomic(void *) cache;                                         \
    __typeof__(&name) next = (__typeof__(&name))find_next(&cache, #name); \
    if (!next)                                                            \
    return MPI_ERR_OTHER

/* Defines the wrapper of MPI_name. `before` and `after` are its hooks: statements in parentheses,
 * which can use `call` and the parameters.
 *
 * Under another MPI the parameter types are wrong. Each still fills one register or stack slot, so
 * forwarding them unchanged is safe. */
#define WRAP(name, before, after, ...)                           \
    WRAP_EXPORT(MPI_##name);                                     \
    int wrap_MPI_##name(EACH(AS_PARAMETER, __VA_ARGS__))         \
    {                                                            \
        static struct label label = LABEL_LASTING("MPI_" #name); \
        struct call call;                                        \
        WRAP_FIND_NEXT(MPI_##name);                              \
        if (!call_enter(&call, &label))                          \
            return next(EACH(AS_ARGUMENT, __VA_ARGS__));         \
        WITHOUT_BRACKETS before;                                 \
        call_begin(&call);                                       \
        if (!call.made)                                          \
            call.rc = next(EACH(AS_ARGUMENT, __VA_ARGS__));      \
        WITHOUT_BRACKETS after;                                  \
        return call_leave(&call);                                \
    }

#endif
