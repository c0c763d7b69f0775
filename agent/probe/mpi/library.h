/* The job's MPI library, found at run time. The probe is also loaded into shells and Python, so it
 * neither links libmpi nor names its data symbols. Include this instead of <mpi.h>. */
#ifndef AGENT_PROBE_MPI_LIBRARY_H
#define AGENT_PROBE_MPI_LIBRARY_H

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A library that defines this is an MPI. Stubs for serial builds, and profiling tools, do not. */
#define LIBRARY_MARK "PMPI_Comm_size"

/* What the probe itself calls, as library.Name(). None of it communicates, except for the halves
 * of a large MPI_Sendrecv. */
/* clang-format off */
#define LIBRARY_FUNCTIONS(X)                                                                    \
    X(Cartdim_get) X(Comm_get_parent) X(Comm_group) X(Comm_rank) X(Comm_remote_group)           \
    X(Comm_size) X(Comm_test_inter) X(Dist_graph_neighbors_count) X(Graph_neighbors_count)      \
    X(Group_free) X(Group_size) X(Group_translate_ranks) X(Initialized) X(Query_thread)         \
    X(Recv_init) X(Request_free) X(Request_get_status) X(Send_init) X(Startall) X(Topo_test)    \
    X(Type_size_x) X(Wait)

#define LIBRARY_OBJECTS(X)                                                                      \
    X(ompi_mpi_comm_world) X(ompi_mpi_comm_self) X(ompi_mpi_comm_null)                          \
    X(ompi_mpi_datatype_null) X(ompi_request_null) X(ompi_request_empty)
/* clang-format on */

struct mpi_library {
#define X(name) __typeof__(&PMPI_##name) name;
    LIBRARY_FUNCTIONS(X)
#undef X
#define X(name) void *name;
    LIBRARY_OBJECTS(X)
#undef X
    bool has_tool; /* another profiling tool is behind the probe */
    bool threaded; /* several threads may call MPI at once */
    _Atomic bool traced;
    pthread_mutex_t lock;
};

extern struct mpi_library library;

/* Makes MPI_COMM_WORLD and its kind read the addresses that were found. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)library.global)

/* The function that a wrapper hides: the next in the global scope, or else the one that a privately
 * loaded module with MPI would call. NULL if there is none. Keeps errno. */
void *library_find(const char *name);

/* Fills in `library`. False if the job's MPI is not Open MPI with its own ABI. */
bool library_load(void);

/* Guards the probe's tables. Never held across a call that can wait. */
static inline void library_lock(void)
{
    if (library.threaded)
        pthread_mutex_lock(&library.lock);
}

static inline void library_unlock(void)
{
    if (library.threaded)
        pthread_mutex_unlock(&library.lock);
}

/* Returns the count before. An atomic addition would wait for every earlier store, so it is made
 * only where threads can meet. Relaxed: a count publishes nothing. */
static inline uint64_t library_add(_Atomic uint64_t *counter, uint64_t amount)
{
    if (library.threaded)
        return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
    uint64_t count = atomic_load_explicit(counter, memory_order_relaxed);

    atomic_store_explicit(counter, count + amount, memory_order_relaxed);
    return count;
}

static inline uint64_t library_count(_Atomic uint64_t *counter)
{
    return library_add(counter, 1);
}

/* The payload of `count` items; 0 where the call is going to reject them. */
int64_t library_bytes(int64_t count, MPI_Datatype type);

#endif
