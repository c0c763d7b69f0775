/* Keeps the preloaded MPI wrappers from changing what a program finds when it looks for MPI.
 *
 * The dynamic loader binds every reference to MPI_Send to our wrapper, even in a process that has
 * no MPI, or only a library's own stubs. So each time objects are loaded, and before their
 * constructors run, every reference that would not have led to the traced MPI is patched to what it
 * would have been without the probe.
 *
 * The wrappers have a hidden symbol version, which the loader binds to but dlsym() ignores. They
 * are made visible to dlsym() once an MPI library is loaded.
 *
 * Indirect functions (ifunc) that resolve to NULL would not work instead. The loader relocates a
 * program's libraries before a preloaded one, and then complains about such functions. And dlsym()
 * would return NULL without an error, which crashes Python's ctypes.
 *
 * This code can run before a sanitizer has initialised, so it calls only libc and
 * loaded_object.c. */
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/probe/mpi/library.h"
#include "agent/probe/mpi/loaded_object.h"
#include "agent/probe/recorder.h"
#include "base/array.h"

/* The index of the first version in wrappers.map. The loader binds references without a version to
 * no other hidden version. */
#define WRAPPER_VERSION 2
#define VERSION_HIDDEN 0x8000

/* The loader gives addresses as integers. NOLINTBEGIN(performance-no-int-to-ptr) */

/* The objects in the process, just after start-up or a dlopen(). */
struct loading {
    ARRAY(struct loaded_object) objects; /* in the order of loading */
    size_t probe;
    size_t first_new;
    size_t traced;       /* the index of the first MPI library, or SIZE_MAX */
    ARRAY(size_t) scope; /* the objects that the new ones search after the global scope */
};

static const char *symbol_name(const struct loaded_object *object, const ElfW(Rela) * relocation)
{
    return object->strings + object->symbols[ELF64_R_SYM(relocation->r_info)].st_name;
}

static bool is_mpi_name(const char *name)
{
    name += *name == 'P';
    return name[0] == 'M' && name[1] == 'P' && name[2] == 'I' && name[3] == '_';
}

/* The index of the first object that defines `name`, or the count of objects. */
static size_t first_to_define(const struct loading *loading, const char *name)
{
    size_t i = 0;

    while (i < loading->objects.count && !loaded_object_find(&loading->objects.items[i], name))
        i++;
    return i;
}

static uintptr_t find_in_scope(const struct loading *loading, const char *name)
{
    for (size_t i = 0; i < loading->scope.count; i++) {
        const struct loaded_object *object = &loading->objects.items[loading->scope.items[i]];
        const ElfW(Sym) *symbol = loaded_object_find(object, name);

        if (symbol && loading->scope.items[i] != loading->probe)
            return object->base + symbol->st_value;
    }
    return 0;
}

/* Sets `target` to what `name` would be bound to without the probe, which may be 0. Returns whether
 * that is in the traced MPI, so that the wrapper may stay. */
static bool is_traced(const struct loading *loading, const char *name, uintptr_t *target)
{
    bool has_mpi = loading->traced != SIZE_MAX;

    *target = (uintptr_t)dlsym(RTLD_NEXT, name);
    if (*target)
        return has_mpi;
    dlerror();
    *target = find_in_scope(loading, name);
    return *target && has_mpi &&
           loaded_object_holds(&loading->objects.items[loading->traced],
                               find_in_scope(loading, LIBRARY_MARK));
}

static void correct_references(const struct loading *loading, const struct loaded_object *object,
                               struct relocations relocations, bool may_be_lazy)
{
    for (size_t i = 0; i < relocations.count; i++) {
        const ElfW(Rela) *relocation = &relocations.items[i];
        const char *name = symbol_name(object, relocation);

        if (!is_mpi_name(name) || first_to_define(loading, name) != loading->probe)
            continue;
        const void *slot = (const void *)(object->base + relocation->r_offset);
        const ElfW(Sym) *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
        uintptr_t bound, target;

        memcpy(&bound, slot, sizeof(bound));
        bool is_wrapped = loaded_object_holds(&loading->objects.items[loading->probe], bound);
        /* A lazy call that is not bound yet points into the object's own PLT. MPI may have been
         * loaded by the time that it is made. */
        bool is_unbound = may_be_lazy && loaded_object_holds(object, bound);

        if (!(is_wrapped || is_unbound) || is_traced(loading, name, &target))
            continue;
        if (target || (is_wrapped && ELF64_ST_BIND(symbol->st_info) == STB_WEAK)) {
            target += (uintptr_t)relocation->r_addend;
            loaded_object_write(object, slot, &target, sizeof(target));
        }
    }
}

/* Makes the wrappers visible to dlsym(), by clearing the hidden bit of their version. */
static void show_wrappers(const struct loaded_object *probe)
{
    const ElfW(Half) shown = WRAPPER_VERSION;

    for (size_t i = 0, count = loaded_object_symbol_count(probe); i < count; i++) {
        if (probe->versions[i] == (WRAPPER_VERSION | VERSION_HIDDEN))
            loaded_object_write(probe, &probe->versions[i], &shown, sizeof(shown));
    }
}

