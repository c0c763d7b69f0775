#include "agent/probe/nccl/proxy.h"

#include <stdlib.h>
#include <string.h>

#include "agent/probe/recorder.h"

/* Far more than a proxy ever has in flight, and 13 MiB in all. */
#define MAX_BLOCKS 65536

struct proxy_block {
    _Alignas(1 << NCCL_ALIGNMENT_BITS) char object[NCCL_MAX_OBJECT_BYTES];
    struct proxy_block *next, *next_free;
};

_Static_assert(_Alignof(struct proxy_block) <= _Alignof(max_align_t), "malloc() aligns it");

static PROBE_THREAD_LOCAL struct proxy {
    struct map tables[NCCL_TABLE_COUNT];
    struct proxy_block *blocks, *free_blocks;
    int block_count;
} proxy;

static void on_thread_exit(void *unused)
{
    (void)unused;
    for (struct proxy_block *block = proxy.blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    for (size_t i = 0; i < NCCL_TABLE_COUNT; i++)
        map_free(&proxy.tables[i]);
    proxy = (struct proxy){0};
}

DEFINE_WATCH_THREAD(on_thread_exit, NULL)

static struct proxy_block *add_block(void)
{
    struct proxy_block *block = proxy.block_count < MAX_BLOCKS ? malloc(sizeof(*block)) : NULL;

    if (!block) {
        recorder_count_lost(1);
        return NULL;
    }
    if (!proxy.block_count++) {
        watch_thread();
    }
    block->next = proxy.blocks;
    proxy.blocks = block;
    return block;
}

void *nccl_proxy_allocate(void)
{
    struct proxy_block *block = proxy.free_blocks;

    if (block)
        proxy.free_blocks = block->next_free;
    else
        block = add_block();
    return block ? memset(block->object, 0, sizeof(block->object)) : NULL;
}

void nccl_proxy_free(void *object)
{
    struct proxy_block *block = object;

    block->next_free = proxy.free_blocks;
    proxy.free_blocks = block;
}

void *nccl_proxy_find_or_add(enum nccl_table table, uint64_t key)
{
    void *object = map_pointer(&proxy.tables[table], key);

    if (object || !(object = nccl_proxy_allocate()))
        return object;
    struct map_slot *slot = map_insert(&proxy.tables[table], key);

    if (!slot) {
        nccl_proxy_free(object);
        recorder_count_lost(1);
        return NULL;
    }
    slot->pointer = object;
    return object;
}

void nccl_proxy_remove(enum nccl_table table, uint64_t key, void *object)
{
    map_delete(&proxy.tables[table], key);
    nccl_proxy_free(object);
}
