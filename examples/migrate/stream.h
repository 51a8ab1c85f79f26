// torch's current CUDA stream. A CPU-only torch has none, and the examples still have to compile against it.
#pragma once

#include <cuda_runtime.h>

#if __has_include(<c10/cuda/impl/cuda_cmake_macros.h>)
#include <c10/cuda/CUDAStream.h>
inline cudaStream_t current_stream() { return c10::cuda::getCurrentCUDAStream(); }
#else
inline cudaStream_t current_stream() { return nullptr; }
#endif
