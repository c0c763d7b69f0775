/* What the test programs share: each runs the case that its first argument names, and checks its
 * own results, so that a probe which changes one makes it fail. */
#ifndef TESTS_PROGRAMS_CASES_H
#define TESTS_PROGRAMS_CASES_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                            \
    do {                                                                             \
        if (!(condition)) {                                                          \
            fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                                 \
        }                                                                            \
    } while (0)

struct test_case {
    const char *name; /* NULL ends a table */
    void (*run)(void);
};

#define CASE(function)      \
    {                       \
#function, function \
    }

/* The second argument, as a number. */
static long case_number;

static inline void run_case(const struct test_case *cases, int argc, char **argv)
{
    EXPECT(argc >= 2);
    case_number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    while (cases->name && strcmp(cases->name, argv[1]) != 0)
        cases++;
    EXPECT(cases->name);
    cases->run();
}

#ifdef MPI_VERSION

static int rank, size;

static inline int run_mpi_case(const struct test_case *cases, int argc, char **argv)
{
    int provided;

    if (argc > 1 && strstr(argv[1], "threads"))
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    run_case(cases, argc, argv);
    return MPI_Finalize();
}

#endif
#endif
