// Attention, as in FlashAttention. A warp keeps 16 queries' scores, weights and output in registers, laid out
// as accumulators are, while tiles of keys and values pass through shared memory. There, each 64 elements of
// a head are one swizzled tile. C is the kernel's Config.

// KeyTiles: those that a work tile visits, and into how many parts its queries' keys are split.
struct KeyTiles {
  int first, end, parts = 1;
  template <int MOST_PARTS, int FEWEST_TILES> __device__ KeyTiles split(int part) const {
    const int count = max(end - first, 0), each = max((count + MOST_PARTS - 1) / MOST_PARTS, FEWEST_TILES);
    return {first + part * each, min(first + (part + 1) * each, end), max((count + each - 1) / each, 1)};
  }
};

// needed_tiles: from the first to the last that is needed. A whole warp asks, of 32 at a time.
template <class Test> __device__ inline KeyTiles needed_tiles(int count, Test is_needed) {
  int first = count, end = 0;
  ROLLED for (int tile = threadIdx.x % 32; tile < count; tile += 32) {
    if (is_needed(tile)) {
      first = min(first, tile);
      end = tile + 1;
    }
  }
  return {__reduce_min_sync(~0u, first), __reduce_max_sync(~0u, end)};
}

// QueryRows: a thread's part of two rows, each of which it shares with three other lanes. With SOFTMAX,
// `output` and `row_sum` are relative to the running `row_max`, and `scale_log2` turns a score into a power
// of two. WIDE_WEIGHTS may lie outside the range of f16, so they and `output` are counted in a running `unit`
// too.
template <class Element, class C> struct QueryRows {
  float scores[C::KEYS / 2];
  u32 weights[C::KEYS / 4]; // the last tile's, rounded: just the operand that the second product needs
  float output[1][C::ACCUMULATORS] = {}, row_sum[2] = {}, row_max[2], correction[2], unit[2] = {};
  const float scale_log2;

  __device__ QueryRows(float scale_log2) : scale_log2(scale_log2) {
    row_max[0] = row_max[1] = C::SOFTMAX ? -infinity() : 0;
  }

  // Scaling and shifting by one instruction leaves the shift's rounding error in the power. That is harmless
  // in a 16-bit weight unless the maximum is huge. Otherwise the maximum is subtracted first.
  __device__ void exponentiate() {
    float top[2] = {row_max[0], row_max[1]}, center[2], shift[2];
    UNROLL for (int k = 0; k < C::KEYS / 2; k++) top[k / 2 % 2] = max_or_nan(top[k / 2 % 2], scores[k]);
    UNROLL for (int half = 0; half < 2; half++) {
      top[half] = max_or_nan(top[half], __shfl_xor_sync(~0u, top[half], 1));
      center[half] = top[half] = max_or_nan(top[half], __shfl_xor_sync(~0u, top[half], 2));
      shift[half] = -top[half] * scale_log2;
    }
    if (C::PRECISION_PARTS > 1 || __any_sync(~0u, !(fabsf(shift[0]) + fabsf(shift[1]) < 1024))) {
      UNROLL for (int half = 0; half < 2; half++) center[half] = finite_or_zero(top[half]), shift[half] = 0;
      UNROLL for (int k = 0; k < C::KEYS / 2; k++) scores[k] -= center[k / 2 % 2];
    }
    UNROLL for (int half = 0; half < 2; half++) {
      correction[half] = fast_exp2((row_max[half] - center[half]) * scale_log2);
      row_max[half] = top[half];
      row_sum[half] *= correction[half];
    }
    UNROLL for (int k = 0; k < C::KEYS / 2; k++) scores[k] =
        fast_exp2(fmaf(scores[k], scale_log2, shift[k / 2 % 2]));
  }

  __device__ void add_to_row_sum() {
    UNROLL for (int k = 0; k < C::KEYS / 2; k++) row_sum[k / 2 % 2] += scores[k];
  }

  // The unit is a power of two, by which the largest weight so far is below 2^15.
  __device__ void fit_weights() {
    float top[2] = {}, inverse[2];
    UNROLL for (int k = 0; k < C::KEYS / 2; k++) top[k / 2 % 2] = fmaxf(top[k / 2 % 2], fabsf(scores[k]));
    UNROLL for (int half = 0; half < 2; half++) {
      top[half] = fmaxf(top[half], __shfl_xor_sync(~0u, top[half], 1));
      top[half] = fmaxf(top[half], __shfl_xor_sync(~0u, top[half], 2));
      const float old = C::SOFTMAX ? unit[half] * correction[half] : unit[half];
      const float least = fminf(fmaxf(fmaxf(top[half] * 0x1p-14f, old), 0x1p-126f), 0x1p114f);
      const u32 exponent = same_bits<u32>(least) & 0x7f800000;
      unit[half] = same_bits<float>(exponent);
      inverse[half] = same_bits<float>(0x7f000000 - exponent);
      correction[half] = old * inverse[half];
    }
    UNROLL for (int k = 0; k < C::KEYS / 2; k++) scores[k] *= inverse[k / 2 % 2];
  }

  __device__ void finish_output() {
    UNROLL for (int k = 0; k < C::ACCUMULATORS; k++) output[0][k] *= unit[k / 2 % 2];
  }

  __device__ void rescale() {
    UNROLL for (int k = 0; (C::SOFTMAX || C::WIDE_WEIGHTS) && k < C::ACCUMULATORS; k++) output[0][k] *=
        correction[k / 2 % 2];
  }

  __device__ void round_weights() {
    UNROLL for (int k = 0; k < C::KEYS / 4; k++) weights[k] = packed<Element>(scores + 2 * k);
  }

  __device__ void finish_row_sum() {
    UNROLL for (int half = 0; half < 2; half++) {
      row_sum[half] += __shfl_xor_sync(~0u, row_sum[half], 1);
      row_sum[half] += __shfl_xor_sync(~0u, row_sum[half], 2);
    }
  }
};

