#include "io/job/yaml.h"
#include "tests/support/documents.h"

#include <stdio.h>
#include <string.h>

static void nodes_know_their_kind_and_line(void)
{
    lk_tree *tree = parse("a: 1\n\nb:\n  - '2'\n  - ~\nc:\n"), *list = lk_tree_get(tree, "b");
    assert_int_equal(tree->count, 3);
    assert_string_equal(lk_tree_get(tree, "a")->text, "1");
    assert_int_equal(list->line, 3);
    assert_true(list->first->quoted);
    assert_int_equal(list->last->kind, LK_TREE_NULL);
    assert_int_equal(list->last->line, 5);
    assert_null(lk_tree_get(tree, "c"));
}

static void survives_a_round_trip(const void *document)
{
    char *text = NULL;
    assert_ok(lk_yaml_write(&test_region, parse(document), &text));
    assert_tree(parse(text), document);
}

static void an_alias_is_a_copy(void)
{
    lk_tree *tree = parse("{a: &x [1, {b: 2}], c: *x}");
    lk_tree_get(tree, "a")->first->text = "9";
    assert_tree(tree, "{a: [9, {b: 2}], c: [1, {b: 2}]}");
}

static void a_merge_yields_to_own_and_earlier_keys(void)
{
    lk_tree *tree = parse("[&p {x: 1, y: 1}, &q {y: 2, z: 2}, {<<: [*p, *q], x: 3}]");
    assert_tree(tree, "[{x: 1, y: 1}, {y: 2, z: 2}, {x: 3, y: 1, z: 2}]");
}

static void a_merge_leaves_its_anchor_whole(void)
{
    assert_tree(parse("[{<<: &d {x: 1, y: 2}, y: 3}, *d]"), "[{y: 3, x: 1}, {x: 1, y: 2}]");
}

static void a_surrogate_pair_is_one_character(void)
{
    lk_tree *tree = parse("[\"\\\"\\ud83d\\uDE00\", \"\\\\ud83d\\\\ude00\", '\\ud83d\\ude00']");
    assert_string_equal(tree->first->text, "\"\U0001f600");
    assert_string_equal(tree->first->next->text, "\\ud83d\\ude00");
    assert_string_equal(tree->last->text, "\\ud83d\\ude00");
}

static void faults_are_named_with_their_line(void)
{
    static const char *const faults[][2] = {
        {"a: 1\na: 2", "test.yaml:2: the key 'a' appears twice"},
        {"a: 1\nb: c: d", "test.yaml:2: not valid YAML"},
        {"a: 1\nb:\u00a02\nc: 3", "line 2 has a no-break space"},
        {"a: {b: 1, c:16}", "'c:16' is one word to YAML; add a space"},
        {"a: \"\\ud83d\\ude00\"\nb: \"\\ud83d\"", "test.yaml:2: not valid YAML"},
        {"a: *x", "no finished &x"},
        {"a: &x [*x]", "no finished &x"},
        {"[a]: 1", "a key must be a word"},
        {"<<: 1", "'<<' takes a map"},
        {"a: !ENV HOME", "the tag !ENV means nothing"},
        {"a: 1\n---\nb: 2", "a second YAML document"},
        {"a: \xff", "not YAML in UTF-8"},
    };
    lk_tree *tree = NULL;
    for (int i = 0; i < LK_COUNT(faults); i++)
        assert_invalid(try_to_parse(faults[i][0], &tree), faults[i][1]);
}

static void depth_and_size_have_limits(void)
{
    lk_tree *tree = NULL;
    const char *nested = "1", *doubling = "- &n0 1\n";
    for (int level = 0; level < 64; level++)
        nested = lk_region_format(&test_region, "[%s]", nested);
    assert_ok(try_to_parse(nested, &tree));
    assert_invalid(try_to_parse(lk_region_format(&test_region, "[%s]", nested), &tree),
                   "64 levels");
    for (int i = 0; i < 30; i++)
        doubling = lk_region_format(&test_region, "%s- &n%d [*n%d, *n%d]\n", doubling, i + 1, i, i);
    assert_invalid(try_to_parse(doubling, &tree), "too large");
}

static void an_alias_counts_with_its_text(void)
{
    static const char *const anchors[] = {"&a '%*s'", "&a {? '%*s' : 1}", "&b ['%*s'], &a [*b]"};
    lk_tree *tree = NULL;
    for (int i = 0; i < LK_COUNT(anchors); i++) {
        const char *start = lk_region_format(&test_region, anchors[i], 3 << 20, "x");
        assert_ok(try_to_parse(lk_region_format(&test_region, "[%s, *a, *a, *a]", start), &tree));
        assert_invalid(
            try_to_parse(lk_region_format(&test_region, "[%s, *a, *a, *a, *a, *a]", start), &tree),
            "the limit is 16 MiB");
    }
}

/* A search through the earlier keys or anchors would take minutes. */
static void many_keys_and_anchors(void)
{
    enum { KEYS = 100000 };
    char *text = lk_region_alloc(&test_region, KEYS, 64), *end = stpcpy(text, "<<:\n");
    for (int i = 0; i < KEYS; i++)
        end += snprintf(end, 32, " a%d: &n%d %d\n", i, i, i);
    for (int i = 0; i < KEYS; i++)
        end += snprintf(end, 32, "b%d: *n%d\n", i, i);
    lk_tree *tree = parse(text);
    assert_int_equal(tree->count, 2 * KEYS);
    assert_string_equal(lk_tree_get(tree, "a777")->text, "777");
    assert_string_equal(lk_tree_get(tree, "b77777")->text, "77777");
    memcpy(end, "b5: 1", sizeof "b5: 1");
    assert_invalid(try_to_parse(text, &tree), "'b5' appears twice");
}

int main(void)
{
    static const char *const documents[][2] = {
        {"nesting", "{a: [1, {b: [[], {}]}], c: {d: {e: 1e-3}}, f: null}"},
        {"awkward values", "['null', '', '~', 'a: b', \"x\\ny\", ' é ', '#', data.h5:/x]"},
        {"awkward keys", "{'null': 1, '': 2, 'a: b': 3, '~': 4}"},
    };
    for (int i = 0; i < LK_COUNT(documents); i++)
        add_row_test(survives_a_round_trip, documents[i][1], "round trip", documents[i][0]);
    TEST(nodes_know_their_kind_and_line);
    TEST(an_alias_is_a_copy);
    TEST(a_merge_yields_to_own_and_earlier_keys);
    TEST(a_merge_leaves_its_anchor_whole);
    TEST(a_surrogate_pair_is_one_character);
    TEST(faults_are_named_with_their_line);
    TEST(depth_and_size_have_limits);
    TEST(an_alias_counts_with_its_text);
    TEST(many_keys_and_anchors);
    return run_added_tests();
}
