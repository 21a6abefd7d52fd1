/* What a build without cuDNN's front end has in place of flash.cpp. */
#include "core/cuda/flash.h"

#include <stdio.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

lk_flash *lk_flash_create(void *library, cudnnHandle_t handle, int architecture,
                          const lk_flash_form *form, char *reason)
{
    snprintf(reason, LK_FLASH_REASON_SIZE, "this Lockstep was built without cuDNN's front end");
    return NULL;
}

void lk_flash_free(lk_flash *flash)
{
}

int64_t lk_flash_workspace_bytes(const lk_flash *flash, bool backward)
{
    return 0;
}

bool lk_flash_run(lk_flash *flash, bool backward, const lk_flash_tensors *tensors, void *workspace,
                  char *reason)
{
    return lk_flash_create(NULL, NULL, 0, NULL, reason);
}
