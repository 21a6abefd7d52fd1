#include "io/run/checkpoint_header.h"

#include "io/hdf5/attribute.h"
#include "io/run/migration.h"

#include <inttypes.h>
#include <string.h>
#include <zlib.h>

enum { FORMAT_VERSION = 2 };
static const char format_name[] = "lockstep-checkpoint";

#define AS(name, member, dtype, since)                                                     \
    {                                                                                      \
        name, offsetof(lk_progress, member), sizeof((lk_progress){0}.member), dtype, since \
    }
#define MEMBER(member, dtype, since) AS(#member, member, dtype, since)

/* Each is an attribute of the root group. */
static const struct member {
    const char *name;
    size_t offset, bytes;
    lk_dtype dtype;
    int since; /* the format version that brought it */
} members[] = {
    MEMBER(step, LK_I64, 1),
    MEMBER(epoch, LK_I64, 1),
    MEMBER(position, LK_I64, 1),
    MEMBER(examples, LK_I64, 1),
    MEMBER(shuffle_version, LK_I64, 1),
    MEMBER(updates, LK_I64, 1),
    MEMBER(validated_step, LK_I64, 1),
    MEMBER(best_step, LK_I64, 1),
    MEMBER(stale_validations, LK_I64, 1),
    MEMBER(best_score, LK_F64, 1),
    MEMBER(stopping_score, LK_F64, 1),
    MEMBER(seconds, LK_F64, 1),
    MEMBER(loss_scale, LK_F64, 1),
    MEMBER(steps_at_scale, LK_I64, 1),
    MEMBER(loss, LK_F64, 1),
    MEMBER(logged_step, LK_I64, 1),
    MEMBER(validation_examples, LK_I64, 1),
    MEMBER(applied_steps, LK_I64, 2),
    MEMBER(skipped_steps, LK_I64, 2),
    MEMBER(unlogged_losses, LK_I64, 2),
    MEMBER(loss_sum, LK_F64, 2),
    MEMBER(loss_max, LK_F64, 2),
    MEMBER(term_sums, LK_F64, 2),
    AS("split_seed", partition.seed, LK_U64, 2),
    AS("split_training", partition.training, LK_I64, 2),
    AS("split_validation", partition.validation, LK_I64, 2),
    AS("split_examples", partition.examples, LK_I64, 2),
    MEMBER(origin, LK_U64, 2),
    MEMBER(origin_path, LK_U64, 2),
    MEMBER(job_version, LK_I64, 2),
    AS("plateau_scores", plateau.scores, LK_I64, 2),
    AS("plateau_best", plateau.best, LK_F64, 2),
    AS("plateau_stale", plateau.stale, LK_I64, 2),
    AS("plateau_cooldown", plateau.cooldown, LK_I64, 2),
    AS("plateau_drops", plateau.drops, LK_I64, 2),
    AS("lbfgs_iterations", lbfgs.iterations, LK_I64, 2),
    AS("lbfgs_pairs", lbfgs.pairs, LK_I64, 2),
    AS("lbfgs_converged", lbfgs.converged, LK_I64, 2),
};

static int64_t count_of(const struct member *m)
{
    return (int64_t)m->bytes / lk_dtypes[m->dtype].size;
}

#define EACH_MEMBER(m, version)                 \
    LK_EACH (m, &members[0], LK_COUNT(members)) \
        if ((m)->since <= (version))

/* An array of structs of 64-bit words, which is an attribute of /data unless it is empty. */
typedef struct record_list {
    const char *name;
    void *items;
    int64_t count;
    size_t size;
} record_list;

#define RECORDS(name, list) ((record_list){name, (list).items, (list).count, sizeof *(list).items})
#define RECORDS_OF(provenance)                                                                \
    {                                                                                         \
        RECORDS("train", (provenance).train), RECORDS("validation", (provenance).validation), \
            RECORDS("trained_shards", (provenance).trained)                                   \
    }

