/* The job's MPI library, which is found at run time. The probe is also loaded into shells and
 * Python, so it must neither link libmpi nor refer to its data symbols. Include this instead of
 * <mpi.h>. */
#ifndef AGENT_PROBE_MPI_LIBRARY_H
#define AGENT_PROBE_MPI_LIBRARY_H

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A library that defines this symbol is a real MPI. Serial stubs and profiling tools do not. */
#define LIBRARY_MARK "PMPI_Comm_size"

/* The functions that the probe itself calls, as library.Name(). None of them communicates, except
 * those that carry out the two halves of a large MPI_Sendrecv. */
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
    bool has_tool; /* the wrappers forward to another PMPI tool */
    bool threaded; /* several threads may call MPI at once */
    _Atomic bool traced;
    pthread_mutex_t lock;
};

extern struct mpi_library library;

/* Makes MPI_COMM_WORLD and the other predefined handles use the addresses found at run time. */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)library.global)

/* The function that a wrapper overrides: the next one in the global scope, or else the one that a
 * module loaded with RTLD_LOCAL would call. NULL if there is none. Keeps errno. */
void *library_find(const char *name);

/* Fills in `library`. False unless the job's MPI is Open MPI, with its native ABI. */
bool library_load(void);

/* Guards the probe's MPI tables. Never hold it across an MPI call that can block. */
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

/* Adds to a counter, and returns its earlier value. An atomic addition would wait for all earlier
 * stores, so it is used only if MPI is multi-threaded. Relaxed: a count publishes no data. */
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

/* The size of `count` items of a type. 0 for arguments that MPI is going to reject. */
int64_t library_bytes(int64_t count, MPI_Datatype type);

#endif
