/* {"fc.bias": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}, "__metadata__": {...}} */
#include "io/weights/safetensors.h"

#include "io/json/scan.h"

#include <string.h>

enum { MAX_TENSORS = 1000000 };

static void take_shape(lk_scanner *s, lk_safetensor *t)
{
    t->shape.rank = 0;
    t->elements = 1;
    for (int axis = 0; lk_scan_has_item(s, "[]", axis); axis++) {
        int64_t size = lk_scan_size(s);
        t->elements = lk_shape_size(&LK_SHAPE(size, t->elements));
        t->is_readable &= axis < LK_MAX_RANK;
        if (axis < LK_MAX_RANK)
            t->shape.dims[t->shape.rank++] = size;
    }
}

static void take_offsets(lk_scanner *s, lk_safetensor *t)
{
    int count = 0;
    while (lk_scan_has_item(s, "[]", count))
        *(count++ ? &t->end : &t->begin) = lk_scan_size(s);
    if (count != 2)
        lk_scan_fail(s, "two data_offsets");
}

static lk_safetensor take_tensor(lk_scanner *s, const char *name)
{
    lk_safetensor t = {.name = name, .is_readable = true, .elements = -1, .begin = -1};
    for (int i = 0; lk_scan_has_item(s, "{}", i); i++) {
        const char *key = lk_scan_key(s);
        if (strcmp(key, "dtype") == 0)
            t.type = lk_scan_string(s);
        else if (strcmp(key, "shape") == 0)
            take_shape(s, &t);
        else if (strcmp(key, "data_offsets") == 0)
            take_offsets(s, &t);
        else
            lk_scan_skip(s);
    }
    if (!t.type || t.elements < 0 || t.begin < 0)
        lk_scan_fail(s, "a tensor's dtype, shape and data_offsets");
    return t;
}

lk_status lk_safetensors_parse(lk_safetensors *file, char *header, int64_t size)
{
    lk_scanner s = {.at = header};
    for (int i = 0; lk_scan_has_item(&s, "{}", i); i++) {
        const char *name = lk_scan_key(&s);
        if (strcmp(name, "__metadata__") == 0) {
            lk_scan_skip(&s);
            continue;
        }
        if (file->count == MAX_TENSORS)
            return lk_fail(LK_INVALID, "%s has more than %d tensors", file->path, MAX_TENSORS);
        file->tensors =
            lk_region_grow(&file->region, file->tensors, file->count, sizeof *file->tensors);
        if (!file->tensors)
            return LK_NO_MEMORY;
        file->tensors[file->count++] = take_tensor(&s, name);
    }
    if (!lk_scan_sees(&s, '\0') || s.at != header + size)
        lk_scan_fail(&s, "nothing but spaces");
    return s.expected ? lk_fail(LK_INVALID, "%s is damaged: expected %s at byte %td of its header",
                                file->path, s.expected, s.at - header)
                      : LK_OK;
}
