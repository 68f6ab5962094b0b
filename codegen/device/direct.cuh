// A direct convolution's products on the tensor cores, from operands that each lane has loaded for itself.

// upper_halves: two floats that are exact in bf16, as a word of that type.
__device__ inline u32 upper_halves(float low, float high) {
  return __float_as_uint(low) >> 16 | (__float_as_uint(high) & 0xffff0000);
}

// rounded_pair: any two, as a word of a 16-bit type.
template <class T> __device__ inline u32 rounded_pair(float low, float high) {
  const float values[] = {low, high};
  return packed<T>(values);
}

// multiply_words: one step of each of a warp's mmas, from the words of all their fragments.
template <Operand TYPE, int DOWN, int ACROSS>
__device__ inline void multiply_words(float (&acc)[DOWN][ACROSS][4], const u32 (&rows)[4 * DOWN],
                                      const u32 (&columns)[2 * ACROSS]) {
  UNROLL for (int k = 0; k < DOWN * ACROSS; k++)
      mma<TYPE>(acc[k / ACROSS][k % ACROSS], rows + k / ACROSS * 4, columns + k % ACROSS * 2);
}
