#include "io/dataset/packing.h"

#include "io/dataset/element.h"
#include "io/dataset/source_keys.h"
#include "io/hdf5/attribute.h"

enum { MOST_NUMBERS = 64 }; /* in one attribute */

typedef struct variable {
    hid_t dataset;
    const lk_tree *spec;
    lk_dtype stored, read; /* they differ under `_Unsigned` */
} variable;

typedef struct numbers {
    int count; /* 0 if there is no such attribute, and -1 if it holds something else */
    lk_dtype dtype;
    double items[MOST_NUMBERS];
} numbers;

static numbers read_numbers(hid_t dataset, const char *name)
{
    numbers n = {.dtype = LK_F32};
    if (H5Aexists(dataset, name) <= 0)
        return n;
    lk_scoped_id attribute = H5Aopen(dataset, name, H5P_DEFAULT);
    lk_scoped_id type = H5Aget_type(attribute), space = H5Aget_space(attribute);
    hssize_t count = H5Sget_simple_extent_npoints(space);
    bool is_read = count > 0 && count <= MOST_NUMBERS && !lk_hdf5_choose_dtype(type, &n.dtype) &&
                   H5Aread(attribute, H5T_NATIVE_DOUBLE, n.items) >= 0;
    n.count = is_read ? (int)count : -1;
    return n;
}

static lk_status read_factor(hid_t dataset, const char *name, double *value, lk_dtype *unpacked)
{
    numbers n = read_numbers(dataset, name);
    if (n.count != 0 && (n.count != 1 || !isfinite(*n.items)))
        return lk_fail(LK_INVALID, "has an attribute '%s' that is not one number", name);
    *value = n.count ? *n.items : *value;
    *unpacked = lk_dtype_joined(*unpacked, n.dtype);
    return LK_OK;
}

/* Turns a number into the stored value that it names. False if it names none. */
static bool to_stored(const variable *v, double *value)
{
    if (lk_is_real(v->read)) {
        *value = v->read == LK_F32 ? (float)*value : *value;
        return true;
    }
    if (v->read != v->stored && *value < 0 && *value >= lk_dtype_lowest(v->stored))
        *value += lk_dtype_highest(v->read) + 1;
    return *value == floor(*value) && *value >= lk_dtype_lowest(v->read) &&
           *value <= lk_dtype_highest(v->read);
}

/* An attribute of `wanted` stored values, or of any number of them if that is 0. */
static lk_status read_stored(const variable *v, const char *name, int wanted, numbers *n)
{
    *n = read_numbers(v->dataset, name);
    bool is_usable = n->count == 0 || (wanted ? n->count == wanted : n->count > 0);
    for (int i = 0; i < n->count; i++)
        is_usable &= to_stored(v, &n->items[i]);
    if (is_usable && wanted == 2 && n->count == 2)
        is_usable = n->items[0] <= n->items[1];
    if (!is_usable)
        n->count = 0;
    if (is_usable || lk_source_ignores(v->spec, LK_UNUSABLE_ATTRIBUTES))
        return LK_OK;
    return lk_fail(LK_INVALID,
                   "has an attribute '%s' that is not %s of its stored type, %s, so its missing "
                   "values are unknown. Correct it, or add `ignore: unusable_attributes`",
                   name,
                   wanted == 2   ? "a range of two values"
                   : wanted == 1 ? "one value"
                                 : "a list of values",
                   lk_dtypes[v->read].name);
}

/* Before netCDF 4.4.1 a scalar had no mark but its fill value. */
static bool is_netcdf(hid_t dataset)
{
    return H5Aexists(dataset, "DIMENSION_LIST") > 0 || H5Aexists(dataset, "_Netcdf4Dimid") > 0 ||
           H5Aexists_by_name(dataset, "/", "_NCProperties", H5P_DEFAULT) > 0 ||
           (lk_hdf5_shape(dataset).rank == 0 && lk_hdf5_has_fill_value(dataset));
}

/* The missing value of a variable that has no _FillValue, or NaN. Bytes need all their values. */
static double default_fill(const variable *v)
{
    lk_dtype dtype = v->stored;
    if (lk_dtypes[dtype].size == 1 || !is_netcdf(v->dataset))
        return NAN;
    if (lk_is_real(dtype))
        return 0x1.ep122;
    double fill = lk_dtypes[dtype].is_signed ? lk_dtype_lowest(dtype) + 1 : lk_dtype_highest(dtype);
    return !lk_source_ignores(v->spec, LK_INTEGER_FILL) && to_stored(v, &fill) ? fill : NAN;
}

static lk_status read_missing(lk_region *region, const variable *v, lk_packing *p)
{
    numbers fill, missing;
    LK_TRY(read_stored(v, "_FillValue", 1, &fill));
    LK_TRY(read_stored(v, "missing_value", 0, &missing));
    if (!(p->missing = lk_region_alloc(region, missing.count + 1, sizeof *p->missing)))
        return LK_NO_MEMORY;
    for (int i = 0; i <= missing.count; i++) {
        double value = i < missing.count ? missing.items[i]
                       : fill.count      ? *fill.items
                                         : default_fill(v);
        if (!isnan(value))
            p->missing[p->missing_count++] = value;
    }
    return LK_OK;
}

static lk_status read_valid_range(const variable *v, lk_packing *p)
{
    numbers n;
    LK_TRY(read_stored(v, "valid_range", 2, &n));
    if (n.count) {
        p->valid_min = n.items[0];
        p->valid_max = n.items[1];
        return LK_OK;
    }
    LK_TRY(read_stored(v, "valid_min", 1, &n));
    p->valid_min = n.count ? *n.items : p->valid_min;
    LK_TRY(read_stored(v, "valid_max", 1, &n));
    p->valid_max = n.count ? *n.items : p->valid_max;
    return LK_OK;
}

lk_status lk_packing_read(lk_region *region, hid_t dataset, const lk_tree *spec, lk_dtype *dtype,
                          lk_packing *p)
{
    variable v = {dataset, spec, *dtype, *dtype};
    if (!lk_is_real(*dtype) && lk_dtypes[*dtype].is_signed &&
        lk_attribute_is(dataset, "_Unsigned", "true"))
        v.read = *dtype += LK_U8 - LK_I8;
    *p = LK_NO_PACKING;
    LK_TRY(read_factor(dataset, "scale_factor", &p->scale, &p->unpacked));
    LK_TRY(read_factor(dataset, "add_offset", &p->offset, &p->unpacked));
    LK_TRY(read_missing(region, &v, p));
    if (!lk_source_ignores(spec, LK_VALID_RANGE))
        LK_TRY(read_valid_range(&v, p));
    p->applies = p->scale != 1 || p->offset != 0 || p->missing_count || p->valid_min > -INFINITY ||
                 p->valid_max < INFINITY;
    return LK_OK;
}
