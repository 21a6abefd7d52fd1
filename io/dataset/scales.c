#include "io/dataset/scales.h"

#include "io/dataset/element.h"
#include "io/hdf5/attribute.h"

#include <string.h>

static const char *name_scale(lk_region *region, hid_t scale, bool is_bare)
{
    const char *name = is_bare ? "" : lk_attribute_text(region, scale, "NAME");
    if (*name)
        return lk_as_utf8(region, name, NULL);
    lk_path path = {""};
    H5Iget_name(scale, path.text, sizeof path.text);
    const char *slash = strrchr(path.text, '/');
    return lk_as_utf8(region, slash ? slash + 1 : "", NULL);
}

static lk_status open_scale(lk_region *region, hid_t dataset, const hvl_t *references, int axis,
                            lk_scales *scales)
{
    hid_t scale = references->len ? H5Rdereference2(dataset, H5P_DEFAULT, H5R_OBJECT, references->p)
                                  : H5I_INVALID_HID;
    if (scale < 0)
        return LK_OK;
    bool is_bare = lk_is_bare_dimension(scale);
    scales->names[axis] = name_scale(region, scale, is_bare);
    if (is_bare)
        lk_hdf5_close(scale);
    else
        scales->coordinates[axis] = scale;
    return scales->names[axis] ? LK_OK : LK_NO_MEMORY;
}

lk_status lk_scales_open(lk_region *region, hid_t dataset, int rank, lk_scales *scales)
{
    hvl_t lists[LK_MAX_RANK] = {0};
    lk_names labels = lk_attribute_strings(region, dataset, "DIMENSION_LABELS");
    LK_TRY(lk_names_make_utf8(region, &labels));
    for (int axis = 0; labels.count == rank && axis < rank; axis++)
        scales->names[axis] = labels.items[axis];
    lk_scoped_id type = H5Tvlen_create(H5T_STD_REF_OBJ);
    bool is_read = lk_attribute_read(dataset, "DIMENSION_LIST", type, rank, lists);
    lk_status status = LK_OK;
    for (int axis = 0; is_read && axis < rank; axis++) {
        status = status == LK_OK ? open_scale(region, dataset, &lists[axis], axis, scales) : status;
        H5free_memory(lists[axis].p);
    }
    return status;
}

void lk_scales_close(lk_scales *scales)
{
    LK_EACH (scale, scales->coordinates, LK_MAX_RANK)
        if (*scale > 0)
            lk_hdf5_close(*scale);
}
