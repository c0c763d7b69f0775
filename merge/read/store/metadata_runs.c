/* Refuses inputs that hold more than one run. Runs may have the same job name, so they are also
 * told apart by their stores: two stores that each started the same rank are two runs, unless a
 * node agent sent to both, as it does when its collector is moved. */
#include "merge/read/store/metadata.h"

void metadata_note_store(struct metadata *meta, const Ct__Batch *batch, const char *segment)
{
    struct meta_stream *stream = map_pointer(&meta->streams, batch->stream);

    if (segment != meta->segment) {
        meta->segment = segment;
        meta->folder = string_table_add_string(&meta->folders, path_directory(segment).text);
    }
    /* A spool has no batch of a collector, and a store begins with one. */
    if (batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR)
        meta->store = meta->folder;
    if (!stream || meta->store != meta->folder)
        return;
    meta->stores_overlap |= stream->store && stream->store != meta->store;
    stream->store = meta->store;
}

static int check_stores(const struct metadata *meta, struct error *err)
{
    struct map stores = {0}; /* by attempt and rank */
    int rc = 0;

    MAP_EACH (slot, &meta->launches) {
        const struct meta_launch *launch = slot->pointer;
        uint64_t key = (uint64_t)launch->info.attempt << 32 | launch->info.rank;
        uint64_t store = launch->stream->store, other = map_get(&stores, key);

        if (rc < 0 || !store)
            continue;
        if (other && other != store)
            rc = error_set(err, -EINVAL, "%s and %s hold two runs of the job %s; name one of them",
                           string_table_get(&meta->folders, MIN(store, other)),
                           string_table_get(&meta->folders, MAX(store, other)),
                           string_table_get(&meta->jobs, 1));
        else if (!map_set(&stores, key, store))
            rc = error_no_memory(err);
    }
    map_free(&stores);
    return rc;
}

int metadata_check_one_run(const struct metadata *meta, struct error *err)
{
    const struct string_table *jobs = &meta->jobs;

    if (jobs->offsets.count > 1)
        return error_set(err, -EINVAL,
                         "the inputs hold %zu jobs (%s, %s%s); name the store and spools of one",
                         jobs->offsets.count, string_table_get(jobs, 1), string_table_get(jobs, 2),
                         jobs->offsets.count > 2 ? ", ..." : "");
    /* Shards name each other's stores, which metadata_join_shards() checks. */
    return meta->shards.count || meta->stores_overlap ? 0 : check_stores(meta, err);
}
