#include <torch/extension.h>

#include "common.h"

template <typename scalar_t>
__device__ scalar_t tap(const scalar_t* plane, int height, int width, scalar_t y, scalar_t x) {
  const int y0 = floor(y), x0 = floor(x);
  scalar_t value = 0;
#pragma unroll
  for (int corner = 0; corner < 4; ++corner) {
    const int yy = y0 + (corner >> 1), xx = x0 + (corner & 1);
    if (yy >= 0 && yy < height && xx >= 0 && xx < width)
      value += (1 - abs(y - yy)) * (1 - abs(x - xx)) * plane[yy * width + xx];
  }
  return value;
}

template <typename scalar_t>
__global__ void gather_columns(int total, const scalar_t* image, const scalar_t* offset, int height, int width,
                               scalar_t* columns) {
  GRID_LOOP(index, total) {
    const int x = index % width, y = index / width % height, channel = index / (width * height);
    scalar_t* column = columns + (channel * 9 * height + y) * width + x;
    for (int k = 0; k < 9; ++k) {
      const scalar_t dy = offset[((2 * k) * height + y) * width + x],
                     dx = offset[((2 * k + 1) * height + y) * width + x];
      *column = tap(image + channel * height * width, height, width, y + k / 3 - 1 + dy, x + k % 3 - 1 + dx);
      column += height * width;
    }
  }
}

template <typename scalar_t>
__global__ void multiply(const scalar_t* weight, const scalar_t* columns, int rows, int depth, int pixels,
                         scalar_t* out) {
  const int pixel = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
  if (pixel >= pixels || row >= rows) return;
  scalar_t sum = 0;
  for (int k = 0; k < depth; ++k) sum += weight[row * depth + k] * columns[k * pixels + pixel];
  out[row * pixels + pixel] = sum;
}

torch::Tensor deform_conv(torch::Tensor image, torch::Tensor offset, torch::Tensor weight) {
  CHECK_INPUT(image);
  const int channels = image.size(0), height = image.size(1), width = image.size(2), filters = weight.size(0);
  auto columns = torch::empty({channels * 9, height * width}, image.options());
  auto out = image.new_empty({filters, height * width});
  AT_DISPATCH_FLOATING_TYPES(
      image.type(), "deform_conv", ([&] {
        const int total = image.numel();
        gather_columns<<<blocks_for(total, 256), 256>>>(total, image.data_ptr<scalar_t>(), offset.data_ptr<scalar_t>(),
                                                        height, width, columns.data_ptr<scalar_t>());
        const dim3 block(16, 4), grid(blocks_for(height * width, 16), blocks_for(filters, 4));
        multiply<<<grid, block>>>(weight.view({filters, -1}).data_ptr<scalar_t>(), columns.data_ptr<scalar_t>(),
                                  filters, channels * 9, height * width, out.data_ptr<scalar_t>());
      }));
  return out.view({filters, height, width});
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &deform_conv, py::arg("image"), py::arg("offset"), py::arg("weight"));
}