static bool is_needed_by_earlier(const struct loading *loading, size_t index)
{
    for (size_t i = index; i-- > 0;) {
        if (loaded_object_needs(&loading->objects.items[i], &loading->objects.items[index]))
            return true;
    }
    return false;
}

static bool is_in_scope(const struct loading *loading, size_t index)
{
    for (size_t i = 0; i < loading->scope.count; i++) {
        if (loading->scope.items[i] == index)
            return true;
    }
    return false;
}

/* The object that dlopen() was asked for is the last one that no earlier object depends on. Its
 * lookup scope is itself and all its dependencies, breadth first. */
static void find_scope(struct loading *loading)
{
    const struct loaded_object *objects = loading->objects.items;

    loading->first_new = loading->objects.count - 1;
    while (is_needed_by_earlier(loading, loading->first_new))
        loading->first_new--;
    loading->scope.items[loading->scope.count++] = loading->first_new;
    for (size_t at = 0; at < loading->scope.count; at++) {
        for (size_t i = 0; i < loading->objects.count; i++) {
            if (loaded_object_needs(&objects[loading->scope.items[at]], &objects[i]) &&
                !is_in_scope(loading, i))
                loading->scope.items[loading->scope.count++] = i;
        }
    }
}

static int list_object(struct dl_phdr_info *info, size_t size, void *context)
{
    struct loading *loading = context;
    struct loaded_object object = loaded_object_read(info);

    (void)size;
    if (loaded_object_holds(&object, (uintptr_t)list_object))
        loading->probe = loading->objects.count;
    else if (loading->traced == SIZE_MAX && loaded_object_find(&object, LIBRARY_MARK))
        loading->traced = loading->objects.count;
    loading->objects.items[loading->objects.count++] = object;
    return loading->objects.count == loading->objects.capacity;
}

static void correct_new_objects(size_t object_count, bool is_start_up)
{
    struct loading loading = {
        .objects = {calloc(object_count, sizeof(struct loaded_object)), 0, object_count},
        .scope = {calloc(object_count, sizeof(size_t)), 0, object_count},
        .traced = SIZE_MAX,
    };

    if (loading.objects.items && loading.scope.items) {
        dl_iterate_phdr(list_object, &loading);
        /* At start-up every object is new, and in the global scope. */
        if (!is_start_up)
            find_scope(&loading);
        for (size_t i = loading.first_new; i < loading.objects.count; i++) {
            const struct loaded_object *object = &loading.objects.items[i];

            correct_references(&loading, object, object->data, false);
            correct_references(&loading, object, object->calls, true);
        }
        if (loading.traced != SIZE_MAX)
            show_wrappers(&loading.objects.items[loading.probe]);
    }
    free(loading.objects.items);
    free(loading.scope.items);
}

static bool names_mpi(const struct loaded_object *object, struct relocations relocations)
{
    for (size_t i = 0; i < relocations.count; i++) {
        if (is_mpi_name(symbol_name(object, &relocations.items[i])))
            return true;
    }
    return false;
}

/* Whether a new object uses or provides MPI. `context` counts down the old objects, to skip
 * them. */
static int concerns_mpi(struct dl_phdr_info *info, size_t size, void *context)
{
    int64_t *old_objects = context;

    (void)size;
    if ((*old_objects)-- > 0)
        return false;
    struct loaded_object object = loaded_object_read(info);

    if (loaded_object_holds(&object, (uintptr_t)concerns_mpi))
        return false;
    return names_mpi(&object, object.data) || names_mpi(&object, object.calls) ||
           loaded_object_find(&object, LIBRARY_MARK);
}

struct object_counts {
    uint64_t objects, ever_loaded;
};

static int count_object(struct dl_phdr_info *info, size_t size, void *context)
{
    struct object_counts *counts = context;

    (void)size;
    counts->objects++;
    counts->ever_loaded = info->dlpi_adds;
    return 0;
}

/* The start-up code of every executable and shared library calls this gprof hook before its
 * constructors, if anything defines it. A program built for gprof defines its own, so on_loading()
 * is a constructor too. The loader runs one such call at a time. Most find no new object, or none
 * that involves MPI.
 * NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*) */
PROBE_EXPORT void __gmon_start__(void);

__attribute__((constructor)) static void on_loading(void)
{
    static _Atomic uint64_t checked;
    struct object_counts counts = {0};
    int saved_errno = errno;

    dl_iterate_phdr(count_object, &counts);
    uint64_t before = EXCHANGE_RELAXED(checked, counts.ever_loaded);
    int64_t old_objects = (int64_t)(counts.objects - (counts.ever_loaded - before));

    if (counts.ever_loaded != before && dl_iterate_phdr(concerns_mpi, &old_objects))
        correct_new_objects(counts.objects, before == 0);
    errno = saved_errno;
}

void __gmon_start__(void)
{
    on_loading();
}

/* NOLINTEND(performance-no-int-to-ptr) */
