/* Simulated clusters whose clocks step and whose collector moves, with the true time known. */
#include <math.h>

#include "agent/uplink/clock_estimate.h"
#include "base/clock.h"
#include "merge/clock/alignment.h"
#include "tests/unit/unit.h"

#define HOSTS 5
#define PING_EVERY_NS (100 * NS_PER_MS)
#define TIGHT_NS (12 * NS_PER_US)
#define S NS_PER_S

struct span {
    int64_t from_ns, until_ns;
};

struct machine {
    double drift_ppm, swing_ppm; /* swing: how far the drift varies over ten minutes */
    int64_t step_at_ns, step_ns;
    int64_t pause_ns; /* from step_at_ns on its clock stands still, and it does nothing */
    struct span cut_off, jammed;
};

struct cluster {
    int64_t end_ns;
    int hosts;
    struct machine machines[HOSTS];
    struct tenure {
        int host;
        struct span span;
    } collectors[4];
    bool shuffled;

    struct aligned_clock clocks[HOSTS];
};

static bool within(struct span span, int64_t time_ns)
{
    return time_ns >= span.from_ns && time_ns < span.until_ns;
}

static bool is_paused(const struct machine *m, int64_t true_ns)
{
    return within((struct span){m->step_at_ns, m->step_at_ns + m->pause_ns}, true_ns);
}

static int64_t reading(const struct cluster *cluster, int host, int64_t true_ns)
{
    const struct machine *m = &cluster->machines[host];
    int64_t run_ns = true_ns - CLAMP(true_ns - m->step_at_ns, 0, m->pause_ns);
    double t = (double)run_ns, period = 600e9 / (2 * M_PI);

    return (host + 1) * 7000 * S + run_ns +
           llround(1e-6 * (m->drift_ppm * t + m->swing_ppm * period * sin(t / period))) +
           (true_ns >= m->step_at_ns ? m->step_ns : 0);
}

static int64_t random_between(int64_t low, int64_t high)
{
    return low + (int64_t)random_below((uint64_t)(high - low));
}

static int64_t delay_ns(void)
{
    return 3000 + random_between(0, random_below(20) ? 2000 : 3 * NS_PER_MS);
}

static struct ping ping_at(const struct cluster *cluster, int host, int collector, int64_t sent)
{
    bool jammed = within(cluster->machines[host].jammed, sent);
    int64_t received = sent + delay_ns() + (jammed ? random_between(0, 80 * NS_PER_MS) : 0);
    int64_t answered = received + 20000, returned = answered + delay_ns();

    return (struct ping){reading(cluster, host, sent), reading(cluster, collector, received),
                         reading(cluster, collector, answered), reading(cluster, host, returned)};
}

static void add_pings(struct cluster *cluster, int host, const struct tenure *tenure)
{
    const struct machine *machine = &cluster->machines[host];
    ARRAY(struct ping) pings = {0};

    for (int64_t t = tenure->span.from_ns + random_between(0, PING_EVERY_NS);
         t < tenure->span.until_ns; t += PING_EVERY_NS) {
        if (!within(machine->cut_off, t) && !is_paused(machine, t) &&
            !is_paused(&cluster->machines[tenure->host], t))
            REQUIRE(ARRAY_PUSH(pings, ping_at(cluster, host, tenure->host, t)));
    }
    for (size_t i = 0; i < pings.count; i++) {
        size_t pick = cluster->shuffled ? i + random_below(pings.count - i) : i;

        REQUIRE(aligned_clock_add_ping(&cluster->clocks[host], (uint64_t)tenure->host + 1,
                                       pings.items[pick]));
        pings.items[pick] = pings.items[i];
    }
    free(pings.items);
}

static struct cluster random_cluster(int64_t end_ns)
{
    struct cluster cluster = {end_ns, HOSTS, .collectors = {{0, {0, end_ns}}},
                              .shuffled = random_below(2)};

    for (int host = 0; host < HOSTS; host++) {
        cluster.machines[host].drift_ppm = (double)random_between(-200, 200);
        cluster.machines[host].swing_ppm = (double)random_between(-10, 10) / 10;
    }
    return cluster;
}

