#include "dist/data/root_first.h"

#include "io/dataset/data_file.h"
#include "io/dataset/read_log.h"

static lk_status broadcast_log(lk_world *world, lk_read_log *log)
{
    bool is_root = lk_world_rank(world) == 0;
    int64_t bytes = log->bytes;
    LK_TRY(lk_world_broadcast(world, &bytes, sizeof bytes));
    char *packed = lk_region_alloc(&log->region, bytes, 1);
    LK_TRY(lk_world_agree(world, packed ? LK_OK : LK_NO_MEMORY));
    if (is_root)
        lk_read_log_pack(log, packed);
    LK_TRY(lk_world_broadcast(world, packed, bytes));
    return lk_world_agree(world, is_root ? LK_OK : lk_read_log_unpack(log, packed, bytes));
}

static lk_status open_in_turn(lk_world *world, lk_read_log *log, lk_status (*open)(void *context),
                              void *context)
{
    bool is_root = lk_world_rank(world) == 0;
    lk_read_log_begin(log);
    LK_TRY(lk_world_agree(world, is_root ? open(context) : LK_OK));
    LK_TRY(broadcast_log(world, log));
    return lk_world_agree(world, is_root ? LK_OK : open(context));
}

lk_status lk_open_root_first(lk_world *world, lk_status (*open)(void *context), void *context)
{
    lk_read_log log = {0};
    lk_data_files_keep();
    lk_status status =
        lk_world_size(world) > 1 ? open_in_turn(world, &log, open, context) : open(context);
    lk_data_files_release();
    lk_read_log_end(&log);
    return status;
}
