/* Attention in 16 bits through cuDNN's fused kernels, whose notes are the softmax's statistics. */
#include "core/cuda/gpu.h"

#ifdef LK_HAVE_CUDNN_FRONTEND

#include "core/cuda/flash.h"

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
        *known = lk_alloc(1, sizeof **known);
        if (!*known)
            return LK_NO_MEMORY;
        **known = (struct lk_known_attention){.form = form, .next = gpu->attentions};
        (*known)->flash = lk_flash_create(lk_cudnn_library.handle, gpu->cudnn, gpu->architecture,
                                          &form, (*known)->reason);
        gpu->attentions = *known;
    }
    return (*known)->flash ? LK_OK
                           : lk_fail(LK_FAILED, "cuDNN declines attention: %s", (*known)->reason);
}

bool lk_gpu_fuses_attention(void *device, const lk_attention_form *form)
{
    lk_gpu *gpu = device;
    struct lk_known_attention *known = NULL;
    if (!lk_is_half(form->dtype) || form->masked || form->batch == 0 || form->key_width % 8 != 0 ||
        form->value_width % 8 != 0 || gpu->architecture < 80)
        return false;
    return gpu->strict ||
           look_up(gpu, form, &known) == LK_OK; /* if strict, preparing says why not */
}

static lk_status attend(lk_gpu *gpu, const lk_kernel *kernel, void *descriptors)
{
    struct lk_known_attention *known = descriptors;
    bool backward = kernel->op == LK_OP_ATTENTION_GRADIENT;
    const lk_tensor *x = kernel->operands;
    lk_flash_tensors t = {x[LK_Q].data, x[LK_K].data, x[LK_V].data,
                          .y = x[backward ? LK_Y : 0].data, .statistics = x[LK_NOTES].data};
    (void)gpu;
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
                              .causal = kernel->causal,
                              .packed = !lk_strides_are_dense(&x[LK_Q].shape, x[LK_Q].strides)};
    struct lk_known_attention *known = NULL;
    for (int o = 0; o < kernel->operand_count; o++)
        if (lk_alignment_of((uintptr_t)kernel->operands[o].data, 16) < 16)
            return lk_fail(LK_FAILED,
                           "cuDNN's attention needs operands that are aligned to 16 bytes");
    LK_TRY(look_up(gpu, &form, &known));
    lk_gpu_task *task = kernel->state;
    task->call = attend;
    task->descriptors = known;
    kernel->workspace_bytes =
        lk_flash_workspace_bytes(known->flash, kernel->op == LK_OP_ATTENTION_GRADIENT);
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

#else

bool lk_gpu_fuses_attention(void *device, const lk_attention_form *form)
{
    (void)device;
    (void)form;
    return false;
}

lk_status lk_gpu_prepare_attention(lk_gpu *gpu, lk_kernel *kernel)
{
    (void)gpu;
    (void)kernel;
    return lk_fail(LK_INVALID, "this Lockstep was built without cuDNN's front end");
}

void lk_gpu_forget_attentions(lk_gpu *gpu)
{
    (void)gpu;
}

#endif
