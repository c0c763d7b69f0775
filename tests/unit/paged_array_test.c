#include "analysis/report/rank_sums.h"
#include "base/heap.h"
#include "base/median.h"
#include "merge/sort/paged_array.h"
#include "tests/unit/unit.h"

#define COUNT 20000

struct item {
    int64_t value, padding[2];
};

static const struct sort_budget tight = {0, "."};

static int64_t value_at(struct paged_array *paged, size_t index)
{
    return ((const struct item *)paged_array_get(paged, index))->value;
}

static int compare_values(const void *a, const void *b)
{
    return COMPARE(*(const int64_t *)a, *(const int64_t *)b);
}

TEST(a_paged_array_agrees_with_a_plain_one_through_random_changes)
{
    static int64_t plain[COUNT];
    struct pager pager = {&tight, 0};
    struct paged_array *paged = paged_array_create(&pager, 1, sizeof(struct item), 2);

    REQUIRE(paged);
    for (int round = 0; round < COUNT; round++) {
        size_t changed = random_below(COUNT), read = random_below(COUNT);

        ((struct item *)paged_array_change(paged, changed))->value = plain[changed] = round + 1;
        assert_int_equal(value_at(paged, read), plain[read]);
    }
    for (size_t i = COUNT; i--;)
        assert_int_equal(value_at(paged, i), plain[i]);
    assert_int_equal(pager_check(&pager, &err), 0);
    paged_array_destroy(paged);
}

TEST(a_search_finds_the_same_place_from_any_guess)
{
    static int64_t plain[COUNT];
    struct pager pager = {&tight, 0};
    struct paged_array *paged = paged_array_create(&pager, 1, sizeof(struct item), 8);

    REQUIRE(paged);
    for (size_t i = 0; i < COUNT; i++) {
        plain[i] = (i ? plain[i - 1] : 0) + (int64_t)random_below(3);
        PAGED_ARRAY_PUSH(paged, struct item, (struct item){.value = plain[i]});
    }
    for (int round = 0; round < 2000; round++) {
        size_t first = random_below(COUNT / 2), count = random_below(round % 2 ? 5 : COUNT / 2);
        int64_t wanted = plain[first] + (int64_t)random_below(count + 4) - 2;

        assert_int_equal(
            paged_array_count_up_to(paged, first, count, random_below(count + 3), &wanted,
                                    compare_values),
            array_count_up_to(plain + first, count, sizeof(*plain), &wanted, compare_values));
    }
    paged_array_destroy(paged);
}

TEST(a_file_is_needed_only_past_the_budget_and_its_failure_names_the_remedy)
{
    struct pager pager = {&(struct sort_budget){COUNT * sizeof(struct item) * 2, "absent"}, 0};
    struct paged_array *paged = paged_array_create(&pager, 100, sizeof(struct item), 1);

    REQUIRE(paged);
    while (paged->count < COUNT)
        PAGED_ARRAY_PUSH(paged, struct item, (struct item){.value = 1});
    assert_int_equal(pager_check(&pager, &err), 0);
    while (paged->count < 3 * COUNT)
        PAGED_ARRAY_PUSH(paged, struct item, (struct item){.value = 1});
    assert_int_equal(pager_check(&pager, &err), -ENOENT);
    assert_non_null(strstr(err.message, "temporary file in absent"));
    assert_non_null(strstr(err.message, "--memory"));
    paged_array_destroy(paged);
}

static bool is_less(const void *a, const void *b)
{
    return compare_values(a, b) < 0;
}

TEST(a_heap_gives_its_items_in_order_and_the_median_is_the_lower_middle_one)
{
    for (size_t count = 1; count < 100; count++) {
        ARRAY(int64_t) heap = {0};
        int64_t values[100];

        for (size_t i = 0; i < count; i++) {
            values[i] = (int64_t)random_below(200) - 100;
            REQUIRE(HEAP_PUSH(heap, &values[i], is_less));
        }
        int64_t median = median_of(values, count);

        for (size_t i = 0; i < count; i++) {
            assert_int_equal(heap.items[0], values[i]);
            assert_true(i != (count - 1) / 2 || heap.items[0] == median);
            HEAP_POP(heap, is_less);
        }
        free(heap.items);
    }
    assert_true(median_of_reals((double[]){9, 1, 2, 3}, 4) == 2.5);
}

TEST(ranks_that_share_an_entry_keep_their_own_sums)
{
    static int64_t plain[1000][8];
    struct rank_sums sums = {0};

    memset(plain, -1, sizeof(plain));
    for (int round = 0; round < 8000; round++) {
        size_t rank = random_below(900), key = random_below(8);
        int64_t ns = (int64_t)random_below(3);

        REQUIRE(rank_sums_add(&sums, ARRAY_LEN(plain), rank, key, ns));
        plain[rank][key] = MAX(plain[rank][key], 0) + ns;
    }
    for (size_t rank = 0; rank < ARRAY_LEN(plain); rank++) {
        for (size_t key = 0; key < ARRAY_LEN(*plain); key++) {
            assert_int_equal(rank_sums_get(&sums, rank, key), plain[rank][key]);
            assert_true(plain[rank][key] < 0 || map_find(rank_sums_keys(&sums, rank), key));
        }
    }
    rank_sums_free(&sums);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_paged_array_agrees_with_a_plain_one_through_random_changes),
        cmocka_unit_test(a_search_finds_the_same_place_from_any_guess),
        cmocka_unit_test(a_file_is_needed_only_past_the_budget_and_its_failure_names_the_remedy),
        cmocka_unit_test(a_heap_gives_its_items_in_order_and_the_median_is_the_lower_middle_one),
        cmocka_unit_test(ranks_that_share_an_entry_keep_their_own_sums),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
