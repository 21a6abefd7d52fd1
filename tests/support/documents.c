#include "tests/support/documents.h"

#include "io/fs/file.h"
#include "io/job/yaml.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

static lk_path temporary_folder;

lk_status try_to_parse(const char *text, lk_tree **tree)
{
    return lk_yaml_parse(&test_region, text, strlen(text), "test.yaml", true, tree);
}

lk_tree *parse(const char *text)
{
    lk_tree *tree = NULL;
    assert_ok(try_to_parse(text, &tree));
    return tree;
}

static bool same_tree(const lk_tree *a, const lk_tree *b)
{
    if (a->kind != b->kind || a->count != b->count || strcmp(a->text, b->text) != 0)
        return false;
    const lk_tree *x = a->first, *y = b->first;
    for (; x && y; x = x->next, y = y->next)
        if (!same_tree(x, y) || (a->kind == LK_TREE_MAP && strcmp(x->key, y->key) != 0))
            return false;
    return !x && !y;
}

void assert_tree(const lk_tree *tree, const char *yaml)
{
    char *actual = NULL;
    if (!tree)
        fail_test("expected %s, but got nothing", yaml);
    if (same_tree(tree, parse(yaml)))
        return;
    assert_ok(lk_yaml_write(&test_region, tree, &actual));
    fail_test("expected %s, but got\n%s", yaml, actual);
}

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place)
{
    (void)about, (void)type, (void)place;
    return remove(path);
}

static void remove_temporary_folder(void)
{
    nftw(temporary_folder.text, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_temporary_folder(void)
{
    const char *parent = getenv("TMPDIR");
    if (lk_path_format(&temporary_folder, "%s/lockstep-XXXXXX", parent ? parent : "/tmp") ||
        !mkdtemp(temporary_folder.text) || atexit(remove_temporary_folder) != 0 ||
        chdir(temporary_folder.text) != 0) {
        perror(temporary_folder.text);
        exit(EXIT_FAILURE);
    }
}

void write_text(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    if (!file)
        fail_test("cannot create %s", path);
    bool written = fputs(text, file) >= 0;
    assert_true(fclose(file) == 0 && written);
}

char *read_text(const char *path)
{
    char *text = NULL;
    size_t size = 0;
    assert_ok(lk_read_file(&test_region, path, 1 << 20, &text, &size));
    return text;
}
