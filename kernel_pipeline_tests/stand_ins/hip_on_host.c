/* A stand-in libamdhip64 with one "MI300X" in host memory.
 *
 * It checks that each module is an AMD code object with the entry asked for, and computes fp16 rcr
 * results from the launch's arguments. It does not execute the code object.
 *
 * STAND_IN_FAULT = wrong, overrun, crash, hang or refuse spoils the launches with split-K 4.
 * STAND_IN_CARDS is the number of cards.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef _Float16 half;
#define ARGUMENT(type, index) (*(type *)arguments[index])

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
    strcpy(properties->name, "AMD Instinct MI300X");
    strcpy(properties->gcnArchName, "gfx942:sramecc+:xnack-");
    properties->multiProcessorCount = 304;
    properties->warpSize = 64;
    properties->sharedMemPerBlock = 65536;
    properties->pciDomainID = 0xfffe;
    properties->pciBusID = device;
    return hipSuccess;
}

hipError_t hipRuntimeGetVersion(int *version) { *version = 1; return hipSuccess; }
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
    *module = (hipModule_t)image;
    return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    if (!memmem(module, ((Elf64_Ehdr *)module)->e_shoff, name, strlen(name) + 1)) return hipErrorNotFound;
    *function = (hipFunction_t)strdup(name);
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

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
    static int splits;
    if (extra || !x || !y || threads % 64 || shared > 65536) return hipErrorInvalidValue;
    if (!strcmp((char *)function, "gemm")) {
        splits = y;
        if (y == 4 && faulty("crash")) abort();
        if (y == 4 && faulty("hang")) pause();
        if (y == 4 && faulty("refuse")) return hipErrorLaunchFailure;
        gemm(arguments, splits);
    } else if (!strcmp((char *)function, "add_splits")) {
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
