/* Between YAML text and the option tree. */
#ifndef LK_IO_JOB_YAML_H
#define LK_IO_JOB_YAML_H

#include "core/config/tree.h"

/* Nodes blame `origin`, which is not copied, with line numbers if `has_lines`. */
lk_status lk_yaml_parse(lk_region *region, const char *text, size_t size, const char *origin,
                        bool has_lines, lk_tree **tree);
lk_status lk_yaml_write(lk_region *region, const lk_tree *tree, char **text);

#endif
