#include "dist/data/memory_loader.h"

#include "core/eager/eager.h"
#include "dist/data/example_check.h"
#include "nn/model/label_check.h"

#include <inttypes.h>
#include <string.h>

static lk_status find_field(const lk_batch_format *format, const lk_examples *examples, int *field)
{
    LK_TRY(LK_REQUIRE(examples->field));
    for (*field = 0; *field < format->field_count; ++*field)
        if (strcmp(format->fields[*field].name, examples->field) == 0)
            return LK_OK;
    lk_suggestion guess = {.word = examples->field};
    LK_EACH (known, format->fields, format->field_count)
        lk_suggestion_offer(&guess, known->name);
    return lk_fail(LK_INVALID, "the job has no field '%s'; %s", guess.word,
                   lk_suggestion_hint(&guess).text);
}

static lk_status check_tensor(const lk_field *field, const lk_tensor *x, const lk_examples *first)
{
    if (!x || lk_handle_of(x)->symbol || x->dtype == LK_UTF8)
        return lk_fail(LK_INVALID, "field '%s' needs a tensor of numbers, not %s", field->name,
                       !x                    ? "NULL"
                       : x->dtype == LK_UTF8 ? "strings"
                                             : "a symbol");
    lk_shape own = lk_shape_without_ones(lk_shape_example(&x->shape)),
             wanted = lk_shape_without_ones(field->shape);
    if (x->shape.rank == 0 || !lk_shape_equal(&own, &wanted))
        return lk_fail(
            LK_INVALID,
            "field '%s' needs an axis of examples, each of shape %s, but all it has is %s",
            field->name, lk_shape_text(field->shape).text, lk_shape_text(x->shape).text);
    if (*x->shape.dims != *first->values->shape.dims)
        return lk_fail(LK_INVALID,
                       "field '%s' has %" PRId64 " examples, but field '%s' has %" PRId64,
                       field->name, *x->shape.dims, first->field, *first->values->shape.dims);
    return LK_OK;
}

static void release_buffers(lk_loader *l)
{
    LK_EACH (field, l->fields, l->format.field_count) {
        lk_device_release(l->runtime->device, field->data);
        *field = (lk_tensor){0};
    }
}

/* Whether the device can take it from where it is. The host has to see labels. */
static bool is_directly_usable(const lk_loader *l, int field, const lk_tensor *x)
{
    const lk_device *gpu = lk_handle_of(x)->gpu;
    if (!gpu)
        return lk_strides_are_contiguous(&x->shape, x->strides);
    LK_EACH (rule, l->format.label_rules, l->format.label_rule_count)
        if (rule->output == field && lk_class_rule_applies(rule, x->dtype))
            return false;
    return memcmp(gpu->identity, l->runtime->device->identity, sizeof gpu->identity) == 0;
}

static lk_status take_field(lk_loader *l, lk_workspace *w, int f, const lk_tensor *x)
{
    if (l->values[f].is_present)
        return lk_fail(LK_INVALID, "field '%s' is given twice", l->format.fields[f].name);
    if (!is_directly_usable(l, f, x) && !(x = lk_tensor_copy(w, x)))
        return w->error.status;
    l->values[f] =
        (lk_field_values){true, .is_on_gpu = lk_handle_of(x)->gpu != NULL, .data = x->data};
    l->fields[f].dtype = x->dtype;
    if (l->fields[f].data)
        return LK_OK;
    return lk_device_allocate(
        l->runtime->device, l->max_micro_batch * lk_loader_example_bytes(l, f), &l->fields[f].data);
}

static lk_status check_labels(const lk_loader *l)
{
    LK_EACH (rule, l->format.label_rules, l->format.label_rule_count) {
        const lk_field_values *values = &l->values[rule->output];
        int64_t bytes = lk_loader_example_bytes(l, rule->output);
        for (int64_t row = 0; values->is_present && row < l->batch.count; row++)
            LK_TRY(lk_check_labels(l, rule, &(lk_example_ref){.example = row},
                                   values->data + row * bytes, 0));
    }
    return LK_OK;
}

lk_status lk_loader_take(lk_loader *l, lk_workspace *w, const lk_examples *batch, int count,
                         const bool *needed, bool *has_moved)
{
    const lk_batch_format *format = &l->format;
    if (count < 0 || (count > 0 && !batch))
        return lk_fail(LK_INVALID, "the batch is NULL, or its count is negative");
    bool has_new_type = false;
    for (int i = 0, f = 0; i < count; i++) {
        LK_TRY(find_field(format, &batch[i], &f));
        LK_TRY(check_tensor(&format->fields[f], batch[i].values, batch));
        has_new_type |= l->fields[f].data && l->fields[f].dtype != batch[i].values->dtype;
    }
    l->batch = lk_local_batch_of(count > 0 ? *batch->values->shape.dims : 0,
                                 format->micro_batch_size, 0, 1);
    l->uploaded = -1;
    int64_t rows = lk_imax(lk_micro_batch_rows(&l->batch, 0), 1), room = l->max_micro_batch;
    if (rows > room)
        l->max_micro_batch = lk_imax(rows, room + room / 2);
    if (rows > room || has_new_type) {
        release_buffers(l);
        *has_moved = true;
    }

    memset(l->values, 0, format->field_count * sizeof *l->values);
    for (int i = 0, f = 0; i < count; i++) {
        LK_TRY(find_field(format, &batch[i], &f));
        if (needed[f])
            LK_TRY(take_field(l, w, f, batch[i].values));
    }
    for (int f = 0; count > 0 && f < format->field_count; f++)
        if (needed[f] && !l->values[f].is_present)
            return lk_fail(LK_INVALID, "the field '%s' is needed, but not given",
                           format->fields[f].name);
    return check_labels(l);
}
