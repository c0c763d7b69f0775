/* Pairs the operations of two ranks in a simulated job, where the true partners are known. */
#include "base/clock.h"
#include "merge/repair/pairing.h"
#include "tests/unit/unit.h"

#define JOB_OPS 96
#define OPS_PER_STEP 8
#define ROUNDS 50

/* Which numbers the profilers record. */
enum {
    NO_NUMBERS = 0,
    WITH_SEQ = 1,
    WITH_STEPS = 2,
};

/* Both ranks' operations. Each has its position in the job in event_at, which pairing ignores. */
static struct comm_op job[2][JOB_OPS];

/* What each rank's profiler recorded of those. */
static struct rank_ops traces[2];

static int64_t partners[JOB_OPS];
static struct pairing_result result = {.partners = partners};

static int64_t random_between(int64_t low, int64_t high)
{
    return low + (int64_t)random_below((uint64_t)(high - low + 1));
}

/* Operations of one size, which end on both ranks within 2 us. The time between them is 10 ms plus
 * up to spread_ns, and the second rank's clock is minutes off. */
static void simulate(enum op op, int numbers, int64_t spread_ns)
{
    int64_t offset_ns = random_between(60, 600) * NS_PER_S * (random_below(2) ? 1 : -1);
    int64_t now_ns = 1000 * NS_PER_S;

    for (int i = 0; i < JOB_OPS; i++) {
        now_ns += 10 * NS_PER_MS + random_between(0, spread_ns);
        for (int rank = 0; rank < 2; rank++) {
            struct comm_op *own = &job[rank][i];

            *own = (struct comm_op){.attrs = COMM_ATTRS_NONE, .library = LIBRARY_NCCL};
            own->attrs.op = op == OP_SEND && rank ? OP_RECV : op;
            own->attrs.bytes = 1 << 20;
            own->attrs.seq = numbers & WITH_SEQ ? i : -1;
            own->step = numbers & WITH_STEPS ? i / OPS_PER_STEP : -1;
            own->end_ns = now_ns + rank * offset_ns + random_between(0, 2 * NS_PER_US);
            own->start_ns = own->end_ns - random_between(200, 900) * NS_PER_US;
            own->process = (uint32_t)rank;
            own->event_at = i;
        }
    }
}

static void record(int rank, int64_t first, int64_t end)
{
    traces[rank] = (struct rank_ops){&job[rank][first], (size_t)(end - first)};
}

/* Each profiler misses up to a quarter of the job at either end, in multiples of `unit`. */
static void record_most(int64_t unit)
{
    int64_t most = JOB_OPS / 4 / unit;

    for (int rank = 0; rank < 2; rank++)
        record(rank, unit * random_between(0, most), JOB_OPS - unit * random_between(0, most));
}

static void lose(int rank, size_t at)
{
    struct comm_op *items = traces[rank].items;

    memmove(items + at, items + at + 1, (--traces[rank].count - at) * sizeof(*items));
}

static int64_t true_partner(size_t other)
{
    for (size_t i = 0; i < traces[0].count; i++) {
        if (traces[0].items[i].event_at == traces[1].items[other].event_at)
            return (int64_t)i;
    }
    return PAIRING_NONE;
}

static void assert_true_pairs(enum pairing_basis basis)
{
    int64_t pairs = pairing_find(&traces[0], &traces[1], basis, &result), planted = 0;

    for (size_t i = 0; i < traces[1].count; i++) {
        assert_int_equal(partners[i], true_partner(i));
        planted += partners[i] != PAIRING_NONE;
    }
    assert_true(planted > 0);
    assert_int_equal(pairs, planted);
}

static void assert_no_pairs(enum pairing_basis basis)
{
    assert_int_equal(pairing_find(&traces[0], &traces[1], basis, &result), 0);
    for (size_t i = 0; i < traces[1].count; i++)
        assert_int_equal(partners[i], PAIRING_NONE);
    assert_false(result.is_guess);
}

/* These jobs are perfectly regular, so that timing cannot find the pairs instead. */
TEST(sequence_numbers_pair_traces_that_lack_either_end)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, WITH_SEQ, 0);
        record_most(1);
        assert_true_pairs(PAIRING_SAME_GROUP);
        assert_false(result.is_guess);
    }
}

TEST(step_numbers_pair_traces_that_lack_either_end)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, WITH_STEPS, 0);
        record_most(1);
        assert_true_pairs(PAIRING_SAME_GROUP);
    }
}

