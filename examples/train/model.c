#include "examples/train/model.h"

#include <mpi.h>
#include <stdlib.h>

#include "examples/train/device.h"
#include "examples/train/fail.h"
#include "examples/train/random.h"
#include "examples/train/ranges.h"

struct model {
    const struct device *device;
    struct network *net;             /* in the device's memory */
    float gradient[GRADIENT_FLOATS]; /* the host's copy, as MPI may not read a GPU's memory */
    float global_rows;               /* in all ranks' batches together */
};

struct model *model_create(const struct device *device, int seed, float learning_rate)
{
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct model *model = allocate_or_fail(1, sizeof(*model));
    model->device = device;
    model->net = device->allocate();
    model->global_rows = (float)ranks * BATCH_ROWS;

    struct network *start = allocate_or_fail(1, sizeof(*start));
    struct random random = random_start(seed, RANDOM_PARAMETERS, 0);
    for (int i = 0; i < PARAMETERS; i++) {
        float inputs = i < OUTPUT_WEIGHTS ? FEATURES : UNITS;
        start->parameters[i] = random_within(&random, 1 / sqrtf(inputs));
    }
    start->step_size = learning_rate / model->global_rows;
    device->copy(model->net, start, sizeof(*start));
    free(start);
    return model;
}

void model_destroy(struct model *model)
{
    if (!model)
        return;
    model->device->release(model->net);
    free(model);
}

void model_load_batch(struct model *model, const float *rows)
{
    model->device->copy(model->net->batch, rows, sizeof(model->net->batch));
}

/* Leaves the sum over all ranks in model->gradient, and returns the mean loss. */
static float compute_gradient(struct model *model)
{
    const struct device *device = model->device;

    range_push("forward");
    device->forward_hidden(model->net);
    device->forward_output(model->net);
    range_pop();

    range_push("backward");
    device->backward_hidden(model->net);
    device->backward_gradient(model->net);
    device->copy(model->gradient, model->net->gradient, sizeof(model->gradient));
    range_pop();

    range_push("allreduce");
    MPI_Allreduce(MPI_IN_PLACE, model->gradient, GRADIENT_FLOATS, MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    range_pop();
    return model->gradient[LOSS] / model->global_rows;
}

float model_train(struct model *model)
{
    float loss = compute_gradient(model);

    range_push("update");
    model->device->copy(model->net->gradient, model->gradient, sizeof(model->gradient));
    model->device->update_parameters(model->net);
    range_pop();
    return loss;
}

static float loss_with_parameter(struct model *model, int i, float value)
{
    model->device->copy(&model->net->parameters[i], &value, sizeof(value));
    return compute_gradient(model);
}

static float check_group(struct model *model, int first, int end)
{
    /* Wide enough to rise above the loss's rounding, narrow enough for tanh to look straight. */
    const float nudge = 0.02f;
    const int samples = 16;

    float worst = 0, largest = 0;
    for (int sample = 0; sample < samples; sample++) {
        int i = first + sample * (end - 1 - first) / (samples - 1);
        float value;
        model->device->copy(&value, &model->net->parameters[i], sizeof(value));
        float above = loss_with_parameter(model, i, value + nudge);
        float below = loss_with_parameter(model, i, value - nudge);
        float expected = (above - below) / (2 * nudge);

        loss_with_parameter(model, i, value);
        float difference = fabsf(model->gradient[i] / model->global_rows - expected);
        if (isnan(difference))
            return INFINITY;
        worst = fmaxf(worst, difference);
        largest = fmaxf(largest, fabsf(expected));
    }
    return largest > 0 ? worst / largest : INFINITY;
}

float model_check_gradient(struct model *model)
{
    float worst = check_group(model, HIDDEN_WEIGHTS, HIDDEN_BIASES);
    worst = fmaxf(worst, check_group(model, HIDDEN_BIASES, OUTPUT_WEIGHTS));
    /* The bias joins the weights: alone, its derivative can be too near zero to divide by. */
    return fmaxf(worst, check_group(model, OUTPUT_WEIGHTS, PARAMETERS));
}
