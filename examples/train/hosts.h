/* Which ranks share a host, and when and from whom each rank reads its next shard.
 *
 * In round k, all the ranks of host h read from host h + k, so in as many rounds as there are hosts
 * each host reads from every host. Hosts take turns within a round, so that none sends and receives
 * at once: on a full port, TCP's acknowledgements would queue behind the opposite stream. */
#ifndef EXAMPLES_TRAIN_HOSTS_H
#define EXAMPLES_TRAIN_HOSTS_H

enum {
    HOSTS_TURNS = 3,
};

struct hosts;

/* Collective. */
struct hosts *hosts_create(void);
void hosts_destroy(struct hosts *hosts);

int hosts_count(const struct hosts *hosts);

/* This rank's place among those of its host, from 0. */
int hosts_local_rank(const struct hosts *hosts);

/* The rank whose shard this rank reads in a round. Rounds count from 0. */
int hosts_source(const struct hosts *hosts, int round);

/* The turn of a round, below HOSTS_TURNS, in which this rank reads. */
int hosts_turn(const struct hosts *hosts, int round);

#endif
