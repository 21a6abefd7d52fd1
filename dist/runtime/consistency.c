/* Checks that the ranks are what they are taken to be: copies of one another. */
#include "core/base/library.h"
#include "dist/api/trainer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

lk_status lk_check_alike(lk_world *world, const char *subject, const char *format, ...)
{
    char own[LK_MESSAGE_SIZE / 2] = "", roots[sizeof own];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own, sizeof own, format, arguments);
    va_end(arguments);
    LK_TRY(lk_world_broadcast(world, memcpy(roots, own, sizeof own), sizeof roots));
    return lk_world_agree(world,
                          strcmp(own, roots) == 0
                              ? LK_OK
                              : lk_fail(LK_INVALID,
                                        "the ranks differ in %s: rank 0 has %s, but another has %s",
                                        subject, roots, own));
}

lk_status lk_check_same_build(lk_world *world)
{
    return lk_check_alike(world, "their build of Lockstep", "%s (build %s)", lk_version(),
                          lk_build_id().text);
}

/* The job's text is rank 0's, but each rank finds the shapes in the files that it sees. */
lk_status lk_check_same_model(const lk_trainer *t)
{
    for (const lk_field *f = t->job.fields; f < t->job.fields + t->job.field_count; f++)
        LK_TRY(lk_check_alike(t->world, "their data", "field '%s' with examples of shape %s",
                              f->name, lk_shape_text(f->shape).text));
    return t->job.model->bitwise
               ? lk_check_alike(t->world, "their kind of processor, which train.bitwise forbids",
                                "%s", t->device->kind.text)
               : LK_OK;
}

/* Each step can be undone, so a change in one word always shows. Four lanes keep up with memory. */
static void stir(uint64_t lanes[4], const uint64_t *words, int64_t count)
{
    for (int64_t i = 0; i < count; i += 4)
        for (int lane = 0; lane < 4; lane++) {
            uint64_t x = (lanes[lane] ^ words[i + lane]) * 0x9E3779B97F4A7C15U;
            lanes[lane] = x ^ x >> 32;
        }
}

static lk_status fingerprint(const lk_trainer *t, uint64_t lanes[4])
{
    enum { CHUNK = 1 << 20 };
    int64_t bytes = t->layout.parameters_size * lk_dtypes[t->job.model->dtype].size;
    uint64_t *words = lk_alloc(CHUNK, 1);
    lk_status status = words ? LK_OK : LK_NO_MEMORY;
    for (int64_t done = 0; status == LK_OK && done < bytes; done += CHUNK) {
        int64_t size = lk_imin(CHUNK, bytes - done);
        status = lk_device_download(t->device, words, (char *)t->memory.parameters + done, size);
        stir(lanes, words, size / (int64_t)sizeof *words);
    }
    free(words);
    return status;
}

lk_status lk_check_same_parameters(lk_trainer *t)
{
    uint64_t own[4] = {0}, roots[4];
    if (lk_world_size(t->world) == 1)
        return LK_OK;
    lk_status status = fingerprint(t, own);
    LK_TRY(lk_world_broadcast(t->world, memcpy(roots, own, sizeof own), sizeof roots));
    if (status == LK_OK && memcmp(own, roots, sizeof own) != 0)
        status = lk_fail(LK_FAILED,
                         "step %" PRId64
                         ": the parameters no longer agree with those of rank 0, and are "
                         "not saved; suspect faulty memory, or processors of different kinds",
                         t->progress.step);
    return lk_world_agree(t->world, status);
}
