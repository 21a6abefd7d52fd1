/* Types and shapes */
#ifndef LOCKSTEP_SHAPE_H
#define LOCKSTEP_SHAPE_H

#include <stdint.h>

/* The type of a tensor's elements. */
typedef enum lk_dtype {
    LK_F32,
    LK_F64,
    LK_I64,
    LK_I32,
    LK_I16,
    LK_I8,
    LK_U64,
    LK_U32,
    LK_U16,
    LK_U8,
    LK_BOOL,
    LK_F16,
    LK_BF16,
    LK_UTF8, /* strings */
} lk_dtype;

/* The most axes that a tensor can have. */
enum { LK_MAX_RANK = 8 };

/* The size of each axis. A scalar has rank 0. */
typedef struct lk_shape {
    int rank;
    int64_t dims[LK_MAX_RANK];
} lk_shape;

/* Some of a tensor's axes. */
typedef struct lk_axis_list {
    int count; /* -1 stands for all */
    int axes[LK_MAX_RANK];
} lk_axis_list;

/* Literals for C, as in `LK_SHAPE(3, 4)` and `LK_AXES(0, -1)`. In C++, write
 * `lk_shape{2, {3, 4}}`. */
#define LK_SCALAR ((lk_shape){0, {0}})
#define LK_SHAPE(...) \
    ((lk_shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define LK_ALL_AXES ((lk_axis_list){-1, {0}})
#define LK_AXES(...) ((lk_axis_list){sizeof((int[]){__VA_ARGS__}) / sizeof(int), {__VA_ARGS__}})

#endif
