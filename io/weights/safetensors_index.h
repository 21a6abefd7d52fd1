/* Sharded safetensors: a JSON file whose `weight_map` names the file of each tensor. */
#ifndef LK_IO_WEIGHTS_SAFETENSORS_INDEX_H
#define LK_IO_WEIGHTS_SAFETENSORS_INDEX_H

#include "io/fs/strings.h"

typedef struct lk_safetensors_index {
    lk_names shards; /* their paths, each once */
    lk_names tensors;
} lk_safetensors_index;

/* Goes by the content. A file that is no JSON object gives no shards. */
lk_status lk_safetensors_index_read(lk_region *region, const char *path,
                                    lk_safetensors_index *index);

#endif
