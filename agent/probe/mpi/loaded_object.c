#include "agent/probe/mpi/loaded_object.h"

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/array.h"

/* The loader gives addresses as integers. NOLINTBEGIN(performance-no-int-to-ptr) */

static const ElfW(Phdr) * segment_at(const struct loaded_object *object, uintptr_t address)
{
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *segment = &object->segments[i];

        if (segment->p_type == PT_LOAD &&
            address - object->base - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

bool loaded_object_holds(const struct loaded_object *object, uintptr_t address)
{
    return segment_at(object, address);
}

/* The value of a tag in the dynamic section, or 0. */
static uintptr_t dynamic_value(const struct loaded_object *object, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    }
    return 0;
}

/* The loader has already added the base address, unless the dynamic section is read-only. */
static const void *dynamic_table(const struct loaded_object *object, ElfW(Sxword) tag)
{
    uintptr_t address = dynamic_value(object, tag);

    if (address && !loaded_object_holds(object, address))
        address += object->base;
    return (const void *)address;
}

static struct relocations read_relocations(const struct loaded_object *object, ElfW(Sxword) table,
                                           ElfW(Sxword) size, size_t skipped)
{
    const ElfW(Rela) *items = dynamic_table(object, table);
    size_t count = dynamic_value(object, size) / sizeof(*items);

    if (!items || !object->symbols || count < skipped)
        return (struct relocations){0};
    return (struct relocations){items + skipped, count - skipped};
}

struct loaded_object loaded_object_read(const struct dl_phdr_info *info)
{
    struct loaded_object object = {.path = info->dlpi_name,
                                   .base = info->dlpi_addr,
                                   .segments = info->dlpi_phdr,
                                   .segment_count = info->dlpi_phnum};

    for (size_t i = 0; i < object.segment_count; i++) {
        if (object.segments[i].p_type == PT_DYNAMIC)
            object.dynamic = (const ElfW(Dyn) *)(object.base + object.segments[i].p_vaddr);
    }
    object.strings = dynamic_table(&object, DT_STRTAB);
    if (!object.strings)
        return object;
    object.soname = object.strings + dynamic_value(&object, DT_SONAME);
    object.symbols = dynamic_table(&object, DT_SYMTAB);
    object.versions = dynamic_table(&object, DT_VERSYM);
    object.gnu_hash = dynamic_table(&object, DT_GNU_HASH);
    object.sysv_hash = dynamic_table(&object, DT_HASH);
    object.data =
        read_relocations(&object, DT_RELA, DT_RELASZ, dynamic_value(&object, DT_RELACOUNT));
    if (dynamic_value(&object, DT_PLTREL) == DT_RELA)
        object.calls = read_relocations(&object, DT_JMPREL, DT_PLTRELSZ, 0);
    return object;
}

/* DT_GNU_HASH. Symbols from `first` on are sorted by bucket. Each has its hash in `chain`, whose
 * lowest bit marks the last symbol of a bucket. */
struct gnu_hash {
    uint32_t bucket_count, first;
    const uint32_t *buckets, *chain;
};

static struct gnu_hash read_gnu_hash(const uint32_t *header)
{
    const uint32_t *buckets = header + 4 + header[2] * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
    return (struct gnu_hash){header[0], header[1], buckets, buckets + header[0]};
}

static size_t end_of_bucket(const struct gnu_hash *table, size_t start)
{
    while (!(table->chain[start - table->first] & 1))
        start++;
    return start + 1;
}

size_t loaded_object_symbol_count(const struct loaded_object *object)
{
    if (!object->gnu_hash)
        return object->sysv_hash ? object->sysv_hash[1] : 0;
    struct gnu_hash table = read_gnu_hash(object->gnu_hash);
    size_t last_start = 0;

    for (uint32_t i = 0; i < table.bucket_count; i++)
        last_start = MAX(last_start, table.buckets[i]);
    return last_start ? end_of_bucket(&table, last_start) : table.first;
}

static const ElfW(Sym) *
    find_between(const struct loaded_object *object, const char *name, size_t start, size_t end)
{
    for (size_t i = start; i < end; i++) {
        const ElfW(Sym) *symbol = &object->symbols[i];

        if (symbol->st_shndx != SHN_UNDEF && !strcmp(object->strings + symbol->st_name, name))
            return symbol;
    }
    return NULL;
}

const ElfW(Sym) * loaded_object_find(const struct loaded_object *object, const char *name)
{
    if (!object->symbols)
        return NULL;
    if (!object->gnu_hash)
        return find_between(object, name, 0, loaded_object_symbol_count(object));
    struct gnu_hash table = read_gnu_hash(object->gnu_hash);
    uint32_t hash = 5381;

    for (const char *c = name; *c; c++)
        hash = hash * 33 + (unsigned char)*c;
    size_t start = table.bucket_count ? table.buckets[hash % table.bucket_count] : 0;

    return start ? find_between(object, name, start, end_of_bucket(&table, start)) : NULL;
}

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool loaded_object_needs(const struct loaded_object *object, const struct loaded_object *library)
{
    if (!object->strings || !library->strings)
        return false;
    for (const ElfW(Dyn) *entry = object->dynamic; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag != DT_NEEDED)
            continue;
        const char *needed = file_name(object->strings + entry->d_un.d_val);

        if (!strcmp(needed, library->soname) || !strcmp(needed, file_name(library->path)))
            return true;
    }
    return false;
}

static int protection_of(const struct loaded_object *object, const ElfW(Phdr) * segment,
                         uintptr_t page, uintptr_t page_bytes)
{
    /* The loader makes RELRO pages read-only, except for a last one that is only partly covered. */
    for (size_t i = 0; i < object->segment_count; i++) {
        const ElfW(Phdr) *relro = &object->segments[i];
        uintptr_t start = object->base + relro->p_vaddr;

        if (relro->p_type == PT_GNU_RELRO && page + page_bytes > start &&
            page + page_bytes <= start + relro->p_memsz)
            return PROT_READ;
    }
    int writable = segment->p_flags & PF_W ? PROT_WRITE : 0;
    return PROT_READ | writable | (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

void loaded_object_write(const struct loaded_object *object, const void *address, const void *value,
                         size_t size_bytes)
{
    const ElfW(Phdr) *segment = segment_at(object, (uintptr_t)address);
    uintptr_t page_bytes = getauxval(AT_PAGESZ), page = (uintptr_t)address & ~(page_bytes - 1);

    if (!segment)
        return;
    int protection = protection_of(object, segment, page, page_bytes);
    bool is_read_only = !(protection & PROT_WRITE);

    if (is_read_only && mprotect((void *)page, page_bytes, protection | PROT_WRITE) < 0)
        return;
    memcpy((void *)address, value, size_bytes);
    if (is_read_only)
        mprotect((void *)page, page_bytes, protection);
}

/* NOLINTEND(performance-no-int-to-ptr) */
