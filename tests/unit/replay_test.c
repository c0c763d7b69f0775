/* Plants small jobs whose step time after a change can be worked out on paper, and checks that the
 * replay predicts it. Times are microseconds, and each rank has its own host. */
#include "analysis/replay/replay.h"
#include "analysis/steps/activity.h"
#include "analysis/steps/breakdown.h"
#include "tests/unit/unit.h"

#define US INT64_C(1000)
#define RANKS 4
#define STEPS 5
#define TRANSFER_US 2000

static const struct sort_budget budget = {16 << 20, "."};
static struct report report;
static struct rank_totals totals[RANKS];
static struct step_model model;
static struct replay *replay;
static int64_t now_us; /* when the next step begins */

static int start_job(void **state __attribute__((unused)))
{
    report = (struct report){.ranks = totals};
    for (uint32_t i = 0; i < RANKS; i++) {
        const char host[] = {(char)('a' + i), 0};

        trace_rank(&report.trace, i)->host = trace_host(&report.trace, host);
        assert_int_equal(trace_track(&report.trace, i, TRACK_THREAD, 0), i);
    }
    REQUIRE(model_init(&model, &report, &budget));
    replay = NULL;
    now_us = 0;
    return 0;
}

static int end_job(void **state __attribute__((unused)))
{
    replay_destroy(replay);
    model_free(&model);
    trace_free(&report.trace);
    return 0;
}

/* Adds a call that waits for its partners until ready_us, and then transfers for TRANSFER_US. */
static struct match_member add_call(uint32_t rank, enum op op, int64_t start_us, int64_t ready_us)
{
    struct event event = {start_us * US, (ready_us + TRANSFER_US) * US, rank,
                          .category = CATEGORY_MPI};

    fields_set(&event.fields, FIELD_OP, op);
    fields_set(&event.fields, FIELD_BYTES, 1 << 24);
    fields_set(&event.fields, FIELD_WAIT_NS, (ready_us - start_us) * US);
    fields_set(&event.fields, FIELD_TRANSFER_NS, TRANSFER_US * US);
    assert_int_equal(activity_add_event(&model, &event, false, &err), 0);
    return (struct match_member){.event = event};
}

static int compare_starts(const void *left, const void *right)
{
    const struct match_member *a = left, *b = right;
    return COMPARE(a->event.start_ns, b->event.start_ns);
}

/* Adds an all-reduce at which the ranks arrive this long into the step. Returns when it ends. */
static int64_t add_all_reduce(const int64_t arrival_us[RANKS])
{
    struct match_member members[RANKS];
    int64_t last_us = 0;

    for (uint32_t i = 0; i < RANKS; i++)
        last_us = MAX(last_us, arrival_us[i]);
    for (uint32_t i = 0; i < RANKS; i++)
        members[i] = add_call(i, OP_ALLREDUCE, now_us + arrival_us[i], now_us + last_us);
    qsort(members, RANKS, sizeof(*members), compare_starts);
    assert_int_equal(
        graph_add_match(&model, &(struct match){MATCH_COLLECTIVE, members, RANKS}, &err), 0);
    return last_us + TRANSFER_US;
}

static void end_step(int step, int64_t duration_us)
{
    for (uint32_t i = 0; i < RANKS; i++)
        assert_int_equal(
            model_add_range(&model, i, step, now_us * US, (now_us + duration_us) * US, &err), 0);
    now_us += duration_us;
}

/* Also checks that the unchanged replay gives the planted step. */
static void start_replay(int64_t step_us)
{
    assert_int_equal(steps_find(&model, &err), 0);
    assert_int_equal(breakdown_run(&model, &err), 0);
    assert_int_equal(steps_sum_up(&model, &err), 0);
    REQUIRE(stages_find(&model));
    REQUIRE(replay = replay_create(&model));
    assert_int_equal(model.step_ns, step_us * US);
    assert_int_equal((int64_t)replay_unchanged_ns(replay), step_us * US);
}

/* In every step the ranks work this long, and then join an all-reduce. */
static void plant_lockstep(const int64_t work_us[RANKS], int64_t step_us)
{
    for (int step = 0; step < STEPS; step++)
        end_step(step, add_all_reduce(work_us));
    start_replay(step_us);
}

#define ASSERT_STEP(want_us, ...) \
    assert_int_equal(replay_predict(replay, &(struct what_if){__VA_ARGS__}), (want_us)*US)

