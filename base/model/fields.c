#include "base/model/fields.h"

#include <string.h>

static const char *const field_keys[] = {
#define X(id, key, type) key,
    FIELD_TABLE(X)
#undef X
};

static const enum field_type field_types[] = {
#define X(id, key, type) TYPE_##type,
    FIELD_TABLE(X)
#undef X
};

static const char *const category_names[] = {
#define X(id, name) name,
    CATEGORY_TABLE(X)
#undef X
};

static const char *const op_names[] = {
#define X(id, name, family) name,
    OP_TABLE(X)
#undef X
};

static const enum op_family op_families[] = {
#define X(id, name, family) FAMILY_##family,
    OP_TABLE(X)
#undef X
};

static int find(const char *const *names, int count, const char *name)
{
    for (int i = 0; i < count; i++) {
        if (names[i][0] == name[0] && !strcmp(names[i], name))
            return i;
    }
    return -1;
}

const char *field_key(enum field field)
{
    return field_keys[field];
}

enum field_type field_type(enum field field)
{
    return field_types[field];
}

const char *category_name(enum category category)
{
    return category_names[category];
}

const char *op_name(int64_t op)
{
    return op_names[op >= 0 && op < OP_COUNT ? op : OP_NONE];
}

enum op_family op_family(int64_t op)
{
    return op_families[op >= 0 && op < OP_COUNT ? op : OP_NONE];
}

bool op_holds_all(int64_t op)
{
    return op == OP_ALLREDUCE || op == OP_ALLGATHER || op == OP_REDUCE_SCATTER ||
           op == OP_ALLTOALL || op == OP_BARRIER;
}

int category_find(const char *name)
{
    return find(category_names, CATEGORY_COUNT, name);
}

int op_find(const char *name)
{
    return find(op_names, OP_COUNT, name);
}
