// A product's main loops by wgmma for quantised operands (ir/plan/quantised.h).

// AffineLevels: decodes 4-bit levels two at a time. Under the exponent of the magic number, each counts as
// itself.
template <Operand TYPE, class T, bool SCALES, bool HAS_OFFSET, bool HAS_BIAS, int OFFSET>
struct AffineLevels {
  static constexpr u32 MAGIC = TYPE == Operand::of_f16 ? 0x64006400 : 0x43004300;

  __device__ void operator()(u32 *a, const u32 *levels, const Vector<T, 2> *coefficients, int, int,
                             int) const {
    constexpr float CONSTANT[] = {OFFSET, OFFSET};
    UNROLL for (int word = 0; word < 4; word++) {
      const auto own = [&](int number) { return pair_of_half(coefficients[number].words[0], word % 2); };
      const u32 raised = masked_xor(*levels >> 4 * word, 0x000f000f, MAGIC),
                sum = pair_add<TYPE>(raised, HAS_OFFSET ? own(1) : packed<T>(CONSTANT));
      a[word] = !SCALES    ? sum
                : HAS_BIAS ? pair_fma<TYPE>(sum, own(0), own(1 + HAS_OFFSET))
                           : pair_multiply<TYPE>(sum, own(0));
    }
  }
};

// level_of_pair: one of the two that make a word of an operand.
template <int BITS> __device__ inline u8 level_of_pair(u8 *, u32 pair, int k) {
  return BITS == 4 ? pair >> 16 * k & 15 : pair >> 8 * k;
}
template <int BITS> __device__ inline float level_of_pair(f8e4m3 *, u32 pair, int k) {
  return f16_value(f16_pair_of_e4m3(pair) >> 16 * k);
}
template <int BITS> __device__ inline float level_of_pair(f8e5m2 *, u32 pair, int k) {
  return f16_value((k ? pair : pair << 8) & 0xff00);
}

// AnyLevels: decodes them one by one, by `decode(level, coefficients, step, row, deep)`, which gives a float.
template <class T, class Level, int BITS, int COUNT, class Decode> struct AnyLevels {
  Decode decode;

  template <class Coefficients>
  __device__ void operator()(u32 *a, const u32 *levels, const Coefficients *coefficients, int step, int row,
                             int deep) const {
    UNROLL for (int word = 0; word < 4; word++) {
      float own[COUNT + 1], values[2];
      UNROLL for (int k = 0; k < COUNT; k++) own[k] = float(coefficients[k][word % 2]);
      const u32 pair = BITS == 4 ? *levels >> 4 * word : levels[word / 2] >> word % 2 * 16;
      UNROLL for (int k = 0; k < 2; k++) values[k] =
          decode(level_of_pair<BITS>(static_cast<Level *>(nullptr), pair, k), own, step, row + word % 2 * 8,
                 deep + word / 2 * 8 + k);
      a[word] = packed<T>(values);
    }
  }
};

// DecodingMainloop: A is decoded in the consumers' registers, by `decode(a, levels, coefficients, step, row,
// deep)` for each slice of 16 along K. Siblings have an A each, and share their B. With SCALES_SUMS, that
// leaves out the scale, which is the first coefficient, and each group's sums are scaled as they join the
// total.
template <Operand TYPE, class Accumulator, class C, class Coefficient, int GATHERED_BYTES>
struct DecodingMainloop : WgmmaMainloop<TYPE, Accumulator, C, GATHERED_BYTES> {
  using Base = WgmmaMainloop<TYPE, Accumulator, C, GATHERED_BYTES>;
  using Base::consumer, Base::pipeline;
  using typename Base::Accumulators;
  // A piece is four slices of one block of rows. A run of pieces along K comes before the next block's.
  static constexpr int BLOCKS = C::ROW_BLOCKS * C::SIBLINGS, PIECES = C::DEPTH / 64 * BLOCKS;
  static constexpr int RUN = C::SCALES_SUMS ? C::GROUP / 64 : 1;
  static constexpr int VECTORS = C::BITS / 4, GROUPS = (63 + C::GROUP) / C::GROUP; // of a piece
  // So many slices are issued together, while the next are decoded.
  static constexpr int TOGETHER = PIECES > 1 ? 4 : 2;
  using Sums = float[C::WGMMA_N / 2];
  struct Piece {
    Vector<u32, 4> levels[VECTORS];
    Vector<Coefficient, 2> coefficients[GROUPS][C::COEFFICIENTS + 1];
  };
  char *shared;
  u32 a[2][4 * TOGETHER];