// merge_split_kv: over the warps that have taken the same queries through different keys, by the rule that
// joins one tile to the next. True in the last of them to finish, which has the result. With up to 8 queries,
// a thread has only one of its two rows, and the registers that this saves fetch more parts at once.
template <int MOST_PARTS, int HALVES, class Element, class C>
__device__ inline bool merge_split_kv(QueryRows<Element, C> &rows, int parts, int group, int part,
                                      void *workspace, u32 *counters) {
  if (parts == 1)
    return true;
  constexpr int QUADS = C::ACCUMULATORS / 8 * HALVES, PART = (QUADS + 1) * 128;
  float *const shares =
      static_cast<float *>(workspace) + i64(group) * MOST_PARTS * PART + threadIdx.x % 32 * 4;
  const auto output_at = [&](int quad, int k) -> float & {
    return rows.output[0][HALVES == 2 ? 4 * quad + k : 8 * quad + k / 2 * 4 + k % 2];
  };
  UNROLL for (int quad = 0; quad < QUADS; quad++) {
    const float values[4] = {output_at(quad, 0), output_at(quad, 1), output_at(quad, 2), output_at(quad, 3)};
    store(shares, part * PART + quad * 128, values);
  }
  const float own[4] = {rows.row_max[0], rows.row_max[1], rows.row_sum[0], rows.row_sum[1]};
  store(shares, part * PART + QUADS * 128, own);
  if (!is_last_warp_of(parts, counters, group))
    return false;
  constexpr int ROOM = ((C::QUERIES > 128 ? 32 : 48) - QUADS) / (QUADS + 1); // for parts, in the registers
  constexpr int TOGETHER = ROOM < 1 ? 1 : ROOM < MOST_PARTS ? ROOM : MOST_PARTS;
  constexpr int TAKEN = ROOM < 1 && C::SLICES > 1 ? QUADS / 2 : QUADS; // of each part, in one pass over them
  UNROLL for (int done = 0; done < QUADS; done += TAKEN) {
    rows.row_sum[0] = rows.row_sum[1] = 0;
    rows.row_max[0] = rows.row_max[1] = C::SOFTMAX ? -infinity() : 0;
    UNROLL for (int k = 0; k < C::ACCUMULATORS * TAKEN / QUADS; k++)
        rows.output[0][C::ACCUMULATORS * done / QUADS + k] = 0;
    ROLLED for (int first = 0; first < parts; first += TOGETHER) {
      Vector<float, 4> held[TOGETHER][TAKEN + 1];
      UNROLL for (int k = 0; k < TOGETHER * (TAKEN + 1); k++) {
        const int other = k / (TAKEN + 1), at = k % (TAKEN + 1);
        held[other][at] =
            load<4>(shares, first * PART + (other * PART + (at < TAKEN ? done + at : QUADS) * 128),
                    first + other < parts);
      }
      if constexpr (ROOM > 0 || TAKEN < QUADS)
        keep_order();
      UNROLL for (int other = 0; other < TOGETHER; other++) {
        const Vector<float, 4> theirs = held[other][TAKEN];
        float old[2] = {1, 1}, added[2] = {1, 1};
        UNROLL for (int half = 0; C::SOFTMAX && half < HALVES; half++) {
          const float top = first + other < parts ? theirs[half] : -infinity();
          const float both = max_or_nan(rows.row_max[half], top);
          old[half] = fast_exp2((rows.row_max[half] - finite_or_zero(both)) * rows.scale_log2);
          added[half] = fast_exp2((top - finite_or_zero(both)) * rows.scale_log2);
          rows.row_max[half] = both;
        }
        UNROLL for (int half = 0; half < HALVES; half++) rows.row_sum[half] =
            fmaf(theirs[2 + half], added[half], rows.row_sum[half] * old[half]);
        UNROLL for (int k = 0; k < 4 * TAKEN; k++) {
          float &sum = output_at(done + k / 4, k % 4);
          sum = fmaf(held[other][k / 4][k % 4], added[k / 2 % HALVES], sum * old[k / 2 % HALVES]);
        }
      }
    }
  }
  return true;
}