static uint32_t checksum_of(const lk_header *header, int64_t version)
{
    const record_list lists[] = RECORDS_OF(header->provenance);
    uLong sum = crc32_z(0, (const Bytef *)header->job, strlen(header->job));
    EACH_MEMBER (m, version)
        sum = crc32_z(sum, (const Bytef *)&header->progress + m->offset, m->bytes);
    LK_EACH (list, &lists[0], LK_COUNT(lists))
        sum = list->count ? crc32_z(sum, list->items, list->count * list->size) : sum;
    return (uint32_t)sum;
}

uint32_t lk_crc32_of(const lk_tensor *array)
{
    return (uint32_t)crc32_z(0, array->data, lk_tensor_bytes(array));
}

lk_status lk_check_crc32(hid_t object, const char *path, const char *what, uint32_t actual)
{
    uint32_t stored = 0;
    if (H5Aexists(object, "crc32") == 0 ||
        (lk_attribute_read(object, "crc32", H5T_NATIVE_UINT32, 1, &stored) && stored == actual))
        return LK_OK;
    return lk_fail(LK_INVALID, "%s is damaged: %s does not match its attribute crc32", path, what);
}

/* A job that was edited with h5py is of variable size. */
static lk_status read_job(hid_t file, const char *path, lk_region *region, char **job)
{
    lk_scoped_id dataset = H5Dopen2(file, "/job", H5P_DEFAULT), type = H5Dget_type(dataset);
    bool is_variable = H5Tis_variable_str(type) > 0;
    lk_shape shape = lk_hdf5_shape(dataset);
    char *text = NULL;
    *job = lk_region_alloc(region, H5Tget_size(type) + 1, 1);
    bool read = *job && H5Tget_class(type) == H5T_STRING && lk_shape_size(&shape) == 1 &&
                H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                        is_variable ? (void *)&text : *job) >= 0;
    if (text)
        *job = lk_region_format(region, "%s", text);
    H5free_memory(text);
    if (!*job)
        return LK_NO_MEMORY;
    return read ? LK_OK : lk_fail(LK_INVALID, "%s is damaged: its job cannot be read", path);
}

static lk_status read_progress(hid_t file, const char *path, int64_t version, lk_progress *progress)
{
    EACH_MEMBER (m, version) {
        char *value = (char *)progress + m->offset;
        if (!lk_attribute_read(file, m->name, lk_hdf5_native_type(m->dtype), count_of(m), value) ||
            (m->dtype == LK_I64 && (*(int64_t *)value < 0 || *(int64_t *)value > (int64_t)1 << 53)))
            return lk_fail(LK_INVALID,
                           "%s is damaged: its attribute '%s' is missing or out of range", path,
                           m->name);
    }
    return progress->position < progress->examples
               ? LK_OK
               : lk_fail(LK_INVALID, "%s is damaged: its position lies beyond its data", path);
}

static lk_status read_records(hid_t group, const char *path, lk_region *region, record_list *list)
{
    if (H5Aexists(group, list->name) == 0)
        return LK_OK;
    int64_t size = (int64_t)(list->size / sizeof(uint64_t));
    list->count = lk_attribute_size(group, list->name) / size;
    if (!(list->items = lk_region_alloc(region, list->count, list->size)))
        return LK_NO_MEMORY;
    if (!lk_attribute_read(group, list->name, H5T_NATIVE_UINT64, list->count * size, list->items))
        return lk_fail(LK_INVALID, "%s is damaged: /data cannot be read", path);
    return LK_OK;
}

static lk_status read_provenance(hid_t file, const char *path, lk_region *region, lk_provenance *p)
{
    record_list lists[] = RECORDS_OF(*p);
    lk_scoped_id group = H5Gopen2(file, "/data", H5P_DEFAULT);
    LK_EACH (list, &lists[0], LK_COUNT(lists))
        LK_TRY(read_records(group, path, region, list));
    *p = (lk_provenance){{lists[0].items, lists[0].count},
                         {lists[1].items, lists[1].count},
                         {lists[2].items, lists[2].count}};
    LK_EACH (shard, p->trained.items, p->trained.count)
        if (!lk_shard_part_is_valid(&shard->part))
            return lk_fail(LK_INVALID, "%s is damaged: /data lists impossible rows", path);
    return LK_OK;
}

