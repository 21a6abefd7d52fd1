/* Option trees written as YAML, and a directory for the files of a test. */
#ifndef LK_TESTS_SUPPORT_DOCUMENTS_H
#define LK_TESTS_SUPPORT_DOCUMENTS_H

#include "core/config/tree.h"
#include "tests/support/test.h"

/* The tree blames "test.yaml". */
lk_status try_to_parse(const char *text, lk_tree **tree);
lk_tree *parse(const char *text);

/* Kinds, keys, their order and texts are those of `yaml`. */
void assert_tree(const lk_tree *tree, const char *yaml);

/* Moves into a new, empty directory, which is removed when the program ends. Once is enough. */
void enter_temporary_folder(void);
void write_text(const char *path, const char *text);
char *read_text(const char *path);

#endif
