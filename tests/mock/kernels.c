/* Generated kernels. The real NVRTC must accept each module; what it
 * hands back is the same text compiled for the host, with a trap on a misaligned packet and on
 * whatever else C++ leaves undefined, such as signed overflow. */
#include "tests/mock/mock.h"

#include "core/device/kernel.h"

#include <fcntl.h>
#include <inttypes.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern const char host_prelude[]; /* the build makes it from host.cuh */

/* Files in memory, for the one program that is being compiled. */
static int source_file = -1, binary_file = -1;
static uint64_t source_hash;

static uint64_t hash_on(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001B3; /* FNV-1a */
    return hash;
}

static lk_text path_of(int file)
{
    lk_text path;
    snprintf(path.text, sizeof path.text, "/proc/%d/fd/%d", (int)getpid(), file);
    return path;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int count, const char *const *headers, const char *const *names)
{
    source_file = memfd_create("source", 0);
    binary_file = memfd_create("binary", 0);
    REQUIRE(dprintf(source_file, "%s%s", host_prelude, source) > 0);
    /* A new build of this file may pass other flags. */
    source_hash = hash_on(hash_on(hash_on(1, __TIMESTAMP__), host_prelude), source);
    for (const char *at = source; (at = strstr(at, "\nKERNEL(")); at++)
        counts.compiled_kernels++;
    return REAL(nvrtcCreateProgram)(program, source, name, count, headers, names);
}

static bool generates_code(void)
{
    return getenv("MOCK_GENERATES") || is_dry();
}

/* Generating the GPU's code, which nothing here runs, is five sixths of NVRTC's time. */
static nvrtcResult check_syntax(nvrtcProgram program, int count, const char *const *options)
{
    const char *all[16] = {"--fdevice-syntax-only"};
    REQUIRE(count < (int)(sizeof all / sizeof *all));
    memcpy((void *)(all + 1), (const void *)options, count * sizeof *options);
    return REAL(nvrtcCompileProgram)(program, count + 1, all);
}

static void run(char *const *words)
{
    pid_t child = 0;
    int status = 0;
    REQUIRE(posix_spawn(&child, words[0], NULL, NULL, words, (char *[]){NULL}) == 0);
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

/* If it were also to link, Clang would start twice, and its start is a fifth of the time. */
static void compile_for_host(void)
{
    int object_file = memfd_create("object", MFD_CLOEXEC);
    lk_text source = path_of(source_file), object = path_of(object_file);
    lk_text binary = path_of(binary_file);
    run((char *[]){HOST_COMPILER, "-std=c++17", "-w", "-ffp-contract=off", "-fPIC",
                   "-fno-exceptions", "-fno-asynchronous-unwind-tables",
                   "-fvisibility-inlines-hidden",
                   "-fsanitize=alignment,signed-integer-overflow,shift,integer-divide-by-zero",
                   "-fsanitize-undefined-trap-on-error", "-xc++", "-c", source.text, "-o",
                   object.text, "-fno-temp-file", NULL});
    run((char *[]){HOST_LINKER, "-shared", object.text, "-o", binary.text, NULL});
    close(object_file);
}

static bool copy_file(int to, int from)
{
    off_t size = lseek(from, 0, SEEK_END);
    return size > 0 && sendfile(to, from, &(off_t){0}, size) == size;
}

static nvrtcResult compile(nvrtcProgram program, int count, const char *const *options)
{
    size_t size = 0;
    nvrtcResult result =
        (generates_code() ? REAL(nvrtcCompileProgram) : check_syntax)(program, count, options);
    if (result != NVRTC_SUCCESS)
        return result;
    REQUIRE(REAL(nvrtcGetCUBINSize)(program, &size) == NVRTC_SUCCESS && size > 0);
    if (!is_dry())
        compile_for_host();
    return NVRTC_SUCCESS;
}

/* Tests of Lockstep's own cache ask for one text many times, and ranks all at once. So the mock
 * keeps what both compilers have accepted, unless it is to generate code. */
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options)
{
    counts.compilations++;
    if (generates_code())
        return compile(program, count, options);
    uint64_t hash = source_hash;
    for (int i = 0; i < count; i++)
        hash = hash_on(hash, options[i]);
    char path[4096];
    mkdir(HOST_CACHE, 0700);
    snprintf(path, sizeof path, "%s/%016" PRIx64, HOST_CACHE, hash);
    int entry = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(entry >= 0 && flock(entry, LOCK_EX) == 0);
    nvrtcResult result = NVRTC_SUCCESS;
    if (!copy_file(binary_file, entry)) {
        result = compile(program, count, options);
        REQUIRE(result != NVRTC_SUCCESS || copy_file(entry, binary_file));
    }
    close(entry);
    return result;
}

