/* A stand-in libamdhip64 with one card, by default an "MI300X", in host memory.
 *
 * It checks that each module is a code object for the card with the entry asked for, holds a launch
 * to HIP's limits, and computes fp16 rcr results from its arguments. It does not execute the code.
 *
 * STAND_IN_FAULT = wrong, overrun, crash, hang or refuse spoils the launches with split-K 4.
 * STAND_IN_CARDS is the number of cards, and STAND_IN_PARTITIONS makes them partitions of one.
 * STAND_IN_NAME, _ARCH, _CUS, _GIB and _CHIP are what it reports. With no _CHIP it is a runtime that
 * does not know that attribute.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef _Float16 half;
#define ARGUMENT(type, index) (*(type *)arguments[index])

typedef struct { char *name; unsigned most_threads; } Function;

static const char *setting(const char *name, const char *usual) { return getenv(name) ?: usual; }
#define ARCH setting("STAND_IN_ARCH", "gfx942")
#define WAVE (strlen(ARCH) == 7 ? 32 : 64)
#define LDS (strcmp(ARCH, "gfx950") ? 65536 : 163840)

static int faulty(const char *kind) {
    const char *fault = getenv("STAND_IN_FAULT");
    return fault && !strcmp(fault, kind);
}

hipError_t hipGetDeviceCount(int *count) {
    *count = getenv("STAND_IN_CARDS") ? atoi(getenv("STAND_IN_CARDS")) : 1;
    return *count ? hipSuccess : hipErrorNoDevice;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    memset(properties, 0, sizeof *properties);
    strcpy(properties->name, setting("STAND_IN_NAME", "AMD Instinct MI300X"));
    sprintf(properties->gcnArchName, WAVE == 64 ? "%s:sramecc+:xnack-" : "%s", ARCH);
    properties->multiProcessorCount = atoi(setting("STAND_IN_CUS", "304"));
    properties->totalGlobalMem = atof(setting("STAND_IN_GIB", "191.98")) * (1 << 30);
    properties->l2CacheSize = WAVE == 64 ? 4 << 20 : 6 << 20;
    properties->clockRate = 2100000;
    properties->warpSize = WAVE;
    properties->sharedMemPerBlock = LDS;
    properties->pciDomainID = 0xfffe;
    properties->pciBusID = getenv("STAND_IN_PARTITIONS") ? 0 : device;
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    if (attribute != hipDeviceAttributePciChipId || !getenv("STAND_IN_CHIP")) return hipErrorInvalidValue;
    *value = strtol(getenv("STAND_IN_CHIP"), 0, 16);
    return hipSuccess;
}

hipError_t hipRuntimeGetVersion(int *version) { *version = 60443483; return hipSuccess; }
hipError_t hipSetDevice(int device) { return hipSuccess; }
hipError_t hipDeviceSynchronize(void) { return hipSuccess; }
hipError_t hipFree(void *address) { free(address); return hipSuccess; }
hipError_t hipMalloc(void **address, size_t size) { return posix_memalign(address, 256, size) ? hipErrorOutOfMemory : hipSuccess; }
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, const void *from, size_t size) { memcpy(to, from, size); return hipSuccess; }
hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) { memcpy(to, from, size); return hipSuccess; }

hipError_t hipMemsetAsync(void *address, int byte, size_t size, hipStream_t stream) {
    if (size < 256 << 20) memset(address, byte, size); /* larger: the cache flush */
    return hipSuccess;
}

hipError_t hipEventCreate(hipEvent_t *event) { *event = malloc(sizeof(double)); return hipSuccess; }

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *(double *)event = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    return hipSuccess;
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) {
    *ms = *(double *)stop - *(double *)start;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    const Elf64_Ehdr *header = image;
    if (memcmp(image, ELFMAG, SELFMAG) || header->e_machine != EM_AMDGPU) return hipErrorInvalidImage;
    if (!memmem(image, header->e_shoff, ARCH, strlen(ARCH))) return hipErrorNoBinaryForGpu;
    *module = (hipModule_t)image;
    return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    static const char key[] = ".max_flat_workgroup_size";
    size_t size = ((Elf64_Ehdr *)module)->e_shoff;
    if (!memmem(module, size, name, strlen(name) + 1)) return hipErrorNotFound;
    unsigned char *value = (unsigned char *)memmem(module, size, key, strlen(key)) + strlen(key);
    Function *found = malloc(sizeof *found);
    found->name = strdup(name);
    /* MessagePack: a small number, or a tag and then one or two bytes. */
    found->most_threads = value[0] < 0x80 ? value[0] : value[0] == 0xcc ? value[1] : value[1] << 8 | value[2];
    *function = (hipFunction_t)found;
    return hipSuccess;
}

static void gemm(void **arguments, int splits) {
    const half *a = ARGUMENT(half *, 0), *b = ARGUMENT(half *, 1);
    int m = ARGUMENT(int, 3), n = ARGUMENT(int, 4), k = ARGUMENT(int, 5);
    int terms = splits == 4 && faulty("wrong") ? k - 1 : k;
    for (int split = 0; split < splits; split++)
        for (int at = 0; at < m * n; at++) {
            float sum = 0;
            for (int p = split; p < terms; p += splits) sum += (float)a[at / n * k + p] * (float)b[at % n * k + p];
            if (splits == 1) ARGUMENT(half *, 2)[at] = sum;
            else ARGUMENT(float *, 2)[split * m * n + at] = sum;
        }
}

static void fault_as_rocm_does(void) {
    fputs("Memory access fault by GPU node-2 on address 0x7f0000000000. Reason: Unknown.\n", stderr);
    if (!getenv("HSA_DISABLE_COREDUMP_ON_EXCEPTION")) {
        fclose(fopen("gpucore.1", "w"));
        fputs("GPU core dump created: gpucore.1\n", stderr);
    }
    fputs("Aborting.\n", stderr);
    abort();
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
    static int splits;
    const Function *kernel = (Function *)function;
    if (extra || !x || !y || threads % WAVE || shared > LDS) return hipErrorInvalidValue;
    if ((size_t)x * threads > 0xffffffff) return hipErrorInvalidConfiguration;
    if (threads > kernel->most_threads) return hipErrorLaunchFailure;
    if (!strcmp(kernel->name, "gemm")) {
        splits = y;
        if (y == 4 && faulty("crash")) fault_as_rocm_does();
        if (y == 4 && faulty("hang")) pause();
        if (y == 4 && faulty("refuse")) return hipErrorLaunchFailure;
        gemm(arguments, splits);
    } else if (!strcmp(kernel->name, "add_splits")) {
        int count = ARGUMENT(int, 2);
        for (int at = 0; at < count; at++) {
            float sum = 0;
            for (int split = 0; split < splits; split++) sum += ARGUMENT(float *, 0)[split * count + at];
            ARGUMENT(half *, 1)[at] = sum;
        }
        if (splits == 4 && faulty("overrun")) ARGUMENT(half *, 1)[count] = 0;
    } else {
        for (int at = 0; at < ARGUMENT(int, 3); at++) {
            float got = ARGUMENT(half *, 0)[at], want = ARGUMENT(float *, 1)[at];
            *ARGUMENT(int *, 2) += !(fabsf(got - want) <= ARGUMENT(float, 5) + ARGUMENT(float, 4) * fabsf(want));
        }
    }
    return hipSuccess;
}
