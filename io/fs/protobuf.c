#include "io/fs/protobuf.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { VARINT = 0, EIGHT_BYTES = 1, WITH_LENGTH = 2, FOUR_BYTES = 5 }; /* the wire types */
enum { LONGEST_VARINT = 10, MORE_FOLLOWS = 0x80 };

void lk_proto_free(lk_proto *p)
{
    free(p->bytes);
    *p = (lk_proto){0};
}

static bool make_room(lk_proto *p, size_t more)
{
    if (p->status != LK_OK || p->size + more <= p->capacity)
        return p->status == LK_OK;
    size_t capacity = 2 * (p->size + more) + 256;
    char *bytes = realloc(p->bytes, capacity);
    if (!bytes) {
        p->status = lk_fail(LK_NO_MEMORY, "out of memory: cannot allocate %zu bytes", capacity);
        return false;
    }
    p->bytes = bytes;
    p->capacity = capacity;
    return true;
}

static void insert(lk_proto *p, size_t at, const void *bytes, size_t size)
{
    if (size == 0 || !make_room(p, size))
        return;
    memmove(p->bytes + at + size, p->bytes + at, p->size - at);
    memcpy(p->bytes + at, bytes, size);
    p->size += size;
}

static void insert_varint(lk_proto *p, size_t at, uint64_t value)
{
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; value >= MORE_FOLLOWS; value >>= 7)
        bytes[size++] = (uint8_t)(value | MORE_FOLLOWS);
    bytes[size++] = (uint8_t)value;
    insert(p, at, bytes, size);
}

int64_t lk_proto_read_integer(const char *bytes, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size && i < LONGEST_VARINT; i++) {
        value |= (uint64_t)(bytes[i] & (MORE_FOLLOWS - 1)) << 7 * i;
        if (!(bytes[i] & MORE_FOLLOWS))
            break;
    }
    return (int64_t)value;
}

static void put_key(lk_proto *p, int field, int wire_type)
{
    insert_varint(p, p->size, (uint64_t)field << 3 | wire_type);
}

void lk_proto_raw(lk_proto *p, const void *bytes, size_t size)
{
    insert(p, p->size, bytes, size);
}

void lk_proto_merge(lk_proto *p, const lk_proto *other)
{
    p->status = p->status == LK_OK ? other->status : p->status;
    lk_proto_raw(p, other->bytes, other->size);
}

void lk_proto_integer(lk_proto *p, int field, int64_t value)
{
    put_key(p, field, VARINT);
    insert_varint(p, p->size, value);
}

void lk_proto_float(lk_proto *p, int field, float value)
{
    put_key(p, field, FOUR_BYTES);
    lk_proto_raw(p, &value, sizeof value);
}

void lk_proto_double(lk_proto *p, int field, double value)
{
    put_key(p, field, EIGHT_BYTES);
    lk_proto_raw(p, &value, sizeof value);
}

size_t lk_proto_begin(lk_proto *p, int field)
{
    put_key(p, field, WITH_LENGTH);
    return p->size;
}

void lk_proto_end_short(lk_proto *p, size_t mark, size_t missing)
{
    insert_varint(p, mark, p->size - mark + missing);
}

void lk_proto_end(lk_proto *p, size_t mark)
{
    lk_proto_end_short(p, mark, 0);
}

void lk_proto_bytes(lk_proto *p, int field, const void *bytes, size_t size)
{
    lk_proto_end_short(p, lk_proto_begin(p, field), size);
    lk_proto_raw(p, bytes, size);
}

void lk_proto_text(lk_proto *p, int field, const char *text)
{
    lk_proto_bytes(p, field, text, strlen(text));
}