/* Goes before the binary, since a module is loaded without a size. */
typedef struct image_header {
    off_t size;
    int64_t was_generated; /* if not, a cached image is no good to a test that wants that */
} image_header;

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size)
{
    REQUIRE(program);
    *size = sizeof(image_header) + lseek(binary_file, 0, SEEK_END);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *binary)
{
    image_header header = {lseek(binary_file, 0, SEEK_END), generates_code()};
    memcpy(binary, &header, sizeof header);
    REQUIRE(program && pread(binary_file, binary + sizeof header, header.size, 0) == header.size);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program)
{
    close(source_file);
    close(binary_file);
    return REAL(nvrtcDestroyProgram)(program);
}

struct CUfunc_st {
    kernel_function *run;
    thread_state *state;
    int pointers, threads;
    CUfunction next;
};

struct CUmod_st {
    CUcontext context;
    int file; /* stays open, or the next module would have the same name */
    void *library;
    CUfunction functions;
};

CUresult cuModuleLoadData(CUmodule *loaded, const void *image)
{
    image_header header;
    memcpy(&header, image, sizeof header);
    const char *binary = (const char *)image + sizeof header;
    if (header.was_generated < generates_code() ||
        (!is_dry() && (header.size == 0 || memcmp(binary, "\177ELF", 4) != 0)))
        return CUDA_ERROR_INVALID_IMAGE;
    CUmodule module = *loaded = zeroed(sizeof *module);
    module->context = current_context();
    module->file = memfd_create("module", MFD_CLOEXEC);
    REQUIRE(!is_capturing(NULL) && write(module->file, binary, header.size) == header.size);
    module->library = dlopen(is_dry() ? NULL : path_of(module->file).text, RTLD_NOW);
    REQUIRE(module->library);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    REQUIRE(module->context == current_context());
    for (CUfunction function = module->functions, next = NULL; function; function = next) {
        next = function->next;
        free(function);
    }
    dlclose(module->library);
    close(module->file);
    free(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    char symbol[64];
    snprintf(symbol, sizeof symbol, "%s_limits", name);
    const int *limits = is_dry() ? (const int[2]){0} : dlsym(module->library, symbol);
    REQUIRE(module->context == current_context() && limits);
    *function = zeroed(sizeof **function);
    **function = (struct CUfunc_st){dlsym(module->library, name), dlsym(module->library, "state"),
                                    limits[0], limits[1], module->functions};
    module->functions = *function;
    return CUDA_SUCCESS;
}

typedef struct launch {
    struct CUfunc_st function;
    unsigned blocks;
    void *pointers[LK_MAX_OPERANDS + 1];
} launch;

static void run_launch(void *argument)
{
    const launch *l = argument;
    unsigned blocks = l->blocks - (l->blocks > 1 && error_in("kernels") != 1);
    run_blocks(l->function.run, l->pointers, l->function.state, blocks, l->function.threads);
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void **arguments, void **extra)
{
    REQUIRE(is_dry() || threads == (unsigned)function->threads);
    REQUIRE(blocks > 0 && blocks <= INT32_MAX && threads <= 1024 && threads % 32 == 0 &&
            blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes && !extra);
    launch l = {*function, blocks, {0}};
    size_t bytes = function->pointers * sizeof(void *);
    memcpy(l.pointers, arguments[0], bytes);
    counts.launches++;
    enqueue(stream, run_launch, &l, offsetof(launch, pointers) + bytes);
    return CUDA_SUCCESS;
}
