/* The entry point of the MPI source: starts tracing at MPI_Init and stops it at MPI_Finalize, or
 * tells the user why MPI cannot be traced. */
#include <pthread.h>

#include "agent/probe/mpi/communicator.h"
#include "agent/probe/mpi/wrap.h"
#include "base/clock.h"

#define NOT_TRACED "MPI calls are not traced: "

static PROBE_THREAD_LOCAL bool inside_init;

struct init_state {
    bool wanted;
    uint64_t id;
};

static void stop_tracing(void)
{
    STORE_RELAXED(library.traced, false);
}

static struct init_state before_init(struct label *name)
{
    bool outermost = !inside_init;

    inside_init = true;
    if (!outermost || !recorder_wants("mpi"))
        return (struct init_state){0};
    if (!library_load()) {
        recorder_note(NOT_TRACED "the program uses MPICH, the standard ABI of MPI 5 or another "
                                 "library; build it with Open MPI's mpicc to see its messages");
        return (struct init_state){0};
    }
    return (struct init_state){true, recorder_begin(CATEGORY_MPI, name, clock_now_ns(), NULL)};
}

static void start_tracing(void)
{
    MPI_Comm parent = MPI_COMM_NULL;
    int level = MPI_THREAD_MULTIPLE, initialized = 0;

    library.Initialized(&initialized);
    if (!initialized) {
        recorder_note(NOT_TRACED "another library's MPI_Init hides Open MPI's");
        return;
    }
    library.Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        recorder_note(NOT_TRACED "a process started by MPI_Comm_spawn has no rank in the job");
        return;
    }
    library.Query_thread(&level);
    library.threaded = level == MPI_THREAD_MULTIPLE;
    pthread_atfork(NULL, NULL, stop_tracing);
    /* Release: pairs with the acquire in call_enter(). */
    atomic_store_explicit(&library.traced, communicator_start(), memory_order_release);
}

static int after_init(struct init_state start, int rc)
{
    inside_init = false;
    if (start.wanted && rc == MPI_SUCCESS)
        start_tracing();
    recorder_end(start.id, clock_now_ns(), NULL);
    return rc;
}

WRAP_EXPORT(MPI_Init);
int wrap_MPI_Init(int *argc, char ***argv)
{
    static struct label label = LABEL_LASTING("MPI_Init");

    WRAP_FIND_NEXT(MPI_Init);
    struct init_state start = before_init(&label);
    return after_init(start, next(argc, argv));
}

WRAP_EXPORT(MPI_Init_thread);
int wrap_MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    static struct label label = LABEL_LASTING("MPI_Init_thread");

    WRAP_FIND_NEXT(MPI_Init_thread);
    struct init_state start = before_init(&label);
    return after_init(start, next(argc, argv, required, provided));
}

WRAP_EXPORT(MPI_Finalize);
int wrap_MPI_Finalize(void)
{
    static struct label label = LABEL_LASTING("MPI_Finalize");
    struct call call;

    WRAP_FIND_NEXT(MPI_Finalize);
    if (!call_enter(&call, &label))
        return next();
    call_begin(&call);
    /* Tracing stops only afterwards, since callbacks inside MPI_Finalize may still communicate. */
    call.rc = next();
    stop_tracing();
    communicator_stop();
    return call_leave(&call);
}

/* Fortran's bindings call the PMPI functions directly, bypassing the wrappers. A PMPI_Init that
 * does not come from MPI_Init reveals that. */
static void note_bypass(void)
{
    if (!inside_init && recorder_wants("mpi"))
        recorder_note(NOT_TRACED "the program starts MPI from Fortran, whose bindings bypass the C "
                                 "functions; only C, C++ and mpi4py programs are covered");
}

WRAP_EXPORT(PMPI_Init);
int wrap_PMPI_Init(int *argc, char ***argv)
{
    WRAP_FIND_NEXT(PMPI_Init);
    note_bypass();
    return next(argc, argv);
}

WRAP_EXPORT(PMPI_Init_thread);
int wrap_PMPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    WRAP_FIND_NEXT(PMPI_Init_thread);
    note_bypass();
    return next(argc, argv, required, provided);
}