TEST(timing_pairs_collectives_and_messages_without_numbers)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(round % 2 ? OP_SEND : OP_ALLREDUCE, NO_NUMBERS, 20 * NS_PER_MS);
        record_most(1);
        assert_true_pairs(PAIRING_LIKELY);
        assert_false(result.is_guess);
    }
}

TEST(timing_overrules_steps_that_each_profiler_counted_from_its_own_start)
{
    for (int round = 0; round < ROUNDS; round++) {
        int64_t late_steps = random_between(1, 3);

        /* With the small spread, the wrong pairs are possible too, only less steady. */
        simulate(OP_ALLREDUCE, WITH_STEPS, round % 4 < 2 ? 20 * NS_PER_MS : 150 * NS_PER_US);
        record(round % 2, late_steps * OPS_PER_STEP, JOB_OPS);
        record(!(round % 2), 0, JOB_OPS);
        for (int i = 0; i < JOB_OPS; i++)
            job[round % 2][i].step -= late_steps;
        assert_true_pairs(PAIRING_SAME_GROUP);
    }
}

TEST(a_lost_record_costs_only_its_own_pair)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, WITH_STEPS, 20 * NS_PER_MS);
        record_most(OPS_PER_STEP);
        lose(round % 2, (size_t)random_between(1, (int64_t)traces[round % 2].count - 2));
        assert_true_pairs(PAIRING_SAME_GROUP);
    }
}

/* The job is regular and the traces are equally long, so that they would otherwise be paired. */
TEST(traces_without_a_number_in_common_are_not_paired)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, round % 2 ? WITH_SEQ : WITH_STEPS, 0);
        record(0, 0, JOB_OPS / 2);
        record(1, JOB_OPS / 2, JOB_OPS);
        assert_no_pairs(PAIRING_SAME_GROUP);
    }
}

TEST(traces_of_different_times_are_not_paired)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, NO_NUMBERS, 20 * NS_PER_MS);
        record(0, 0, JOB_OPS / 2);
        record(1, JOB_OPS / 2, JOB_OPS);
        assert_no_pairs(PAIRING_LIKELY);
    }
}

TEST(equal_numbers_are_not_trusted_if_no_clock_offset_fits)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, WITH_SEQ, 0);
        /* The second rank's job runs at two thirds of the pace. */
        for (int i = 0; i < JOB_OPS; i++) {
            job[1][i].start_ns += i * (5 * NS_PER_MS);
            job[1][i].end_ns += i * (5 * NS_PER_MS);
        }
        record_most(1);
        assert_no_pairs(PAIRING_SAME_GROUP);
    }
}

TEST(operations_of_different_sizes_are_not_paired)
{
    simulate(OP_ALLREDUCE, WITH_SEQ | WITH_STEPS, 20 * NS_PER_MS);
    for (int i = 0; i < JOB_OPS; i++)
        job[1][i].attrs.bytes *= 2;
    record_most(1);
    assert_no_pairs(PAIRING_SAME_GROUP);
}

TEST(a_regular_job_without_numbers_is_paired_only_as_a_guess_from_equal_lengths)
{
    for (int round = 0; round < ROUNDS; round++) {
        simulate(OP_ALLREDUCE, NO_NUMBERS, 0);
        record(0, 0, JOB_OPS);
        record(1, random_between(1, JOB_OPS / 4), JOB_OPS);
        assert_no_pairs(PAIRING_LIKELY);
        record(1, 0, JOB_OPS);
        assert_true_pairs(PAIRING_LIKELY);
        assert_true(result.is_guess);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequence_numbers_pair_traces_that_lack_either_end),
        cmocka_unit_test(step_numbers_pair_traces_that_lack_either_end),
        cmocka_unit_test(timing_pairs_collectives_and_messages_without_numbers),
        cmocka_unit_test(timing_overrules_steps_that_each_profiler_counted_from_its_own_start),
        cmocka_unit_test(a_lost_record_costs_only_its_own_pair),
        cmocka_unit_test(traces_without_a_number_in_common_are_not_paired),
        cmocka_unit_test(traces_of_different_times_are_not_paired),
        cmocka_unit_test(equal_numbers_are_not_trusted_if_no_clock_offset_fits),
        cmocka_unit_test(operations_of_different_sizes_are_not_paired),
        cmocka_unit_test(
            a_regular_job_without_numbers_is_paired_only_as_a_guess_from_equal_lengths),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