  __device__ DecodingMainloop(char *shared, int warp) : Base(shared, warp), shared(shared) {}

  __device__ void producer_acquire() const {
    pipeline.wait_empty();
    mbarrier_expect_tx(Base::full(), C::LOADED_BYTES - GATHERED_BYTES);
  }

  __device__ static u32 swizzled(u32 offset) { return offset ^ offset / 128 % 8 * 16; }
  __device__ static int along_of(int piece) { return piece / (RUN * BLOCKS) * RUN + piece % RUN; }
  __device__ static int sibling_of(int piece) { return piece / RUN % BLOCKS / C::ROW_BLOCKS; }
  __device__ u32 block_of(int piece) const {
    return (C::PING_PONG ? 0 : consumer * C::ROW_BLOCKS) + piece / RUN % C::ROW_BLOCKS;
  }
  __device__ static Sums &totals_of(Accumulators &acc, int piece) {
    return reinterpret_cast<Sums &>(acc[piece / RUN % C::ROW_BLOCKS][sibling_of(piece) * C::WGMMA_N / 2]);
  }

  __device__ Piece take(int piece) const {
    constexpr u32 BYTES = 64 * sizeof(Coefficient), STEP_GROUPS = (C::DEPTH + C::GROUP - 1) / C::GROUP;
    const char *const tile = shared + pipeline.stage() * C::STAGE_BYTES + sibling_of(piece) * C::A_BYTES;
    const u32 thread = threadIdx.x % 128, block = block_of(piece), along = along_of(piece);
    Piece taken;
    UNROLL for (int k = 0; k < VECTORS; k++) taken.levels[k] = *reinterpret_cast<const Vector<u32, 4> *>(
        tile + ((block * (C::DEPTH / 64) + along) * VECTORS + k) * 2048 + swizzled(thread * 16));
    UNROLL for (int group = 0; group < GROUPS; group++) {
      const u32 first = (block * STEP_GROUPS + along * 64 / C::GROUP + group) * C::COEFFICIENTS;
      UNROLL for (int k = 0; k < C::COEFFICIENTS; k++) taken.coefficients[group][k] =
          *reinterpret_cast<const Vector<Coefficient, 2> *>(
              tile + C::LEVEL_BYTES + swizzled((first + k) * BYTES + thread / 4 * BYTES / 32));
    }
    return taken;
  }

  // Issues one turn's slices, and awaits those of the turn before.
  template <class Decode>
  __device__ void multiply(Sums &sums, const Piece &taken, int step, int turn, bool accumulates,
                           Decode decode) {
    const int lane = threadIdx.x % 32, piece = turn * TOGETHER / 4, first = turn * TOGETHER % 4,
              row = block_of(piece) * 64 + threadIdx.x / 32 % 4 * 16 + lane / 4;
    UNROLL for (int k = 0; k < TOGETHER; k++) {
      const int slice = first + k;
      decode(a[turn % 2] + 4 * k, &taken.levels[slice * VECTORS / 4].words[slice * VECTORS % 4],
             taken.coefficients[slice * 16 / C::GROUP], step, row,
             along_of(piece) * 64 + slice * 16 + lane % 4 * 2);
    }
    UNROLL for (u32 &word : a[turn % 2]) fence_operand(word);
    const u32 b = Base::stage() + C::B_OFFSET + along_of(piece) * C::WGMMA_N * 128;
    wgmma_fence();
    UNROLL for (int k = 0; k < TOGETHER; k++) wgmma_rs<TYPE, false>(
        sums, a[turn % 2] + 4 * k, matrix_descriptor<false>(b, first + k), accumulates || k > 0);
    wgmma_commit();
    wgmma_wait<1>();
  }

  template <class Decode> __device__ void accumulate(Accumulators &acc, int step, Decode decode) {
    Piece taken[2] = {take(0)};
    UNROLL for (int turn = 0; turn < PIECES * 4 / TOGETHER; turn++) {
      const int piece = turn * TOGETHER / 4;
      if (piece + 1 < PIECES)
        taken[(piece + 1) % 2] = take(piece + 1);
      multiply(totals_of(acc, piece), taken[piece % 2], step, turn, true, decode);
      if (turn == 0 && step > 0)
        pipeline.template release<C::CLUSTER>(pipeline.count - 1);
    }
  }

  __device__ static void add_scaled(Sums &totals, Sums &sums, Vector<Coefficient, 2> scales) {
    UNROLL for (int k = 0; k < C::WGMMA_N / 2; k++) {
      fence_operand(sums[k]);
      totals[k] = fmaf(sums[k], float(scales[k / 2 % 2]), totals[k]);
    }
  }

