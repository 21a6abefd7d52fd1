#include "io/dataset/element.h"

#include "io/dataset/source_keys.h"
#include "io/hdf5/attribute.h"

#include <string.h>

double lk_dtype_lowest(lk_dtype dtype)
{
    return lk_dtypes[dtype].is_signed ? -ldexp(1, 8 * (int)lk_dtypes[dtype].size - 1) : 0;
}

double lk_dtype_highest(lk_dtype dtype)
{
    return ldexp(1, 8 * (int)lk_dtypes[dtype].size - lk_dtypes[dtype].is_signed) - 1;
}

lk_dtype lk_dtype_of_integers(double low, double high)
{
    static const lk_dtype types[] = {LK_U8, LK_I8, LK_U16, LK_I16, LK_U32, LK_I32};
    for (int i = 0; i < LK_COUNT(types); i++)
        if (low >= lk_dtype_lowest(types[i]) && high <= lk_dtype_highest(types[i]))
            return types[i];
    return LK_I64;
}

lk_dtype lk_dtype_joined(lk_dtype a, lk_dtype b)
{
    if (a == b && !lk_is_half(a))
        return a;
    if (!lk_is_real(a) && !lk_is_real(b))
        return lk_dtype_of_integers(fmin(lk_dtype_lowest(a), lk_dtype_lowest(b)),
                                    fmax(lk_dtype_highest(a), lk_dtype_highest(b)));
    bool fit = (a == LK_F32 || lk_dtypes[a].size <= 2) && (b == LK_F32 || lk_dtypes[b].size <= 2);
    return fit ? LK_F32 : LK_F64;
}

lk_dtype lk_dtype_shifted(lk_dtype dtype, double subtract)
{
    if (lk_is_real(dtype) || subtract == 0)
        return dtype;
    return subtract == floor(subtract) && fabs(subtract) < 0x1p62
               ? lk_dtype_of_integers(lk_dtype_lowest(dtype) - subtract,
                                      lk_dtype_highest(dtype) - subtract)
               : LK_F64;
}

static bool is_ieee_half(hid_t type)
{
    size_t exponent_bits = 0, mantissa_bits = 0;
    return H5Tget_class(type) == H5T_FLOAT && H5Tget_size(type) == 2 &&
           H5Tget_fields(type, NULL, NULL, &exponent_bits, NULL, &mantissa_bits) >= 0 &&
           exponent_bits == 5 && mantissa_bits == 10 && H5Tget_ebias(type) == 15;
}

/* For a number or an array of them, gives a new type in the host's format, and adds to `shape`.
 * For anything else, returns what it is. */
static const char *to_host(hid_t type, hid_t *host, lk_dtype *dtype, lk_shape *shape)
{
    if (H5Tget_class(type) == H5T_ARRAY) {
        hsize_t dims[H5S_MAX_RANK];
        int rank = H5Tget_array_dims2(type, dims);
        if (shape->rank + rank >= LK_MAX_RANK)
            return "arrays of too many axes";
        for (int axis = 0; axis < rank; axis++)
            shape->dims[shape->rank++] = (int64_t)dims[axis];
        lk_scoped_id item = H5Tget_super(type), host_item = H5I_INVALID_HID;
        const char *content = to_host(item, &host_item, dtype, shape);
        *host = content ? H5I_INVALID_HID : H5Tarray_create2(host_item, rank, dims);
        return content;
    }
    bool is_flag = H5Tget_class(type) == H5T_BITFIELD && H5Tget_size(type) == 1; /* of PyTables */
    if (is_flag || is_ieee_half(type)) { /* HDF5 cannot convert the one, and is slow at the other */
        *dtype = is_flag ? LK_U8 : LK_F16;
        *host = H5Tcopy(type);
        H5Tset_order(*host, H5Tget_order(H5T_NATIVE_INT));
        return NULL;
    }
    const char *content = lk_hdf5_choose_dtype(type, dtype);
    *host = content ? H5I_INVALID_HID : H5Tcopy(lk_hdf5_native_type(*dtype));
    return content;
}