/* The bound that is stated for a mapped time. */
static int64_t bound_at(const struct aligned_clock *clock, int64_t mapped_ns)
{
    int64_t bound_ns = clock->error_ns;

    for (const struct clock_step *s = clock->steps.items; s < ARRAY_END(clock->steps); s++) {
        if (mapped_ns >= s->first_ns && mapped_ns <= s->last_ns)
            bound_ns = MAX(bound_ns, s->error_ns);
    }
    return bound_ns;
}

/* At every instant, any two hosts agree within their bounds, and the scale keeps true time. */
static void check(struct cluster *cluster)
{
    int64_t start_ns = 0, previous_ns[HOSTS];

    for (int64_t t = 0; t <= cluster->end_ns; t += cluster->end_ns / 3000) {
        int64_t low_ns = INT64_MIN, high_ns = INT64_MAX;

        for (int host = 0; host < cluster->hosts; host++) {
            struct aligned_clock *clock = &cluster->clocks[host];
            int64_t mapped_ns = clock_map_apply(&clock->map, reading(cluster, host, t));

            if (is_paused(&cluster->machines[host], t))
                continue;
            if (t && cluster->machines[host].step_ns >= 0 && mapped_ns < previous_ns[host])
                fail_msg("at %.3f s host %d goes back by %lld ns", (double)t / 1e9, host,
                         (long long)(previous_ns[host] - mapped_ns));
            previous_ns[host] = mapped_ns;
            low_ns = MAX(low_ns, mapped_ns - bound_at(clock, mapped_ns));
            high_ns = MIN(high_ns, mapped_ns + bound_at(clock, mapped_ns));
        }
        if (low_ns > high_ns)
            fail_msg("at %.3f s two bounds are %lld ns apart", (double)t / 1e9,
                     (long long)(low_ns - high_ns));
        start_ns = t ? start_ns : low_ns / 2 + high_ns / 2;
        assert_true(low_ns <= start_ns + t + t / 4000 + NS_PER_MS);
        assert_true(high_ns >= start_ns + t - t / 4000 - NS_PER_MS);
    }
}

static void solve(struct cluster *cluster)
{
    uint64_t reference = (uint64_t)cluster->collectors[0].host + 1;
    struct map clocks = {0};

    for (int host = 0; host < cluster->hosts; host++) {
        struct aligned_clock *clock = &cluster->clocks[host];
        int64_t step_at_ns = cluster->machines[host].step_at_ns;
        struct map_slot *slot = map_insert(&clocks, (uint64_t)host + 1);

        REQUIRE(slot);
        slot->pointer = clock;
        *clock = (struct aligned_clock){
            .id = slot->key,
            .used = true,
            .first_ns = MIN(reading(cluster, host, 0), reading(cluster, host, step_at_ns)),
            .last_ns = MAX(reading(cluster, host, cluster->end_ns),
                           reading(cluster, host, step_at_ns - 1))};
        for (size_t i = 0; i < ARRAY_LEN(cluster->collectors); i++) {
            if (cluster->collectors[i].host != host)
                add_pings(cluster, host, &cluster->collectors[i]);
        }
    }
    REQUIRE(alignment_solve(&clocks, &reference));
    map_free(&clocks);
    check(cluster);
}

/* `stepped` is the one host whose clock stepped, or -1. */
static void expect(struct cluster *cluster, int stepped, int64_t bound_ns)
{
    solve(cluster);
    for (int host = 0; host < cluster->hosts; host++) {
        const struct machine *machine = &cluster->machines[host];
        struct aligned_clock *clock = &cluster->clocks[host];

        assert_true(clock->is_aligned);
        assert_in_range(clock->error_ns, 0, bound_ns);
        assert_int_equal(clock->steps.count, host == stepped);
        if (host == stepped) {
            int64_t size_ns = machine->step_ns - machine->pause_ns;
            const struct clock_step *step = clock->steps.items;
            int64_t slack_ns = 2 * bound_ns + llabs(size_ns) / 1000;

            assert_in_range(llabs(step->size_ns - size_ns), 0, slack_ns);
            assert_in_range(step->error_ns, 0, llabs(size_ns) + 2 * slack_ns);
            assert_in_range(step->last_ns - step->first_ns, 0, 2 * MAX(-size_ns, 0) + 2 * S);
        }
        aligned_clock_free(clock);
    }
}

