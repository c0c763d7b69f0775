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

bool field_is_stored_as_name(enum field field)
{
    return field_types[field] == TYPE_NAME || field == FIELD_ARGS;
}

uint64_t fields_next_extended(const struct fields *fields, uint64_t field)
{
    field = field < FIELD_FIRST_EXTENDED ? FIELD_FIRST_EXTENDED : field + 1;
    while (field < FIELD_COUNT && !fields_has(fields, field))
        field++;
    return field;
}

void fields_set_extended(struct fields *fields, enum field field, int64_t value)
{
    if (field < FIELD_FIRST_EXTENDED || field >= FIELD_COUNT)
        return;
    if (!mask_has_extended(fields->present))
        memset(fields->extended, 0, sizeof(fields->extended));
    fields_set(fields, FIELD_EXTENDED, 0);
    fields->extended[field / 64 - 1] |= FIELD_BIT(field % 64);
    fields->value[field] = value;
}

int64_t *fields_pack_extended(const struct fields *fields, int64_t *values)
{
    int64_t *count = values++;

    *count = 0;
    FIELDS_EACH_EXTENDED (field, fields) {
        *values++ = (int64_t)field;
        *values++ = fields->value[field];
        ++*count;
    }
    return values;
}

const int64_t *fields_unpack_extended(struct fields *fields, size_t count, const int64_t *pairs)
{
    for (size_t i = 0; i < count; i++, pairs += 2)
        fields_set_extended(fields, (uint32_t)pairs[0], pairs[1]);
    return pairs;
}

size_t fields_packed_words(const struct fields *fields)
{
    size_t words = (size_t)__builtin_popcountll(fields->present);

    FIELDS_EACH_EXTENDED (field, fields)
        words += 2;
    return words;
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
