/* The names that `lockstep import` keeps beside the numbers of classes. */
#ifndef LK_IO_REPORT_CLASS_NAMES_H
#define LK_IO_REPORT_CLASS_NAMES_H

#include "core/tree.h"
#include "lockstep/import.h"

/* `spec` is a field's entry in a split. None if it has no names, or its file cannot be read. */
lk_names lk_read_class_names(lk_region *region, lk_tree *spec);

#endif
