// Loads and stores. A vector stays packed in 32-bit words until an element of it is used.

// Vector: aligned to its size, or to 16 bytes if it is larger.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
  static constexpr int WORDS = N * sizeof(T) / 4;
  u32 words[WORDS];
  __device__ T operator[](int at) const {
    if constexpr (sizeof(T) == 8)
      return same_bits<T>(u64(words[2 * at + 1]) << 32 | words[2 * at]);
    else if constexpr (sizeof(T) == 4)
      return same_bits<T>(words[at]);
    else if constexpr (sizeof(T) == 2)
      return same_bits<T>(u16(words[at / 2] >> at % 2 * 16));
    else
      return same_bits<T>(u8(words[at / 4] >> at % 4 * 8));
  }
  __device__ void fill(int at, T element) {
    if constexpr (sizeof(T) == 8) {
      words[2 * at] = u32(same_bits<u64>(element));
      words[2 * at + 1] = u32(same_bits<u64>(element) >> 32);
    } else if constexpr (sizeof(T) == 4) {
      words[at] = same_bits<u32>(element);
    } else if constexpr (sizeof(T) == 2) {
      words[at / 2] |= u32(same_bits<u16>(element)) << at % 2 * 16;
    } else {
      words[at / 4] |= u32(same_bits<u8>(element)) << at % 4 * 8;
    }
  }
};

// field_to_float: up to 8 bits of an element, with those of FLIP inverted, less a small integer. They stay
// where they are in their half of a word, under the exponent that makes the lowest of them count 1.
template <int WIDTH, u32 FLIP, class T, int N>
__device__ inline float field_to_float(const Vector<T, N> &vector, int at, int shift, float zero) {
  constexpr int PER_WORD = 4 / sizeof(T);
  const int bit = at % PER_WORD * 8 * sizeof(T) + shift, low = bit % 16;
  const u32 half = vector.words[at / PER_WORD] >> (bit - low), power = u32(127 + 23 - low) << 23;
  return __uint_as_float(masked_xor(half, ((1u << WIDTH) - 1) << low, power | FLIP << low)) -
         (__uint_as_float(power) + zero);
}

// aligned: lets the CUDA compiler merge the loads of neighbouring elements into vectors.
template <class T> __device__ inline const T *aligned(const T *data) {
  return static_cast<const T *>(__builtin_assume_aligned(data, 16));
}

// load_if: one element, or zero.
template <class T, class Offset> __device__ inline T load_if(const T *data, Offset at, bool wanted) {
  T element{};
  if (wanted)
    element = data[at];
  return element;
}

// load: an aligned vector, or zeros.
template <int N, class T, class Offset>
__device__ inline Vector<T, N> load(const T *data, Offset at, bool wanted = true) {
  Vector<T, N> vector{};
  if (wanted)
    vector = *reinterpret_cast<const Vector<T, N> *>(data + at);
  return vector;
}

// load_clipped: an aligned vector that may reach past an end of its tensor. The tensor's last, incomplete
// vector is the same for all calls, so it is put together once, and no call needs a branch that would hold up
// the next.
template <int N, class T, class Offset, class Size>
__device__ inline Vector<T, N> load_clipped(const T *data, Offset at, Size size, bool wanted = true) {
  const Size whole = size & ~Size(N - 1);
  Vector<T, N> vector{};
  UNROLL for (int k = 0; k < N - 1; k++) vector.fill(k, load_if(data, whole + k, whole + k < size));
  if (wanted && at >= 0 && at < whole)
    vector = load<N>(data, at);
  return vector;
}

// cut_out: the vector that starts `at % N` elements into `low`, and goes on into `high`.
template <int N, class T, class Offset>
__device__ inline Vector<T, N> cut_out(Vector<T, N> low, Vector<T, N> high, Offset at) {
  constexpr int WORDS = Vector<T, N>::WORDS;
  const int bytes = int(at & (N - 1)) * sizeof(T);
  u32 words[2 * WORDS];
  UNROLL for (int k = 0; k < 2 * WORDS; k++) words[k] =
      k < WORDS ? low.words[k % WORDS] : high.words[k % WORDS];
  UNROLL for (int distance = WORDS / 2; distance > 0; distance /= 2) {
    UNROLL for (int k = 0; k < WORDS + distance; k++) words[k] =
        bytes & 4 * distance ? words[k + distance] : words[k];
  }
  UNROLL for (int k = 0; k < WORDS; k++) low.words[k] =
      __funnelshift_r(words[k], words[k + 1], bytes % 4 * 8);
  return low;
}

// load_shifted: a vector from anywhere, by way of the two aligned ones that it straddles.
template <int N, class T, class Offset>
__device__ inline Vector<T, N> load_shifted(const T *data, Offset at, bool wanted = true) {
  const Offset first = at & ~Offset(N - 1);
  return cut_out(load<N>(data, first, wanted), load<N>(data + N, first, wanted), at);
}

