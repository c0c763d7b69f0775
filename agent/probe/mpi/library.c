#include "agent/probe/mpi/library.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include "base/file.h"

struct library library;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct nth_object {
    int skip;
    struct path path;
};

static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *context)
{
    struct nth_object *object = context;

    (void)size;
    if (object->skip-- > 0)
        return 0;
    object->path = path_format("%s", info->dlpi_name);
    return 1;
}

static bool is_ours(void *symbol)
{
    Dl_info theirs, ours;

    return dladdr(symbol, &theirs) && dladdr(&library, &ours) && theirs.dli_fbase == ours.dli_fbase;
}

/* For a library that was loaded privately, as mpi4py does. The handle stays open, so that the
 * symbol stays valid. */
static void *find_in_private_objects(const char *name)
{
    for (int n = 1;; n++) {
        struct nth_object object = {.skip = n};

        /* dlopen is not called from inside the iteration, whose lock it also takes. */
        if (!dl_iterate_phdr(copy_nth_path, &object))
            return NULL;
        void *handle = dlopen(object.path.text, RTLD_LAZY | RTLD_NOLOAD);
        void *symbol = handle ? dlsym(handle, name) : NULL;

        if (symbol && !is_ours(symbol))
            return symbol;
        if (handle)
            dlclose(handle);
    }
}

void *library_find(const char *name)
{
    int saved_errno = errno;
    void *symbol = dlsym(RTLD_NEXT, name);

    if (!symbol)
        symbol = find_in_private_objects(name);
    dlerror();
    errno = saved_errno;
    return symbol;
}

/* The executable may hold the copy of an object that everything uses. */
static void *find_object(const char *name)
{
    void *symbol = dlsym(RTLD_DEFAULT, name);
    return symbol ? symbol : library_find(name);
}

bool library_load(void)
{
    bool whole = true;

#define X(name) whole = whole && (library.name = find_object(#name));
    LIBRARY_OBJECTS(X)
#undef X
#define X(name) \
    whole = whole && (library.name = (__typeof__(library.name))library_find("PMPI_" #name));
    LIBRARY_FUNCTIONS(X)
#undef X
    return whole;
}

void library_lock(void)
{
    if (library.threaded)
        pthread_mutex_lock(&lock);
}

void library_unlock(void)
{
    if (library.threaded)
        pthread_mutex_unlock(&lock);
}

int64_t library_bytes(int64_t count, MPI_Datatype type)
{
    MPI_Count size = 0;

    if (count <= 0 || !type || type == MPI_DATATYPE_NULL)
        return 0;
    library.Type_size_x(type, &size);
    return count * size;
}
