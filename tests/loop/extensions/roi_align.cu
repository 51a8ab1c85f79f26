#include <ATen/ATen.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

#include "common.h"

namespace boxes {
namespace {

template <typename T>
__device__ T sample(const T* plane, int height, int width, T y, T x) {
  if (y < 0 || y > height - 1 || x < 0 || x > width - 1) return 0;
  const int top = (int)y, left = (int)x;
  const int bottom = min(top + 1, height - 1), right = min(left + 1, width - 1);
  const T down = y - top, across = x - left;
  return (1. - down) * ((1. - across) * plane[top * width + left] + across * plane[top * width + right]) +
         down * ((1. - across) * plane[bottom * width + left] + across * plane[bottom * width + right]);
}

template <typename T>
__global__ void pool(int total, const T* image, const T* rois, const int64_t* owner, const T scale, int channels,
                     int height, int width, int side, T* pooled) {
  GRID_LOOP(index, total) {
    const int column = index % side, row = (index / side) % side;
    const int channel = (index / side / side) % channels, box = index / side / side / channels;
    const T* roi = rois + box * 4;
    const T* plane = image + (owner[box] * channels + channel) * height * width;
    const T step_x = (roi[2] - roi[0]) * scale / side, step_y = (roi[3] - roi[1]) * scale / side;
    T sum = 0.;
    for (int iy = 0; iy < 2; iy++)
      for (int ix = 0; ix < 2; ix++)
        sum += sample(plane, height, width, roi[1] * scale + (row + static_cast<T>(iy + .5f) / 2) * step_y,
                      roi[0] * scale + (column + static_cast<T>(ix + .5f) / 2) * step_x);
    pooled[index] = sum / 4;
  }
}

}  // namespace

at::Tensor roi_align(const at::Tensor& image, const at::Tensor& rois, const at::Tensor& owner, double scale,
                     int64_t side) {
  TORCH_CHECK(image.is_cuda(), "image must be a CUDA tensor");
  TORCH_CHECK(rois.size(1) == 4, "rois must have four columns, not ", rois.size(1));
  at::TensorArg image_arg{image, "image", 1}, rois_arg{rois, "rois", 2};
  at::CheckedFrom from = "roi_align";
  at::checkAllSameGPU(from, {image_arg, rois_arg});
  at::cuda::CUDAGuard guard(image.device());

  at::Tensor pooled = at::zeros({rois.size(0), image.size(1), side, side}, image.options());
  const auto total = pooled.numel();
  dim3 grid(std::min(blocks_for<int64_t>(total, 512), static_cast<int64_t>(4096))), block(512);
  if (pooled.numel() == 0) {
    AT_CUDA_CHECK(cudaGetLastError());
    return pooled;
  }
  auto dense = image.contiguous();
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(image.scalar_type(), "roi_align", [&] {
    pool<scalar_t><<<grid, block, 0, at::cuda::getCurrentCUDAStream()>>>(
        total, dense.data_ptr<scalar_t>(), rois.contiguous().data_ptr<scalar_t>(), owner.data_ptr<int64_t>(), scale,
        image.size(1), image.size(2), image.size(3), side, pooled.data_ptr<scalar_t>());
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return pooled;
}

TORCH_LIBRARY(boxes, m) { m.def("roi_align", roi_align); }

}  // namespace boxes
