#include "examples/train/options.h"

#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "examples/train/network.h"

const char options_help[] =
    "usage: mpirun -np RANKS train [OPTION...]\n"
    "\n"
    "Trains a small network, data-parallel, on a table that is sharded over the ranks.\n"
    "The same options, ranks, hosts and devices give the same losses.\n"
    "\n"
    "  --steps N            steps of gradient descent (300)\n"
    "  --epochs N           how often in those steps each host reads from every host (2)\n"
    "  --shard-rows N       rows that each rank holds, of 512 bytes each (4096)\n"
    "  --learning-rate X    step size (0.02)\n"
    "  --seed N             chooses the data and the starting point (1)\n"
    "  --fetch HOW          get, messages, or auto: MPI_Get if MPI can make a window (auto)\n"
    "  --device WHICH       gpu, cpu, or auto: a GPU if there is a usable one (auto)\n"
    "  --check-gradient     compare the gradient with finite differences, and do not train\n"
    "  --help               show this text\n";

static const struct option known[] = {
    {"steps", required_argument, NULL, 's'},
    {"epochs", required_argument, NULL, 'e'},
    {"shard-rows", required_argument, NULL, 'r'},
    {"learning-rate", required_argument, NULL, 'l'},
    {"seed", required_argument, NULL, 'S'},
    {"fetch", required_argument, NULL, 'f'},
    {"device", required_argument, NULL, 'd'},
    {"check-gradient", no_argument, NULL, 'c'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

#define reject(options, ...) \
    (snprintf((options)->error, sizeof((options)->error), __VA_ARGS__), false)

static bool parse_whole(struct options *options, const char *name, int least, int most, int *out)
{
    char *end;
    long value = strtol(optarg, &end, 10);
    if (end == optarg || *end || value < least || value > most)
        return reject(options, "--%s takes a whole number from %d to %d, not '%s'", name, least,
                      most, optarg);
    *out = (int)value;
    return true;
}

static bool parse_rate(struct options *options, const char *name, float *out)
{
    char *end;
    *out = strtof(optarg, &end);
    if (end == optarg || *end || !isfinite(*out) || *out < 0)
        return reject(options, "--%s takes a number that is 0 or more, not '%s'", name, optarg);
    return true;
}

/* Gives 0 for auto, 1 for the first word and 2 for the second, as both enums count. */
static bool parse_choice(struct options *options, const char *name, const char *first,
                         const char *second, int *out)
{
    const char *words[] = {"auto", first, second};
    for (int i = 0; i < 3; i++) {
        if (strcmp(optarg, words[i]) == 0) {
            *out = i;
            return true;
        }
    }
    return reject(options, "--%s takes %s, %s or auto, not '%s'", name, first, second, optarg);
}

static bool parse_one(struct options *options, int key, const char *name, const char *word)
{
    /* With these limits, counts of rounds and of a shard's floats fit an int. */
    const int most = 1000000000, most_epochs = 10000, most_rows = 1 << 21;
    int choice = 0;
    bool valid;

    switch (key) {
    case 's':
        return parse_whole(options, name, 1, most, &options->steps);
    case 'e':
        return parse_whole(options, name, 1, most_epochs, &options->epochs);
    case 'r':
        return parse_whole(options, name, BATCH_ROWS, most_rows, &options->shard_rows);
    case 'S':
        return parse_whole(options, name, 0, most, &options->seed);
    case 'l':
        return parse_rate(options, name, &options->learning_rate);
    case 'f':
        valid = parse_choice(options, name, "get", "messages", &choice);
        options->fetch = choice;
        return valid;
    case 'd':
        valid = parse_choice(options, name, "gpu", "cpu", &choice);
        options->device = choice;
        return valid;
    case 'c':
        options->check_gradient = true;
        return true;
    case 'h':
        options->help = true;
        return true;
    case ':':
        return reject(options, "%s needs a value", word);
    default:
        return reject(options, "unknown option '%s'; --help lists the options", word);
    }
}

bool options_parse(int argc, char **argv, struct options *options)
{
    *options = (struct options){
        .steps = 300, .epochs = 2, .shard_rows = 4096, .seed = 1, .learning_rate = 0.02f};

    while (optind < argc) {
        const char *word = argv[optind];
        int index = 0;
        int key = getopt_long(argc, argv, "+:h", known, &index);
        if (key == -1)
            return reject(options, "unexpected argument '%s'; --help lists the options", word);
        if (!parse_one(options, key, known[index].name, word))
            return false;
    }
    return true;
}
