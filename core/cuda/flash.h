/* cuDNN's fused attention kernels. They can only be reached through its C++ front end, of which
 * flash.cpp is the one user; a build without those headers composes attention of other ops. */
#ifndef LK_CORE_CUDA_FLASH_H
#define LK_CORE_CUDA_FLASH_H

#include <cudnn.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sequences are [batch, time, heads, width]. If `packed`, q, k and v lie side by side for each
 * step, and so do their gradients. All else is contiguous. */
typedef struct lk_flash_form {
    int64_t batch, queries, keys, heads, key_width, value_width;
    int64_t causal, is_bf16, packed; /* as wide as the rest, so that forms compare as bytes */
} lk_flash_form;

typedef struct lk_flash_tensors {
    void *q, *k, *v, *y;
    void *statistics; /* a float for each query of each head, from forward to backward */
    void *dy, *dq, *dk, *dv;
} lk_flash_tensors;

/* The ids that cuDNN knows the tensors by. The front end numbers its own from 1. */
typedef enum lk_flash_id {
    LK_FLASH_Q = 100,
    LK_FLASH_K,
    LK_FLASH_V,
    LK_FLASH_Y,
    LK_FLASH_STATISTICS,
    LK_FLASH_DY,
    LK_FLASH_DQ,
    LK_FLASH_DK,
    LK_FLASH_DV,
    LK_FLASH_SCALE,
    LK_FLASH_IDS
} lk_flash_id;

typedef struct lk_flash lk_flash;

enum { LK_FLASH_REASON_SIZE = 512 };

/* `library` is dlopen's handle of cuDNN. Returns NULL if it declines, and says why in `reason`. */
lk_flash *lk_flash_create(void *library, cudnnHandle_t handle, int architecture,
                          const lk_flash_form *form, char *reason);
void lk_flash_free(lk_flash *flash);
int64_t lk_flash_workspace_bytes(const lk_flash *flash, bool backward);
bool lk_flash_run(lk_flash *flash, bool backward, const lk_flash_tensors *tensors, void *workspace,
                  char *reason);

#ifdef __cplusplus
}
#endif
#endif
