#include "agent/probe/mpi/library.h"

#include <dlfcn.h>

#include "agent/probe/symbols.h"

struct mpi_library library = {.lock = PTHREAD_MUTEX_INITIALIZER};

void *library_find(const char *name)
{
    void *function = symbols_find_beside(name, LIBRARY_MARK);
    return function ? function : symbols_find(name);
}

/* Prefers the global definition: with a copy relocation, the executable has the one that is in
 * use. */
static void *find_object(void *mpi, const char *name)
{
    void *own = dlsym(mpi, name), *global = dlsym(RTLD_DEFAULT, name);
    return own && global ? global : own;
}

/* Open MPI 6 also comes with the standard ABI, whose handles and statuses differ. */
static bool has_standard_abi(void *mpi)
{
    int (*get_version)(int *, int *) = (int (*)(int *, int *))dlsym(mpi, "PMPI_Abi_get_version");
    int major = -1, minor = -1;

    return get_version && get_version(&major, &minor) == MPI_SUCCESS && major >= 0;
}

/* Everything is looked up in one library and its dependencies, since a process can hold several
 * MPIs. */
bool library_load(void)
{
    Dl_info mark, sendrecv;
    void *mpi = NULL;

    if (dladdr(library_find(LIBRARY_MARK), &mark))
        mpi = dlopen(mark.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    bool whole = mpi;

#define X(name) whole = whole && (library.name = find_object(mpi, #name));
    LIBRARY_OBJECTS(X)
#undef X
#define X(name) \
    whole = whole && (library.name = (__typeof__(library.name))dlsym(mpi, "PMPI_" #name));
    LIBRARY_FUNCTIONS(X)
#undef X
    whole = whole && !has_standard_abi(mpi);
    library.has_tool = whole && dladdr(library_find("MPI_Sendrecv"), &sendrecv) &&
                       sendrecv.dli_fbase != mark.dli_fbase;
    dlerror();
    return whole;
}

int64_t library_bytes(int64_t count, MPI_Datatype type)
{
    MPI_Count size = 0;

    if (count <= 0 || !type || type == MPI_DATATYPE_NULL)
        return 0;
    library.Type_size_x(type, &size);
    return count * size;
}
