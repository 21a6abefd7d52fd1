#include "io/dataset/driver.h"

#include "io/dataset/data_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct driven_file {
    H5FD_t base; /* first, for HDF5 */
    lk_data_file *file;
    haddr_t end_of_addresses;
    int handle; /* or -1 */
} driven_file;

static herr_t report_failure(void)
{
    H5Epush2(H5E_DEFAULT, __FILE__, __func__, __LINE__, H5E_ERR_CLS, H5E_VFL, H5E_READERROR, "%s",
             lk_error_message());
    return -1;
}

static H5FD_t *open_file(const char *path, unsigned flags, hid_t access, haddr_t highest)
{
    (void)access;
    (void)highest;
    lk_saved_error callers; /* HDF5 tries several places for a link's target */
    lk_save_error(&callers, LK_FAILED);
    driven_file *f = flags & H5F_ACC_RDWR ? NULL : lk_alloc(1, sizeof *f);
    if (f && lk_data_file_open(path, &f->file) == LK_OK) {
        f->handle = -1;
        return &f->base;
    }
    free(f);
    lk_restore_error(&callers);
    return NULL;
}

static herr_t close_file(H5FD_t *base)
{
    driven_file *f = (driven_file *)base;
    if (f->handle >= 0)
        close(f->handle);
    lk_data_file_close(f->file);
    free(f);
    return 0;
}

static int compare(const H5FD_t *first, const H5FD_t *second)
{
    uintptr_t a = (uintptr_t)((const driven_file *)first)->file;
    uintptr_t b = (uintptr_t)((const driven_file *)second)->file;
    return (a > b) - (a < b);
}

static herr_t query(const H5FD_t *base, unsigned long *features)
{
    (void)base;
    *features =
        H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_DATA_SIEVE | H5FD_FEAT_POSIX_COMPAT_HANDLE;
    return 0;
}

static haddr_t get_end_of_addresses(const H5FD_t *base, H5FD_mem_t type)
{
    (void)type;
    return ((const driven_file *)base)->end_of_addresses;
}

static herr_t set_end_of_addresses(H5FD_t *base, H5FD_mem_t type, haddr_t end)
{
    (void)type;
    ((driven_file *)base)->end_of_addresses = end;
    return 0;
}

static haddr_t get_end_of_file(const H5FD_t *base, H5FD_mem_t type)
{
    (void)type;
    return ((const driven_file *)base)->file->stamp.size;
}

/* HDF5 wants one only to call fstat, when it resolves a symbolic link. */
static herr_t get_handle(H5FD_t *base, hid_t access, void **handle)
{
    driven_file *f = (driven_file *)base;
    (void)access;
    if (f->handle < 0)
        f->handle = open(f->file->path, O_PATH | O_CLOEXEC);
    *handle = &f->handle;
    return f->handle < 0 ? -1 : 0;
}

/* As in HDF5's own driver, zeros follow the end of the file. */
static herr_t read_bytes(H5FD_t *base, H5FD_mem_t type, hid_t transfer, haddr_t address,
                         size_t size, void *bytes)
{
    lk_data_file *file = ((driven_file *)base)->file;
    haddr_t end = get_end_of_file(base, type);
    size_t present = address >= end ? 0 : end - address < size ? end - address : size;
    (void)transfer;
    memset((char *)bytes + present, 0, size - present);
    if (present > 0 && lk_data_file_read(file, (int64_t)address, bytes, (int64_t)present) != LK_OK)
        return report_failure();
    return 0;
}

static herr_t refuse_write(H5FD_t *base, H5FD_mem_t type, hid_t transfer, haddr_t address,
                           size_t size, const void *bytes)
{
    (void)base, (void)type, (void)transfer, (void)address, (void)size, (void)bytes;
    return -1;
}

static hid_t driver;

static void register_driver(void)
{
    static const H5FD_class_t class = {
#if H5_VERSION_GE(1, 13, 2)
        .version = H5FD_CLASS_VERSION,
        .value = 511, /* the last of those that HDF5 leaves to private drivers */
#endif
        .name = "lockstep",
        .maxaddr = INT64_MAX,
        .fc_degree = H5F_CLOSE_WEAK,
        .open = open_file,
        .close = close_file,
        .cmp = compare,
        .query = query,
        .get_eoa = get_end_of_addresses,
        .set_eoa = set_end_of_addresses,
        .get_eof = get_end_of_file,
        .get_handle = get_handle,
        .read = read_bytes,
        .write = refuse_write,
        .fl_map = H5FD_FLMAP_DICHOTOMY,
    };
    driver = H5FDregister(&class);
}

lk_status lk_hdf5_open_data(const char *path, hid_t *file)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    lk_scoped_id access = lk_hdf5_access();
    pthread_once(&once, register_driver);
    H5Pset_driver(access, driver, NULL);
    *file = H5Fopen(path, H5F_ACC_RDONLY, access);
    return *file >= 0 ? LK_OK : lk_hdf5_open(path, file); /* which says what is wrong with it */
}
