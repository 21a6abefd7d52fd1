#include "dist/runtime/consistency.h"

#include "io/dataset/fingerprint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

lk_status lk_check_same(lk_world *world, const char *subject, const char *format, ...)
{
    char own[LK_MESSAGE_SIZE / 2] = "", roots[sizeof own];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own, sizeof own, format, arguments);
    va_end(arguments);
    LK_TRY(lk_world_broadcast(world, memcpy(roots, own, sizeof own), sizeof roots));
    lk_status status = LK_OK;
    if (strcmp(own, roots) != 0)
        status = lk_fail(LK_INVALID, "the ranks differ in %s: rank 0 has %s, but another has %s",
                         subject, roots, own);
    return lk_world_agree(world, status);
}

lk_status lk_world_check_same(lk_world *world, const char *subject, const char *text)
{
    LK_TRY(lk_world_agree(world, subject ? LK_REQUIRE(text) : LK_REQUIRE(subject)));
    return lk_check_same(world, subject, "%s", text);
}

/* Four lanes keep up with memory. */
static void hash_words(uint64_t lanes[4], const uint64_t *words, int64_t count)
{
    for (int64_t i = 0; i < count; i += 4)
        for (int lane = 0; lane < 4; lane++)
            lanes[lane] = lk_hash_add(lanes[lane], words[i + lane]);
}

static lk_status hash_memory(lk_device *device, const char *memory, int64_t bytes,
                             uint64_t lanes[4])
{
    enum { CHUNK = 1 << 20 };
    uint64_t *words = lk_alloc(CHUNK, 1);
    lk_status status = words ? LK_OK : LK_NO_MEMORY;
    for (int64_t done = 0; status == LK_OK && done < bytes; done += CHUNK) {
        int64_t size = lk_imin(CHUNK, bytes - done);
        status = lk_device_download(device, words, memory + done, size);
        hash_words(lanes, words, size / (int64_t)sizeof *words);
    }
    free(words);
    return status;
}

lk_status lk_check_same_fields(lk_world *world, const lk_model *model)
{
    LK_EACH (f, model->fields, model->field_count)
        LK_TRY(lk_check_same(world, "their data", "field '%s' with examples of shape %s", f->name,
                             lk_shape_text(f->shape).text));
    return LK_OK;
}

lk_status lk_check_same_parameters(const lk_runtime *rt, const void *parameters, int64_t bytes,
                                   int64_t step)
{
    uint64_t own[4] = {0}, roots[4];
    if (rt->ranks == 1)
        return LK_OK;
    lk_status status = hash_memory(rt->device, parameters, bytes, own);
    LK_TRY(lk_world_broadcast(rt->world, memcpy(roots, own, sizeof own), sizeof roots));
    if (status == LK_OK && memcmp(own, roots, sizeof own) != 0)
        status = lk_fail(LK_FAILED,
                         "step %" PRId64
                         ": the parameters no longer agree with those of rank 0, and are "
                         "not saved; suspect faulty memory, or processors of different kinds",
                         step);
    return lk_world_agree(rt->world, status);
}
