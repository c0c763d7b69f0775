#include "agent/probe/symbols.h"

#include <dlfcn.h>
#include <link.h>

#include "agent/probe/recorder.h"
#include "base/file.h"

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

    return dladdr(symbol, &theirs) && dladdr((void *)symbols_find, &ours) &&
           theirs.dli_fbase == ours.dli_fbase;
}

/* The library's handle is left open, so that the symbol stays valid. */
static void *find_in_private_objects(const char *name, const char *companion)
{
    for (int n = 1;; n++) {
        struct nth_object object = {.skip = n};

        /* Fetch one path at a time: dlopen() takes the lock that dl_iterate_phdr() holds. */
        if (!dl_iterate_phdr(copy_nth_path, &object))
            return NULL;
        void *handle = dlopen(object.path.text, RTLD_LAZY | RTLD_NOLOAD);
        void *symbol = handle && dlsym(handle, companion) ? dlsym(handle, name) : NULL;

        if (symbol && !is_ours(symbol))
            return symbol;
        if (handle)
            dlclose(handle);
    }
}

__attribute__((noinline)) void *symbols_find_beside(const char *name, const char *companion)
{
    KEEP_ERRNO;
    void *symbol = dlsym(RTLD_NEXT, name);

    if (!symbol)
        symbol = find_in_private_objects(name, companion);
    dlerror();
    return symbol;
}

void *symbols_find(const char *name)
{
    return symbols_find_beside(name, name);
}
