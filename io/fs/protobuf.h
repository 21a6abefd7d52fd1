/* Writes messages in the wire format of protocol buffers. Fields go by their numbers. */
#ifndef LK_IO_FS_PROTOBUF_H
#define LK_IO_FS_PROTOBUF_H

#include "core/base/memory.h"

/* A zeroed one is empty. Once memory has run out, `status` says so and nothing more is added. */
typedef struct lk_proto {
    char *bytes;
    size_t size, capacity;
    lk_status status;
} lk_proto;

void lk_proto_free(lk_proto *p);

void lk_proto_integer(lk_proto *p, int field, int64_t value);
void lk_proto_float(lk_proto *p, int field, float value);
void lk_proto_double(lk_proto *p, int field, double value);
void lk_proto_bytes(lk_proto *p, int field, const void *bytes, size_t size);
void lk_proto_text(lk_proto *p, int field, const char *text);

/* Begins a field, whose content is what is added next. Returns a mark. */
size_t lk_proto_begin(lk_proto *p, int field);

/* Ends the field that began at the mark. */
void lk_proto_end(lk_proto *p, size_t mark);

/* Ends a field whose last `missing` bytes the caller will write to the file itself. */
void lk_proto_end_short(lk_proto *p, size_t mark, size_t missing);

/* Adds bytes as they are. */
void lk_proto_raw(lk_proto *p, const void *bytes, size_t size);

/* Adds the fields of another message. */
void lk_proto_merge(lk_proto *p, const lk_proto *other);

/* The number that starts at `bytes`, of which it reads no more than `size`. */
int64_t lk_proto_read_integer(const char *bytes, size_t size);

#endif
