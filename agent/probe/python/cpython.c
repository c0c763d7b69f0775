#include "agent/probe/python/cpython.h"

#include <dlfcn.h>

struct cpython py;

/* How objects and types begin, up to Python 3.11. */
struct object_head {
    ptrdiff_t references;
    const struct type_head *type;
};

struct type_head {
    struct object_head head;
    ptrdiff_t size;
    const char *name;
    ptrdiff_t basic_size, item_size;
    void (*deallocate)(void);
    ptrdiff_t vectorcall_offset;
};

bool cpython_load(void)
{
    bool found = true;

#define X(result, name, ...)                         \
    *(void **)&py.name = dlsym(RTLD_DEFAULT, #name); \
    found = found && py.name;
    CPYTHON_TABLE(X)
#undef X
    return found;
}

void cpython_divert(struct py_object *function, vectorcall *hook)
{
    void (*set)(struct py_object *, vectorcall *);
    vectorcall *(*get)(struct py_object *);

    /* Python 3.12 added the first, and its interpreter must be told through it. */
    *(void **)&set = dlsym(RTLD_DEFAULT, "PyFunction_SetVectorcall");
    *(void **)&get = dlsym(RTLD_DEFAULT, "PyVectorcall_Function");
    if (set) {
        py.run = py.run ? py.run : get(function);
        set(function, hook);
        return;
    }
    const struct type_head *type = ((struct object_head *)function)->type;
    vectorcall **slot = (vectorcall **)((char *)function + type->vectorcall_offset);

    py.run = py.run ? py.run : *slot;
    *slot = hook;
}
