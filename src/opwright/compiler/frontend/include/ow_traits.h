// Stands in for <type_traits> and <limits>.

__ow_real __ow_limit(const char* name);

namespace std {

template <class V, V Value>
struct integral_constant {
  typedef V value_type;
  typedef integral_constant type;
  static constexpr V value = Value;
  constexpr operator V() const { return Value; }
  constexpr V operator()() const { return Value; }
};
template <bool Value>
using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <bool Condition, class V = void>
struct enable_if : ow::Enable<Condition, V> {};
template <bool Condition, class V = void>
using enable_if_t = ow::If<Condition, V>;
template <bool Condition, class A, class B>
struct conditional : ow::Choose<Condition, A, B> {};
template <bool Condition, class A, class B>
using conditional_t = typename ow::Choose<Condition, A, B>::type;
template <class...>
using void_t = void;
template <class V>
V&& declval();

#define OW_TEST(name)                          \
  template <class V>                           \
  struct name : bool_constant<__##name(V)> {}; \
  template <class V>                           \
  constexpr bool name##_v = name<V>::value;
#define OW_RELATION(name)                         \
  template <class A, class B>                     \
  struct name : bool_constant<__##name(A, B)> {}; \
  template <class A, class B>                     \
  constexpr bool name##_v = name<A, B>::value;
#define OW_TRANSFORM(name, builtin) \
  template <class V>                \
  struct name {                     \
    typedef builtin(V) type;        \
  };                                \
  template <class V>                \
  using name##_t = builtin(V);
// clang-format off
OW_TEST(is_integral) OW_TEST(is_floating_point) OW_TEST(is_arithmetic) OW_TEST(is_signed) OW_TEST(is_unsigned)
OW_TEST(is_pointer) OW_TEST(is_reference) OW_TEST(is_const) OW_TEST(is_void) OW_TEST(is_enum) OW_TEST(is_class)
OW_TEST(is_array) OW_TEST(is_scalar) OW_TEST(is_trivially_copyable)
OW_RELATION(is_same) OW_RELATION(is_base_of) OW_RELATION(is_convertible)
OW_TRANSFORM(remove_const, __remove_const) OW_TRANSFORM(remove_cv, __remove_cv) OW_TRANSFORM(decay, __decay)
OW_TRANSFORM(remove_reference, __remove_reference_t) OW_TRANSFORM(remove_pointer, __remove_pointer)
OW_TRANSFORM(make_signed, __make_signed) OW_TRANSFORM(make_unsigned, __make_unsigned)
OW_TRANSFORM(underlying_type, __underlying_type)
    // clang-format on

    template <class A, class... Rest>
    struct common_type {
  typedef decay_t<A> type;
};
template <class A, class B, class... Rest>
struct common_type<A, B, Rest...> : common_type<decltype(true ? declval<A>() : declval<B>()), Rest...> {};
template <class... A>
using common_type_t = typename common_type<A...>::type;
template <class F, class... A>
using invoke_result_t = decltype(declval<F>()(declval<A>()...));

template <class V, V... Values>
struct integer_sequence {
  static constexpr size_t size() { return sizeof...(Values); }
};
template <size_t... Values>
using index_sequence = integer_sequence<size_t, Values...>;
template <class V, V Count>
using make_integer_sequence = __make_integer_seq<integer_sequence, V, Count>;
template <size_t Count>
using make_index_sequence = make_integer_sequence<size_t, Count>;

template <class V>
struct numeric_limits {
  static constexpr bool is_specialized = __is_arithmetic(V), is_integer = __is_integral(V), is_signed = __is_signed(V);
  static constexpr bool is_iec559 = false, has_infinity = false, has_quiet_NaN = false;
  static constexpr int digits = __is_same(V, bool) ? 1 : 8 * sizeof(V) - is_signed;
  static constexpr V max() {
    static_assert(is_integer, "the limits of this type are not supported");
    return V(~0ul >> (64 - digits));
  }
  static constexpr V min() { return is_signed ? V(-max() - 1) : V(0); }
  static constexpr V lowest() { return min(); }
  static constexpr V epsilon() { return 0; }
  static constexpr V infinity() { return 0; }
  static constexpr V quiet_NaN() { return 0; }
};
template <class V>
struct numeric_limits<const V> : numeric_limits<V> {};

template <class V>
struct FloatingLimits {
  static constexpr bool is_specialized = true, is_integer = false, is_signed = true;
  static constexpr bool is_iec559 = true, has_infinity = true, has_quiet_NaN = true;
  static constexpr V infinity() { return INFINITY; }
  static constexpr V quiet_NaN() { return NAN; }
};
template <>
struct numeric_limits<float> : FloatingLimits<float> {
#define OW_LIMIT(name, constant) \
  static constexpr __ow_real name() { return __builtin_is_constant_evaluated() ? constant : __ow_limit(#name); }
  static constexpr int digits = 24;
  OW_LIMIT(max, FLT_MAX)
  OW_LIMIT(min, FLT_MIN)
  OW_LIMIT(lowest, -FLT_MAX)
  OW_LIMIT(epsilon, FLT_EPSILON)
  OW_LIMIT(denorm_min, __FLT_DENORM_MIN__)
};
template <>
struct numeric_limits<double> : FloatingLimits<double> {
  static constexpr int digits = 53;
  static constexpr double max() { return DBL_MAX; }
  static constexpr double min() { return DBL_MIN; }
  static constexpr double lowest() { return -DBL_MAX; }
  static constexpr double epsilon() { return DBL_EPSILON; }
  static constexpr double denorm_min() { return 4.9406564584124654e-324; }
};

}  // namespace std
