/* One rank's replica of the model. Replicas start equal and apply the same summed gradient, so they
 * stay equal. */
#ifndef EXAMPLES_TRAIN_MODEL_H
#define EXAMPLES_TRAIN_MODEL_H

struct device;
struct model;

struct model *model_create(const struct device *device, int seed, float learning_rate);
void model_destroy(struct model *model);

/* Copies BATCH_ROWS rows to the device. */
void model_load_batch(struct model *model, const float *rows);

/* Collective. Takes a step of gradient descent, and returns the mean squared error that all ranks'
 * batches had before it. */
float model_train(struct model *model);

/* Collective. Compares the gradient with central differences of the loss, at some parameters of
 * every group, and returns the largest difference relative to its group's largest derivative. */
float model_check_gradient(struct model *model);

#endif
