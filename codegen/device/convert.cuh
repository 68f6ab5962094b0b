// A product's main loop by wgmma, for operands that are converted between TMA and the tensor cores. A
// conversion is called as `convert(element, step, row, deep)`, with an element's place in its tile of K, and
// gives a float.

// LoadedTile: ROWS x DEPTH elements as TMA has left them, in one swizzled tile for each 128 bytes of the
// contiguous axis.
template <class T, int ROWS, int DEPTH, bool TRANSPOSED> struct LoadedTile {
  static constexpr u32 WIDTH = 128 / sizeof(T);
  const char *base;

  __device__ static u32 place(u32 row, u32 deep) {
    const u32 along = TRANSPOSED ? row : deep, line = TRANSPOSED ? deep : row;
    return (along / WIDTH * (TRANSPOSED ? DEPTH : ROWS) + line) * 128 +
           (along % WIDTH * u32(sizeof(T)) ^ line % 8 * 16);
  }

  // Constants on from a thread's own place. Within a swizzled tile's 8 x 128 bytes they flip its bits, so
  // that few addresses serve all of its loads.
  __device__ const T *at(u32 own, u32 rows, u32 deep) const {
    return reinterpret_cast<const T *>(base + (own ^ place(rows, deep) % 1024) +
                                       place(rows, deep) / 1024 * 1024);
  }

  // So many neighbours along K.
  template <int COUNT> __device__ void take_run(T *elements, u32 own, u32 rows, u32 deep) const {
    constexpr int LANES = TRANSPOSED ? 1 : COUNT * sizeof(T) < 16 ? COUNT : 16 / sizeof(T);
    UNROLL for (int first = 0; first < COUNT; first += LANES) {
      if constexpr (LANES == 1) {
        elements[first] = *at(own, rows, deep + first);
      } else {
        const Vector<T, LANES> vector = load<LANES>(at(own, rows, deep + first), 0);
        UNROLL for (int k = 0; k < LANES; k++) elements[first + k] = vector[k];
      }
    }
  }

  // Where a lane starts to load its warp's 16 rows, for an instruction whose words hold PACKED elements.
  template <int PACKED> __device__ static u32 place_of_fragment(u32 top) {
    const u32 lane = threadIdx.x % 32;
    if (sizeof(T) == 2)
      return TRANSPOSED ? place(top + (lane & 8), lane / 16 * 8 + lane % 8)
                        : place(top + lane % 16, lane / 16 * 8);
    return place(top + lane / 4, lane % 4 * PACKED + (TRANSPOSED && PACKED == 1 ? lane % 2 * 4 : 0));
  }

  template <int PACKED>
  __device__ void take_fragment(T (&elements)[4 * PACKED], u32 own, u32 rows, u32 deep) const {
    if constexpr (sizeof(T) == 2) {
      Vector<T, 8> words;
      ldmatrix<TRANSPOSED>(words.words, shared_address(at(own, rows, deep)));
      UNROLL for (int k = 0; k < 8; k++) elements[k] = words[k];
    } else {
      UNROLL for (int word = 0; word < 4; word++)
          take_run<PACKED>(elements + word * PACKED, own, rows + word % 2 * 8, deep + word / 2 * 4 * PACKED);
    }
    // Odd lanes have taken their halves of K in the other order, or two lanes would meet in each bank.
    UNROLL for (int k = 0; TRANSPOSED && PACKED == 1 && k < 2; k++) {
      const T first = elements[k], second = elements[k + 2];
      elements[k] = threadIdx.x % 2 ? second : first;
      elements[k + 2] = threadIdx.x % 2 ? first : second;
    }
  }
};

