/* What the two halves of the reader of Nsight Systems share. */
#ifndef MERGE_READ_SQLITE_NSYS_H
#define MERGE_READ_SQLITE_NSYS_H

#include "merge/read/sqlite/database.h"

struct nsys {
    struct database *database;
    struct import *import;
    uint32_t host;
    struct map thread_names; /* by global thread id */
    struct map domains;      /* names, by process and id */
    struct map places;       /* by global thread id and track */
    struct map gpu_users;    /* the workers that are ranks by their work */
};

/* A global id holds a machine, a process and a thread, in 16, 24 and 24 bits. */
#define NSYS_THREAD_BITS 24
#define NSYS_ID_MASK ((INT64_C(1) << NSYS_THREAD_BITS) - 1)

size_t nsys_worker(struct nsys *nsys, int64_t global_id);

/* The thread's own, or with a `track`, one beside it. */
uint32_t nsys_place(struct nsys *nsys, int64_t global_id, const char *track);

/* The tables of MPI, whose names all start so. */
#define NSYS_MPI_TABLES "MPI_"
void nsys_read_mpi(struct nsys *nsys);

/* For a call that is only an NVTX range, as older versions record them. */
bool nsys_facts_of_mpi_range(struct nsys *nsys, const struct event *event,
                             struct comm_attributes *facts);

#endif
