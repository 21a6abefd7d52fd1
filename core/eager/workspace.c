/* A workspace hands out memory in order from blocks that it keeps, so the same requests after a
 * scope has ended find the same addresses. */
#include "core/cpu/open.h"
#include "core/cuda/open.h"
#include "core/eager/eager.h"

#include <stdlib.h>

enum { SMALLEST_BLOCK = 1 << 16, ALIGNMENT = 64, MAX_THREADS = 1024 };

struct lk_block {
    struct lk_block *next;
    int64_t used, size;
};

struct lk_deferred_call {
    void (*run)(void *argument);
    void *argument;
    struct lk_deferred_call *earlier;
};

/* The state to go back to. */
struct lk_scope {
    struct lk_scope *outer;
    struct lk_block *block;
    int64_t used;
    struct lk_deferred_call *deferred;
    int nodes;
};

struct lk_opened_gpu {
    int number;
    lk_device *device;
    struct lk_opened_gpu *next;
};

void lk_workspace_fail(lk_workspace *w, const char *call, lk_status status)
{
    if (call)
        lk_set_message("%s: %s", call, lk_error_message());
    if (w && w->error.status == LK_OK)
        lk_save_error(&w->error, status);
}

lk_status lk_workspace_status(lk_workspace *w)
{
    LK_TRY(LK_REQUIRE(w));
    lk_status status = lk_restore_error(&w->error);
    w->error.status = LK_OK;
    return status;
}

static struct lk_block *new_block(const lk_workspace *w, int64_t bytes)
{
    void *memory = NULL;
    int64_t size = lk_imax(ALIGNMENT + bytes, SMALLEST_BLOCK);
    if (w->cpu) /* which refuses what the machine does not have */
        lk_device_allocate(w->cpu, size, &memory);
    else
        memory = lk_alloc(1, size);
    if (memory)
        *(struct lk_block *)memory = (struct lk_block){.size = size};
    return memory;
}

void *lk_workspace_alloc(lk_workspace *w, int64_t bytes)
{
    bytes = lk_round_up(bytes, ALIGNMENT);
    if (!w->block || w->block->used + bytes > w->block->size) {
        struct lk_block **next = w->block ? &w->block->next : &w->blocks;
        if (!*next || ALIGNMENT + bytes > (*next)->size) { /* one that is too small makes way */
            struct lk_block *larger = new_block(w, bytes);
            if (!larger) {
                lk_workspace_note(w, NULL, LK_NO_MEMORY);
                return NULL;
            }
            larger->next = *next ? (*next)->next : NULL;
            free(*next);
            *next = larger;
        }
        w->block = *next;
        w->block->used = ALIGNMENT;
    }
    w->block->used += bytes;
    return (char *)w->block + w->block->used - bytes;
}

lk_status lk_workspace_defer(lk_workspace *w, void (*run)(void *argument), void *argument)
{
    struct lk_deferred_call *deferred = lk_workspace_alloc(w, sizeof *deferred);
    if (!deferred)
        return LK_NO_MEMORY;
    *deferred = (struct lk_deferred_call){run, argument, w->deferred};
    w->deferred = deferred;
    return LK_OK;
}

static void run_deferred_since(lk_workspace *w, const struct lk_deferred_call *kept)
{
    for (; w->deferred != kept; w->deferred = w->deferred->earlier)
        w->deferred->run(w->deferred->argument);
}

lk_status lk_workspace_enter(lk_workspace *w)
{
    LK_TRY(LK_REQUIRE(w));
    struct lk_scope before = {w->scope, w->block, w->block ? w->block->used : 0, w->deferred,
                              w->graph->count};
    struct lk_scope *scope = lk_workspace_alloc(w, sizeof *scope);
    if (!scope)
        return LK_NO_MEMORY;
    *scope = before;
    w->scope = scope;
    return LK_OK;
}

lk_status lk_workspace_leave(lk_workspace *w)
{
    LK_TRY(LK_REQUIRE(w));
    if (!w->scope)
        return lk_workspace_note(w, __func__, lk_fail(LK_INVALID, "no scope has been entered"));
    struct lk_scope before = *w->scope;
    run_deferred_since(w, before.deferred);
    w->scope = before.outer;
    w->block = before.block;
    if (w->block)
        w->block->used = before.used;
    if (w->graph == &w->own_graph && (w->graph->count = before.nodes) == 0)
        lk_graph_free(w->graph);
    return LK_OK;
}

lk_status lk_workspace_gpu(lk_workspace *w, int number, lk_device **device)
{
    struct lk_opened_gpu *gpu = w->gpus;
    while (gpu && gpu->number != number)
        gpu = gpu->next;
    if (!gpu) {
        if (!(gpu = lk_alloc(1, sizeof *gpu)))
            return LK_NO_MEMORY;
        *gpu = (struct lk_opened_gpu){number, NULL, w->gpus};
        w->gpus = gpu;
    }
    if (!gpu->device)
        LK_TRY(lk_cuda_open(number, &gpu->device));
    *device = gpu->device;
    return LK_OK;
}

lk_status lk_workspace_create(int threads, lk_workspace **workspace)
{
    LK_TRY(LK_REQUIRE(workspace));
    *workspace = NULL;
    if (threads < 1 || threads > MAX_THREADS)
        return lk_fail(LK_INVALID, "a workspace needs from 1 to %d threads, not %d", MAX_THREADS,
                       threads);
    lk_workspace *w = lk_alloc(1, sizeof *w);
    lk_status status = w ? lk_cpu_open(threads, &w->cpu) : LK_NO_MEMORY;
    if (status == LK_OK) {
        w->graph = &w->own_graph;
        *workspace = w;
    } else {
        free(w);
    }
    return status;
}

void lk_workspace_clear(lk_workspace *w)
{
    run_deferred_since(w, NULL);
    for (struct lk_block *next = NULL; w->blocks; w->blocks = next) {
        next = w->blocks->next;
        free(w->blocks);
    }
    for (struct lk_opened_gpu *next = NULL; w->gpus; w->gpus = next) {
        next = w->gpus->next;
        lk_device_close(w->gpus->device);
        free(w->gpus);
    }
    lk_graph_free(&w->own_graph);
    lk_region_free(&(lk_region){w->spare_chunks, NULL});
    lk_device_close(w->cpu);
}

void lk_workspace_free(lk_workspace *w)
{
    if (!w || !w->cpu) /* a layer's is not the caller's to free */
        return;
    lk_workspace_clear(w);
    free(w);
}