// WgmmaAttention: one warp loads the queries, keys and values by TMA, and each consumer warpgroup takes 64
// queries. They play ping-pong with the tensor cores, so that one's softmax runs under another's products.
// Tiles go from last to first, and the keys run one ahead of the values. With MASKS_VALUES, the values are
// handed on by another warp, which first zeroes those that are masked.
template <Operand TYPE, class C> struct WgmmaAttention {
  static constexpr int GROUPS = C::QUERIES / 64, CONSUMERS = GROUPS * C::SLICES;
  static constexpr int QUERY_TILE = C::QUERIES * 128, KEY_TILE = C::KEYS * 128;
  char *memory;
  u32 base;
  Pipeline<1> queries;
  Pipeline<C::STAGES> keys, values, landed;
  int consumer;

  __device__ WgmmaAttention(char *shared, int warp)
      : memory(shared),
        base(shared_address(shared)), queries{shared_address(shared + C::BARRIERS)}, keys{queries.barriers +
                                                                                          C::KEY_BARRIERS},
        values{queries.barriers + C::VALUE_BARRIERS}, landed{queries.barriers + C::LANDED_BARRIERS},
        consumer(warp / 4) {
    if (threadIdx.x == 0) {
      queries.init(4 * CONSUMERS);
      keys.init(4 * (C::VALUES_IN_KEYS ? CONSUMERS : GROUPS));
      values.init(4 * CONSUMERS);
      if constexpr (C::MASKS_VALUES)
        landed.init(1, C::VALUES_IN_KEYS ? 4 * GROUPS : 1);
    }
    __syncthreads();
  }

  __device__ u32 key_stage() const { return base + C::KEY_OFFSET + keys.stage() * C::KEY_BYTES; }
  __device__ u32 value_stage() const {
    return base + C::VALUE_OFFSET + values.stage() * (C::VALUES_IN_KEYS ? C::KEY_BYTES : C::VALUE_BYTES);
  }

  template <int STAGES, class Load>
  __device__ static void refill(Pipeline<STAGES> &pipeline, u32 stage, int bytes, int tile, Load load,
                                u32 detour = 0) {
    pipeline.wait_empty();
    if (elect_one()) {
      mbarrier_expect_tx(pipeline.full() + detour, bytes);
      load(tile, stage, pipeline.full() + detour);
    }
    pipeline.count++;
  }

  template <class Load> __device__ void refill_values(int tile, Load load) {
    if constexpr (!C::VALUES_IN_KEYS)
      refill(values, value_stage(), C::VALUE_BYTES, tile, load,
             C::MASKS_VALUES ? landed.barriers - values.barriers : 0);
  }

  // For a work tile that has no keys. With slices, its epilogue still needs the place of the queries.
  template <class Load> __device__ void skip_keys(Load load_queries) {
    if constexpr (C::SLICES > 1)
      refill(queries, base, C::QUERY_BYTES, 0, load_queries);
  }

  template <class Queries, class Keys, class Values>
  __device__ void produce(KeyTiles tiles, Queries load_queries, Keys load_keys, Values load_values) {
    if (tiles.first >= tiles.end)
      return skip_keys(load_queries);
    refill(keys, key_stage(), C::KEY_BYTES, tiles.end - 1, load_keys);
    refill(queries, base, C::QUERY_BYTES, 0, load_queries);
    ROLLED for (int tile = tiles.end - 1; tile >= tiles.first; tile--) {
      if (tile > tiles.first)
        refill(keys, key_stage(), C::KEY_BYTES, tile - 1, load_keys);
      refill_values(tile, load_values);
    }
  }

  // A weight of zero would not hide a NaN. Each lane has its own keys, and starts at its own chunk of them.
  template <class Test> __device__ void mask_tile(int tile, Test is_wanted) const {
    const int lane = threadIdx.x % 32;
    u32 unwanted = 0;
    UNROLL for (int k = 0; k < C::KEYS / 32; k++) unwanted |= u32(!is_wanted(tile, 32 * k + lane)) << k;
    landed.wait_full();
    if (unwanted) {
      char *const rows = memory + (value_stage() - base) + lane * 128;
      UNROLL for (int k = 0; k < C::VALUE_BYTES / (32 * 128); k++) {
        UNROLL for (int chunk = 0; chunk < 8; chunk++) {
          if (unwanted >> k % (C::KEYS / 32) & 1)
            *reinterpret_cast<Vector<u32, 4> *>(rows + k * 32 * 128 + (chunk ^ lane % 8) * 16) = {};
        }
      }
      fence_proxy_async();
    }
    __syncwarp();
    if (lane == 0)
      mbarrier_arrive(values.full());
  }

  template <class Test> __device__ void mask_values(KeyTiles tiles, Test is_wanted) {
    ROLLED for (int tile = tiles.end - 1; tile >= tiles.first; tile--, landed.count++, values.count++)
        mask_tile(tile, is_wanted);
  }

  __device__ void start() const {
    if (consumer == CONSUMERS - 1)
      pass_turn();
  }
  __device__ void wait_turn() const {
    if constexpr (CONSUMERS > 1)
      named_barrier_sync(1 + consumer, 256);
  }
  __device__ void pass_turn() const {
    if constexpr (CONSUMERS > 1)
      named_barrier_arrive(1 + (consumer + 1) % CONSUMERS, 256);
  }

  template <class Rows> __device__ void issue_qk(Rows &rows) const {
    wgmma_fence();
    UNROLL for (int step = 0; step < (C::KEY_SIZE + 15) / 16; step++) {
      wgmma<TYPE, false, false>(
          rows.scores,
          matrix_descriptor<false>(base + (C::SLICES > 1 ? 0 : consumer * 8192), step % 4) +
              step / 4 * QUERY_TILE / 16,
          matrix_descriptor<false>(key_stage(), step % 4) + step / 4 * KEY_TILE / 16, step > 0);
    }
    wgmma_commit();
  }

  // The swizzled tiles of values are KEYS high, rather than the 64 rows of a product's.
  template <class Rows> __device__ void issue_pv(Rows &rows) const {
    constexpr u64 HIGHER = u64((KEY_TILE - 8192) / 16) << 16;
    const u32 slice = C::SLICES > 1 ? consumer * (C::VALUE_BYTES / C::SLICES) : 0;
    if constexpr (!C::VALUES_IN_KEYS || C::MASKS_VALUES)
      values.wait_full();
    UNROLL for (float &value : rows.output[0]) fence_operand(value);
    UNROLL for (u32 &word : rows.weights) fence_operand(word);
    wgmma_fence();
    UNROLL for (int step = 0; step < C::KEYS / 16; step++) {
      wgmma_rs<TYPE, true>(rows.output[0], rows.weights + 4 * step,
                           matrix_descriptor<true>(value_stage() + slice, step) + HIGHER, true);
    }
    wgmma_commit();
  }

  template <int PENDING, int COUNT, int STAGES>
  __device__ static void wait_and_release(float (&acc)[COUNT], Pipeline<STAGES> &pipeline) {
    wgmma_wait<PENDING>();
    UNROLL for (float &value : acc) fence_operand(value);
    pipeline.template release<1>(pipeline.count++);
  }

  // `softmax(tile)` turns `rows.scores` into weights, and `precompute(tile)` is its work that needs no
  // scores.
  template <class Rows, class Precompute, class Softmax>
  __device__ void run(Rows &rows, KeyTiles tiles, Precompute precompute, Softmax softmax) {
    if (tiles.first >= tiles.end)
      return;
    queries.wait_full();
    keys.wait_full();
    issue_qk(rows);
    precompute(tiles.end - 1);
    wait_and_release<0>(rows.scores, keys);
    softmax(tiles.end - 1);
    rows.round_weights();
    ROLLED for (int tile = tiles.end - 2; tile >= tiles.first; tile--) {
      keys.wait_full();
      wait_turn();
      issue_qk(rows);
      issue_pv(rows);
      pass_turn();
      precompute(tile);
      wait_and_release<1>(rows.scores, keys);
      softmax(tile);
      UNROLL for (float &score : rows.scores) fence_operand(score);
      wait_and_release<0>(rows.output[0], values);
      rows.rescale();
      rows.round_weights();
    }
    queries.template release<1>(queries.count++);
    issue_pv(rows);
    wait_and_release<0>(rows.output[0], values);
  }
};

