#include "io/hdf5/filters.h"

#include "io/fs/strings.h"

#include <errno.h>
#include <limits.h>
#include <lzf.h>
#include <zlib.h>

enum { FILTER_LZF = 32000 };

/* Each of these returns the new size of the chunk, or 0. */
typedef int64_t decoder(const lk_stored_chunk *chunk);

static int64_t in_second_buffer(const lk_stored_chunk *c, int64_t size)
{
    lk_buffer first = c->buffers[0];
    c->buffers[0] = c->buffers[1];
    c->buffers[1] = first;
    return size;
}

static int64_t undo_gzip(const lk_stored_chunk *c)
{
    uLongf size = c->buffers[1].room;
    int code =
        uncompress((Bytef *)c->buffers[1].bytes, &size, (Bytef *)c->buffers[0].bytes, c->size);
    return code == Z_OK ? in_second_buffer(c, (int64_t)size) : 0;
}

static int64_t undo_lzf(const lk_stored_chunk *c)
{
    return in_second_buffer(c, lzf_decompress(c->buffers[0].bytes, c->size, c->buffers[1].bytes,
                                              lk_imin(c->buffers[1].room, UINT_MAX)));
}

/* The first bytes of all elements come first, then the second ones, and so on. */
static int64_t undo_shuffle(const lk_stored_chunk *c)
{
    const char *from = c->buffers[0].bytes;
    char *to = c->buffers[1].bytes;
    int64_t width = c->element_bytes, count = c->size / width;
    if (width == 1)
        return c->size;
    for (int64_t byte = 0; byte < width; byte++)
        for (int64_t i = 0; i < count; i++)
            to[i * width + byte] = from[byte * count + i];
    for (int64_t rest = count * width; rest < c->size; rest++)
        to[rest] = from[rest];
    return in_second_buffer(c, c->size);
}

/* Two running sums of big-endian 16-bit words, modulo 65535, follow the data. */
static int64_t undo_fletcher32(const lk_stored_chunk *c)
{
    enum { MODULUS = 65535, STRETCH = 1 << 20 };
    const unsigned char *bytes = (const unsigned char *)c->buffers[0].bytes;
    int64_t size = c->size - 4;
    uint64_t low = 0, high = 0;
    if (size <= 0)
        return 0;
    for (int64_t at = 0; at < size; low %= MODULUS, high %= MODULUS)
        for (int64_t end = lk_imin(at + STRETCH, size); at < end; at += 2) {
            low += bytes[at] << 8 | (at + 1 < size ? bytes[at + 1] : 0);
            high += low;
        }
    const unsigned char *sums = bytes + size;
    bool is_valid = (uint64_t)(sums[0] | sums[1] << 8) % MODULUS == low &&
                    (uint64_t)(sums[2] | sums[3] << 8) % MODULUS == high;
    return is_valid ? size : 0;
}

static const struct known_filter {
    H5Z_filter_t id;
    const char *name;
    decoder *undo;
} known_filters[] = {
    {H5Z_FILTER_DEFLATE, "gzip", undo_gzip},
    {H5Z_FILTER_SHUFFLE, "shuffle", undo_shuffle},
    {H5Z_FILTER_FLETCHER32, "fletcher32", undo_fletcher32},
    {H5Z_FILTER_SZIP, "szip", NULL},
    {H5Z_FILTER_NBIT, "nbit", NULL},
    {H5Z_FILTER_SCALEOFFSET, "scale-offset", NULL},
    {FILTER_LZF, "lzf", undo_lzf},
    {305, "lzo", NULL},
    {307, "bzip2", NULL},
    {32001, "blosc", NULL},
    {32004, "lz4", NULL},
    {32008, "bitshuffle", NULL},
    {32013, "zfp", NULL},
    {32015, "zstd", NULL},
    {32026, "blosc2", NULL},
};

static struct known_filter find(H5Z_filter_t id)
{
    for (int i = 0; i < LK_COUNT(known_filters); i++)
        if (known_filters[i].id == id)
            return known_filters[i];
    return (struct known_filter){0};
}

lk_text lk_filter_name(H5Z_filter_t id)
{
    return find(id).name ? lk_text_format("%s", find(id).name) : lk_text_format("number %d", id);
}

lk_text lk_filters_available(void)
{
    const char *names[LK_COUNT(known_filters)];
    int count = 0;
    for (int i = 0; i < LK_COUNT(known_filters); i++)
        if (H5Zfilter_avail(known_filters[i].id) > 0)
            names[count++] = known_filters[i].name;
    return lk_names_text(&(lk_names){names, count});
}

lk_filters lk_filters_of(hid_t creation)
{
    lk_filters filters = {(int)lk_imax(H5Pget_nfilters(creation), 0), .are_ours = true};
    for (int i = 0; i < filters.count; i++) {
        filters.ids[i] = H5Pget_filter2(creation, i, NULL, NULL, NULL, 0, NULL, NULL);
        filters.are_ours &= find(filters.ids[i]).undo != NULL;
    }
    return filters;
}

int64_t lk_filters_undo(const lk_filters *filters, lk_stored_chunk chunk)
{
    for (int i = filters->count - 1; i >= 0 && chunk.size > 0; i--)
        if (!(chunk.skipped >> i & 1))
            chunk.size = find(filters->ids[i]).undo(&chunk);
    return chunk.size;
}

/* h5py's third parameter is the size of a chunk, to which an earlier filter may have added. */
static size_t lzf_for_hdf5(unsigned flags, size_t count, const unsigned parameters[], size_t size,
                           size_t *room, void **bytes)
{
    size_t guess = lk_imax(count > 2 ? parameters[2] : 0, (int64_t)size);
    for (errno = E2BIG; flags & H5Z_FLAG_REVERSE && errno == E2BIG && guess <= UINT_MAX;
         guess *= 2) {
        void *plain = H5allocate_memory(guess, false);
        size_t plain_size = plain ? lzf_decompress(*bytes, size, plain, guess) : 0;
        int error = errno;
        H5free_memory(plain_size ? *bytes : plain);
        if (plain_size) {
            *bytes = plain;
            *room = guess;
            return plain_size;
        }
        errno = error;
    }
    return 0;
}

/* Ours only decodes, so it must not replace that of an h5py in the same process. */
void lk_filters_register(void)
{
    if (H5Zfilter_avail(FILTER_LZF) > 0)
        return;
    H5Zregister(&(H5Z_class2_t){H5Z_CLASS_T_VERS, FILTER_LZF, .decoder_present = 1, .name = "lzf",
                                .filter = lzf_for_hdf5});
}
