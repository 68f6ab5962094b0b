// As much of CUDA C as emitted code uses, in plain C++. It follows machine.h, and includes nothing so that a
// module compiles quickly.

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define __cluster_dims__(...)

static tx_sim_machine tx_sim;
static const tx_sim_index &threadIdx = tx_sim.thread, &blockIdx = tx_sim.block;
static const tx_sim_index &blockDim = tx_sim.block_size, &gridDim = tx_sim.grid_size;

#define TX_SIM_VECTORS(name, type)                                 \
  struct alignas(2 * sizeof(type)) name##2 {                       \
    type x, y;                                                     \
  };                                                               \
  struct alignas(4 * sizeof(type)) name##4 {                       \
    type x, y, z, w;                                               \
  };                                                               \
  inline name##2 make_##name##2(type x, type y) { return {x, y}; } \
  inline name##4 make_##name##4(type x, type y, type z, type w) { return {x, y, z, w}; }
TX_SIM_VECTORS(uint, unsigned)
TX_SIM_VECTORS(int, int)
TX_SIM_VECTORS(float, float)

// ---- Bits

#define memcpy __builtin_memcpy

template <class To, class From> inline To tx_sim_bits(From from) {
  static_assert(sizeof(To) == sizeof(From), "the simulator wants a value of another size here");
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

inline unsigned __float_as_uint(float value) { return tx_sim_bits<unsigned>(value); }
inline int __float_as_int(float value) { return tx_sim_bits<int>(value); }
inline float __uint_as_float(unsigned bits) { return tx_sim_bits<float>(bits); }
inline float __int_as_float(int bits) { return tx_sim_bits<float>(bits); }
inline long long __double_as_longlong(double value) { return tx_sim_bits<long long>(value); }
inline double __longlong_as_double(long long bits) { return tx_sim_bits<double>(bits); }

inline unsigned long long tx_sim_join(unsigned low, unsigned high) {
  return (unsigned long long)high << 32 | low;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return tx_sim_join(low, high) >> (shift & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int k = 0; k < 4; k++)
    result |= (tx_sim_join(low, high) >> 8 * (selector >> 4 * k & 7) & 0xff) << 8 * k;
  return result;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

// As PTX's cvt: NaN gives zero only from f32 to 32 bits, and otherwise the top bit alone.
template <class To, class From> inline To tx_sim_saturate(From value) {
  const To top = To(1ull << (8 * sizeof(To) - 1)), least = To(-1) < 0 ? top : 0, most = ~least;
  if (value != value)
    return sizeof(To) == 4 && sizeof(From) == 4 ? 0 : top;
  return value <= From(least) ? least : value >= From(most) ? most : To(value);
}
#define TX_SIM_CONVERSIONS(name, type)                                                  \
  inline type __float2##name##_rz(float value) { return tx_sim_saturate<type>(value); } \
  inline type __double2##name##_rz(double value) { return tx_sim_saturate<type>(value); }
TX_SIM_CONVERSIONS(int, int)
TX_SIM_CONVERSIONS(uint, unsigned)
TX_SIM_CONVERSIONS(ll, long long)
TX_SIM_CONVERSIONS(ull, unsigned long long)

// ---- Mathematics, from the host's library

#define TX_SIM_UNARY(name)                  \
  extern "C" float name##f(float) noexcept; \
  extern "C" double name(double) noexcept;  \
  inline float name(float a) { return name##f(a); }
#define TX_SIM_BINARY(name)                        \
  extern "C" float name##f(float, float) noexcept; \
  extern "C" double name(double, double) noexcept; \
  inline float name(float a, float b) { return name##f(a, b); }
// clang-format off
TX_SIM_UNARY(fabs) TX_SIM_UNARY(floor) TX_SIM_UNARY(ceil) TX_SIM_UNARY(rint) TX_SIM_UNARY(trunc)
TX_SIM_UNARY(sqrt) TX_SIM_UNARY(exp) TX_SIM_UNARY(exp2) TX_SIM_UNARY(expm1) TX_SIM_UNARY(log)
TX_SIM_UNARY(log2) TX_SIM_UNARY(log1p) TX_SIM_UNARY(sin) TX_SIM_UNARY(cos) TX_SIM_UNARY(tan)
TX_SIM_UNARY(asin) TX_SIM_UNARY(acos) TX_SIM_UNARY(atan) TX_SIM_UNARY(sinh) TX_SIM_UNARY(cosh)
TX_SIM_UNARY(tanh) TX_SIM_UNARY(erf) TX_SIM_UNARY(erfc) TX_SIM_UNARY(lgamma) TX_SIM_UNARY(log10)
TX_SIM_UNARY(asinh) TX_SIM_UNARY(acosh) TX_SIM_UNARY(atanh)
TX_SIM_BINARY(pow) TX_SIM_BINARY(atan2) TX_SIM_BINARY(fmod) TX_SIM_BINARY(copysign) TX_SIM_BINARY(fmax)
TX_SIM_BINARY(fmin) TX_SIM_BINARY(hypot)
extern "C" float fmaf(float, float, float) noexcept;
// clang-format on
extern "C" double fma(double, double, double) noexcept;
inline double rsqrt(double value) { return 1 / sqrt(value); }
inline float rsqrtf(float value) { return rsqrt(value); }

template <class A, class B> inline auto min(A a, B b) -> decltype(a + b) { return a < b || b != b ? a : b; }
template <class A, class B> inline auto max(A a, B b) -> decltype(a + b) { return a > b || b != b ? a : b; }

// ---- Memory. Only one thread runs at a time, so what matters about an atomic is that others may come first.

#define TX_SIM_LINE int line = __builtin_LINE()
template <class T> struct tx_sim_same { using type = T; };
template <class T> using tx_sim_like = typename tx_sim_same<T>::type;

template <class T> inline T *tx_sim_aligned(T *place, int line) {
  if ((unsigned long)place % sizeof(T))
    tx_sim.fail(line, "a misaligned access");
  return place;
}
template <class T> inline T __ldg(const T *place, TX_SIM_LINE) { return *tx_sim_aligned(place, line); }
template <class T> inline T __ldcg(const T *place, TX_SIM_LINE) { return __ldg(place, line); }
template <class T> inline T __ldcs(const T *place, TX_SIM_LINE) { return __ldg(place, line); }
template <class T> inline void __stcg(T *place, tx_sim_like<T> value, TX_SIM_LINE) {
  *tx_sim_aligned(place, line) = value;
}
template <class T> inline void __stcs(T *place, tx_sim_like<T> value, TX_SIM_LINE) {
  __stcg(place, value, line);
}

template <class T, class Change> inline T tx_sim_atomic(T *place, Change change) {
  tx_sim.yield();
  const T old = *place;
  *place = change(old);
  return old;
}
template <class T> inline T atomicAdd(T *place, tx_sim_like<T> value) {
  return tx_sim_atomic(place, [=](T old) { return old + value; });
}
template <class T> inline T atomicOr(T *place, tx_sim_like<T> value) {
  return tx_sim_atomic(place, [=](T old) { return old | value; });
}
template <class T> inline T atomicExch(T *place, tx_sim_like<T> value) {
  return tx_sim_atomic(place, [=](T) { return value; });
}
template <class T> inline T atomicCAS(T *place, tx_sim_like<T> expected, tx_sim_like<T> value) {
  return tx_sim_atomic(place, [=](T old) { return old == expected ? value : old; });
}
inline unsigned atomicInc(unsigned *place, unsigned last) {
  return tx_sim_atomic(place, [=](unsigned old) { return old >= last ? 0 : old + 1; });
}
inline void __threadfence() { tx_sim.yield(); }
inline void __nanosleep(unsigned, TX_SIM_LINE) { tx_sim.sleep(line); }

// ---- Threads together

inline unsigned tx_sim_lane() { return threadIdx.x % TX_SIM_WARP_SIZE; }

// A lane whose source is beyond its part of the warp keeps its own value.
template <class T> inline T tx_sim_shuffle(unsigned mask, T value, unsigned from, bool within, int line) {
  if (mask != ~0u)
    tx_sim.fail(line, "a mask that is not the whole warp, which the simulator does not model");
  return tx_sim_bits<T>(tx_sim.exchange(tx_sim_bits<unsigned>(value), within ? from : tx_sim_lane(), line));
}
template <class T> inline T __shfl_sync(unsigned mask, T value, int from, int width = 32, TX_SIM_LINE) {
  return tx_sim_shuffle(mask, value, (tx_sim_lane() & -width) | (from & (width - 1)), true, line);
}
template <class T> inline T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32, TX_SIM_LINE) {
  const unsigned from = tx_sim_lane() ^ (bits & 31);
  return tx_sim_shuffle(mask, value, from, from <= (tx_sim_lane() | (width - 1)), line);
}
template <class T> inline T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = 32, TX_SIM_LINE) {
  return tx_sim_shuffle(mask, value, tx_sim_lane() - by % 32, tx_sim_lane() % width >= by % 32, line);
}
template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = 32, TX_SIM_LINE) {
  return tx_sim_shuffle(mask, value, tx_sim_lane() + by % 32, tx_sim_lane() % width + by % 32 < width, line);
}
inline unsigned __ballot_sync(unsigned mask, int vote, TX_SIM_LINE) {
  return tx_sim_shuffle(mask, unsigned(vote != 0) << tx_sim_lane(), TX_SIM_ALL_LANES, true, line);
}
inline int __any_sync(unsigned mask, int vote, TX_SIM_LINE) { return __ballot_sync(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, TX_SIM_LINE) { return !__any_sync(mask, !vote, line); }
inline int __reduce_min_sync(unsigned mask, int value, TX_SIM_LINE) {
  for (int bits = 1; bits < TX_SIM_WARP_SIZE; bits *= 2) {
    const int other = __shfl_xor_sync(mask, value, bits, TX_SIM_WARP_SIZE, line);
    value = other < value ? other : value;
  }
  return value;
}
inline int __reduce_add_sync(unsigned mask, int value, TX_SIM_LINE) {
  for (int distance = 1; distance < 32; distance *= 2)
    value += __shfl_xor_sync(mask, value, distance, 32, line);
  return value;
}
inline int __reduce_max_sync(unsigned mask, int value, TX_SIM_LINE) {
  return ~__reduce_min_sync(mask, ~value, line);
}
inline void __syncwarp(unsigned mask = ~0u, TX_SIM_LINE) { tx_sim_shuffle(mask, 0, 0, false, line); }
inline void __syncthreads(TX_SIM_LINE) { tx_sim.synchronize_block(line); }
inline int __syncthreads_or(int vote, TX_SIM_LINE) {
  __syncthreads(line);
  *tx_sim.vote = 0;
  __syncthreads(line);
  *tx_sim.vote |= vote != 0;
  __syncthreads(line);
  return *tx_sim.vote;
}

// ---- What the host compiler's checks call, in place of its sanitizer library

struct tx_sim_position {
  const char *file;
  int line;
};
#define TX_SIM_CHECK(name, problem)                                               \
  void tx_sim_##name(const tx_sim_position *at) __asm__("__ubsan_handle_" #name); \
  void tx_sim_##name(const tx_sim_position *at) { tx_sim.fail(at->line, problem); }
TX_SIM_CHECK(type_mismatch_v1, "a misaligned access")
TX_SIM_CHECK(out_of_bounds, "a subscript beyond its array")
TX_SIM_CHECK(divrem_overflow, "an integer division by zero")

// ---- The description of a kernel, which the simulator adds after the source

template <auto kernel> struct tx_sim_signature;
template <class... Parameters, void (*kernel)(Parameters...)> struct tx_sim_signature<kernel> {
  template <class T> static constexpr bool is_pointer(T **) { return true; }
  static constexpr bool is_pointer(const void *) { return false; }
  static constexpr tx_sim_parameter parameters[] = {{sizeof(Parameters), is_pointer((Parameters *)0)}..., {}};

  // Only braces evaluate their items in order.
  tx_sim_signature(Parameters... arguments) { kernel(arguments...); }
  static void call(void *const *arguments) { tx_sim_signature{*(Parameters *)*arguments++...}; }
};

constexpr unsigned tx_sim_first(unsigned first, unsigned = 0, unsigned = 0) { return first; }

#define TX_SIM_KERNEL(name, bounds, cluster)                                                    \
  static_assert(tx_sim_first cluster == 1 || TX_SIM_ARCHITECTURE >= 90, "clusters need sm_90"); \
  extern "C" __attribute__((visibility("default")))                                             \
  const tx_sim_kernel tx_sim_kernel_##name = {#name,                                            \
                                              tx_sim_signature<name>::call,                     \
                                              tx_sim_signature<name>::parameters,               \
                                              tx_sim_first bounds,                              \
                                              tx_sim_first cluster,                             \
                                              &tx_sim};
