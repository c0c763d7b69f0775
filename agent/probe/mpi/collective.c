#include "agent/probe/mpi/collective.h"

#include "agent/probe/cuda/pointer_device.h"
#include "agent/probe/mpi/communicator.h"

static int64_t total_bytes(struct portions portions, int ranks)
{
    int64_t items = 0, bytes = 0;

    if (!portions.counts)
        return library_bytes((int64_t)portions.count * ranks, portions.type);
    for (int i = 0; i < ranks; i++) {
        if (portions.types)
            bytes += library_bytes(portions.counts[i], portions.types[i]);
        else
            items += portions.counts[i];
    }
    return bytes + library_bytes(items, portions.type);
}

static void describe(struct call *call, enum op op, struct communicator *group,
                     struct portions portions, int ranks, int root)
{
    struct fields *fields = &call->fields;

    fields_set(fields, FIELD_OP, op);
    if (!group)
        return;
    int64_t bytes = total_bytes(portions, ranks);

    fields_set(fields, FIELD_BYTES, bytes);
    fields_set(fields, FIELD_GROUP, (int64_t)group->id);
    fields_set(fields, FIELD_GROUP_SIZE, communicator_size(group));
    fields_set(fields, FIELD_SEQ, (int64_t)library_count(&group->collectives));
    if (root == MPI_ROOT || communicator_peer(group, root) >= 0)
        fields_set(fields, FIELD_ROOT,
                   root == MPI_ROOT ? communicator_world_rank : group->peers[root]);
    if (bytes)
        pointer_device_describe(portions.buffer, fields);
}

void collective_single(struct call *call, enum op op, struct portions data, int root, MPI_Comm comm)
{
    describe(call, op, communicator_find(comm), data, root != MPI_PROC_NULL, root);
}

void collective_rooted(struct call *call, enum op op, struct portions whole, struct portions part,
                       int root, MPI_Comm comm)
{
    struct communicator *group = communicator_find(comm);

    if (group && root == (group->inter ? MPI_ROOT : group->rank))
        describe(call, op, group, whole, group->peer_count, root);
    else
        describe(call, op, group, part, root != MPI_PROC_NULL, root);
}

static int neighbour_count(MPI_Comm comm, int rank)
{
    int topology = MPI_UNDEFINED, in = 0, out = 0, weighted;

    library.Topo_test(comm, &topology);
    if (topology == MPI_CART)
        library.Cartdim_get(comm, &out);
    else if (topology == MPI_GRAPH)
        library.Graph_neighbors_count(comm, rank, &out);
    else if (topology == MPI_DIST_GRAPH)
        library.Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    return topology == MPI_CART ? 2 * out : out;
}

void collective_whole(struct call *call, enum op op, struct portions whole, MPI_Comm comm)
{
    struct communicator *group = communicator_find(comm);
    int ranks = 0;

    if (group && (op == OP_NEIGHBOR_ALLGATHER || op == OP_NEIGHBOR_ALLTOALL))
        ranks = neighbour_count(comm, group->rank);
    else if (group)
        ranks = op == OP_REDUCE_SCATTER ? group->local_size : group->peer_count;
    describe(call, op, group, whole, ranks, NO_ROOT);
}
