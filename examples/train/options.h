/* The command line. */
#ifndef EXAMPLES_TRAIN_OPTIONS_H
#define EXAMPLES_TRAIN_OPTIONS_H

#include <stdbool.h>

enum fetch_choice {
    FETCH_AUTO,
    FETCH_GET,
    FETCH_MESSAGES,
};

enum device_choice {
    DEVICE_AUTO,
    DEVICE_GPU,
    DEVICE_CPU,
};

struct options {
    int steps;
    int epochs;
    int shard_rows;
    int seed;
    float learning_rate;
    enum fetch_choice fetch;
    enum device_choice device;
    bool check_gradient;
    bool help;
    char error[256]; /* what is wrong, when parsing fails */
};

extern const char options_help[];

/* Prints nothing, since every rank parses the same words. */
bool options_parse(int argc, char **argv, struct options *options);

#endif