static lk_status add_member(lk_element *e, int index, const char *name)
{
    lk_member *member = &e->members[e->member_count];
    member->name = name;
    lk_shape shape = {0};
    lk_scoped_id type = H5Tget_member_type(e->stored, index), host = H5I_INVALID_HID;
    const char *content = to_host(type, &host, &member->dtype, &shape);
    if (content)
        return lk_fail(LK_INVALID, "has %s in its member '%s'; name the others with `columns`",
                       content, name);
    member->count = lk_shape_size(&shape);
    member->offset = lk_round_up(e->bytes, lk_dtypes[member->dtype].size);
    e->bytes = member->offset + member->count * lk_dtypes[member->dtype].size;
    H5Tset_size(e->host, lk_round_up(e->bytes, sizeof(double)));
    herr_t result = H5Tinsert(e->host, name, member->offset, host);
    e->dtype = lk_dtype_joined(e->member_count++ ? e->dtype : member->dtype, member->dtype);
    e->shape.dims[0] += member->count;
    return result < 0 ? lk_fail(LK_INVALID, "is asked twice for its member '%s'", name) : LK_OK;
}

static lk_status open_record(lk_region *region, lk_element *e, const lk_tree *names)
{
    lk_names stored = {0};
    LK_TRY(lk_hdf5_member_names(region, e->stored, &stored));
    int count = names ? (int)lk_imax(names->count, 1) : stored.count;
    if (!(e->members = lk_region_alloc(region, count, sizeof *e->members)))
        return LK_NO_MEMORY;
    e->host = H5Tcreate(H5T_COMPOUND, 1);
    e->shape.rank = 1;
    e->has_pointers |= H5Tdetect_class(e->stored, H5T_STRING) > 0 ||
                       H5Tdetect_class(e->stored, H5T_VLEN) > 0 ||
                       H5Tdetect_class(e->stored, H5T_REFERENCE) > 0;
    for (int i = 0; i < count; i++) {
        int index = names ? H5Tget_member_index(e->stored, lk_tree_at(names, i)->text) : i;
        if (index < 0)
            return lk_fail(LK_INVALID, "has no member '%s'; %s", lk_tree_at(names, i)->text,
                           lk_names_hint(&stored, lk_tree_at(names, i)->text).text);
        LK_TRY(add_member(e, index, stored.items[index]));
    }
    return LK_OK;
}

static bool is_matlab_object(hid_t dataset)
{
    static const char *const arrays[] = {"double", "single", "logical", "int8",   "int16", "int32",
                                         "int64",  "uint8",  "uint16",  "uint32", "uint64"};
    bool is = H5Aexists(dataset, "MATLAB_class") > 0 && H5Aexists(dataset, "MATLAB_empty") <= 0;
    for (int i = 0; is && i < LK_COUNT(arrays); i++)
        is = !lk_attribute_is(dataset, "MATLAB_class", arrays[i]);
    return is || H5Aexists(dataset, "MATLAB_object_decode") > 0;
}

/* What a dataset stands in for if its numbers mean nothing, or NULL. */
static const char *find_placeholder(hid_t dataset)
{
    if (is_matlab_object(dataset))
        return "a MATLAB object; convert that to an array there, as with double() or posixtime()";
    if (H5Aexists(dataset, "value_type") > 0 && H5Aexists(dataset, "shape") > 0 &&
        H5Aexists(dataset, "transposed") > 0)
        return "an empty array of pandas";
    return lk_is_bare_dimension(dataset) ? "a netCDF dimension that has no variable" : NULL;
}

bool lk_is_bare_dimension(hid_t dataset)
{
    lk_scoped_region region = {0};
    const char *name = lk_attribute_text(&region, dataset, "NAME");
    return strncmp(name, LK_BARE_DIMENSION, strlen(LK_BARE_DIMENSION)) == 0;
}

static lk_status open_number(lk_region *region, hid_t dataset, const lk_tree *spec, lk_element *e)
{
    lk_member *number = e->members = lk_region_alloc(region, 1, sizeof *e->members);
    if (!number)
        return LK_NO_MEMORY;
    e->is_text = spec && H5Tget_class(e->stored) == H5T_STRING;
    const char *content =
        to_host(e->is_text ? H5T_NATIVE_INT64 : e->stored, &e->host, &number->dtype, &e->shape);
    if (content || lk_attribute_is(dataset, "MATLAB_class", "char"))
        return lk_fail(LK_INVALID, "holds %s, not numbers; %s", content ? content : "strings",
                       H5Tget_class(e->stored) == H5T_VLEN
                           ? "give the source a `max_length` to pad them to"
                           : "write them as numbers, or use `lockstep import` on their origin");
    const char *original = find_placeholder(dataset);
    if (original)
        return lk_fail(LK_INVALID, "holds no data: it is a placeholder for %s", original);
    e->member_count = 1;
    number->count = lk_shape_size(&e->shape);
    if (!e->is_text)
        LK_TRY(lk_packing_read(region, dataset, spec, &number->dtype, &e->packing));
    e->dtype =
        lk_dtype_joined(number->dtype, e->packing.applies ? e->packing.unpacked : number->dtype);
    return LK_OK;
}