// split_pair: two floats into three words of bf16, as passes/gemm/precision.h does. Unless it is CAREFUL,
// they must be below 2^127.
template <bool CAREFUL> __device__ inline void split_pair(u32 (&words)[3], const float *pair) {
  constexpr float LARGEST = 0x1.fep127f;
  float rest[2], rounded[2];
  UNROLL for (int k = 0; k < 2; k++) rest[k] =
      !CAREFUL || fabsf(pair[k]) < infinity() ? pair[k] : copysignf(1, pair[k]);
  UNROLL for (int part = 0; part < 2; part++) {
    UNROLL for (int k = 0; k < 2; k++) rounded[k] =
        CAREFUL ? fmaxf(fminf(rest[k], LARGEST), -LARGEST) : rest[k];
    words[part] = packed<bf16>(rounded);
    rest[0] = (rest[0] - __uint_as_float(words[part] << 16)) * 256;
    rest[1] = (rest[1] - __uint_as_float(words[part] & 0xffff0000)) * 256;
  }
  UNROLL for (int k = 0; k < 2; k++) rest[k] = !CAREFUL || fabsf(pair[k]) < infinity() ? rest[k] : pair[k];
  words[2] = packed<bf16>(rest);
}

// OperandWords: COUNT values as the tensor cores take them, in so many parts. A whole warp fills them.
template <class T, int PARTS, int COUNT> struct OperandWords {
  static constexpr int PACKED = 4 / sizeof(T), WORDS = COUNT / PACKED;
  u32 words[PARTS][WORDS];

  template <bool CAREFUL> __device__ void split(const float (&values)[COUNT]) {
    UNROLL for (int k = 0; k < WORDS; k++) {
      u32 parts[PARTS];
      split_pair<CAREFUL>(parts, values + 2 * k);
      UNROLL for (int part = 0; part < PARTS; part++) words[part][k] = parts[part];
    }
  }

  __device__ void fill(const float (&values)[COUNT]) {
    if constexpr (PARTS == 1) {
      UNROLL for (int k = 0; k < WORDS; k++) words[0][k] = packed<T>(values + PACKED * k);
    } else {
      bool is_extreme = false;
      UNROLL for (const float value : values) is_extreme |= !(fabsf(value) < 0x1p127f);
      if (__any_sync(~0u, is_extreme))
        split<true>(values);
      else
        split<false>(values);
    }
  }

  __device__ void fence() {
    UNROLL for (int k = 0; k < PARTS * WORDS; k++) fence_operand(words[k / WORDS][k % WORDS]);
  }
};

// ConvertingMainloop: A and B are the types that are loaded, and T the one that is multiplied. The consumers
// convert A in their registers. If B must be converted too, the three idle warps of the producer's warpgroup
// are its converters, and fill a second, short pipeline with tiles whose rows run along K.
template <Operand TYPE, class Accumulator, class C, class T, class A, class B>
struct ConvertingMainloop : WgmmaMainloop<TYPE, Accumulator, C> {
  using Base = WgmmaMainloop<TYPE, Accumulator, C>;
  using Base::consumer, Base::pipeline;
  using typename Base::Accumulators;
  static constexpr int PARTS = C::PRECISION_PARTS, PACKED = 4 / sizeof(T), CONVERTERS = 3;
  static constexpr int SLICES = C::DEPTH / (8 * PACKED); // of a step, each of which is one instruction deep
  template <int COUNT> using Fragments = OperandWords<T, PARTS, COUNT * 4 * PACKED>;
  using LoadedA = LoadedTile<A, C::ROWS, C::DEPTH, C::A_TRANSPOSED>;
  using LoadedB = LoadedTile<B, C::COLUMNS, C::DEPTH, C::B_TRANSPOSED>;
  // To split A, so that one's products run meanwhile. Left alone, the consumers would stay in step.
  static constexpr bool TAKES_TURNS = C::TWO_LEVELS && !C::PING_PONG;
  char *shared;
  u32 a_place;

  __device__ ConvertingMainloop(char *shared, int warp) : Base(shared, warp), shared(shared) {
    if constexpr (C::CONVERTS_B) {
      if (threadIdx.x == 0)
        converted().init(C::PING_PONG ? 4 : 8, CONVERTERS);
      __syncthreads();
    }
  }