lk_status lk_header_read(hid_t file, const char *path, lk_region *region, lk_header *header,
                         bool *is_damaged)
{
    int64_t version = 0;
    *header = (lk_header){0};
    *is_damaged = true;
    if (H5Aexists(file, "format") <= 0 || !lk_hdf5_exists(file, "/job") ||
        !lk_attribute_read(file, "format_version", H5T_NATIVE_INT64, 1, &version))
        return lk_fail(LK_INVALID, "%s is not a Lockstep checkpoint", path);
    if (version < 1 || version > FORMAT_VERSION) {
        *is_damaged = version < 1;
        return lk_fail(LK_INVALID,
                       "%s has format version %" PRId64 ", but this Lockstep reads 1 to %d", path,
                       version, FORMAT_VERSION);
    }
    LK_TRY(read_job(file, path, region, &header->job));
    LK_TRY(read_progress(file, path, version, &header->progress));
    if (version > 1)
        LK_TRY(read_provenance(file, path, region, &header->provenance));
    LK_TRY(lk_check_crc32(file, path, "its header", checksum_of(header, version)));
    *is_damaged = false;
    return version == 1 ? lk_migrate_header(region, path, header) : LK_OK;
}

bool lk_write_crc32(hid_t object, uint32_t sum)
{
    return lk_attribute_write(object, "crc32", H5T_NATIVE_UINT32, LK_SCALAR, &sum);
}

static bool write_provenance(hid_t file, const lk_provenance *provenance)
{
    const record_list lists[] = RECORDS_OF(*provenance);
    lk_scoped_id group = H5Gcreate2(file, "/data", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    bool written = group >= 0;
    LK_EACH (list, &lists[0], LK_COUNT(lists)) {
        lk_shape shape = LK_SHAPE(list->count, (int64_t)(list->size / sizeof(uint64_t)));
        if (written && list->count)
            written = lk_attribute_write(group, list->name, H5T_NATIVE_UINT64, shape, list->items);
    }
    return written;
}

/* A string of variable size lies in a heap with no checksum, where one wrong bit makes HDF5 crash
 * or hang, so we read back nothing that we write so. */
bool lk_header_write(hid_t file, const lk_header *header)
{
    const char *format = format_name, *job = header->job;
    lk_scoped_id string = lk_hdf5_string_type(H5T_VARIABLE),
                 sized = lk_hdf5_string_type(strlen(job) + 1);
    lk_scoped_id scalar = H5Screate(H5S_SCALAR);
    lk_scoped_id text =
        H5Dcreate2(file, "/job", sized, scalar, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    lk_scoped_id group = H5Gcreate2(file, "/parameters", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    bool written = text >= 0 && group >= 0 &&
                   H5Dwrite(text, sized, H5S_ALL, H5S_ALL, H5P_DEFAULT, job) >= 0 &&
                   lk_attribute_write(file, "format", string, LK_SCALAR, &format) &&
                   lk_attribute_write(file, "format_version", H5T_NATIVE_INT64, LK_SCALAR,
                                      &(int64_t){FORMAT_VERSION}) &&
                   lk_write_crc32(file, checksum_of(header, FORMAT_VERSION)) &&
                   write_provenance(file, &header->provenance);
    EACH_MEMBER (m, FORMAT_VERSION)
        written = written && lk_attribute_write(file, m->name, lk_hdf5_native_type(m->dtype),
                                                count_of(m) > 1 ? LK_SHAPE(count_of(m)) : LK_SCALAR,
                                                (const char *)&header->progress + m->offset);
    return written;
}
