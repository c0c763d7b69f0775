#include "analysis/utilization/products.h"

#include <stdlib.h>

#include "analysis/report/slices.h"
#include "analysis/utilization/kernel_names.h"

#define OPERATORS_PERCENT 1
#define SORTER_PERCENT 2

/* PyTorch nests four at most. */
#define MAX_DEPTH 16

#define MAX_CONVOLUTIONS 65536

/* Three of these can be added. */
#define MAX_FLOPS (INT64_C(1) << 61)

struct product_operator {
    int64_t start_ns, end_ns;
    int64_t flops, elements;
    uint64_t convolution; /* see flops_convolution_key() */
    uint32_t track;
    uint16_t precision;
    bool is_partial;
};

/* The record of a launch in the sorter. Its key has the call's thread and start. */
struct product_launch {
    int64_t start_ns, duration_ns; /* of the kernel */
    uint32_t kernel;
    bool is_product;
};

/* An open operator, and what it has gathered from the operators and launches inside it. */
struct product_frame {
    struct product_operator own;
    int64_t inner_flops;
    struct product_launch longest;
    int64_t named_ns; /* in kernels that are named as products */
};

struct products {
    struct slices slices;
    struct spill_buffer *operators; /* their threads are known only after all events */
    struct sorter *sorter;
    struct id_cache rules;   /* by name: its flops_rule_for(), plus one */
    struct map convolutions; /* by key: the forward FLOPs that a backward pass has shown */
    bool has_flops;

    struct product_frame frames[MAX_DEPTH];
    size_t depth;
    product_visitor *visit;
    void *context;
};

struct products *products_create(struct trace *trace, const struct sort_budget *budget)
{
    struct products *products = calloc(1, sizeof(*products));

    if (!products)
        return NULL;
    products->slices.trace = trace;
    products->operators = spill_buffer_create(budget, OPERATORS_PERCENT);
    products->sorter = sorter_create(budget, SORTER_PERCENT);
    if (products->operators && products->sorter)
        return products;
    products_destroy(products);
    return NULL;
}

void products_destroy(struct products *products)
{
    if (!products)
        return;
    slices_free(&products->slices);
    spill_buffer_destroy(products->operators);
    sorter_destroy(products->sorter);
    id_cache_free(&products->rules);
    map_free(&products->convolutions);
    free(products);
}

static int rule_of(struct products *products, uint32_t name)
{
    uint32_t *number = id_cache_at(&products->rules, name);

    products->slices.trace->failed |= !number;
    if (number && !*number)
        *number = 1 + (uint32_t)flops_rule_for(trace_name(products->slices.trace, name));
    return number ? (int)*number - 1 : 0;
}

static enum precision precision_of(const struct json_value *args)
{
    const struct json_value *types = json_member(args, "Input type");
    char text[32];

    /* The first input may be a bias, but the second always takes part in the product. */
    const struct json_value *type = json_first(types) ? json_after(types, json_first(types)) : NULL;

    if (!json_is(type, JSON_STRING) || type->size >= sizeof(text))
        return PRECISION_UNKNOWN;
    *(char *)mempcpy(text, type->text, type->size) = '\0';
    return tensor_type_precision(text);
}

/* Many traces lack a convolution's stride, but its backward pass has the shape of its output. */
static void learn_convolution(struct products *products, uint64_t key, int64_t forward_flops)
{
    if (forward_flops <= 0 || products->convolutions.count >= MAX_CONVOLUTIONS)
        return;
    struct map_slot *slot = map_insert(&products->convolutions, key);

    products->slices.trace->failed |= !slot;
    if (slot && slot->number && slot->number != (uint64_t)forward_flops)
        slot->number = (uint64_t)FLOPS_UNKNOWN;
    else if (slot)
        slot->number = (uint64_t)forward_flops;
}

void products_add_slice(struct products *products, const struct event *event)
{
    int rule = rule_of(products, event->name);

    if (!rule && !slices_args_mention(&products->slices, event, FLOPS_RECORDED))
        return;
    const struct json_value *args = slices_args(&products->slices, event);
    struct product_operator own = {event->start_ns, event->end_ns, flops_recorded(args),
                                   .track = event->track, .precision = precision_of(args)};

    if (rule && !own.flops) {
        own.flops = flops_derive(rule, args);
        own.is_partial = flops_rule_is_partial(rule);
    }
    if (!own.flops)
        return;
    if (rule) {
        int64_t forward_flops = 0;

        own.elements = flops_elements(rule, args);
        own.convolution = flops_convolution_key(rule, args, &forward_flops);
        learn_convolution(products, own.convolution, forward_flops);
    }
    products->has_flops |= own.flops > 0;
    spill_buffer_add(products->operators, &own, sizeof(own));
}

bool products_exist(const struct products *products)
{
    return spill_buffer_size(products->operators) > 0;
}

