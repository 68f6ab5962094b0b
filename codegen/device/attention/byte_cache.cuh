// An attention's keys and values of 8 bits, which are widened in shared memory.

// widen_word: four 8-bit numbers, which floats hold exactly. An integer becomes the low bits of 2^23.
template <class Byte> __device__ inline void widen_word(Byte *, u32 word, float *values) {
  constexpr bool SIGNED = Byte(-1) < 0;
  word ^= SIGNED ? 0x80808080 : 0;
  UNROLL for (int k = 0; k < 4; k++) values[k] =
      __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + k)) - (0x1p23f + 128 * SIGNED);
}
__device__ inline void widen_word(f8e5m2 *, u32 word, float *values) {
  UNROLL for (int k = 0; k < 4; k++) values[k] = f16_value(word >> 8 * k << 8 & 0xff00);
}
__device__ inline void widen_word(f8e4m3 *, u32 word, float *values) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 890
  UNROLL for (int k = 0; k < 4; k++) values[k] =
      f16_value(f8e4m3_pair_as_f16(word >> k / 2 * 16) >> k % 2 * 16);
#else
  UNROLL for (int k = 0; k < 4; k++) values[k] = float(same_bits<f8e4m3>(u8(word >> 8 * k)));
#endif
}

// widen_heads: from swizzled tiles of bytes to those of 16 bits, at these offsets in shared memory. Each
// thread takes 16 elements at a time, and its neighbours those below. `convert(tile, key, octet, lane,
// element)` gives what becomes of the element `8 * octet + lane` of a key.
template <class Element, class Byte, int ROWS, int COLUMNS, int THREADS, class Convert>
__device__ inline void widen_heads(u32 from, u32 to, int tile, Convert convert) {
  constexpr int CHUNKS = ROWS * ((COLUMNS + 15) / 16), ROUNDS = (CHUNKS + THREADS - 1) / THREADS, AT_ONCE = 4;
  const auto chunk_at = [](u32 tiles, u32 row, u32 chunk) {
    return shared_array<Vector<u32, 4>>(tiles + (chunk / 8 * ROWS + row) * 128 + (chunk % 8 ^ row % 8) * 16);
  };
  UNROLL for (int first = 0; first < ROUNDS; first += AT_ONCE) {
    Vector<u32, 4> bytes[AT_ONCE];
    UNROLL for (int k = 0; k < AT_ONCE; k++) {
      if (const u32 number = (first + k) * THREADS + threadIdx.x % THREADS; number < CHUNKS)
        bytes[k] = *chunk_at(from, number % ROWS, number / ROWS);
    }
    UNROLL for (int k = 0; k < 2 * AT_ONCE; k++) {
      if (const u32 number = (first + k / 2) * THREADS + threadIdx.x % THREADS; number < CHUNKS) {
        float values[8];
        u32 words[4];
        UNROLL for (int at = 0; at < 2; at++)
            widen_word(static_cast<Byte *>(nullptr), bytes[k / 2][k % 2 * 2 + at], values + 4 * at);
        UNROLL for (int at = 0; at < 8; at++) values[at] =
            convert(tile, number % ROWS, number / ROWS * 2 + k % 2, at, values[at]);
        UNROLL for (int at = 0; at < 4; at++) words[at] = packed<Element>(values + 2 * at);
        *chunk_at(to, number % ROWS, number / ROWS * 2 + k % 2) = same_bits<Vector<u32, 4>>(words);
      }
    }
  }
}

// byte_cache, ByteCache: the whole block widens a tile's keys or values, or both, and the tensor cores take
// those copies.
template <class Element, class Key, class Value, class ConvertKey, class ConvertValue> struct ByteCache {
  ConvertKey convert_key;
  ConvertValue convert_value;

  template <class C> __device__ void prepare(int tile, u32 base, u32 &keys, u32 &values) const {
    constexpr int THREADS = 2 * C::QUERIES * C::SLICES,
                  KEY_SIZE = C::VALUES_IN_KEYS ? 64 * C::KEY_BLOCKS : C::KEY_SIZE;
    if constexpr (sizeof(Key) == 1) {
      widen_heads<Element, Key, C::KEYS, KEY_SIZE, THREADS>(keys - base, C::WIDENED_KEYS, tile, convert_key);
      keys = base + C::WIDENED_KEYS;
    }
    if constexpr (sizeof(Value) == 1) {
      if constexpr (!C::VALUES_IN_KEYS)
        widen_heads<Element, Value, C::KEYS, C::SLICES * C::VALUE_SIZE, THREADS>(
            values - base, C::WIDENED_VALUES, tile, convert_value);
      values = base + C::WIDENED_VALUES;
    }
    __syncthreads();
  }
};
template <class Element, class Key, class Value, class ConvertKey, class ConvertValue>
__device__ inline auto byte_cache(ConvertKey convert_key, ConvertValue convert_value) {
  return ByteCache<Element, Key, Value, ConvertKey, ConvertValue>{convert_key, convert_value};
}