  // A run's sums join the total while the next is multiplied.
  template <class Decode>
  __device__ void accumulate_in_two_levels(Accumulators &acc, int step, Decode decode) {
    Piece taken[2] = {take(0)};
    Sums sums[2];
    Vector<Coefficient, 2> scales;
    UNROLL for (int piece = 0; piece < PIECES; piece++) {
      if (piece + 1 < PIECES)
        taken[(piece + 1) % 2] = take(piece + 1);
      multiply(sums[piece / RUN % 2], taken[piece % 2], step, piece, piece % RUN > 0, decode);
      if (piece > 0 && piece % RUN == 0)
        add_scaled(totals_of(acc, piece - 1), sums[(piece - 1) / RUN % 2], scales);
      scales = taken[piece % 2].coefficients[0][0];
    }
    wgmma_wait<0>();
    add_scaled(totals_of(acc, PIECES - 1), sums[(PIECES - 1) / RUN % 2], scales);
    __syncwarp();
    pipeline.template release<C::CLUSTER>(pipeline.count);
  }

  template <class Decode> __device__ void consume(Accumulators &acc, int steps, Decode decode) {
    UNROLL for (int k = 0; k < Base::ALL; k++) {
      acc[k / Base::N][k % Base::N] = 0;
      fence_operand(acc[k / Base::N][k % Base::N]);
    }
    Base::take_turn(acc);
    ROLLED for (int step = 0; step < steps; step++, pipeline.count++) {
      pipeline.wait_full();
      if constexpr (GATHERED_BYTES > 0)
        fence_proxy_async();
      if constexpr (C::SCALES_SUMS)
        accumulate_in_two_levels(acc, step, decode);
      else
        accumulate(acc, step, decode);
    }
    Base::pass_turn();
    if constexpr (!C::SCALES_SUMS) {
      Base::await_products(acc);
      keep_order(); // or the assembler may take the epilogue to be early, and then awaits every product
      pipeline.template release<C::CLUSTER>(pipeline.count - 1);
    }
    pipeline.count += C::PING_PONG ? steps : 0;
  }
};

// ScalingMainloop: each step's product of 8-bit floats is scaled as it joins the total. `fetch(scales, step)`
// is called a step ahead, since it loads from global memory.
template <Operand TYPE, class Accumulator, class C, int GATHERED_BYTES>
struct ScalingMainloop : WgmmaMainloop<TYPE, Accumulator, C, GATHERED_BYTES> {
  using Base = WgmmaMainloop<TYPE, Accumulator, C, GATHERED_BYTES>;
  using Base::ALL, Base::N, Base::pipeline;
  using typename Base::Accumulators;
  struct Scales {
    float rows[C::ROW_BLOCKS][2], columns[2 * N / C::SCALED_COLUMNS];
  };

  __device__ void accumulate(Accumulators &acc, const Scales &scales) const {
    constexpr int INNER = C::WGMMA_N / 2;
    float inner[INNER];
    UNROLL for (int first = 0; first < ALL; first += INNER) {
      wgmma_fence();
      Base::issue(inner, 0, 0, first / N, first % N * 2, false);
      wgmma_commit();
      wgmma_wait<0>();
      if (first + INNER == ALL)
        pipeline.template release<C::CLUSTER>(pipeline.count);
      UNROLL for (float &sum : inner) fence_operand(sum);
      UNROLL for (int k = 0; k < INNER; k++) {
        const int block = first / N, at = first % N + k;
        const float scale = scales.rows[block][at / 2 % 2] * scales.columns[2 * at / C::SCALED_COLUMNS];
        acc[block][at] = fmaf(inner[k], scale, acc[block][at]);
      }
    }
  }

  using Base::Base;

  __device__ void producer_acquire() const {
    pipeline.wait_empty();
    mbarrier_expect_tx(Base::full(), C::LOADED_BYTES - GATHERED_BYTES);
  }

  template <class Fetch> __device__ void consume(Accumulators &acc, int steps, Fetch fetch) {
    Scales next;
    fetch(next, 0);
    Base::take_turn(acc);
    ROLLED for (int step = 0; step < steps; step++, pipeline.count++) {
      const Scales scales = next;
      fetch(next, step + 1);
      pipeline.wait_full();
      if constexpr (GATHERED_BYTES > 0)
        fence_proxy_async();
      accumulate(acc, scales);
    }
    Base::pass_turn();
    pipeline.count += C::PING_PONG ? steps : 0;
  }
};
