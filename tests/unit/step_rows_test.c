#include "store/step_rows.h"
#include "tests/unit/unit.h"

#define ROWS 1000

static Ct__StepRows *encode_random(struct step_row *rows, int64_t usual_ns)
{
    Ct__StepRows head = CT__STEP_ROWS__INIT;
    int64_t now_ns = (int64_t)random_below(UINT64_C(1) << 50);

    for (int64_t i = 0; i < ROWS; i++) {
        int64_t length_ns = usual_ns + (int64_t)random_below((uint64_t)usual_ns / 10);

        rows[i] = (struct step_row){now_ns, now_ns + length_ns,
                                    (int64_t)random_below((uint64_t)usual_ns / 10), 5 + i};
        now_ns += length_ns + (int64_t)random_below(100);
    }
    return step_rows_encode(head, rows, ROWS);
}

TEST(rows_come_back_within_their_unit_in_a_few_bytes_each)
{
    static struct step_row rows[ROWS];

    for (int64_t usual_ns = 100; usual_ns <= 1000000000; usual_ns *= 10) {
        Ct__StepRows *message = encode_random(rows, usual_ns);
        int64_t unit_ns = message->unit_ns;
        step_rows found = {0};

        assert_true(unit_ns <= 1000 && unit_ns <= usual_ns / 10);
        assert_true(ct__step_rows__get_packed_size(message) < (size_t)6 * ROWS);
        assert_int_equal(step_rows_decode(message, &found, &err), 0);
        assert_int_equal(found.count, ROWS);
        for (size_t i = 0; i < ROWS; i++) {
            assert_in_range(rows[i].start_ns - found.items[i].start_ns, 0, unit_ns - 1);
            assert_in_range(rows[i].end_ns - found.items[i].end_ns, 0, unit_ns - 1);
            assert_true(llabs(rows[i].busy_ns - found.items[i].busy_ns) < unit_ns);
            assert_int_equal(found.items[i].number, rows[i].number);
        }
        free(found.items);
        message_free(message);
    }
}

TEST(columns_that_are_cut_short_or_overflow_give_no_rows)
{
    static struct step_row rows[ROWS];
    Ct__StepRows *message = encode_random(rows, 1000000);
    step_rows found = {0};

    for (size_t i = 0; i < message->n_columns; i++) {
        size_t whole = message->columns[i].len;

        for (message->columns[i].len = 0; message->columns[i].len < whole;
             message->columns[i].len++)
            assert_int_equal(step_rows_decode(message, &found, &err), -EBADMSG);
    }
    message_free(message);
    rows[0] = (struct step_row){INT64_C(1) << 60, (INT64_C(1) << 60) + 1000000, 0, 0};
    message = step_rows_encode((Ct__StepRows)CT__STEP_ROWS__INIT, rows, 1);
    message->unit_ns = UINT32_MAX;
    assert_int_equal(step_rows_decode(message, &found, &err), -EBADMSG);
    assert_int_equal(found.count, 0);
    free(found.items);
    message_free(message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_come_back_within_their_unit_in_a_few_bytes_each),
        cmocka_unit_test(columns_that_are_cut_short_or_overflow_give_no_rows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
