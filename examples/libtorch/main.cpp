// Calls the OpenCV addition of ../opencv_ops.py through the dispatcher, in a process with no Python.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/rand.h>

#include <iostream>

int main() {
  const auto my_add = c10::Dispatcher::singleton()
                          .findSchemaOrThrow("vision::my_add", "")
                          .typed<at::Tensor(const at::Tensor&, const at::Tensor&)>();

  const at::Tensor a = at::rand({2, 2, 3}), b = at::rand({2, 2, 3});
  const at::Tensor sum = my_add.call(a, b);
  std::cout << sum << "\n";

  const bool agrees = sum.equal(a.add(b));
  std::cout << (agrees ? "OpenCV agrees with torch" : "OpenCV differs from torch") << "\n";
  return agrees ? 0 : 1;
}
