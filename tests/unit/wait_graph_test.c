/* Plants ranks that are blocked in MPI calls, and checks the root causes and culprits. */
#include "analysis/hang/model.h"
#include "base/clock.h"
#include "base/text.h"
#include "tests/unit/unit.h"

#define MAX_RANKS 8
#define END_NS (100 * NS_PER_S)

static struct trace trace;
static struct hang_rank ranks[MAX_RANKS];
static struct hang_model model;

/* The job is still running, and every rank was heard from until the end. */
static int start_job(void **state __attribute__((unused)))
{
    trace = (struct trace){0};
    model = (struct hang_model){
        .trace = &trace, .after_ns = 5 * NS_PER_S, .end_ns = END_NS, .ranks = ranks};
    for (uint32_t i = 0; i < MAX_RANKS; i++) {
        *trace_rank(&trace, i) = (struct rank){trace_host(&trace, "node"), .end = RANK_RUNNING};
        assert_int_equal(trace_track(&trace, i, TRACK_THREAD, 0), i);
        ranks[i] = (struct hang_rank){.until_ns = END_NS, .gap_ns = NONE};
    }
    return 0;
}

static int end_job(void **state __attribute__((unused)))
{
    stuck_ops_free(&model);
    free(model.calls.items);
    free(model.counters.items);
    trace_free(&trace);
    return 0;
}

static struct event open_event(int rank, const char *name, enum op op, int64_t group)
{
    struct event event = {NS_PER_S, END_NS, (uint32_t)rank,
                          string_table_add_string(&trace.names, name), .category = CATEGORY_MPI};

    fields_set(&event.fields, FIELD_OP, op);
    fields_set(&event.fields, FIELD_GROUP, group);
    fields_set(&event.fields, FIELD_UNFINISHED, 1);
    return event;
}

static void block_in(const struct event *event)
{
    comms_take(&model, event);
    REQUIRE(ARRAY_PUSH(model.calls, call_of(&trace, event)));
}

static void block_in_receive(int rank, int source)
{
    struct event event = open_event(rank, "MPI_Recv", OP_RECV, 1);

    fields_set(&event.fields, FIELD_SRC, source);
    fields_set(&event.fields, FIELD_DST, rank);
    block_in(&event);
}

/* `members` are the communicator's ranks, such as "0-2". */
static void block_in_all_reduce(int rank, const char *members)
{
    uint32_t name = string_table_add_string(&trace.names, members);
    struct event event = open_event(rank, "MPI_Allreduce", OP_ALLREDUCE, 100 + name);
    struct event creation = {.track = (uint32_t)rank, .category = CATEGORY_MPI};

    fields_set(&creation.fields, FIELD_NEW_GROUP, 100 + name);
    fields_set(&creation.fields, FIELD_MEMBERS, name);
    comms_take(&model, &creation);
    fields_set(&event.fields, FIELD_SEQ, 0);
    block_in(&event);
}

static void find_causes(size_t stuck_ops)
{
    comms_finish(&model);
    stuck_ops_find(&model);
    wait_graph_find_causes(&model);
    assert_false(trace.failed);
    assert_int_equal(model.stuck.count, stuck_ops);
}

static const struct stuck_op *op_of(int rank)
{
    REQUIRE(ranks[rank].stuck_in != NONE);
    return &model.stuck.items[ranks[rank].stuck_in];
}

static const struct stuck_op *root_of(int rank)
{
    REQUIRE(op_of(rank)->root_cause != NONE);
    return &model.stuck.items[op_of(rank)->root_cause];
}

static void assert_blames(const struct stuck_op *stuck, enum hang_cause cause, const char *culprits)
{
    struct buffer found = {0};

    text_add_ranges(&found, stuck->culprits.items, stuck->culprits.count);
    assert_string_equal(buffer_string(&found), culprits);
    assert_int_equal(stuck->cause, cause);
    buffer_free(&found);
}