/* From 30 microseconds to 5 minutes. */
static void plant_step(struct cluster *cluster, int host)
{
    struct machine *machine = &cluster->machines[host];
    int64_t end_ns = cluster->end_ns;
    int64_t size_ns = llround(30e3 * pow(10, (double)random_below(7001) / 1000));
    uint64_t kind = random_below(3);

    machine->step_at_ns = random_between(end_ns / 10, end_ns / 2);
    if (kind)
        machine->step_ns = kind == 1 ? size_ns : -size_ns;
    else
        machine->pause_ns = MIN(size_ns, end_ns / 3);
    /* Shuffled, such pings are the same whichever of the two clocks went back. */
    cluster->shuffled &= llabs(machine->step_ns + end_ns) > S;
}

/* A long pause is a time without pings, also for the hosts that ping a paused collector. */
static int64_t bound_after(const struct machine *machine)
{
    return TIGHT_NS + machine->pause_ns / S * 2000;
}

TEST(a_step_of_a_host_is_found_and_leaves_both_sides_tight)
{
    for (int i = 0; i < 60; i++) {
        struct cluster cluster = random_cluster(i % 20 ? 40 * S : 1000 * S);

        plant_step(&cluster, 2);
        expect(&cluster, 2, TIGHT_NS);
    }
}

TEST(a_step_of_the_collector_is_its_own_and_leaves_the_scale_steady)
{
    for (int i = 0; i < 60; i++) {
        struct cluster cluster = random_cluster(40 * S);

        plant_step(&cluster, 0);
        expect(&cluster, 0, bound_after(&cluster.machines[0]));
    }
}

TEST(a_step_back_by_the_length_of_the_run_is_laid_on_the_right_clock)
{
    for (int host = 0; host < 2; host++) {
        struct cluster cluster = random_cluster(40 * S);

        cluster.shuffled = false;
        cluster.machines[host].step_at_ns = 15 * S;
        cluster.machines[host].step_ns = -cluster.end_ns;
        expect(&cluster, host, TIGHT_NS);
    }
}

TEST(several_hosts_may_step_in_one_run)
{
    for (int i = 0; i < 40; i++) {
        struct cluster cluster = random_cluster(40 * S);

        for (int host = 1; host < 4; host++)
            plant_step(&cluster, host);
        solve(&cluster);
        for (int host = 0; host < HOSTS; host++) {
            assert_int_equal(cluster.clocks[host].steps.count, host >= 1 && host < 4);
            assert_in_range(cluster.clocks[host].error_ns, 0, TIGHT_NS);
            aligned_clock_free(&cluster.clocks[host]);
        }
    }
}

static struct span random_span(int64_t end_ns, int64_t longest_ns)
{
    int64_t from_ns = random_between(-longest_ns / 2, end_ns);

    return (struct span){from_ns, from_ns + random_between(0, longest_ns)};
}

TEST(congestion_outages_and_a_late_collector_are_no_steps)
{
    for (int i = 0; i < 40; i++) {
        struct cluster cluster = random_cluster(i % 20 ? 60 * S : 1000 * S);

        cluster.collectors[0].span.from_ns = random_between(0, 10 * S);
        for (int host = 1; host < HOSTS; host++) {
            cluster.machines[host].jammed = random_span(cluster.end_ns, 15 * S);
            cluster.machines[host].cut_off = random_span(cluster.end_ns, 15 * S);
        }
        expect(&cluster, -1, 200 * NS_PER_US);
    }
}

TEST(a_clock_that_wanders_more_than_assumed_has_not_stepped)
{
    struct cluster cluster = random_cluster(300 * S);

    cluster.machines[1].swing_ppm = 30;
    expect(&cluster, -1, 10 * NS_PER_MS);
}

TEST(a_step_during_an_outage_is_found)
{
    for (int i = 0; i < 20; i++) {
        struct cluster cluster = random_cluster(120 * S);

        cluster.machines[1].cut_off = (struct span){30 * S, 90 * S};
        cluster.machines[1].step_at_ns = random_between(30 * S, 90 * S);
        cluster.machines[1].step_ns = i % 2 ? NS_PER_MS : -NS_PER_MS;
        solve(&cluster);
        assert_int_equal(cluster.clocks[1].steps.count, 1);
        assert_in_range(cluster.clocks[1].error_ns, 0, TIGHT_NS);
        for (int host = 0; host < HOSTS; host++)
            aligned_clock_free(&cluster.clocks[host]);
    }
}

