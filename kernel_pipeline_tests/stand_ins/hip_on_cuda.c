/* A stand-in libamdhip64 that forwards to the CUDA driver, so that the HIP driver and the real
 * hip-python can be run on an NVIDIA GPU. It reports the card as it is, arch included. */
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <string.h>

#include "cuda.h"

#define FORWARD(call) return (call) == CUDA_SUCCESS ? hipSuccess : hipErrorUnknown

static int fact(CUdevice_attribute attribute, int device) {
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, device);
    return value;
}

hipError_t hipGetDeviceCount(int *count) { FORWARD(cuInit(0) ?: cuDeviceGetCount(count)); }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    memset(properties, 0, sizeof *properties);
    sprintf(properties->gcnArchName, "sm_%d%d", fact(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device),
            fact(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
    properties->multiProcessorCount = fact(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    properties->warpSize = fact(CU_DEVICE_ATTRIBUTE_WARP_SIZE, device);
    properties->sharedMemPerBlock = fact(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    properties->l2CacheSize = fact(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device);
    properties->clockRate = fact(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, device);
    cuDeviceTotalMem(&properties->totalGlobalMem, device);
    properties->pciDomainID = fact(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, device);
    properties->pciBusID = fact(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
    properties->pciDeviceID = fact(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, device);
    FORWARD(cuDeviceGetName(properties->name, sizeof properties->name, device));
}

hipError_t hipSetDevice(int device) {
    CUcontext context;
    FORWARD(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, device) ?: cuCtxSetCurrent(context));
}

hipError_t hipRuntimeGetVersion(int *version) { FORWARD(cuDriverGetVersion(version)); }
hipError_t hipDeviceSynchronize(void) { FORWARD(cuCtxSynchronize()); }
hipError_t hipMalloc(void **address, size_t size) { FORWARD(cuMemAlloc((CUdeviceptr *)address, size)); }
hipError_t hipFree(void *address) { FORWARD(cuMemFree((CUdeviceptr)address)); }
hipError_t hipMemcpyHtoD(hipDeviceptr_t to, const void *from, size_t size) { FORWARD(cuMemcpyHtoD((CUdeviceptr)to, from, size)); }
hipError_t hipMemcpyDtoH(void *to, hipDeviceptr_t from, size_t size) { FORWARD(cuMemcpyDtoH(to, (CUdeviceptr)from, size)); }
hipError_t hipMemsetAsync(void *address, int byte, size_t size, hipStream_t stream) { FORWARD(cuMemsetD8Async((CUdeviceptr)address, byte, size, (CUstream)stream)); }
hipError_t hipEventCreate(hipEvent_t *event) { FORWARD(cuEventCreate((CUevent *)event, 0)); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { FORWARD(cuEventRecord((CUevent)event, (CUstream)stream)); }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) { FORWARD(cuEventElapsedTime(ms, (CUevent)start, (CUevent)stop)); }
hipError_t hipModuleLoadData(hipModule_t *module, const void *image) { FORWARD(cuModuleLoadData((CUmodule *)module, image)); }
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) { FORWARD(cuModuleGetFunction((CUfunction *)function, (CUmodule)module, name)); }

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned threads_y, unsigned threads_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
    CUfunction kernel = (CUfunction)function;
    FORWARD(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
                ?: cuLaunchKernel(kernel, x, y, z, threads, threads_y, threads_z, shared, (CUstream)stream, arguments, extra));
}
