#include "agent/probe/mpi/library.h"

#include <dlfcn.h>

#include "agent/probe/symbols.h"

struct library library = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The executable may hold the copy of an object that everything uses. */
static void *find_object(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    return symbol ? symbol : symbols_find(name);
}

bool library_load(void)
{
    bool whole = true;

#define X(name) whole = whole && (library.name = find_object(#name));
    LIBRARY_OBJECTS(X)
#undef X
#define X(name) \
    whole = whole && (library.name = (__typeof__(library.name))symbols_find("PMPI_" #name));
    LIBRARY_FUNCTIONS(X)
#undef X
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
