// Reached only through helpers.cpp.
#pragma once

#include <string>

constexpr float coefficients[] = {3, -2, 1};

template <class T>
class Polynomial {
 public:
  explicit Polynomial(T x) : x_(x) {}
  T value() const;
  std::string name() const { return "polynomial"; }

 private:
  T x_;
};

template <class T>
T Polynomial<T>::value() const {
  T sum = 0;
  for (float coefficient : coefficients) sum = sum * x_ + coefficient;
  return sum;
}
