/* Prints the launches of a scatter-add, from the parts in kernels/scatter.cuh. */
#include "core/cuda/gpu.h"

#include <inttypes.h>

enum {
    FIRST_RUN = 64, /* is sorted by counting */
    RUNS_MERGED = 8,
    FAN = 32,
    WORD = sizeof(int64_t),
};

/* The workspace holds two arrays of keys, the segments' starts and the tree's nodes. */
typedef struct scatter {
    lk_gpu_module *module;
    const lk_kernel *kernel;
    int64_t indices, rows, width;
    int64_t keys, spare_keys, starts, nodes; /* offsets in bytes */
} scatter;

LK_PRINTF(3) static lk_status launch(const scatter *s, int64_t threads, const char *call, ...)
{
    LK_TRY(lk_gpu_begin_plain(s->module, "scatter", s->kernel, threads));
    FILE *body = s->module->body;
    fprintf(body,
            "{\nconst lookup l = {%" PRId64 ", %" PRId64 ", %" PRId64 "};\n"
            "u64 *keys = p.at<u64>(3, %" PRId64 "), *spare_keys = p.at<u64>(3, %" PRId64 ");\n"
            "i64 *starts = p.at<i64>(3, %" PRId64 ");\n"
            "const sum_tree<T, L, %d, %d> tree = {p.at<T>(1), keys, p.at<L>(3, %" PRId64 "), l};\n",
            s->indices, s->rows, s->width, s->keys, s->spare_keys, s->starts, FAN,
            s->kernel->attributes.maxima, s->nodes);
    va_list arguments;
    va_start(arguments, call);
    vfprintf(body, call, arguments);
    va_end(arguments);
    fputs(";\n}\n", body);
    return lk_module_end(s->module, s->kernel);
}

static lk_status sort(scatter *s)
{
    LK_TRY(launch(s, s->indices, "make_keys(t, keys, p.at<i64>(2), l)"));
    for (int64_t run = 1, merged = FIRST_RUN; run < s->indices;
         run = merged, merged *= RUNS_MERGED) {
        LK_TRY(launch(s, s->indices, "merge_runs(t, spare_keys, keys, %" PRId64 ", %" PRId64 ", l)",
                      run, merged));
        int64_t sorted = s->spare_keys;
        s->spare_keys = s->keys;
        s->keys = sorted;
    }
    return LK_OK;
}

lk_status lk_gpu_print_scatter(lk_gpu_module *module, lk_kernel *kernel)
{
    const int64_t *table = kernel->operands[0].shape.dims;
    scatter s = {module, kernel, kernel->operands[1].shape.dims[0], table[0], table[1], .keys = 0};
    if (s.rows >= INT64_MAX / s.indices)
        return lk_fail(LK_INVALID, "cannot sort %" PRId64 " indices into %" PRId64 " rows on a GPU",
                       s.indices, s.rows);
    s.spare_keys = s.indices * WORD;
    s.starts = 2 * s.indices * WORD;
    s.nodes = s.starts + (s.rows + 1) * WORD;
    kernel->workspace_bytes = s.nodes + s.indices / (FAN - 1) * s.width * WORD;

    LK_TRY(sort(&s));
    LK_TRY(launch(&s, s.rows + 1, "find_segments(t, starts, keys, l)"));
    for (int64_t size = FAN; size <= s.indices; size *= FAN)
        LK_TRY(launch(&s, s.indices / size * s.width, "tree.fill_level(t, %" PRId64 ")", size));
    return launch(&s, s.rows * s.width, "tree.fill_table(t, p.at<T>(0), starts)");
}
