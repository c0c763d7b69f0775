#include "analysis/top/flops.h"

#include <math.h>

#include "base/hash.h"
#include "base/text.h"

#define MAX_DIMS 8
#define MAX_TENSORS 5 /* the first inputs of an operation; the later ones are small */
#define IMAGE_CHANNELS 3
#define MAX_FLOPS 0x1p62

struct tensor_dims {
    int count; /* 0 if they are absent or damaged */
    double size[MAX_DIMS];
};

/* How to count one operation. `at` holds positions of its inputs, whose meaning each formula
 * describes. A formula returns NAN if something that it needs is missing. */
struct flops_rule {
    const char *name;
    double (*formula)(const struct json_value *args, const int *at);
    int at[5];
    bool is_partial;
};

static const struct json_value *input(const struct json_value *args, const char *key, int at)
{
    const struct json_value *list = json_member(args, key);

    JSON_EACH (item, list) {
        if (!at--)
            return item;
    }
    return NULL;
}

static struct tensor_dims shape(const struct json_value *args, int at)
{
    const struct json_value *list = input(args, "Input Dims", at);
    struct tensor_dims dims = {0};

    list = list ? list : input(args, "Input dims", at);
    JSON_EACH (item, list) {
        int64_t size = json_number_or(item, -1);

        if (size < 0 || dims.count == MAX_DIMS)
            return (struct tensor_dims){0};
        dims.size[dims.count++] = (double)size;
    }
    return dims;
}

/* Parses an input's recorded value, such as "[2, 2]" or "[True, False]". A single number applies to
 * all dimensions. */
static struct tensor_dims setting(const struct json_value *args, int at)
{
    const struct json_value *value = input(args, "Concrete Inputs", at);
    struct tensor_dims dims = {0};

    if (!json_is(value, JSON_STRING))
        return dims;
    for (const char *text = value->text; text < value->text + value->size;) {
        bool is_flag = *text == 'T' || *text == 'F';
        int64_t number = is_flag ? *text == 'T' : text_take_number(&text);

        text += is_flag || number < 0;
        if (number >= 0 && dims.count < MAX_DIMS)
            dims.size[dims.count++] = (double)number;
    }
    for (int i = 1; dims.count == 1 && i < MAX_DIMS; i++)
        dims.size[i] = dims.size[0];
    return dims;
}

static double product(const struct tensor_dims *dims, int from, int to)
{
    double result = dims->count ? 1 : NAN;

    for (int i = from; i < to; i++)
        result *= dims->size[i];
    return result;
}

static double elements(const struct tensor_dims *dims)
{
    return product(dims, 0, dims->count);
}

/* at[0] is the left factor, and the right one follows it. Leading dimensions are broadcast. */
static double matrix_product(const struct json_value *args, const int *at)
{
    struct tensor_dims a = shape(args, at[0]), b = shape(args, at[0] + 1);
    double result = 2 * product(&a, MAX(a.count - 2, 0), a.count);

    if (!b.count)
        return NAN;
    for (int i = 3; i <= MAX(a.count, b.count); i++) {
        double left = i <= a.count ? a.size[a.count - i] : 1;
        result *= left == 1 && i <= b.count ? b.size[b.count - i] : left;
    }
    return result * (b.count > 1 ? b.size[b.count - 1] : 1);
}

/* at[0] is the input, and the weight follows it. */
static double linear(const struct json_value *args, const int *at)
{
    struct tensor_dims in = shape(args, at[0]), weight = shape(args, at[0] + 1);

    return 2 * elements(&in) * product(&weight, 0, weight.count - 1);
}

/* A convolution in which each element of the tensor at[0] meets one filter of the weight at[1]. The
 * tensor's channels are the weight's first dimension. */
static double filtered(const struct json_value *args, const int *at)
{
    struct tensor_dims tensor = shape(args, at[0]), weight = shape(args, at[1]);

    return 2 * elements(&tensor) * product(&weight, 1, weight.count);
}

/* `at` has the stride, padding and dilation, and then the flag for a transposed convolution, or
 * 0. */