// matrix_place: of this lane's row of four matrices that start at a row, and at the `step`th 16 elements of a
// head.
template <int TILE_BYTES> __device__ inline u32 matrix_place(int row, int step, int lower, int right) {
  const int lane = threadIdx.x % 32;
  return step / 4 * TILE_BYTES + (row + lower * 8 + lane % 8) * 128 +
         ((step % 4 * 2 + right) ^ lane % 8) * 16;
}

// MatrixParts: a warp's 16 x 16 elements of an operand. In split precision, part p counts 2^(-8 * p).
template <int PARTS> struct MatrixParts {
  u32 words[PARTS][4];

  // Splits eight accumulators into bf16.
  __device__ static MatrixParts of(const float *values) {
    MatrixParts parts;
    UNROLL for (int k = 0; k < 4; k++) {
      float rest[2] = {values[2 * k], values[2 * k + 1]};
      UNROLL for (int part = 0; part < PARTS; part++) {
        const u32 word = parts.words[part][k] = packed<bf16>(rest);
        rest[0] = (rest[0] - same_bits<float>(word << 16)) * 256;
        rest[1] = (rest[1] - same_bits<float>(word & 0xffff0000)) * 256;
      }
    }
    return parts;
  }
};

// HeadTile: so many heads in shared memory, one part after another.
template <int ROWS, int SIZE, int PARTS> struct HeadTile {
  static constexpr int PART_BYTES = (SIZE + 63) / 64 * ROWS * 128, BYTES = PARTS * PART_BYTES;
  u32 address;

  template <bool TRANSPOSED>
  __device__ MatrixParts<PARTS> load(int row, int step, int lower, int right) const {
    MatrixParts<PARTS> parts;
    UNROLL for (int part = 0; part < PARTS; part++) ldmatrix<TRANSPOSED>(
        parts.words[part], address + part * PART_BYTES + matrix_place<ROWS * 128>(row, step, lower, right));
    return parts;
  }
};

