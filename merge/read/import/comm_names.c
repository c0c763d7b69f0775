/* Parses the names and types that other tools give to communication, and makes the ids of
 * groups. */
#include <ctype.h>

#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/import/comm_ops.h"

#define MAX_BYTES (INT64_C(1) << 50)

uint64_t comm_world(enum library library)
{
    return hash_pair(library, 0) | GROUP_WORLD_MASK;
}

uint64_t comm_group(enum library library, uint64_t key)
{
    return (hash_pair(library + LIBRARY_COUNT, key) & ~UINT64_C(1)) | 2;
}

enum op comm_op_in(const char *name)
{
    /* The first word found in the name wins, so a word comes before any that it contains. */
    static const struct {
        const char *word;
        enum op op;
    } words[] = {
        {"neighborallgather", OP_NEIGHBOR_ALLGATHER},
        {"neighboralltoall", OP_NEIGHBOR_ALLTOALL},
        {"barrier", OP_BARRIER},
        {"allreduce", OP_ALLREDUCE},
        {"crossdevicereduce", OP_ALLREDUCE},
        {"allgather", OP_ALLGATHER},
        {"reducescatter", OP_REDUCE_SCATTER},
        {"alltoall", OP_ALLTOALL},
        {"sendrecv", OP_ALLTOALL},
        {"broadcast", OP_BROADCAST},
        {"bcast", OP_BROADCAST},
        {"reduce", OP_REDUCE},
        {"gather", OP_GATHER},
        {"scatter", OP_SCATTER},
        {"exscan", OP_EXSCAN},
        {"scan", OP_SCAN},
        {"send", OP_SEND},
        {"recv", OP_RECV},
    };
    char letters[128];
    size_t size = 0;

    for (; *name && *name != '(' && *name != ',' && size + 1 < sizeof(letters); name++) {
        if (*name != '_')
            letters[size++] = (char)tolower((unsigned char)*name);
    }
    letters[size] = '\0';
    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strstr(letters, words[i].word))
            return words[i].op;
    }
    return OP_NONE;
}

void comm_attrs_from_name(struct comm_attrs *attrs, struct trace *trace, uint32_t name)
{
    struct comm_kernel known = trace_comm_kernel(trace, name);

    attrs->series = known.series;
    attrs->function = known.function;
    attrs->pairs_by_ends = known.op == OP_COLLECTIVE;
    attrs->op = known.op ? known.op : comm_op_in(trace_name(trace, name));
    if (attrs->op == OP_ALLTOALL && attrs->is_batch)
        attrs->op = OP_SEND;
    else if (op_family(attrs->op) != FAMILY_COLLECTIVE)
        attrs->op = OP_COLLECTIVE;
}

bool comm_parse_range(struct comm_attrs *attrs, const char *name)
{
    attrs->op = comm_op_in(name);
    attrs->is_batch = !attrs->op && strstr(name, "coalesced");
    int64_t self = text_number_after(name, " ");
    int64_t peer = text_number_after(name, attrs->op == OP_SEND ? "->" : "<-");

    if (op_family(attrs->op) == FAMILY_MESSAGE && self >= 0 && peer >= 0 &&
        MAX(self, peer) < JOB_MAX_RANKS) {
        attrs->self = (int32_t)self;
        attrs->peer = (int32_t)peer;
    }
    return attrs->op || attrs->is_batch;
}

int comm_type_bytes(const char *type)
{
    /* The first word found in the type wins. */
    static const struct {
        const char *word;
        int bytes;
    } words[] = {
        {"complexdouble", 16},
        {"complex<double", 16},
        {"complex128", 16},
        {"complexhalf", 4},
        {"complex", 8},
        {"float8", 1},
        {"float4", 1},
        {"16", 2},
        {"32", 4},
        {"64", 8},
        {"8", 1},
        {"half", 2},
        {"short", 2},
        {"double", 8},
        {"long", 8},
        {"float", 4},
        {"char", 1},
        {"byte", 1},
        {"bool", 1},
        {"int", 4},
    };

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strcasestr(type, words[i].word))
            return words[i].bytes;
    }
    return 0;
}

int64_t comm_shape_bytes(const char *text, size_t size, int64_t factor)
{
    int64_t product = factor > 0 ? factor : -1;

    for (const char *at = text; at < text + size && product > 0;) {
        if (!isdigit((unsigned char)*at)) {
            at++;
            continue;
        }
        int64_t number = text_take_number(&at);

        if (number < 0 || __builtin_mul_overflow(product, number, &product) || product >= MAX_BYTES)
            return -1;
    }
    return product;
}
