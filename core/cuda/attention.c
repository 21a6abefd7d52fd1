/* Attention in 16 bits through cuDNN's fused kernels, whose LSE holds the softmax's statistics. */
#include "core/cuda/flash.h"
#include "core/cuda/gpu.h"

#include <stdlib.h>
#include <string.h>

/* Building takes long, and every layer of a model asks for the same. */
struct lk_known_attention {
    lk_flash_form form;
    lk_flash *flash; /* NULL if cuDNN has declined */
    char reason[LK_FLASH_REASON_SIZE];
    struct lk_known_attention *next;
};

static lk_status look_up(lk_gpu *gpu, const lk_attention_form *a, struct lk_known_attention **known)
{
    lk_flash_form form = {a->batch,  a->queries,          a->keys,
                          a->heads,  a->key_width,        a->value_width,
                          a->causal, a->dtype == LK_BF16, a->packed};
    *known = gpu->attentions;
    while (*known && memcmp(&(*known)->form, &form, sizeof form) != 0)
        *known = (*known)->next;
    if (!*known) {
        LK_TRY(lk_gpu_start_cudnn(gpu));
        LK_TRY(lk_cudart_load());
        *known = lk_alloc(1, sizeof **known);
        if (!*known)
            return LK_NO_MEMORY;
        **known = (struct lk_known_attention){.form = form, .next = gpu->attentions};
        (*known)->flash = lk_flash_create(lk_cudnn_library.handle, gpu->cudnn, gpu->architecture,
                                          &form, (*known)->reason);
        gpu->attentions = *known;
    }
    return (*known)->flash ? LK_OK : lk_fail(LK_FAILED, "cuDNN: attention: %s", (*known)->reason);
}

/* NULL if cuDNN has kernels for the form. */
static const char *known_limit(const lk_gpu *gpu, const lk_attention_form *form)
{
    enum { WIDEST = 128, WIDEST_ON_HOPPER = 256 };
    if (gpu->architecture < 80)
        return "cuDNN needs an Ampere GPU or a later one";
    if (!lk_is_half(form->dtype))
        return "cuDNN needs train.dtype bf16 or f16";
    if (form->masked)
        return "cuDNN is not given masks";
    if (form->key_width % 8 != 0 || form->value_width % 8 != 0)
        return "cuDNN needs heads whose width is a multiple of 8";
    if (lk_imax(form->key_width, form->value_width) >
        (gpu->architecture == 90 ? WIDEST_ON_HOPPER : WIDEST))
        return "the heads are too wide for cuDNN";
    return NULL;
}

bool lk_gpu_fuses_attention(void *device, const lk_attention_form *form)
{
    lk_gpu *gpu = device;
    struct lk_known_attention *known = NULL;
    const char *limit = known_limit(gpu, form);
    if (form->batch == 0 || gpu->debug.no_flash || gpu->debug.no_cudnn)
        return false;
    if (limit) {
        lk_set_message("%s", limit);
        lk_gpu_fall_back(gpu, LK_FALLBACK_ATTENTION_FORM);
        return false;
    }
    LK_ENTER_CONTEXT(gpu);
    /* If falling back is an error, preparing the kernel reports it. */
    return look_up(gpu, form, &known) == LK_OK ||
           lk_gpu_fall_back(gpu, LK_FALLBACK_ATTENTION) != LK_OK;
}

static lk_status run_flash(const lk_kernel *kernel, struct lk_known_attention *known)
{
    bool backward = kernel->op == LK_OP_ATTENTION_GRADIENT;
    const lk_tensor *x = kernel->operands;
    lk_flash_tensors t = {x[LK_Q].data, x[LK_K].data, x[LK_V].data,
                          .y = x[backward ? LK_Y : 0].data, .statistics = x[LK_LSE].data};
    if (backward) {
        t.dy = x[LK_DY].data;
        t.dq = lk_attention_gradient_of(kernel, LK_Q).data;
        t.dk = lk_attention_gradient_of(kernel, LK_K).data;
        t.dv = lk_attention_gradient_of(kernel, LK_V).data;
    }
    return lk_flash_run(known->flash, backward, &t, kernel->workspace, known->reason)
               ? LK_OK
               : lk_fail(LK_FAILED, "cuDNN: attention: %s", known->reason);
}

/* cuDNN needs addresses that are multiples of 16, which a slice or one step of a loop may lack.
 * Such an operand goes through the workspace. For the others this is 0. */
static int64_t staged_bytes(const lk_tensor *x)
{
    return (uintptr_t)x->data % 16 ? lk_span_of(x) * lk_dtypes[x->dtype].size : 0;
}

static lk_status attend(lk_gpu *gpu, const lk_kernel *kernel, void *descriptors)
{
    lk_device *device = &gpu->device;
    const lk_tensor *x = kernel->operands;
    lk_tensor operands[LK_DY + 1];
    lk_kernel aligned = *kernel;
    aligned.operands = memcpy(operands, x, kernel->operand_count * sizeof *x);
    for (int o = 0; o < kernel->operand_count; o++) {
        int64_t bytes = staged_bytes(&x[o]);
        if (!bytes)
            continue;
        operands[o].data = aligned.workspace;
        aligned.workspace = (char *)aligned.workspace + lk_round_up(bytes, LK_ALIGNMENT);
        if (!lk_is_result(kernel, o))
            LK_TRY(device->backend->copy(device, operands[o].data, x[o].data, bytes));
    }
    LK_TRY(run_flash(&aligned, descriptors));
    for (int o = 0; o < kernel->operand_count; o++)
        if (lk_is_result(kernel, o) && staged_bytes(&x[o]))
            LK_TRY(device->backend->copy(device, x[o].data, operands[o].data, staged_bytes(&x[o])));
    return LK_OK;
}

lk_status lk_gpu_prepare_attention(lk_gpu *gpu, lk_kernel *kernel)
{
    const lk_tensor *x = kernel->operands;
    const int64_t *q = x[LK_Q].shape.dims, *v = x[LK_V].shape.dims;
    lk_attention_form form = {x->dtype,
                              q[0],
                              q[1],
                              v[1],
                              q[2],
                              q[3],
                              v[3],
                              .causal = kernel->attributes.causal,
                              .packed =
                                  !lk_strides_are_contiguous(&x[LK_Q].shape, x[LK_Q].strides)};
    struct lk_known_attention *known = NULL;
    LK_TRY(look_up(gpu, &form, &known));
    lk_gpu_task *task = kernel->state;
    task->call = attend;
    task->uses_cudnn = true;
    task->descriptors = known;
    kernel->workspace_bytes =
        lk_flash_workspace_bytes(known->flash, kernel->op == LK_OP_ATTENTION_GRADIENT);
    for (int o = 0; o < kernel->operand_count; o++)
        kernel->workspace_bytes += lk_round_up(staged_bytes(&x[o]), LK_ALIGNMENT);
    return LK_OK;
}

void lk_gpu_forget_attentions(lk_gpu *gpu)
{
    while (gpu->attentions) {
        struct lk_known_attention *known = gpu->attentions;
        gpu->attentions = known->next;
        lk_flash_free(known->flash);
        free(known);
    }
}