static double convolution(const struct json_value *args, const int *at)
{
    struct tensor_dims in = shape(args, 0), weight = shape(args, 1), stride = setting(args, at[0]);
    struct tensor_dims padding = setting(args, at[1]), dilation = setting(args, at[2]);
    int axes = weight.count - 2, first = in.count - axes;

    if (at[3] && setting(args, at[3]).size[0] != 0)
        return filtered(args, (const int[]){0, 1});
    if (axes < 1 || first < 1 || !stride.count || !padding.count || !dilation.count)
        return NAN;
    double result = 2 * elements(&weight) * product(&in, 0, first - 1);

    for (int i = 0; i < axes; i++) {
        double reach = dilation.size[i] * (weight.size[2 + i] - 1) + 1;

        if (stride.size[i] < 1)
            return NAN;
        result *= floor((in.size[first + i] + 2 * padding.size[i] - reach) / stride.size[i]) + 1;
    }
    return result;
}

/* The FLOPs of one gradient, which are also those of the forward pass. `flag` is the position of
 * the flag for a transposed convolution. Where that is not recorded, the shapes tell: the weight's
 * first dimension is the channels of the output, or if it is transposed, of the smaller input. */
static double one_gradient(const struct json_value *args, int flag)
{
    struct tensor_dims out = shape(args, 0), in = shape(args, 1), weight = shape(args, 2);
    struct tensor_dims recorded = setting(args, flag);
    bool is_transposed = in.size[1] == weight.size[0] &&
                         (out.size[1] != weight.size[0] || elements(&out) >= 2 * elements(&in));

    if (recorded.count)
        is_transposed = recorded.size[0] != 0;
    return filtered(args, (const int[]){is_transposed, 2});
}

/* at[0] is the flag for a transposed convolution, and at[1] the mask of the wanted gradients.
 * Without the mask, an input with the few channels of an image is taken to need no gradient. */
static double convolution_backward(const struct json_value *args, const int *at)
{
    struct tensor_dims mask = setting(args, at[1]);
    double gradients = shape(args, 1).size[1] <= IMAGE_CHANNELS ? 1 : 2;

    if (mask.count)
        gradients = mask.size[0] + mask.size[1];
    return one_gradient(args, at[0]) * gradients;
}

/* at[0] is the query, and the key and value follow it. at[1] and at[2] count the matrix products of
 * the key's and of the value's size. */
static double attention(const struct json_value *args, const int *at)
{
    struct tensor_dims query = shape(args, at[0]), key = shape(args, at[0] + 1);
    struct tensor_dims value = shape(args, at[0] + 2);

    if (key.count < 2 || value.count < 2)
        return NAN;
    return 2 * product(&query, 0, query.count - 1) * key.size[key.count - 2] *
           (at[1] * key.size[key.count - 1] + at[2] * value.size[value.count - 1]);
}

static const struct flops_rule rules[] = {
    {"mm", matrix_product, {0}, false},
    {"bmm", matrix_product, {0}, false},
    {"mv", matrix_product, {0}, false},
    {"dot", matrix_product, {0}, false},
    {"matmul", matrix_product, {0}, false},
    {"_scaled_mm", matrix_product, {0}, false},
    {"addmm", matrix_product, {1}, false},
    {"addmm_", matrix_product, {1}, false},
    {"_addmm_activation", matrix_product, {1}, false},
    {"addmv", matrix_product, {1}, false},
    {"addbmm", matrix_product, {1}, false},
    {"baddbmm", matrix_product, {1}, false},
    {"linear", linear, {0}, false},
    {"conv1d", convolution, {3, 4, 5}, false},
    {"conv2d", convolution, {3, 4, 5}, false},
    {"conv3d", convolution, {3, 4, 5}, false},
    {"convolution", convolution, {3, 4, 5, 6}, false},
    {"_convolution", convolution, {3, 4, 5, 6}, false},
    {"cudnn_convolution", convolution, {3, 2, 4}, false},
    {"miopen_convolution", convolution, {4, 3, 5}, false},
    {"convolution_backward", convolution_backward, {7, 10}, false},
    /* This counts the weight's gradient, whose own operation does not record the weight's shape. */
    {"cudnn_convolution_backward", filtered, {1, 2}, true},
    {"cudnn_convolution_backward_input", filtered, {1, 2}, false},
    {"scaled_dot_product_attention", attention, {0, 1, 1}, false},
    {"_scaled_dot_product_flash_attention", attention, {0, 1, 1}, false},
    {"_scaled_dot_product_flash_attention_for_cpu", attention, {0, 1, 1}, false},
    {"_scaled_dot_product_efficient_attention", attention, {0, 1, 1}, false},
    {"_scaled_dot_product_cudnn_attention", attention, {0, 1, 1}, false},
    {"_scaled_dot_product_flash_attention_backward", attention, {1, 3, 2}, false},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", attention, {1, 3, 2}, false},
    {"_scaled_dot_product_efficient_attention_backward", attention, {1, 3, 2}, false},
    {"_scaled_dot_product_cudnn_attention_backward", attention, {1, 3, 2}, false},
};