// PartialProducts: a warp's 16 x 16 sums, with accumulators for each order of the products of parts.
template <Operand TYPE, int LEFT, int RIGHT> struct PartialProducts {
  static constexpr int ORDERS = LEFT > RIGHT ? LEFT : RIGHT;
  float orders[ORDERS][8] = {};

  __device__ void add(const MatrixParts<LEFT> &a, const MatrixParts<RIGHT> &b) {
    UNROLL for (int k = 0; k < LEFT * RIGHT; k++) {
      if (const int order = k % LEFT + k / LEFT; order < ORDERS) {
        mma<TYPE>(orders[order], a.words[k % LEFT], b.words[k / LEFT]);
        mma<TYPE>(orders[order] + 4, a.words[k % LEFT], b.words[k / LEFT] + 2);
      }
    }
  }

  // An infinity in a first part makes NaN of the higher orders.
  __device__ float total(int k) const {
    float sum = orders[ORDERS - 1][k];
    UNROLL for (int order = ORDERS - 2; order >= 0; order--) sum = fmaf(sum, 0x1p-8f, orders[order][k]);
    return ORDERS > 1 && fabsf(orders[0][k]) == infinity() ? orders[0][k] : sum;
  }
};

// multiply_pairs: by mma.sync, the dot products of the warp's 16 heads on the left with all on the right.
template <Operand TYPE, int LEFT_ROWS, int ROWS, int SIZE, int LEFT, int RIGHT>
__device__ inline void multiply_pairs(float (&acc)[ROWS / 2], HeadTile<LEFT_ROWS, SIZE, LEFT> left,
                                      HeadTile<ROWS, SIZE, RIGHT> right, int top = threadIdx.x / 32 * 16) {
  const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
  PartialProducts<TYPE, LEFT, RIGHT> sums[ROWS / 16];
  UNROLL for (int step = 0; step < (SIZE + 15) / 16; step++) {
    const MatrixParts<LEFT> a = left.template load<false>(top, step, low, high);
    UNROLL for (int k = 0; k < ROWS / 16; k++) sums[k].add(
        a, right.template load<false>(16 * k, step, high, low));
  }
  UNROLL for (int k = 0; k < ROWS / 2; k++) acc[k] = sums[k / 8].total(k % 8);
}

