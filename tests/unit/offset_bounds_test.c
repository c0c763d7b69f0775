/* Pings of a simulated clock, whose true offset is known at every instant. */
#include <math.h>

#include "base/clock.h"
#include "merge/clock/offset_bounds.h"
#include "tests/unit/unit.h"

#define BOOT_NS (5000 * NS_PER_S)
#define PING_EVERY_NS (100 * NS_PER_MS)

struct world {
    double drift_ppm;
    double swing_ppm; /* how far the drift varies over ten minutes */
    int64_t step_at_ns, step_ns;
    int64_t out_ns, back_ns;           /* the least delays */
    int64_t jam_from_ns, jam_until_ns; /* when the way out takes milliseconds */
};

struct outcome {
    int64_t worst_ns;
    struct offset_bounds_fit fit;
};

static int64_t clock_at(const struct world *world, int64_t true_ns)
{
    double t = (double)true_ns, period = 600e9 / (2 * M_PI);

    return BOOT_NS + true_ns +
           llround(1e-6 * (world->drift_ppm * t + world->swing_ppm * period * sin(t / period))) +
           (true_ns >= world->step_at_ns ? world->step_ns : 0);
}

static int64_t jitter_ns(void)
{
    return (int64_t)random_below(random_below(20) ? 2000 : 3 * NS_PER_MS);
}

/* Events run from 0 to end_ns, and pings from first_ping_ns to last_ping_ns. */
static struct outcome simulate(struct world world, int64_t first_ping_ns, int64_t last_ping_ns,
                               int64_t end_ns)
{
    struct offset_bounds *bounds = offset_bounds_create();
    struct outcome outcome = {0};
    int64_t previous_ns = INT64_MIN;

    for (int64_t sent = first_ping_ns; sent <= last_ping_ns; sent += PING_EVERY_NS) {
        bool jammed = sent >= world.jam_from_ns && sent < world.jam_until_ns;
        int64_t received = sent + world.out_ns + jitter_ns() + (jammed ? 40 * NS_PER_MS : 0);
        int64_t answered = received + 20000, returned = answered + world.back_ns + jitter_ns();

        assert_true(offset_bounds_add_ping(bounds, clock_at(&world, sent), received, answered,
                                           clock_at(&world, returned)));
    }
    assert_true(
        offset_bounds_fit(bounds, clock_at(&world, 0), clock_at(&world, end_ns), &outcome.fit));
    for (int64_t t = 0; t <= end_ns; t += end_ns / 20000) {
        int64_t mapped_ns = offset_bounds_apply(bounds, clock_at(&world, t));

        assert_true(mapped_ns >= previous_ns);
        assert_true(offset_bounds_apply(bounds, clock_at(&world, t) + 1) >= mapped_ns);
        outcome.worst_ns = (int64_t)fmax((double)outcome.worst_ns, (double)llabs(mapped_ns - t));
        previous_ns = mapped_ns;
    }
    assert_in_range(outcome.worst_ns, 0, outcome.fit.error_ns);
    offset_bounds_destroy(bounds);
    return outcome;
}

TEST(steady_drift_is_found_and_removed)
{
    struct outcome outcome =
        simulate((struct world){.drift_ppm = 150, .out_ns = 3000, .back_ns = 3000}, 0,
                 60 * NS_PER_S, 60 * NS_PER_S);

    assert_in_range(outcome.worst_ns, 0, 1500);
    assert_in_range(outcome.fit.error_ns, 3000, 8000);
    assert_in_range(outcome.fit.drift_ppb, 149900, 150100);
}

TEST(wandering_drift_is_followed_for_hours)
{
    const int64_t end_ns = 3 * 3600 * NS_PER_S;
    struct outcome outcome =
        simulate((struct world){-40, 2, .out_ns = 3000, .back_ns = 3000}, 0, end_ns, end_ns);

    assert_in_range(outcome.worst_ns, 0, 2000);
}

TEST(an_uneven_path_cannot_be_seen_but_lies_within_the_bound)
{
    struct outcome outcome =
        simulate((struct world){.drift_ppm = 50, .out_ns = 41000, .back_ns = 1000}, 0,
                 20 * NS_PER_S, 20 * NS_PER_S);

    assert_in_range(outcome.worst_ns, 19000, 23000);
}

TEST(congestion_in_the_middle_or_at_either_end_moves_nothing)
{
    for (int64_t from_ns = 0; from_ns <= 26 * NS_PER_S; from_ns += 13 * NS_PER_S) {
        struct world world = {200, .out_ns = 3000, .back_ns = 3000, .jam_from_ns = from_ns,
                              .jam_until_ns = from_ns + 5 * NS_PER_S};

        assert_in_range(simulate(world, 0, 30 * NS_PER_S, 30 * NS_PER_S).worst_ns, 0, 6000);
    }
}

TEST(time_without_pings_has_a_wider_bound_that_still_holds)
{
    struct world world = {100, 3, .out_ns = 3000, .back_ns = 3000};

    assert_true(simulate(world, 100 * NS_PER_S, 120 * NS_PER_S, 300 * NS_PER_S).fit.error_ns >
                100 * NS_PER_US);
    assert_true(simulate(world, NS_PER_S, NS_PER_S, 2 * NS_PER_S).fit.error_ns > NS_PER_MS);
}

TEST(a_clock_that_steps_gets_a_bound_that_admits_it)
{
    struct world world = {50, .step_at_ns = 10050 * NS_PER_MS, .step_ns = 30 * NS_PER_MS,
                          .out_ns = 3000, .back_ns = 3000};

    assert_true(simulate(world, 0, 20 * NS_PER_S, 20 * NS_PER_S).fit.error_ns > 10 * NS_PER_MS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steady_drift_is_found_and_removed),
        cmocka_unit_test(wandering_drift_is_followed_for_hours),
        cmocka_unit_test(an_uneven_path_cannot_be_seen_but_lies_within_the_bound),
        cmocka_unit_test(congestion_in_the_middle_or_at_either_end_moves_nothing),
        cmocka_unit_test(time_without_pings_has_a_wider_bound_that_still_holds),
        cmocka_unit_test(a_clock_that_steps_gets_a_bound_that_admits_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