TEST(a_rank_that_is_missing_and_not_blocked_is_the_culprit)
{
    block_in_all_reduce(0, "0-3");
    block_in_all_reduce(1, "0-3");
    block_in_all_reduce(3, "0-3");
    find_causes(1);
    assert_ptr_equal(root_of(0), op_of(3));
    assert_blames(root_of(0), CAUSE_NEVER_CALLED, "2");
    assert_int_equal(root_of(0)->doubts, 0);
}

TEST(a_dead_rank_is_blamed_before_one_that_is_only_missing)
{
    block_in_all_reduce(0, "0-2");
    ranks[2].presence = DEAD;
    find_causes(1);
    assert_blames(root_of(0), CAUSE_DEAD_PROCESS, "2");
}

TEST(a_chain_of_waits_leads_to_the_rank_at_its_end)
{
    block_in_receive(3, 0);
    block_in_receive(0, 5);
    block_in_receive(5, 1);
    block_in_receive(1, 4);
    find_causes(4);
    assert_blames(op_of(1), CAUSE_NEVER_CALLED, "4");
    for (const int *rank = (const int[]){3, 0, 5, NONE}; *rank != NONE; rank++) {
        assert_ptr_equal(root_of(*rank), op_of(1));
        assert_blames(op_of(*rank), CAUSE_WAITS_ELSEWHERE, "");
    }
}

TEST(a_cycle_blames_its_own_ranks_and_not_one_that_waits_for_it)
{
    block_in_all_reduce(0, "0-1");
    block_in_receive(1, 2);
    block_in_receive(2, 3);
    block_in_receive(3, 1);
    find_causes(4);
    assert_blames(root_of(0), CAUSE_CYCLE, "1-3");
    assert_blames(op_of(0), CAUSE_WAITS_ELSEWHERE, "");
    for (int rank = 1; rank <= 3; rank++)
        assert_ptr_equal(root_of(rank), root_of(0));
}

TEST(two_independent_causes_each_keep_their_own_waiters)
{
    block_in_receive(0, 1);
    block_in_receive(1, 2);
    block_in_receive(4, 5);
    block_in_all_reduce(5, "5-7");
    block_in_all_reduce(6, "5-7");
    find_causes(4);
    assert_ptr_equal(root_of(0), op_of(1));
    assert_blames(root_of(0), CAUSE_NEVER_CALLED, "2");
    assert_ptr_equal(root_of(4), op_of(6));
    assert_blames(root_of(4), CAUSE_NEVER_CALLED, "7");
}

TEST(a_rank_that_is_missing_because_it_is_blocked_is_only_a_victim)
{
    block_in_all_reduce(0, "0-2");
    block_in_all_reduce(1, "0-2");
    block_in_receive(2, 3);
    find_causes(2);
    assert_blames(op_of(0), CAUSE_WAITS_ELSEWHERE, "");
    assert_ptr_equal(root_of(0), op_of(2));
    assert_blames(root_of(0), CAUSE_NEVER_CALLED, "3");
}

TEST(a_collective_that_all_ranks_have_entered_blames_nobody)
{
    block_in_all_reduce(0, "0-1");
    block_in_all_reduce(1, "0-1");
    find_causes(1);
    assert_blames(root_of(0), CAUSE_STALLED, "");
}

#define JOB_TEST(name) cmocka_unit_test_setup_teardown(name, start_job, end_job)

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(a_rank_that_is_missing_and_not_blocked_is_the_culprit),
        JOB_TEST(a_dead_rank_is_blamed_before_one_that_is_only_missing),
        JOB_TEST(a_chain_of_waits_leads_to_the_rank_at_its_end),
        JOB_TEST(a_cycle_blames_its_own_ranks_and_not_one_that_waits_for_it),
        JOB_TEST(two_independent_causes_each_keep_their_own_waiters),
        JOB_TEST(a_rank_that_is_missing_because_it_is_blocked_is_only_a_victim),
        JOB_TEST(a_collective_that_all_ranks_have_entered_blames_nobody),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
