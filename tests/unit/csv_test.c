/* Tables as CSV. */
#include "analysis/render/columns.h"
#include "merge/codec/json_scan.h"
#include "tests/unit/unit.h"

TEST(a_key_that_only_some_rows_have_shifts_no_cell)
{
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    struct buffer json = {0}, csv = {0};
    struct string_table titles = {0};

    buffer_add_string(&json, "[{\"a\":1,\"c\":2},{\"a\":3,\"b\":4,\"c\":5},{\"c\":6,\"d\":7}]");
    REQUIRE(json_scan_buffer(&scan, &json));
    columns_add_csv_titles(&csv, scan.values.items, &titles);
    columns_add_csv_rows(&csv, scan.values.items, &titles);
    assert_string_equal(buffer_string(&csv), "a,c,b,d\r\n1,2,,\r\n3,5,4,\r\n,6,,7\r\n");
    free(scan.values.items);
    string_table_free(&titles);
    buffer_free(&json);
    buffer_free(&csv);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_that_only_some_rows_have_shifts_no_cell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