/* An outer operator comes before what starts with it, and a launch after all of those. */
static struct sort_key key_of(const struct products *products, uint32_t track, int64_t start_ns,
                              int64_t end_ns)
{
    return (struct sort_key){
        {slices_thread_of(products->slices.trace, track), (uint64_t)start_ns, ~(uint64_t)end_ns}};
}

int products_add_launch(struct products *products, const struct event *call,
                        const struct event *kernel, bool is_product, struct error *err)
{
    struct product_launch launch = {kernel->start_ns, kernel->end_ns - kernel->start_ns,
                                    kernel->name, is_product};

    if (!products->has_flops)
        return 0;
    return sorter_add(products->sorter, key_of(products, call->track, call->start_ns, 0), &launch,
                      sizeof(launch), err);
}

static void add_kernels(struct product_frame *frame, const struct product_launch *longest,
                        int64_t named_ns)
{
    const struct product_launch *best = &frame->longest;
    bool is_better = longest->duration_ns > best->duration_ns;

    /* A cast or a transpose can take longer than the product that it prepares. */
    if (longest->is_product != best->is_product)
        is_better = longest->is_product;
    if (longest->kernel && (is_better || !best->kernel))
        frame->longest = *longest;
    frame->named_ns += named_ns;
}

static void emit(const struct products *products, const struct product_frame *frame, int64_t flops)
{
    const struct product_launch *longest = &frame->longest;
    const struct product product = {
        .rank = products->slices.trace->tracks.items[frame->own.track].rank,
        .start_ns = longest->kernel ? longest->start_ns : frame->own.start_ns,
        .flops = flops,
        .elements = frame->own.elements,
        .precision = frame->own.precision,
        .kernel = longest->kernel,
        .kernel_ns = longest->is_product ? frame->named_ns : longest->duration_ns,
    };

    products->visit(products->context, &product);
}

/* Reports what the innermost frame does beyond the operators inside it, and pops it. */
static void close_frame(struct products *products)
{
    const struct product_frame *frame = &products->frames[--products->depth];
    struct product_frame *outer = products->depth ? &products->frames[products->depth - 1] : NULL;
    int64_t flops = frame->own.flops - (frame->own.is_partial ? 0 : frame->inner_flops);

    if (flops > 0)
        emit(products, frame, flops);
    else if (outer)
        add_kernels(outer, &frame->longest, frame->named_ns);
    else if (!frame->inner_flops)
        emit(products, frame, FLOPS_UNKNOWN);
    if (outer)
        outer->inner_flops =
            MIN(outer->inner_flops + frame->inner_flops + MAX(flops, 0), MAX_FLOPS);
}

static int sort_operators(struct products *products, struct error *err)
{
    struct product_operator own;
    int rc = 0;

    for (int64_t at = 0; rc == 0 && at < spill_buffer_size(products->operators);
         at += sizeof(own)) {
        const void *kept = spill_buffer_get(products->operators, at, sizeof(own));

        if (!kept)
            break;
        memcpy(&own, kept, sizeof(own));
        const struct map_slot *learned = map_find(&products->convolutions, own.convolution);

        if (own.flops == FLOPS_UNKNOWN && learned)
            own.flops = (int64_t)learned->number;
        own.flops = MIN(own.flops, MAX_FLOPS);
        rc = sorter_add(products->sorter, key_of(products, own.track, own.start_ns, own.end_ns),
                        &own, sizeof(own), err);
    }
    if (rc == 0)
        rc = spill_buffer_check(products->operators, err);
    return rc < 0 ? rc : sorter_rewind(products->sorter, err);
}

/* Whether the innermost frame contains what lies from start_ns to end_ns. */
static bool contains(const struct products *products, int64_t start_ns, int64_t end_ns)
{
    const struct product_operator *own = &products->frames[products->depth - 1].own;

    return end_ns <= own->end_ns && (start_ns < own->end_ns || start_ns == own->start_ns);
}

int products_visit(struct products *products, product_visitor *visit, void *context,
                   struct error *err)
{
    struct sorted_record record;
    uint64_t thread = 0;
    int rc = sort_operators(products, err);

    products->visit = visit;
    products->context = context;
    while (rc >= 0 && (rc = sorter_next(products->sorter, &record, err)) > 0) {
        const uint64_t *key = record.key.part;
        const struct product_launch *launch = record.data;

        while (products->depth &&
               (key[0] != thread || !contains(products, (int64_t)key[1], (int64_t)~key[2])))
            close_frame(products);
        thread = key[0];
        if (record.size_bytes == sizeof(struct product_operator) && products->depth < MAX_DEPTH)
            products->frames[products->depth++] =
                (struct product_frame){.own = *(const struct product_operator *)record.data};
        else if (record.size_bytes == sizeof(*launch) && products->depth)
            add_kernels(&products->frames[products->depth - 1], launch,
                        launch->is_product ? launch->duration_ns : 0);
    }
    while (products->depth)
        close_frame(products);
    return rc;
}