lk_status lk_element_open(lk_region *region, hid_t dataset, const lk_tree *spec, lk_element *e)
{
    const lk_tree *columns = lk_tree_get(spec, "columns");
    lk_scoped_id whole = H5Dget_type(dataset); /* a named type would keep its file open */
    bool is_vlen = H5Tget_class(whole) == H5T_VLEN &&
                   (lk_tree_get(spec, "max_length") || lk_tree_get(spec, "window_axis"));
    lk_scoped_id type = is_vlen ? H5Tget_super(whole) : H5Tcopy(whole);
    *e = (lk_element){.stored = H5Tget_class(type) == H5T_ENUM ? H5Tget_super(type) : H5Tcopy(type),
                      .host = H5I_INVALID_HID,
                      .is_record = H5Tget_class(type) == H5T_COMPOUND,
                      .is_vlen = is_vlen,
                      .has_pointers = is_vlen,
                      .packing = LK_NO_PACKING};
    LK_TRY(e->is_record ? open_record(region, e, lk_columns_are_named(columns) ? columns : NULL)
                        : open_number(region, dataset, spec, e));
    e->stored_bytes = (int64_t)H5Tget_size(e->stored);
    e->bytes = (int64_t)H5Tget_size(e->host);
    e->is_native = H5Tequal(e->stored, e->host) > 0;
    return LK_OK;
}

void lk_element_close(lk_element *element)
{
    if (element->stored) {
        lk_hdf5_close(element->stored);
        lk_hdf5_close(element->host);
    }
    element->stored = 0;
}

bool lk_element_is(const lk_element *element, lk_dtype dtype)
{
    return !element->is_record && !element->packing.applies && element->members->dtype == dtype;
}

void lk_write_integer(void *data, lk_dtype dtype, int64_t index, int64_t value)
{
    switch (lk_dtypes[dtype].size) {
    case 1: ((uint8_t *)data)[index] = (uint8_t)value; break;
    case 2: ((uint16_t *)data)[index] = (uint16_t)value; break;
    case 4: ((uint32_t *)data)[index] = (uint32_t)value; break;
    default: ((int64_t *)data)[index] = value;
    }
}

static bool unpack_integers(const lk_member *m, const void *numbers, int64_t subtract,
                            lk_dtype dtype, void *values)
{
    bool overflow = false;
    for (int64_t i = 0; i < m->count; i++) {
        int64_t value = lk_dtypes[m->dtype].size == sizeof value
                            ? ((const int64_t *)numbers)[i]
                            : (int64_t)lk_read_element(numbers, m->dtype, i);
        overflow |= value < 0 && m->dtype == LK_U64 && dtype != LK_U64;
        overflow |= __builtin_sub_overflow(value, subtract, &value);
        lk_write_integer(values, dtype, i, value);
    }
    return !overflow;
}

static void unpack_reals(const lk_element *e, const lk_member *m, const void *numbers,
                         double subtract, lk_dtype dtype, void *values)
{
    const lk_packing p = e->packing;
    bool is_long = m->dtype == LK_I64 && p.scale == 1 && p.offset == 0; /* subtract, then round */
    for (int64_t i = 0; i < m->count; i++) {
        double x = lk_read_element(numbers, m->dtype, i);
        x = lk_is_missing(&p, x) ? NAN
            : is_long            ? (double)((long double)((const int64_t *)numbers)[i] - subtract)
                                 : x * p.scale + p.offset - subtract;
        if (dtype == LK_F32)
            ((float *)values)[i] = (float)x;
        else
            ((double *)values)[i] = x;
    }
}

bool lk_element_unpack(const lk_element *e, const char *elements, int64_t count, double subtract,
                       lk_dtype dtype, void *values)
{
    int64_t joined = e->is_record ? 1 : count; /* plain numbers make one long member */
    char *next = values;
    for (int64_t i = 0; i < count; i += joined)
        for (int index = 0; index < e->member_count; index++) {
            lk_member m = e->members[index];
            const char *numbers = elements + i * e->bytes + m.offset;
            m.count *= joined;
            if (lk_is_real(dtype))
                unpack_reals(e, &m, numbers, subtract, dtype, next);
            else if (!unpack_integers(&m, numbers, (int64_t)subtract, dtype, next))
                return false;
            next += m.count * lk_dtypes[dtype].size;
        }
    return true;
}
