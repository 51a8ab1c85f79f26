// Every call that opwright makes to the CUDA runtime. <opwright/emulate/backend.h> is this file's twin.
//
// A module has its own static copy of that runtime. The copy works in the driver context that is current on the
// thread, which torch's device guard has chosen, so torch's pointers and streams are valid in it.
#pragma once

#include <cuda_runtime.h>
#include <opwright/cuda/geometry.h>

namespace ow {

// The block's dynamic shared memory: the `shared_bytes` of the launch, aligned to 16.
template <class U>
__device__ U* shared() {
  extern __shared__ __align__(16) unsigned char ow_dynamic_shared[];
  return reinterpret_cast<U*>(ow_dynamic_shared);
}

namespace detail {

inline const char* remedy(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
      return "Install a newer NVIDIA driver, or set CUDA_HOME to a toolkit no newer than nvidia-smi's CUDA version.";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "The operator has no machine code for this GPU: build it with TORCH_CUDA_ARCH_LIST unset, or with this "
             "GPU's compute capability in it.";
    case cudaErrorLaunchOutOfResources:
      return "The block needs too many registers: use fewer threads, or give the kernel __launch_bounds__.";
    case cudaErrorInvalidValue:
    case cudaErrorInvalidConfiguration:
      return "Check the grid, the block and the shared memory against this GPU's limits and any __launch_bounds__.";
    default:
      return "Kernels run asynchronously, so an earlier one may be at fault: CUDA_LAUNCH_BLOCKING=1 finds it.";
  }
}

// Raises the error, if any, of the calls since the last check. It does not wait for the GPU.
inline void check_launch() {
  const cudaError_t status = cudaGetLastError();
  if (status == cudaSuccess) return;
  fail_launch("CUDA error: %s (%s, from code built with CUDA %d.%d). %s", cudaGetErrorString(status),
              cudaGetErrorName(status), CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, remedy(status));
}

// Static and dynamic shared memory together may pass 48 KiB only on request, which is made for each device. Asking
// for all that there is, not for what this launch needs, keeps threads that launch the same kernel from racing.
inline void allow_shared(const void* kernel, int64_t bytes) {
  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, kernel);
  check_launch();
  if (bytes <= attributes.maxDynamicSharedSizeBytes) return;
  int device = 0, capacity = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&capacity, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  check_launch();
  const int available = capacity - int(attributes.sharedSizeBytes);
  if (bytes > available) {
    fail_launch("this GPU has %d bytes of shared memory for a block; the launch needs %" PRId64
                ". Work in smaller tiles.",
                capacity, bytes + int64_t(attributes.sharedSizeBytes));
  }
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, available);
  check_launch();
}

template <class... Parameters>
void start(void (*kernel)(Parameters...), const Geometry& geometry, cudaStream_t stream, Parameters... arguments) {
  const void* entry = reinterpret_cast<const void*>(kernel);
  if (geometry.shared_bytes > 0) allow_shared(entry, geometry.shared_bytes);
  void* addresses[] = {&arguments..., nullptr};
  cudaLaunchKernel(entry, geometry.grid.dim(), geometry.block.dim(), addresses, size_t(geometry.shared_bytes), stream);
  check_launch();
}

}  // namespace detail
}  // namespace ow