// add_row_products: by mma.sync, adds 16 x 16 weights times the 16 heads from the `first` on.
template <Operand TYPE, int SIZE, int TILE_BYTES>
__device__ inline void add_row_products(float *acc, const u32 *weights, u32 heads, int first) {
  const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
  UNROLL for (int step = 0; step < (SIZE + 15) / 16; step++) {
    u32 b[4];
    ldmatrix<true>(b, heads + matrix_place<TILE_BYTES>(first, step, low, high));
    mma<TYPE>(acc + 8 * step, weights, b);
    mma<TYPE>(acc + 8 * step + 4, weights, b + 2);
  }
}

// add_split_row_products: adds all of a warp's weights, split into PARTS, times a tile of heads. The tensor
// cores' own accumulation is too coarse for that, so the tile's result joins the total by an ordinary
// addition.
template <int PARTS, int ROWS, int SIZE, int RIGHT>
__device__ inline void add_split_row_products(float *acc, const float *weights,
                                              HeadTile<ROWS, SIZE, RIGHT> heads) {
  const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
  MatrixParts<PARTS> parts[ROWS / 16];
  UNROLL for (int k = 0; k < ROWS / 16; k++) parts[k] = MatrixParts<PARTS>::of(weights + 8 * k);
  UNROLL for (int step = 0; step < (SIZE + 15) / 16; step++) {
    PartialProducts<Operand::of_bf16, PARTS, RIGHT> sum;
    UNROLL for (int k = 0; k < ROWS / 16; k++)
        sum.add(parts[k], heads.template load<true>(16 * k, step, low, high));
    UNROLL for (int k = 0; k < 8; k++) acc[8 * step + k] += sum.total(k);
  }
}

