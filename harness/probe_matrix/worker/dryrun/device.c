/* One CUDA device that holds and copies memory, and runs no kernel.
 * The build defines CUDA_VERSION, such as 13000, and CAPABILITY, such as 9. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "stand_in.h"

int stand_in_launched, stand_in_read_blindly;
int stand_in_reads_ones; /* If set, a count or a flag that no kernel wrote reads as 1, not 0. */
const char *stand_in_stuck_at;

void note_read(void) { stand_in_read_blindly |= stand_in_launched; }

int cannot_answer(const char *function) {
    if (!stand_in_stuck_at) stand_in_stuck_at = function;
    return INVALID_VALUE;
}

/* A device pointer is a host pointer with one more bit, which no valid address has. So code that
 * reads a CUDA tensor from the host crashes here, as it would with a GPU. */
#define DEVICE_BIT ((uintptr_t)1 << 55)
#define MEMORY ((size_t)80 << 30)
#define ALIGNMENT 512

static int is_on_device(const void *pointer) { return ((uintptr_t)pointer & DEVICE_BIT) != 0; }
static char *on_host(const void *pointer) { return (char *)((uintptr_t)pointer & ~DEVICE_BIT); }

/* New memory holds zeros, so that a call ends in the same way whatever ran before it. */
static int allocate(void **result, size_t size, uintptr_t bit) {
    char *block = size <= MEMORY ? calloc(1, size + ALIGNMENT) : NULL;
    if (!block) return OUT_OF_MEMORY;
    uintptr_t aligned = ((uintptr_t)block + ALIGNMENT) & ~(uintptr_t)(ALIGNMENT - 1);
    ((void **)aligned)[-1] = block;
    *result = (void *)(aligned | bit);
    return SUCCESS;
}

int cudaMalloc(void **result, size_t size) { return allocate(result, size, DEVICE_BIT); }
int cudaHostAlloc(void **result, size_t size) { return allocate(result, size, 0); }

int cudaFree(void *pointer) {
    if (pointer) free(((void **)on_host(pointer))[-1]);
    return SUCCESS;
}
int cudaFreeHost(void *pointer) { return cudaFree(pointer); }

int cudaMemcpy(void *to, const void *from, size_t size) {
    static const uint64_t one = 1;
    if (is_on_device(from) && !is_on_device(to) && size) {
        note_read();
        if (stand_in_launched && stand_in_reads_ones && size <= sizeof one) from = &one;
    }
    memmove(on_host(to), on_host(from), size);
    return SUCCESS;
}
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }

int cudaMemcpy2DAsync(char *to, size_t to_pitch, const char *from, size_t from_pitch, size_t width,
                      size_t height) {
    for (size_t row = 0; row < height; row++)
        cudaMemcpy(to + row * to_pitch, from + row * from_pitch, width);
    return SUCCESS;
}

int cudaMemset(void *to, int value, size_t size) {
    memset(on_host(to), value, size);
    return SUCCESS;
}
int cudaMemsetAsync(void *to, int value, size_t size) { return cudaMemset(to, value, size); }

int cudaMemGetInfo(size_t *unused, size_t *total) {
    *unused = *total = MEMORY;
    return SUCCESS;
}

int cudaPointerGetAttributes(int *attributes, const void *pointer) {
    enum { UNREGISTERED = 0, DEVICE = 2 };
    int type = is_on_device(pointer) ? DEVICE : UNREGISTERED;
    if (CUDA_VERSION < 11000) *attributes++ = type; /* It began with the type, twice. */
    attributes[0] = type;
    attributes[1] = 0; /* The device's index. */
    return SUCCESS;
}

/* The limits of an H100. Each has its number for cudaDeviceGetAttribute, and its place in
 * cudaDeviceProp, whose layout changed in CUDA 11 and 13. A zero means that it has none. */
#define BY_VERSION(v10, v11, v13) (CUDA_VERSION < 11000 ? v10 : CUDA_VERSION < 13000 ? v11 : v13)
static const struct { int attribute, offset, value; } LIMITS[] = {
    {8, 296, 48 << 10},                          /* sharedMemPerBlock */
    {12, 304, 1 << 16},                          /* regsPerBlock */
    {10, 308, 32},                               /* warpSize */
    {1, 320, 1024},                              /* maxThreadsPerBlock */
    {2, 324, 1024}, {3, 328, 1024}, {4, 332, 64},          /* maxThreadsDim */
    {5, 336, INT32_MAX}, {6, 340, 65535}, {7, 344, 65535}, /* maxGridSize */
    {75, 360, CAPABILITY},                       /* major */
    {16, BY_VERSION(388, 388, 384), 132},        /* multiProcessorCount */
    {38, BY_VERSION(616, 616, 596), 50 << 20},   /* l2CacheSize */
    {39, BY_VERSION(620, 624, 604), 2048},       /* maxThreadsPerMultiProcessor */
    {81, BY_VERSION(640, 640, 624), 228 << 10},  /* sharedMemPerMultiprocessor */
    {82, BY_VERSION(648, 648, 632), 1 << 16},    /* regsPerMultiprocessor */
    {95, BY_VERSION(688, 688, 668), 1},          /* cooperativeLaunch */
    {97, BY_VERSION(696, 696, 672), 227 << 10},  /* sharedMemPerBlockOptin */
    {106, BY_VERSION(0, 712, 688), 32},          /* maxBlocksPerMultiProcessor */
};
#define LIMIT_COUNT (sizeof LIMITS / sizeof *LIMITS)

int cudaGetDeviceProperties(char *properties) {
    enum { TOTAL_GLOBAL_MEM = 288 };
    memset(properties, 0, BY_VERSION(712, 728, 1008));
    strcpy(properties, "probe-matrix stand-in (no GPU)");
    *(size_t *)(properties + TOTAL_GLOBAL_MEM) = MEMORY;
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        if (LIMITS[i].offset) *(int *)(properties + LIMITS[i].offset) = LIMITS[i].value;
    return SUCCESS;
}
int cudaGetDeviceProperties_v2(char *properties) { return cudaGetDeviceProperties(properties); }

int cudaDeviceGetAttribute(int *value, int attribute) {
    *value = 0;
    for (size_t i = 0; i < LIMIT_COUNT; i++)
        if (LIMITS[i].attribute == attribute) *value = LIMITS[i].value;
    return SUCCESS;
}
int cuDeviceGetAttribute(int *value, int attribute) {
    return cudaDeviceGetAttribute(value, attribute);
}

/* The start of cudaFuncAttributes, which every version has. */
struct kernel { size_t shared, constant, local; int max_threads, registers, ptx, binary; };

int cudaFuncGetAttributes(struct kernel *kernel) {
    *kernel = (struct kernel){0, 0, 0, 1024, 32, CAPABILITY * 10, CAPABILITY * 10};
    return SUCCESS;
}

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (CUDA_VERSION >= 12000 && status) *status = !*function;
    return SUCCESS;
}
int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version,
                                     uint64_t flags, int *status) {
    return cudaGetDriverEntryPoint(name, function, flags, status);
}