/* The collector moves up to three times, possibly back to an earlier host. */
static void move_collector(struct cluster *cluster, int moves)
{
    for (int i = 1; i <= moves; i++) {
        struct tenure *before = &cluster->collectors[i - 1];
        int64_t killed_ns = cluster->end_ns * i / (moves + 1);

        before->span.until_ns = killed_ns;
        cluster->collectors[i] =
            (struct tenure){(before->host + (int)random_between(1, 3)) % 3,
                            {killed_ns + random_between(0, 5 * S), cluster->end_ns}};
    }
}

TEST(a_collector_that_moves_leaves_the_hosts_tight_against_each_other)
{
    for (int i = 0; i < 60; i++) {
        struct cluster cluster = random_cluster(80 * S);

        move_collector(&cluster, 1 + i % 3);
        cluster.hosts = 3 + (int)random_below(3);
        expect(&cluster, -1, 2 * TIGHT_NS);
    }
}

TEST(two_hosts_that_take_turns_as_collector_are_tied)
{
    struct cluster cluster = random_cluster(60 * S);

    cluster.hosts = 2;
    for (int i = 0; i < 3; i++)
        cluster.collectors[i] = (struct tenure){i % 2, {(20 * i + !!i) * S, (20 * i + 20) * S}};
    expect(&cluster, -1, 2 * TIGHT_NS);
}

TEST(a_host_that_met_only_one_of_the_collectors_is_placed_throughout)
{
    for (int i = 0; i < 30; i++) {
        struct cluster cluster = random_cluster(60 * S);

        move_collector(&cluster, 1 + i % 2);
        cluster.machines[3].cut_off = (struct span){0, 45 * S};
        cluster.machines[4].cut_off = (struct span){15 * S, 60 * S};
        expect(&cluster, -1, 500 * NS_PER_US);
    }
}

/* Its own one or two pings would leave any drift possible in the outages around it. */
TEST(a_collector_that_is_heard_only_briefly_leaves_the_hosts_tight)
{
    for (int i = 0; i < 60; i++) {
        struct cluster cluster = random_cluster(40 * S);
        int brief = i % 4;
        int64_t from_ns = 0;

        for (int k = 0; k < 4; k++) {
            int64_t until_ns = from_ns + (k == brief ? 150 * NS_PER_MS : 12 * S);

            /* The last collector runs on the host of an earlier one, or on a new host. */
            cluster.collectors[k] = (struct tenure){k < 3 ? k : i / 4 % 2 * 3, {from_ns, until_ns}};
            from_ns = until_ns + random_between(S / 2, S);
        }
        cluster.end_ns = from_ns;
        expect(&cluster, -1, 3 * TIGHT_NS);
    }
}

/* By its one or two pings alone, the host could be off by 9 ms after nine seconds without any. */
TEST(a_host_that_hears_a_collector_only_briefly_stays_tight)
{
    for (int i = 0; i < 30; i++) {
        struct cluster cluster = random_cluster(30 * S);

        cluster.collectors[0].span.until_ns = 20 * S;
        cluster.collectors[1] = (struct tenure){1, {21 * S, 30 * S}};
        cluster.machines[2].cut_off = i % 2 ? (struct span){21 * S + 150 * NS_PER_MS, 30 * S}
                                            : (struct span){20 * S, 30 * S - 150 * NS_PER_MS};
        expect(&cluster, -1, 100 * NS_PER_US);
    }
}

TEST(a_host_that_steps_while_the_collector_moves_misleads_no_other)
{
    for (int i = 0; i < 20; i++) {
        struct cluster cluster = random_cluster(60 * S);

        cluster.collectors[0].span.until_ns = 30 * S;
        cluster.collectors[1] = (struct tenure){1, {31 * S, 60 * S}};
        cluster.machines[i % HOSTS].step_at_ns = 30500 * NS_PER_MS;
        cluster.machines[i % HOSTS].step_ns = 50 * NS_PER_MS;
        expect(&cluster, i % HOSTS, 2 * TIGHT_NS);
    }
}

