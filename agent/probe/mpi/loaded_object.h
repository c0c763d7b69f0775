/* Reads the ELF dynamic tables of a loaded executable or shared library. Nothing here allocates or
 * calls the loader, so it can run before any constructor. */
#ifndef AGENT_PROBE_MPI_LOADED_OBJECT_H
#define AGENT_PROBE_MPI_LOADED_OBJECT_H

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct relocations {
    const ElfW(Rela) * items;
    size_t count;
};

/* Valid while the object stays loaded. A table that the object lacks is NULL. */
struct loaded_object {
    const char *path, *soname;
    uintptr_t base;
    const ElfW(Phdr) * segments;
    size_t segment_count;
    const ElfW(Dyn) * dynamic;
    const ElfW(Sym) * symbols;
    const char *strings;
    const ElfW(Half) * versions; /* one for each symbol */
    const uint32_t *gnu_hash, *sysv_hash;
    struct relocations data, calls; /* the relocations that can name a symbol, and the PLT's */
};

struct loaded_object loaded_object_read(const struct dl_phdr_info *info);

/* Whether the address lies in one of the object's segments. */
bool loaded_object_holds(const struct loaded_object *object, uintptr_t address);

size_t loaded_object_symbol_count(const struct loaded_object *object);

/* The object's own definition of `name`, of any version, or NULL. */
const ElfW(Sym) * loaded_object_find(const struct loaded_object *object, const char *name);

/* Whether the object was linked directly against `library`. */
bool loaded_object_needs(const struct loaded_object *object, const struct loaded_object *library);

/* Overwrites an aligned value in the object's memory, even if that is read-only. Does nothing if
 * mprotect() fails. */
void loaded_object_write(const struct loaded_object *object, const void *address, const void *value,
                         size_t size_bytes);

#endif