int flops_rule_for(const char *name)
{
    name = text_after(name, "aten::");
    for (size_t i = 0; name && i < ARRAY_LEN(rules); i++) {
        if (!strcmp(name, rules[i].name))
            return (int)i + 1;
    }
    return 0;
}

bool flops_rule_is_partial(int rule)
{
    return rule && rules[rule - 1].is_partial;
}

int64_t flops_derive(int rule, const struct json_value *args)
{
    double flops = rules[rule - 1].formula(args, rules[rule - 1].at);

    return flops >= 0 && flops < MAX_FLOPS ? (int64_t)flops : FLOPS_UNKNOWN;
}

/* The elements of a product's result: its FLOPs over those of one element. A gradient, or the
 * result of attention, has the shape of an input. */
static double result_elements(const struct flops_rule *rule, const struct json_value *args)
{
    struct tensor_dims first = shape(args, rule->formula == convolution ? 1 : rule->at[0]);

    if (rule->formula == convolution)
        return convolution(args, rule->at) / (2 * product(&first, 1, first.count));
    if (rule->formula == matrix_product || rule->formula == linear)
        return rule->formula(args, rule->at) / (2 * first.size[MAX(first.count - 1, 0)]);
    first = shape(args, rule->formula == attention ? rule->at[0] : 1);
    return elements(&first);
}

int64_t flops_elements(int rule, const struct json_value *args)
{
    double total = fmax(result_elements(&rules[rule - 1], args), 0);

    for (int at = 0; at < MAX_TENSORS; at++) {
        struct tensor_dims dims = shape(args, at);

        total += dims.count ? elements(&dims) : 0;
    }
    return total < MAX_FLOPS ? (int64_t)total : 0;
}

static uint64_t hash_shapes(const struct json_value *args, int input_at, int weight_at)
{
    const struct tensor_dims both[] = {shape(args, input_at), shape(args, weight_at)};

    return hash_pair(hash_bytes(both[0].size, sizeof(both[0].size)),
                     hash_bytes(both[1].size, sizeof(both[1].size)));
}

uint64_t flops_convolution_key(int rule, const struct json_value *args, int64_t *forward_flops)
{
    const struct flops_rule *own = &rules[rule - 1];

    if (own->formula == convolution)
        return hash_shapes(args, 0, 1);
    if (own->formula != convolution_backward && !own->is_partial)
        return 0;
    double flops = own->is_partial ? filtered(args, own->at) : one_gradient(args, own->at[0]);

    if (flops >= 0 && flops < MAX_FLOPS)
        *forward_flops = (int64_t)flops;
    return hash_shapes(args, own->is_partial ? 0 : 1, 2);
}

int64_t flops_recorded(const struct json_value *args)
{
    int64_t flops = json_number_or(json_member(args, "flops"),
                                   json_number_or(json_member(args, "model_flops"), 0));
    return MAX(flops, 0);
}
