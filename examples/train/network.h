/* The network's arithmetic: one tanh layer, a linear output and a squared error.
 *
 * Each kernel is a function that computes one element of its output and writes nothing else. The
 * CPU calls it in a loop and the GPU from a thread per element, so the two share all the maths. */
#ifndef EXAMPLES_TRAIN_NETWORK_H
#define EXAMPLES_TRAIN_NETWORK_H

#include <math.h>

#ifdef __CUDACC__
#define ELEMENT static __device__ inline
#else
#define ELEMENT static inline
#endif

enum {
    /* A row of the table is its features, then its label. */
    FEATURES = 127,
    ROW_FLOATS = FEATURES + 1,
    BATCH_ROWS = 64,
    UNITS = 32,

    /* Where each group starts among the parameters, and in the gradient. */
    HIDDEN_WEIGHTS = 0,
    HIDDEN_BIASES = HIDDEN_WEIGHTS + UNITS * FEATURES,
    OUTPUT_WEIGHTS = HIDDEN_BIASES + UNITS,
    OUTPUT_BIAS = OUTPUT_WEIGHTS + UNITS,
    PARAMETERS = OUTPUT_BIAS + 1,

    /* The loss follows the gradient, so that one all-reduce sums both. */
    LOSS = PARAMETERS,
    GRADIENT_FLOATS = PARAMETERS + 1,
};

/* What the kernels work on, in the device's memory. */
struct network {
    float parameters[PARAMETERS];
    float batch[BATCH_ROWS][ROW_FLOATS];
    float activations[BATCH_ROWS][UNITS];
    float errors[BATCH_ROWS];
    float deltas[BATCH_ROWS][UNITS];
    float gradient[GRADIENT_FLOATS]; /* summed over the rows, not averaged */
    float step_size;
};

/* Each kernel's name and number of elements. */
#define NETWORK_KERNELS(X)                   \
    X(forward_hidden, (BATCH_ROWS * UNITS))  \
    X(forward_output, BATCH_ROWS)            \
    X(backward_hidden, (BATCH_ROWS * UNITS)) \
    X(backward_gradient, GRADIENT_FLOATS)    \
    X(update_parameters, PARAMETERS)

ELEMENT void forward_hidden_at(struct network *net, int i)
{
    int row = i / UNITS, unit = i % UNITS;
    float sum = net->parameters[HIDDEN_BIASES + unit];
    for (int feature = 0; feature < FEATURES; feature++)
        sum +=
            net->parameters[HIDDEN_WEIGHTS + unit * FEATURES + feature] * net->batch[row][feature];
    net->activations[row][unit] = tanhf(sum);
}

ELEMENT void forward_output_at(struct network *net, int row)
{
    float prediction = net->parameters[OUTPUT_BIAS];
    for (int unit = 0; unit < UNITS; unit++)
        prediction += net->parameters[OUTPUT_WEIGHTS + unit] * net->activations[row][unit];
    net->errors[row] = prediction - net->batch[row][FEATURES];
}

/* The derivative of a row's loss by a unit's input. */
ELEMENT void backward_hidden_at(struct network *net, int i)
{
    int row = i / UNITS, unit = i % UNITS;
    float slope = 1 - net->activations[row][unit] * net->activations[row][unit];
    net->deltas[row][unit] = 2 * net->errors[row] * net->parameters[OUTPUT_WEIGHTS + unit] * slope;
}

/* What one row adds to element i of the gradient. */
ELEMENT float gradient_term(const struct network *net, int row, int i)
{
    if (i < HIDDEN_BIASES)
        return net->deltas[row][i / FEATURES] * net->batch[row][i % FEATURES];
    if (i < OUTPUT_WEIGHTS)
        return net->deltas[row][i - HIDDEN_BIASES];
    if (i < OUTPUT_BIAS)
        return 2 * net->errors[row] * net->activations[row][i - OUTPUT_WEIGHTS];
    if (i == OUTPUT_BIAS)
        return 2 * net->errors[row];
    return net->errors[row] * net->errors[row];
}

ELEMENT void backward_gradient_at(struct network *net, int i)
{
    float sum = 0;
    for (int row = 0; row < BATCH_ROWS; row++)
        sum += gradient_term(net, row, i);
    net->gradient[i] = sum;
}

ELEMENT void update_parameters_at(struct network *net, int i)
{
    net->parameters[i] -= net->step_size * net->gradient[i];
}

#endif