TEST(fixing_the_straggler_saves_its_delay_and_fixing_another_rank_saves_nothing)
{
    plant_lockstep((int64_t[]){10000, 10000, 14000, 10000}, 16000);
    ASSERT_STEP(12000, .fixed = (bool[RANKS]){[2] = true});
    ASSERT_STEP(16000, .fixed = (bool[RANKS]){[1] = true});
}

TEST(a_second_straggler_limits_what_fixing_the_first_saves)
{
    plant_lockstep((int64_t[]){15000, 10000, 13000, 10000}, 17000);
    ASSERT_STEP(15000, .fixed = (bool[RANKS]){[0] = true});
    ASSERT_STEP(17000, .fixed = (bool[RANKS]){[2] = true});
    ASSERT_STEP(12000, .fixed = (bool[RANKS]){[0] = true, [2] = true});
}

TEST(faster_links_shorten_the_transfer_and_faster_gpus_the_work)
{
    plant_lockstep((int64_t[]){10000, 10000, 14000, 10000}, 16000);
    ASSERT_STEP(14000 + 500, .links = {{-1, -1, DIRECTION_BOTH, 4}});
    ASSERT_STEP(7000 + 2000, .compute_speed = 2);
    ASSERT_STEP(14000, .instant = INSTANT_OTHERS);
    ASSERT_STEP(16000, .instant = INSTANT_SMALL | INSTANT_FETCHES);
}

/* A ring of 4 moves its payload 2 * 3/4 times, a ring of 16 moves it 2 * 15/16 times, and a tree of
 * 8 moves it 2 * 3 times. */
TEST(a_collective_grows_with_the_payload_on_its_busiest_link)
{
    plant_lockstep((int64_t[]){10000, 10000, 10000, 10000}, 12000);
    ASSERT_STEP(10000 + 2500, .ranks = 16, .exchange = EXCHANGE_RING);
    ASSERT_STEP(10000 + 8000, .ranks = 8, .exchange = EXCHANGE_TREE);
}

TEST(a_transfer_that_kernels_overlap_costs_nothing_until_it_outlasts_them)
{
    for (int step = 0; step < STEPS; step++) {
        for (uint32_t i = 0; i < RANKS; i++) {
            struct event kernel = {now_us * US, (now_us + 10000) * US, i,
                                   .category = CATEGORY_KERNEL};

            assert_int_equal(activity_add_event(&model, &kernel, false, &err), 0);
        }
        add_all_reduce((int64_t[]){4000, 4000, 4000, 4000});
        end_step(step, 10000);
    }
    start_replay(10000);
    ASSERT_STEP(10000, .instant = INSTANT_OTHERS);
    ASSERT_STEP(10000, .links = {{-1, -1, DIRECTION_BOTH, 0.5}});
    ASSERT_STEP(4000 + 8000, .links = {{-1, -1, DIRECTION_BOTH, 0.25}});
}

/* Rank 0 works for 6 ms and sends to rank 1, which then works for 3 ms before the all-reduce. */
TEST(a_delay_passes_through_a_message_and_only_its_own_link_matters)
{
    for (int step = 0; step < STEPS; step++) {
        struct match_member ends[] = {add_call(0, OP_SEND, now_us + 6000, now_us + 6000),
                                      add_call(1, OP_RECV, now_us + 1000, now_us + 6000)};

        assert_int_equal(graph_add_match(&model, &(struct match){MATCH_MESSAGE, ends, 2}, &err), 0);
        end_step(step, add_all_reduce((int64_t[]){8000, 11000, 1000, 1000}));
    }
    start_replay(13000);
    ASSERT_STEP(3000 + 2000 + 1500 + 2000, .compute_speed = 2);
    ASSERT_STEP(6000 + 1000 + 3000 + 1000, .links = {{0, 1, DIRECTION_OUT, 2}});
    ASSERT_STEP(6000 + 2000 + 3000 + 1000, .links = {{0, 1, DIRECTION_IN, 2}});
}

#define JOB_TEST(name) cmocka_unit_test_setup_teardown(name, start_job, end_job)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(fixing_the_straggler_saves_its_delay_and_fixing_another_rank_saves_nothing),
        JOB_TEST(a_second_straggler_limits_what_fixing_the_first_saves),
        JOB_TEST(faster_links_shorten_the_transfer_and_faster_gpus_the_work),
        JOB_TEST(a_collective_grows_with_the_payload_on_its_busiest_link),
        JOB_TEST(a_transfer_that_kernels_overlap_costs_nothing_until_it_outlasts_them),
        JOB_TEST(a_delay_passes_through_a_message_and_only_its_own_link_matters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
