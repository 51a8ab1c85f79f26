// Stands in for <complex>, for arithmetic inside a body. Its tensors are real.

namespace std {

template <class V>
struct complex {
  typedef V value_type;
  V real_, imag_;
  constexpr complex(V real = 0, V imag = 0) : real_(real), imag_(imag) {}
  template <class Other>
  constexpr complex(const complex<Other>& z) : real_(z.real_), imag_(z.imag_) {}
  constexpr V real() const { return real_; }
  constexpr V imag() const { return imag_; }
  void real(V value) { real_ = value; }
  void imag(V value) { imag_ = value; }

  friend complex operator-(complex a) { return {-a.real_, -a.imag_}; }
  friend complex operator+(complex a, complex b) { return {a.real_ + b.real_, a.imag_ + b.imag_}; }
  friend complex operator-(complex a, complex b) { return {a.real_ - b.real_, a.imag_ - b.imag_}; }
  friend complex operator*(complex a, V b) { return {a.real_ * b, a.imag_ * b}; }
  friend complex operator*(V a, complex b) { return b * a; }
  friend complex operator*(complex a, complex b) {
    return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
  }
  friend complex operator/(complex a, V b) { return {a.real_ / b, a.imag_ / b}; }
  // The scale keeps the squares from overflowing.
  friend complex operator/(complex a, complex b) {
    const V scale = ow::math::detach(ow::math::max(ow::math::abs(b.real_), ow::math::abs(b.imag_)));
    a = a / scale, b = b / scale;
    return a * complex(b.real_, -b.imag_) / (b.real_ * b.real_ + b.imag_ * b.imag_);
  }
  friend bool operator==(complex a, complex b) { return a.real_ == b.real_ && a.imag_ == b.imag_; }
  friend bool operator!=(complex a, complex b) { return !(a == b); }
  template <class Other>
  complex& operator+=(const Other& other) {
    return *this = *this + other;
  }
  template <class Other>
  complex& operator-=(const Other& other) {
    return *this = *this - other;
  }
  template <class Other>
  complex& operator*=(const Other& other) {
    return *this = *this * other;
  }
  template <class Other>
  complex& operator/=(const Other& other) {
    return *this = *this / other;
  }
};

template <class V>
V real(complex<V> z) {
  return z.real_;
}
template <class V>
V imag(complex<V> z) {
  return z.imag_;
}
template <class V>
V norm(complex<V> z) {
  return z.real_ * z.real_ + z.imag_ * z.imag_;
}
template <class V>
V abs(complex<V> z) {
  return hypot(z.real_, z.imag_);
}
template <class V>
V arg(complex<V> z) {
  return atan2(z.imag_, z.real_);
}
template <class V>
complex<V> conj(complex<V> z) {
  return {z.real_, -z.imag_};
}
template <class V>
complex<V> polar(V length, ow::Same<V> angle = 0) {
  return {length * cos(angle), length * sin(angle)};
}
template <class V>
complex<V> exp(complex<V> z) {
  return polar<V>(exp(z.real_), z.imag_);
}
template <class V>
complex<V> log(complex<V> z) {
  return {log(abs(z)), arg(z)};
}
template <class V>
complex<V> sqrt(complex<V> z) {
  return polar<V>(sqrt(abs(z)), arg(z) / 2);
}
template <class V, class Power, ow::If<ow::is_number<Power>> = 0>
complex<V> pow(complex<V> z, Power power) {
  return polar<V>(pow(abs(z), V(power)), arg(z) * power);
}

}  // namespace std