// load_shifted_clipped: the same where those may reach past an end of the tensor.
template <int N, class T, class Offset, class Size>
__device__ inline Vector<T, N> load_shifted_clipped(const T *data, Offset at, Size size, bool wanted = true) {
  const i64 first = at & ~Offset(N - 1);
  return cut_out(load_clipped<N>(data, first, size, wanted), load_clipped<N>(data, first + N, size, wanted),
                 at);
}

// packed: rounds as many values as fill a word. A type may have its own way to.
template <class T, class Value> __device__ inline u32 packed_word(T *, const Value *values) {
  Vector<T, 4 / sizeof(T)> word{};
  UNROLL for (int k = 0; k < int(4 / sizeof(T)); k++) word.fill(k, T(values[k]));
  return word.words[0];
}
template <class T, class Value> __device__ inline u32 packed(const Value *values) {
  return packed_word(static_cast<T *>(nullptr), values);
}

// store: rounds the values, and writes them as one aligned vector.
template <class T, class Offset, class Value, int N>
__device__ inline void store(T *data, Offset at, const Value (&values)[N]) {
  Vector<T, N> vector;
  if constexpr (sizeof(T) < 4) {
    UNROLL for (int k = 0; k < vector.WORDS; k++) vector.words[k] = packed<T>(values + k * (4 / sizeof(T)));
  } else {
    UNROLL for (int k = 0; k < N; k++) vector.fill(k, values[k]);
  }
  *reinterpret_cast<Vector<T, N> *>(data + at) = vector;
}

// atomic_add: for the types of 32 bits and more.
template <class T, class Value> __device__ inline void atomic_add(T *place, Value value) {
  atomicAdd(place, T(value));
}
template <class Value> __device__ inline void atomic_add(i64 *place, Value value) {
  atomicAdd(reinterpret_cast<u64 *>(place), u64(i64(value)));
}

// atomic_change: for the same types. It looks first, since most writes change nothing. In shared memory even
// that is an atomic, which costs little there, and which a race checker can tell from a mistake.
template <bool SHARED, class T, class Bits, class Change>
__device__ inline void change_bits(Bits *place, Change change) {
  for (Bits old = SHARED ? atomicCAS(place, Bits(0), Bits(0)) : *static_cast<volatile Bits *>(place);;) {
    const Bits expected = old, changed = same_bits<Bits>(change(same_bits<T>(old)));
    if (changed == expected || (old = atomicCAS(place, expected, changed)) == expected)
      return;
  }
}
template <bool SHARED = false, class T, class Change>
__device__ inline void atomic_change(T *place, Change change) {
  if constexpr (sizeof(T) == 4)
    change_bits<SHARED, T>(reinterpret_cast<u32 *>(place), change);
  else
    change_bits<SHARED, T>(reinterpret_cast<u64 *>(place), change);
}

// atomic_max, atomic_min: NaN wins.
template <class T, class Value> __device__ inline void atomic_max(T *place, Value value) {
  atomic_change(place, [=](T old) { return maximum(old, T(value)); });
}
template <class T, class Value> __device__ inline void atomic_min(T *place, Value value) {
  atomic_change(place, [=](T old) { return minimum(old, T(value)); });
}

// shared_array: a part of the block's shared memory.
template <class T> __device__ inline T *shared_array(int offset) {
  return reinterpret_cast<T *>(shared_memory() + offset);
}

// block_copy: all threads of a block copy COUNT elements, or fewer at the end of a tensor.
template <int THREADS, int COUNT, class T>
__device__ inline void block_copy(T *to, const T *from, int count) {
  constexpr int N = 16 / sizeof(T), STEPS = (COUNT + N * THREADS - 1) / (N * THREADS);
  if (count < COUNT) {
    ROLLED for (int at = threadIdx.x; at < count; at += THREADS) to[at] = from[at];
    return;
  }
  const int first = threadIdx.x * N;
  Vector<T, N> held[STEPS];
  UNROLL for (int step = 0; step < STEPS; step++) held[step] =
      load<N>(from, first + step * N * THREADS, first + step * N * THREADS < COUNT);
  UNROLL for (int step = 0; step < STEPS; step++) {
    if (first + step * N * THREADS < COUNT)
      *reinterpret_cast<Vector<T, N> *>(to + first + step * N * THREADS) = held[step];
  }
}

// Members: the table of a batch, in the order of its members' blocks.
template <int COUNT, int TENSORS, int NUMBERS> struct Members {
  struct Member {
    void *tensors[TENSORS];
    int words[1 + NUMBERS];
    __device__ int first_block() const { return words[0]; }
    template <class T> __device__ T *tensor(int at) const { return static_cast<T *>(tensors[at]); }
    template <class T> __device__ T number(int at) const { return same_bits<T>(words[1 + at]); }
  } all[COUNT];
  // That of this block, by bisection.
  __device__ const Member &own() const {
    int at = 0;
    UNROLL for (int left = COUNT; left > 1; left -= left / 2) at +=
        all[at + left / 2].first_block() <= int(blockIdx.x) ? left / 2 : 0;
    return all[at];
  }
};