  __device__ Pipeline<C::CONVERTED_STAGES> converted() const {
    return {pipeline.barriers + 16 * C::STAGES, pipeline.count};
  }
  __device__ const char *loaded() const { return shared + pipeline.stage() * C::STAGE_BYTES; }
  // The offset of a part of the converted B. Where each has half a row, two lie side by side.
  __device__ u32 converted_part(int part) const {
    const u32 bytes = (converted().stage() * PARTS + part) * SLICES * 32;
    return C::CONVERTED + bytes / 128 * C::COLUMNS * 128 + bytes % 128;
  }

  // ---- Converters

  // A lane takes 16 elements of one column.
  template <class Convert>
  __device__ void convert_piece(int step, u32 column, u32 deep, Convert convert) const {
    B elements[16];
    LoadedB{loaded() + C::B_OFFSET}.template take_run<16>(elements, opaque(LoadedB::place(column, deep)), 0,
                                                          0);
    float values[16];
    UNROLL for (int k = 0; k < 16; k++) values[k] = convert(elements[k], step, column, deep + k);
    OperandWords<T, PARTS, 16> piece;
    piece.fill(values);
    UNROLL for (int part = 0; part < PARTS; part++) {
      UNROLL for (int k = 0; k < piece.WORDS; k += 4) {
        const u32 *words = piece.words[part] + k,
                  place = converted_part(part) + column * 128 + deep * sizeof(T) + k * 4;
        *reinterpret_cast<Vector<u32, 4> *>(shared + (place ^ column % 8 * 16)) = {
            {words[0], words[1], words[2], words[3]}};
      }
    }
  }

  template <class Convert> __device__ void convert_b(int converter, int steps, Convert convert) {
    constexpr u32 ALONG_K = C::DEPTH / 16;
    ROLLED for (int step = 0; step < steps; step++, pipeline.count++) {
      pipeline.wait_full();
      converted().wait_empty();
      ROLLED for (u32 piece = converter; piece < C::COLUMNS / 32 * ALONG_K; piece += CONVERTERS)
          convert_piece(step, piece / ALONG_K * 32 + threadIdx.x % 32, piece % ALONG_K * 16, convert);
      fence_proxy_async();
      __syncwarp();
      if (threadIdx.x % 32 == 0)
        mbarrier_arrive(converted().full());
    }
  }

  // ---- Consumers

  __device__ void start(int steps) {
    Base::start(steps);
    if (TAKES_TURNS && consumer == 1)
      named_barrier_arrive(1, 256);
  }

  __device__ u32 own_top() const {
    return (C::PING_PONG ? 0 : consumer * C::ROW_BLOCKS * 64) + threadIdx.x / 32 % 4 * 16;
  }

  // So many slices of a block of rows, from the `first` on.
  template <int COUNT, class Convert>
  __device__ void convert_a(Fragments<COUNT> &fragments, int step, int block, int first,
                            Convert convert) const {
    const u32 lane = threadIdx.x % 32, top = own_top() + block * 64;
    float values[COUNT * 4 * PACKED];
    UNROLL for (int slice = 0; slice < COUNT; slice++) {
      const u32 deep = (first + slice) * 8 * PACKED;
      A elements[4 * PACKED];
      LoadedA{loaded()}.template take_fragment<PACKED>(elements, a_place, block * 64, deep);
      UNROLL for (int k = 0; k < 4 * PACKED; k++) values[slice * 4 * PACKED + k] =
          convert(elements[k], step, top + lane / 4 + k / PACKED % 2 * 8,
                  deep + (k / PACKED / 2 * 4 + lane % 4) * PACKED + k % PACKED);
    }
    fragments.fill(values);
    fragments.fence();
  }

