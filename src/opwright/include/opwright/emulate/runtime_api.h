// The part of the CUDA runtime's API that host code around a launch commonly uses. Everything happens at once.
#pragma once

#include <string.h>

enum cudaError_t { cudaSuccess = 0 };
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
using cudaStream_t = struct CUstream_st*;

// Each stands for its value on the emulated device.
enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 4,
  cudaDevAttrWarpSize = 32,
  cudaDevAttrMaxThreadsPerBlock = 1024,
  cudaDevAttrMaxThreadsPerMultiProcessor = 2048,
  cudaDevAttrMaxSharedMemoryPerBlock = 48 * 1024,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 227 * 1024,
};

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
inline const char* cudaGetErrorName(cudaError_t) { return "cudaSuccess"; }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

inline cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  *value = attribute;
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute, int) {
  return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t count, cudaStream_t = nullptr) {
  if (count) memset(to, byte, count);
  return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t count, cudaMemcpyKind, cudaStream_t = nullptr) {
  if (count) memmove(to, from, count);
  return cudaSuccess;
}
