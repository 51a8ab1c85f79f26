// Calls the real ow::launch: `launcher STATUS SHARED_BYTES`. The linker puts these functions in place of CUDA's.
#include <opwright/kernel.h>
#include <stdlib.h>

#include <stdexcept>
#include <utility>

__global__ void kernel(char, double, int) {}

static cudaError_t planned, last;

extern "C" {
cudaError_t __wrap_cudaLaunchKernel(const void* entry, dim3 grid, dim3 block, void** arguments, size_t shared,
                                    cudaStream_t stream) {
  printf("launch %d (%u %u %u) (%u %u %u) %zu %p %c %g %d\n", entry == (const void*)kernel, grid.x, grid.y, grid.z,
         block.x, block.y, block.z, shared, (void*)stream, *(char*)arguments[0], *(double*)arguments[1],
         *(int*)arguments[2]);
  return last = planned;
}
cudaError_t __wrap_cudaGetLastError() { return std::exchange(last, cudaSuccess); }
cudaError_t __wrap_cudaGetDevice(int* device) { return *device = 3, cudaSuccess; }
cudaError_t __wrap_cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->sharedSizeBytes = 1000;
  attributes->maxDynamicSharedSizeBytes = 49152 - 1000;
  return cudaSuccess;
}
cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  *value = attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin && device == 3 ? 100000 : 0;
  return cudaSuccess;
}
cudaError_t __wrap_cudaFuncSetAttribute(const void*, cudaFuncAttribute attribute, int value) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) printf("allow %d\n", value);
  return cudaSuccess;
}
}

int main(int, char** arguments) {
  static ow::abi::Host host{};
  host.fail = [](const char* message) { throw std::runtime_error(message); };
  host.stream = [] { return reinterpret_cast<void*>(0x50); };
  planned = cudaError_t(atoi(arguments[1]));
  ow::abi::host = &host;
  try {
    ow::launch(kernel, {0, 32}, 'z', 0, 0);
    ow::launch(kernel, {{2, 3, 4}, dim3(5, 6), atoi(arguments[2])}, 'a', 7, int64_t(8));
  } catch (const std::exception& error) {
    printf("error: %s\n", error.what());
  }
  ow::detail::check_launch();  // an error is raised once
}
