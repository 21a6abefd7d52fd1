/* The driver's devices and memory. Device memory is out of the host's reach except to queued work,
 * and starts as NaN. */
#include "tests/mock/mock.h"

#include "core/base/half.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, MOST_BLOCKS = 4096 };
static const size_t address_space = (size_t)1 << 36;

static struct block {
    char *start;
    size_t bytes;
} blocks[MOST_BLOCKS];
static char *heap;
static size_t heap_used;

struct counts counts;

void mock_abort(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: the mock GPU requires %s\n", file, line, condition);
    abort();
}

void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    REQUIRE(memory);
    return memory;
}

long setting(const char *name, long otherwise)
{
    const char *value = getenv(name);
    return value && *value >= '0' && *value <= '9' ? strtol(value, NULL, 10) : otherwise;
}

bool is_dry(void)
{
    return getenv("MOCK_DRY");
}

double error_in(const char *work)
{
    const char *spoiled = getenv("MOCK_SPOILS");
    return spoiled && strcmp(spoiled, work) == 0 ? 1.25 : 1;
}

__attribute__((destructor)) static void report(void)
{
    const char *path = getenv("MOCK_REPORT");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file)
        return;
    const char *separator = "{";
#define PRINT(name)                                                \
    fprintf(file, "%s\"" #name "\": %ld", separator, counts.name); \
    separator = ", ";
    COUNTS(PRINT)
    fputs("}\n", file);
    fclose(file);
}

double read_real(const void *data, lk_dtype dtype, int64_t index, bool tf32)
{
    double value = lk_read_element(data, dtype, index);
    return tf32 && dtype == LK_F32 ? lk_from_bits(lk_to_bits((float)value) & ~0x1FFFU) : value;
}

void write_real(void *data, lk_dtype dtype, int64_t index, double value)
{
    if (dtype == LK_F64)
        ((double *)data)[index] = value;
    else if (dtype == LK_F32)
        ((float *)data)[index] = (float)value;
    else
        ((uint16_t *)data)[index] = (dtype == LK_F16 ? lk_to_f16 : lk_to_bf16)((float)value);
}

static int identity_of(CUdevice gpu)
{
    const char *gpus = getenv("MOCK_GPUS");
    return 1 + (gpus && strcmp(gpus, "own") == 0 ? (int)setting("OMPI_COMM_WORLD_RANK", 0) : gpu);
}

int current_gpu_identity(void)
{
    return identity_of(current_gpu());
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0);
    if (!heap)
        heap = mmap(NULL, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                    0);
    REQUIRE(heap != MAP_FAILED);
    return setting("MOCK_GPUS", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = (int)setting("MOCK_DRIVER", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "some error";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = (int)setting("MOCK_GPUS", 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *gpu, int number)
{
    REQUIRE(number >= 0 && number < setting("MOCK_GPUS", 1));
    *gpu = number;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice gpu)
{
    snprintf(name, size, "Mock %d", gpu);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice gpu)
{
    *uuid = (CUuuid){{(char)identity_of(gpu)}};
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice gpu)
{
    (void)gpu;
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        *value = (int)setting("MOCK_PROCESSORS", 132);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice gpu)
{
    (void)gpu;
    *bytes = setting("MOCK_BYTES", is_dry() ? 60L << 30 : 4L << 30);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    cuDeviceTotalMem(total, current_gpu());
    *available = *total - counts.bytes_in_use;
    return CUDA_SUCCESS;
}

void set_device_memory_open(bool open)
{
    REQUIRE(mprotect(heap, heap_used, open ? PROT_READ | PROT_WRITE : PROT_NONE) == 0);
}

static struct block *block_at(const char *start, size_t bytes)
{
    for (struct block *b = blocks; b < blocks + MOST_BLOCKS; b++)
        if (start ? start >= b->start && start + bytes <= b->start + b->bytes : !b->start)
            return b;
    return NULL;
}

bool is_device_memory(const void *start, size_t bytes)
{
    return start && block_at(start, bytes);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    enum { SPOILED_BYTES = 1 << 20 };
    size_t available = 0, total = 0, pages = (bytes / PAGE + 1) * PAGE;
    struct block *b = block_at(NULL, 0);
    REQUIRE(heap && b && bytes > 0 && !is_capturing(NULL));
    cuMemGetInfo(&available, &total);
    if (bytes > available || heap_used + pages > address_space)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *b = (struct block){heap + heap_used, bytes};
    heap_used += pages;
    counts.bytes_in_use += (long)bytes;
    counts.allocations++;
    set_device_memory_open(true);
    memset(b->start, 0xFF, bytes < SPOILED_BYTES ? bytes : SPOILED_BYTES);
    set_device_memory_open(false);
    *address = (CUdeviceptr)b->start;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    struct block *b = block_at((char *)address, 1);
    REQUIRE(current_context() && b && b->start == (char *)address);
    madvise(b->start, b->bytes, MADV_DONTNEED);
    counts.bytes_in_use -= (long)b->bytes;
    *b = (struct block){0};
    size_t end = 0;
    for (b = blocks; b < blocks + MOST_BLOCKS; b++)
        if (b->start && (size_t)(b->start - heap) + b->bytes > end)
            end = b->start - heap + b->bytes;
    heap_used = (end / PAGE + 1) * PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned flags)
{
    REQUIRE(current_context() && flags == 0 && !is_capturing(NULL));
    counts.allocations++;
    *memory = zeroed(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
    REQUIRE(current_context());
    free(memory);
    return CUDA_SUCCESS;
}
