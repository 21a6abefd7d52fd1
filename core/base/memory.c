#include "core/base/memory.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { CHUNK_BYTES = 0 }; /* a chunk for each object, so that the sanitizer sees its bounds */
#else
enum { CHUNK_BYTES = 32 << 10 };
#endif

struct lk_chunk {
    struct lk_chunk *next;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

static void *out_of_memory(size_t count, size_t size)
{
    lk_set_message("out of memory: cannot allocate %.0f bytes", (double)count * (double)size);
    return NULL;
}

void *lk_alloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    return memory ? memory : out_of_memory(count, size);
}

static struct lk_chunk *new_chunk(const lk_region *region, size_t room)
{
    for (struct lk_chunk **link = region->spares; link && *link; link = &(*link)->next) {
        struct lk_chunk *spare = *link;
        if (spare->size == room) {
            *link = spare->next;
            return memset(spare, 0, sizeof *spare + lk_imin((int64_t)spare->used, (int64_t)room));
        }
    }
    return lk_alloc(1, sizeof(struct lk_chunk) + room);
}

void *lk_region_alloc(lk_region *region, size_t count, size_t size)
{
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        return out_of_memory(count, size);
    struct lk_chunk *chunk = region->chunks;
    if (!chunk || chunk->used + bytes > chunk->size) {
        size_t room = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = new_chunk(region, room);
        if (!chunk)
            return NULL;
        chunk->size = room;
        chunk->next = region->chunks;
        region->chunks = chunk;
    }
    void *object = chunk->bytes + chunk->used;
    chunk->used += lk_round_up((int64_t)bytes, alignof(max_align_t));
    return object;
}

void *lk_region_copy(lk_region *region, const void *items, size_t count, size_t size)
{
    void *copy = lk_region_alloc(region, count, size);
    return copy && count ? memcpy(copy, items, count * size) : copy;
}

char *lk_region_format(lk_region *region, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = lk_region_alloc(region, size, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *lk_region_grow(lk_region *region, void *items, size_t count, size_t size)
{
    if (count & (count - 1)) /* the capacity is the next power of two */
        return items;
    void *grown = lk_region_alloc(region, count ? 2 * count : 1, size);
    return grown && count ? memcpy(grown, items, count * size) : grown;
}

int64_t lk_region_bytes(const lk_region *region)
{
    int64_t bytes = 0;
    for (const struct lk_chunk *chunk = region->chunks; chunk; chunk = chunk->next)
        bytes += (int64_t)chunk->used;
    return bytes;
}

void lk_region_free(lk_region *region)
{
    while (region->chunks) {
        struct lk_chunk *chunk = region->chunks;
        region->chunks = chunk->next;
        if (region->spares) {
            chunk->next = *region->spares;
            *region->spares = chunk;
        } else {
            free(chunk);
        }
    }
}

lk_status lk_buffer_reserve(lk_buffer *buffer, int64_t size)
{
    if (size > buffer->room || !buffer->bytes) {
        free(buffer->bytes);
        buffer->bytes = lk_alloc(size, 1);
        buffer->room = size;
    }
    return buffer->bytes ? LK_OK : LK_NO_MEMORY;
}
