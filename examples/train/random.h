/* Random numbers that are the same on every machine (SplitMix64). */
#ifndef EXAMPLES_TRAIN_RANDOM_H
#define EXAMPLES_TRAIN_RANDOM_H

#include <stdint.h>

enum random_purpose {
    RANDOM_TEACHER,
    RANDOM_FEATURES,
    RANDOM_PARAMETERS,
    RANDOM_BATCHES,
};

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *random)
{
    uint64_t bits = random->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

/* A stream that all ranks share is started with rank 0. */
static inline struct random random_start(int seed, enum random_purpose purpose, int rank)
{
    struct random key = {(uint64_t)seed << 32 | (uint64_t)rank << 4 | purpose};
    return (struct random){random_next(&key)};
}

static inline int random_below(struct random *random, int limit)
{
    return (int)(random_next(random) % (uint64_t)limit);
}

/* Uniform in [-limit, limit). */
static inline float random_within(struct random *random, float limit)
{
    return limit * ((float)(random_next(random) >> 40) * 0x1p-23f - 1);
}

#endif