static int64_t wild_ns(int64_t near_ns)
{
    const int64_t limit_ns = INT64_C(1) << 59;
    int64_t spread_ns = INT64_C(1) << random_below(60);

    near_ns += random_between(-spread_ns, spread_ns);
    return CLAMP(near_ns, 0, limit_ns);
}

TEST(pings_of_no_real_clocks_give_an_answer_all_the_same)
{
    for (int i = 0; i < 300; i++) {
        struct aligned_clock all[3] = {0};
        struct map clocks = {0};
        uint64_t reference = 1;

        for (uint64_t id = 1; id <= ARRAY_LEN(all); id++) {
            struct aligned_clock *clock = &all[id - 1];
            struct map_slot *slot = map_insert(&clocks, id);

            REQUIRE(slot);
            slot->pointer = clock;
            *clock = (struct aligned_clock){.id = id, .used = true, .first_ns = wild_ns(0)};
            clock->last_ns = clock->first_ns + wild_ns(0);
            for (uint64_t n = random_below(i % 100 ? 12 : 300); n--;) {
                struct ping ping = {.sent_ns = wild_ns(S), .received_ns = wild_ns(S)};

                ping.answered_ns = wild_ns(ping.received_ns);
                ping.returned_ns = wild_ns(ping.sent_ns);
                REQUIRE(aligned_clock_add_ping(clock, 1 + random_below(4), ping));
            }
        }
        assert_true(alignment_solve(&clocks, &reference));
        for (size_t k = 0; k < ARRAY_LEN(all); k++) {
            assert_true(all[k].error_ns >= 0);
            assert_in_range(llabs(clock_map_apply(&all[k].map, wild_ns(0))), 0, INT64_C(1) << 62);
            aligned_clock_free(&all[k]);
        }
        map_free(&clocks);
    }
}

TEST(an_agent_knows_the_collectors_time_through_congestion_and_after_a_step)
{
    struct cluster cluster = random_cluster(60 * S);
    struct recent_pings recent = {0};

    cluster.machines[1] = (struct machine){.drift_ppm = cluster.machines[0].drift_ppm + 200,
                                           .step_at_ns = 40 * S - 1,
                                           .step_ns = S,
                                           .jammed = {20 * S, 25 * S}};
    for (int64_t t = 0; t < cluster.end_ns; t += PING_EVERY_NS) {
        struct ping ping = ping_at(&cluster, 1, 0, t);
        int64_t now_ns = reading(&cluster, 1, t + PING_EVERY_NS / 2);

        recent_pings_add(&recent, &ping);
        int64_t off_ns = now_ns + recent_pings_estimate(&recent, now_ns).offset_ns -
                         reading(&cluster, 0, t + PING_EVERY_NS / 2);
        if (t % (40 * S) > 2 * S)
            assert_in_range(llabs(off_ns), 0, 20 * NS_PER_US);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_of_a_host_is_found_and_leaves_both_sides_tight),
        cmocka_unit_test(a_step_of_the_collector_is_its_own_and_leaves_the_scale_steady),
        cmocka_unit_test(a_step_back_by_the_length_of_the_run_is_laid_on_the_right_clock),
        cmocka_unit_test(several_hosts_may_step_in_one_run),
        cmocka_unit_test(congestion_outages_and_a_late_collector_are_no_steps),
        cmocka_unit_test(a_clock_that_wanders_more_than_assumed_has_not_stepped),
        cmocka_unit_test(a_step_during_an_outage_is_found),
        cmocka_unit_test(a_collector_that_moves_leaves_the_hosts_tight_against_each_other),
        cmocka_unit_test(two_hosts_that_take_turns_as_collector_are_tied),
        cmocka_unit_test(a_host_that_met_only_one_of_the_collectors_is_placed_throughout),
        cmocka_unit_test(a_collector_that_is_heard_only_briefly_leaves_the_hosts_tight),
        cmocka_unit_test(a_host_that_hears_a_collector_only_briefly_stays_tight),
        cmocka_unit_test(a_host_that_steps_while_the_collector_moves_misleads_no_other),
        cmocka_unit_test(pings_of_no_real_clocks_give_an_answer_all_the_same),
        cmocka_unit_test(an_agent_knows_the_collectors_time_through_congestion_and_after_a_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
