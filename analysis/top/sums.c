#include "analysis/top/sums.h"

#include <stdlib.h>

void top_table_free(struct top_table *table)
{
    string_table_free(&table->names);
    free(table->rows.items);
    map_free(&table->row_by_key);
    rank_sums_free(&table->ns_by_row);
}

static uint32_t add_row(struct top_table *table, struct top_row row)
{
    if (!ARRAY_RESERVE(table->rows, 2))
        return 0;
    if (!table->rows.count)
        table->rows.items[table->rows.count++] = (struct top_row){0};
    row.depth = table->rows.items[row.parent].depth + 1;
    table->rows.items[table->rows.count] = row;
    return (uint32_t)table->rows.count++;
}

uint32_t top_table_row(struct top_table *table, uint32_t parent, uint32_t name, uint32_t category)
{
    struct map_slot *slot =
        map_insert(&table->row_by_key, (uint64_t)(table->is_tree ? parent : category) << 32 | name);

    if (slot && !slot->number)
        slot->number = add_row(table, (struct top_row){.name = name,
                                                       .category = category,
                                                       .parent = table->is_tree ? parent : 0});
    if (!slot || !slot->number) {
        table->failed = true;
        return 0;
    }
    struct top_row *row = &table->rows.items[slot->number];

    /* If a row has several categories, keep the alphabetically first, so that the order of the
     * events does not matter. */
    if (category && category != row->category &&
        (!row->category || strcmp(string_table_get(&table->names, category),
                                  string_table_get(&table->names, row->category)) < 0))
        row->category = category;
    return (uint32_t)slot->number;
}

void top_table_add(struct top_table *table, uint32_t row, uint32_t rank,
                   const struct top_call *call)
{
    if (!row)
        return;
    struct top_sums *sums = &table->rows.items[row].sums;

    if (!call->is_only_gpu)
        sums->min_ns = sums->calls++ ? MIN(sums->min_ns, call->ns) : call->ns;
    sums->max_ns = MAX(sums->max_ns, call->ns);
    top_add_up(&sums->all_calls_ns, call->ns);
    top_add_up(&sums->self_ns, call->self_ns);
    top_add_up(&sums->self_gpu_ns, call->self_gpu_ns);
    if (table->rows.items[row].open)
        return;
    top_add_up(&sums->total_ns, call->ns);
    top_add_up(&sums->gpu_ns, call->gpu_ns);
    top_add_up(&sums->bytes, call->bytes);
    sums->flops += call->flops;
    if (!call->is_only_gpu)
        table->failed |= !rank_sums_add(&table->ns_by_row, table->ranks, rank, row, call->ns);
}

/* Ranks come in rising order, so the lowest wins a tie. */
static void count_rank(struct top_sums *sums, size_t rank, int64_t ns)
{
    if (!sums->ranks || ns > sums->rank_max_ns) {
        sums->rank_max_ns = ns;
        sums->slowest_rank = (int64_t)rank;
    }
    sums->rank_min_ns = sums->ranks++ ? MIN(sums->rank_min_ns, ns) : ns;
}

void top_table_finish(struct top_table *table)
{
    for (size_t rank = 0; rank < rank_sums_end(&table->ns_by_row); rank++) {
        MAP_EACH (slot, rank_sums_keys(&table->ns_by_row, rank)) {
            int64_t ns = rank_sums_get(&table->ns_by_row, rank, slot->key);

            if (ns >= 0)
                count_rank(&table->rows.items[slot->key].sums, rank, ns);
        }
    }
    rank_sums_free(&table->ns_by_row);
}

void top_table_restart(struct top_table *table)
{
    for (size_t i = 0; i < table->rows.count; i++) {
        struct top_row *row = &table->rows.items[i];

        row->against_calls = row->sums.calls;
        row->against_ns = row->sums.total_ns;
        row->sums = (struct top_sums){0};
    }
    rank_sums_free(&table->ns_by_row);
    table->has_against = true;
}
