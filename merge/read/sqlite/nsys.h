/* What the files of the Nsight Systems reader share. */
#ifndef MERGE_READ_SQLITE_NSYS_H
#define MERGE_READ_SQLITE_NSYS_H

#include "merge/read/sqlite/database.h"

struct nsys {
    struct database *database;
    struct import *import;
    uint32_t host;
    struct map thread_names; /* by global thread id */
    struct map domains;      /* the names of NVTX domains, by domain_key() */
    struct map threads;      /* the import's threads, by global thread id and track */
    struct map gpu_users;    /* the set of processes that ran GPU work, which makes them ranks */
};

/* A global id has 16 bits for the machine, 24 for the pid and 24 for the tid. */
#define NSYS_THREAD_BITS 24
#define NSYS_ID_MASK ((INT64_C(1) << NSYS_THREAD_BITS) - 1)

/* Finds or adds the process of a global id, and returns its index in the import. */
size_t nsys_process(struct nsys *nsys, int64_t global_id);

/* Likewise for its thread. If `track` is not NULL, it is a further track of that name beside the
 * thread's own. */
uint32_t nsys_thread(struct nsys *nsys, int64_t global_id, const char *track);

/* The names of all tables that nsys_read_mpi() handles start with this. */
#define NSYS_MPI_TABLES "MPI_"
void nsys_read_mpi(struct nsys *nsys);

/* Reads an MPI call that is only an NVTX range, as older versions record them. Returns whether it
 * communicates. */
bool nsys_parse_mpi_range(struct nsys *nsys, const struct event *event, struct comm_attrs *attrs);

#endif