// PlainCache: keys and values that the tensor cores take where they have landed.
struct PlainCache {
  template <class C> __device__ void prepare(int tile, u32 base, u32 &keys, u32 &values) const {}
};

// MmaAttention: the same as WgmmaAttention by mma.sync, where all threads copy. The warps of each slice
// compute the scores for themselves.
template <Operand TYPE, class C> struct MmaAttention {
  using QueryTile = HeadTile<C::QUERIES, C::KEY_SIZE, C::QUERY_PARTS>;
  using KeyTile = HeadTile<C::KEYS, C::KEY_SIZE, C::KEY_PARTS>;
  using ValueTile = HeadTile<C::KEYS, C::VALUE_SIZE, C::VALUE_PARTS>;
  u32 base;

  template <class Rows> __device__ static void add_values(Rows &rows, u32 values) {
    if constexpr (C::PRECISION_PARTS > 1) {
      add_split_row_products<C::PRECISION_PARTS>(rows.output[0], rows.scores, ValueTile{values});
    } else {
      rows.round_weights();
      UNROLL for (int first = 0; first < C::KEYS; first += 16)
          add_row_products<TYPE, C::VALUE_SIZE, C::KEYS * 128>(rows.output[0], rows.weights + first / 4,
                                                               values, first);
    }
  }

  // Afterwards, all the memory is free for other uses.
  template <class Rows, class Precompute, class Softmax, class Queries, class Keys, class Values,
            class Cache = PlainCache>
  __device__ void run(Rows &rows, KeyTiles tiles, Precompute precompute, Softmax softmax,
                      Queries copy_queries, Keys copy_keys, Values copy_values, Cache cache = {}) const {
    constexpr int VALUES = C::VALUE_OFFSET - C::KEY_OFFSET;
    const u32 row = threadIdx.x / 32 * 16, top = C::SLICES > 1 ? row % C::QUERIES : row,
              slice = C::SLICES > 1 ? row / C::QUERIES * ValueTile::PART_BYTES : 0;
    const auto stage_of = [&](int tile) {
      return base + C::KEY_OFFSET + u32(tile) % C::STAGES * C::STAGE_BYTES;
    };
    copy_queries(0, base);
    ROLLED for (int ahead = tiles.first; ahead < tiles.end + C::STAGES - 1; ahead++) {
      const int tile = ahead - (C::STAGES - 1);
      cp_async_wait<C::STAGES - 2>();
      __syncthreads();
      if (ahead < tiles.end) {
        copy_keys(ahead, stage_of(ahead));
        copy_values(ahead, stage_of(ahead) + VALUES);
      }
      cp_async_commit();
      if (tile < tiles.first)
        continue;
      precompute(tile);
      u32 keys = stage_of(tile), values = keys + VALUES;
      cache.template prepare<C>(tile, base, keys, values);
      multiply_pairs<TYPE>(rows.scores, QueryTile{base}, KeyTile{keys}, top);
      softmax(tile);
      rows.rescale();
      add_values(rows, values + slice);
    }
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
  }
};
