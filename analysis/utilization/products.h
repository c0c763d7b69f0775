/* Finds the products of a trace: its matrix products, convolutions and attention, each with its
 * FLOPs and the kernels that it launched. Operators nest, as aten::linear calls aten::addmm, so the
 * work goes to the innermost one whose FLOPs are known. Not thread-safe. */
#ifndef ANALYSIS_UTILIZATION_PRODUCTS_H
#define ANALYSIS_UTILIZATION_PRODUCTS_H

#include "analysis/top/flops.h"
#include "analysis/utilization/gpu_peaks.h"
#include "merge/match/match.h"

struct product {
    uint32_t rank;
    int64_t start_ns;         /* of its main kernel, or else of the operator */
    int64_t flops;            /* or FLOPS_UNKNOWN */
    int64_t elements;         /* that it has to read and write, or 0 if unknown */
    enum precision precision; /* of its inputs */
    uint32_t kernel;          /* the name of its longest kernel, or 0 */
    int64_t kernel_ns;        /* of that kernel, and of any others that are named as products */
};

struct products;

/* Borrows the trace and the budget. Returns NULL when out of memory. */
struct products *products_create(struct trace *trace, const struct sort_budget *budget);
void products_destroy(struct products *products);

/* Takes any slice of the host. A failure shows in products_visit(). */
void products_add_slice(struct products *products, const struct event *event);

/* Whether any operator was a product, even one without shapes. */
bool products_exist(const struct products *products);

/* Takes a kernel and the call that launched it, after all slices. `is_product` is what the kernel's
 * name says. */
int products_add_launch(struct products *products, const struct event *call,
                        const struct event *kernel, bool is_product, struct error *err);

typedef void product_visitor(void *context, const struct product *product);

/* Calls `visit` for each product, by thread and time. Call it once. */
int products_visit(struct products *products, product_visitor *visit, void *context,
                   struct error *err);

#endif