  template <int N>
  __device__ void issue(float (&acc)[N], const u32 *a, int b_part, int column, int slice,
                        bool accumulates) const {
    constexpr bool TRANSPOSED = C::B_TRANSPOSED && !C::CONVERTS_B;
    const u32 b = C::CONVERTS_B ? Base::base + converted_part(b_part)
                                : Base::stage() + C::B_OFFSET + b_part * C::PART_BYTES;
    wgmma_rs<TYPE, TRANSPOSED>(acc, a, matrix_descriptor<TRANSPOSED>(b + column * 128, slice), accumulates);
  }

  // Once B has been converted, a stage that A has left can be loaded again.
  __device__ void await_b(bool has_taken_a) const {
    if constexpr (C::CONVERTS_B) {
      converted().wait_full();
      __syncwarp();
      if (has_taken_a)
        pipeline.template release<C::CLUSTER>(pipeline.count);
    }
  }
  __device__ void release_b(u32 load) const {
    if constexpr (C::CONVERTS_B)
      converted().template release<1>(load);
    else
      pipeline.template release<C::CLUSTER>(load);
  }

  // Each half of a step is converted while the one before is multiplied.
  template <class Convert>
  __device__ void accumulate(Accumulators &acc, Fragments<SLICES / 2> (&a)[2][C::ROW_BLOCKS], int step,
                             Convert convert) const {
    UNROLL for (int half = 0; half < 2; half++) {
      const int first = half * SLICES / 2;
      UNROLL for (int block = 0; block < C::ROW_BLOCKS; block++)
          convert_a<SLICES / 2>(a[half][block], step, block, first, convert);
      await_b(half == 1);
      wgmma_fence();
      UNROLL for (int block = 0; block < C::ROW_BLOCKS; block++) {
        UNROLL for (int k = 0; k < SLICES / 2; k++)
            issue(acc[block], a[half][block].words[0] + 4 * k, 0, 0, first + k, step > 0 || first + k > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (half == 0 && step > 0)
        release_b(pipeline.count - 1);
    }
  }

  template <class Convert>
  __device__ void accumulate_in_two_levels(Accumulators &acc, int step, Convert convert) const {
    float inner[C::WGMMA_N / 2];
    UNROLL for (int block = 0; block < C::ROW_BLOCKS; block++) {
      Fragments<SLICES> a;
      if (TAKES_TURNS)
        named_barrier_sync(1 + consumer, 256);
      convert_a<SLICES>(a, step, block, 0, convert);
      if (TAKES_TURNS)
        named_barrier_arrive(2 - consumer, 256);
      await_b(block == C::ROW_BLOCKS - 1);
      UNROLL for (int column = 0; column < C::COLUMNS; column += C::WGMMA_N) {
        UNROLL for (int order = PARTS - 1; order >= 0; order--) {
          wgmma_fence();
          UNROLL for (int k = 0; k < (order + 1) * SLICES; k++) issue(
              inner, a.words[k / SLICES] + k % SLICES * 4, order - k / SLICES, column, k % SLICES, k > 0);
          wgmma_commit();
          wgmma_wait<0>();
          if (block == C::ROW_BLOCKS - 1 && column + C::WGMMA_N == C::COLUMNS && order == 0)
            release_b(pipeline.count);
          Base::add_order(acc[block] + column / 2, inner, order);
        }
      }
    }
  }

  template <class Convert> __device__ void consume(Accumulators &acc, int steps, Convert convert) {
    Fragments<SLICES / 2> a[2][C::ROW_BLOCKS];
    a_place = opaque(LoadedA::template place_of_fragment<PACKED>(own_top()));
    Base::take_turn(acc);
    ROLLED for (int step = 0; step < steps; step++, pipeline.count++) {
      pipeline.wait_full();
      if constexpr (C::TWO_LEVELS)
        accumulate_in_two_levels(acc, step, convert);
      else
        accumulate(acc, a, step, convert);
    }
    Base::pass_turn();
    if constexpr (!C::TWO_LEVELS) {
      Base::await_products(acc);
      release_b(pipeline.count - 1);
    }
    pipeline.count += C::PING_PONG ? steps : 0;
  }
};
