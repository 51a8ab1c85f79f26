#include <array>
#include <cmath>

namespace geometry {

enum class Axis { X, Y, Z };

template <class Real>
class Matrix3 {
 public:
  Matrix3() : cells_{} {}
  static Matrix3 identity() {
    Matrix3 m;
    for (int i = 0; i < 3; ++i) m(i, i) = 1;
    return m;
  }
  static Matrix3 turn(Axis axis, Real angle) {
    const int a = (static_cast<int>(axis) + 1) % 3, b = (a + 1) % 3;
    Matrix3 m = identity();
    m(a, a) = m(b, b) = std::cos(angle);
    m(a, b) = -(m(b, a) = std::sin(angle));
    return m;
  }
  Real& operator()(int row, int column) { return cells_[row][column]; }
  Real operator()(int row, int column) const { return cells_[row][column]; }
  friend Matrix3 operator*(const Matrix3& a, const Matrix3& b) {
    Matrix3 c;
    for (int i = 0; i < 3; ++i)
      for (int j = 0; j < 3; ++j)
        for (int k = 0; k < 3; ++k) c(i, j) += a(i, k) * b(k, j);
    return c;
  }
  Matrix3& operator*=(const Matrix3& other) { return *this = *this * other; }

 private:
  Real cells_[3][3];
};

// The tip of a chain of unit links, whose joints turn about z and y by turns.
template <class Real>
std::array<Real, 3> tip(const Real* angles, int joints) {
  std::array<Real, 3> end = {};
  auto frame = Matrix3<Real>::identity();
  for (int j = 0; j < joints; ++j) {
    frame *= j % 2 ? Matrix3<Real>::turn(Axis::Y, angles[j]) : Matrix3<Real>::turn(Axis::Z, angles[j]);
    for (int k = 0; k < 3; ++k) end[k] += frame(k, 0);
  }
  return end;
}

}  // namespace geometry
