// Attention. A warp keeps 16 queries' scores, weights and sums in registers, in the order of a product's
// sums, while tiles of keys and values pass through shared memory. There, each 64 elements of a head are a
// slab.

// AttentionShape: DEPTH and WIDTH are the sizes of a key and of a value.
template <Operand type, class Half, int rows, int keys, int depth, int width, int stages>
struct AttentionShape {
  using Element = Half;
  static constexpr Operand TYPE = type;
  static constexpr int ROWS = rows, KEYS = keys, DEPTH = depth, WIDTH = width, STAGES = stages;
  static constexpr int QUERY_SLAB = rows * 128, KEY_SLAB = keys * 128, SUMS = (width + 63) / 64 * 32;
  static constexpr int QUERY_BYTES = (depth + 63) / 64 * QUERY_SLAB, KEY_BYTES = (depth + 63) / 64 * KEY_SLAB,
                       VALUE_BYTES = (width + 63) / 64 * KEY_SLAB;
};

// KeyTiles: those that a job sweeps, and into how many parts its queries' keys are split.
struct KeyTiles {
  int first, end, parts = 1;
  template <int MOST_PARTS, int FEWEST_TILES> __device__ KeyTiles share(int part) const {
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
// `sums` and `total` are relative to the running `peak`, and RATE turns a score into a power of two. WIDE
// weights may lie outside the range of f16, so they and `sums` are counted in a running `unit` too.
template <class S, bool SOFTMAX, bool WIDE = false> struct QueryRows {
  float scores[S::KEYS / 2];
  u32 weights[S::KEYS / 4]; // the last tile's, rounded: just the operand that the second product needs
  float sums[1][S::SUMS] = {}, total[2] = {}, peak[2], decay[2], unit[2] = {};
  const float rate;

  __device__ QueryRows(float rate) : rate(rate) { peak[0] = peak[1] = SOFTMAX ? -infinity() : 0; }

  // Scaling and shifting by one instruction leaves the shift's rounding error in the power. That is harmless
  // unless the peak is huge, and then it is subtracted first.
  __device__ void exponentiate() {
    float top[2] = {peak[0], peak[1]}, center[2], shift[2];
    UNROLL for (int k = 0; k < S::KEYS / 2; k++) top[k / 2 % 2] = max_or_nan(top[k / 2 % 2], scores[k]);
    UNROLL for (int half = 0; half < 2; half++) {
      top[half] = max_or_nan(top[half], __shfl_xor_sync(~0u, top[half], 1));
      center[half] = top[half] = max_or_nan(top[half], __shfl_xor_sync(~0u, top[half], 2));
      shift[half] = -top[half] * rate;
    }
    if (__any_sync(~0u, !(fabsf(shift[0]) + fabsf(shift[1]) < 1024))) {
      UNROLL for (int half = 0; half < 2; half++) center[half] = finite_or_zero(top[half]), shift[half] = 0;
      UNROLL for (int k = 0; k < S::KEYS / 2; k++) scores[k] -= center[k / 2 % 2];
    }
    UNROLL for (int half = 0; half < 2; half++) {
      decay[half] = fast_exp2((peak[half] - center[half]) * rate);
      peak[half] = top[half];
      total[half] *= decay[half];
    }
    UNROLL for (int k = 0; k < S::KEYS / 2; k++) scores[k] =
        fast_exp2(fmaf(scores[k], rate, shift[k / 2 % 2]));
  }

  __device__ void add_to_total() {
    UNROLL for (int k = 0; k < S::KEYS / 2; k++) total[k / 2 % 2] += scores[k];
  }

  // The unit is a power of two, by which the largest weight so far is below 2^15.
  __device__ void fit_weights() {
    float top[2] = {}, inverse[2];
    UNROLL for (int k = 0; k < S::KEYS / 2; k++) top[k / 2 % 2] = fmaxf(top[k / 2 % 2], fabsf(scores[k]));
    UNROLL for (int half = 0; half < 2; half++) {
      top[half] = fmaxf(top[half], __shfl_xor_sync(~0u, top[half], 1));
      top[half] = fmaxf(top[half], __shfl_xor_sync(~0u, top[half], 2));
      const float old = SOFTMAX ? unit[half] * decay[half] : unit[half];
      const float least = fminf(fmaxf(fmaxf(top[half] * 0x1p-14f, old), 0x1p-126f), 0x1p114f);
      const u32 exponent = same_bits<u32>(least) & 0x7f800000;
      unit[half] = same_bits<float>(exponent);
      inverse[half] = same_bits<float>(0x7f000000 - exponent);
      decay[half] = old * inverse[half];
    }
    UNROLL for (int k = 0; k < S::KEYS / 2; k++) scores[k] *= inverse[k / 2 % 2];
  }

  __device__ void finish_sums() { UNROLL for (int k = 0; k < S::SUMS; k++) sums[0][k] *= unit[k / 2 % 2]; }

  __device__ void rescale() {
    UNROLL for (int k = 0; (SOFTMAX || WIDE) && k < S::SUMS; k++) sums[0][k] *= decay[k / 2 % 2];
  }

  __device__ void round_weights() {
    UNROLL for (int k = 0; k < S::KEYS / 4; k++) weights[k] = packed<typename S::Element>(scores + 2 * k);
  }

  __device__ void finish_total() {
    UNROLL for (int half = 0; half < 2; half++) {
      total[half] += __shfl_xor_sync(~0u, total[half], 1);
      total[half] += __shfl_xor_sync(~0u, total[half], 2);
    }
  }
};

// merge_keys: over the warps that have taken the same queries through different keys, by the rule that joins
// one tile to the next. True in the last of them to finish, which has the result. With up to 8 queries, a
// thread has only one of its two rows, and the registers that this saves fetch more parts at once.
template <int MOST_PARTS, int HALVES, class S, bool SOFTMAX, bool WIDE>
__device__ inline bool merge_keys(QueryRows<S, SOFTMAX, WIDE> &rows, int group, int part, int parts,
                                  void *workspace, u32 *counters) {
  if (parts == 1)
    return true;
  constexpr int QUADS = S::SUMS / 8 * HALVES, PART = (QUADS + 1) * 128;
  float *const shares =
      static_cast<float *>(workspace) + i64(group) * MOST_PARTS * PART + threadIdx.x % 32 * 4;
  const auto sum_at = [&](int quad, int k) -> float & {
    return rows.sums[0][HALVES == 2 ? 4 * quad + k : 8 * quad + k / 2 * 4 + k % 2];
  };
  UNROLL for (int quad = 0; quad < QUADS; quad++) {
    const float values[4] = {sum_at(quad, 0), sum_at(quad, 1), sum_at(quad, 2), sum_at(quad, 3)};
    store(shares, part * PART + quad * 128, values);
  }
  const float own[4] = {rows.peak[0], rows.peak[1], rows.total[0], rows.total[1]};
  store(shares, part * PART + QUADS * 128, own);
  __syncwarp();
  u32 arrived = 0;
  if (threadIdx.x % 32 == 0)
    arrived = count_in(counters + group, parts - 1);
  if (__shfl_sync(~0u, arrived, 0) != u32(parts - 1))
    return false;
  __syncwarp();
  rows.total[0] = rows.total[1] = 0;
  rows.peak[0] = rows.peak[1] = SOFTMAX ? -infinity() : 0;
  UNROLL for (float &sum : rows.sums[0]) sum = 0;
  constexpr int ROOM = ((S::ROWS > 128 ? 32 : 48) - QUADS) / (QUADS + 1); // for parts, in the registers
  constexpr int TOGETHER = ROOM < 1 ? 1 : ROOM < MOST_PARTS ? ROOM : MOST_PARTS;
  ROLLED for (int first = 0; first < parts; first += TOGETHER) {
    Vector<float, 4> held[TOGETHER][QUADS + 1];
    UNROLL for (int k = 0; k < TOGETHER * (QUADS + 1); k++) held[k / (QUADS + 1)][k % (QUADS + 1)] =
        load<4>(shares, first * PART + k * 128, first + k / (QUADS + 1) < parts);
    if constexpr (ROOM > 0)
      keep_order();
    UNROLL for (int other = 0; other < TOGETHER; other++) {
      const Vector<float, 4> theirs = held[other][QUADS];
      float old[2] = {1, 1}, added[2] = {1, 1};
      UNROLL for (int half = 0; SOFTMAX && half < HALVES; half++) {
        const float top = first + other < parts ? theirs[half] : -infinity();
        const float peak = max_or_nan(rows.peak[half], top);
        old[half] = fast_exp2((rows.peak[half] - finite_or_zero(peak)) * rows.rate);
        added[half] = fast_exp2((top - finite_or_zero(peak)) * rows.rate);
        rows.peak[half] = peak;
      }
      UNROLL for (int half = 0; half < HALVES; half++) rows.total[half] =
          fmaf(theirs[2 + half], added[half], rows.total[half] * old[half]);
      UNROLL for (int k = 0; k < 4 * QUADS; k++) sum_at(k / 4, k % 4) =
          fmaf(held[other][k / 4][k % 4], added[k / 2 % HALVES], sum_at(k / 4, k % 4) * old[k / 2 % HALVES]);
    }
  }
  return true;
}

// HopperSweep: one warp feeds the queries, keys and values by the copy engine, and each of the other
// warpgroups takes 64 queries. They issue their products by turns, so that one's exponentials run under
// another's products. Tiles go from last to first, and the keys run one ahead of the values. If it
// CLEARS, the values are handed on by another warp, which first zeroes those that do not count.
template <class S, bool CLEARS = false> struct HopperSweep {
  static constexpr int GROUPS = S::ROWS / 64;
  char *memory;
  u32 base;
  Ring<1> queries;
  Ring<S::STAGES> keys, values, landed;
  int group;

  __device__ HopperSweep(char *slabs, const void *barriers, int warp)
      : memory(slabs), base(shared_address(slabs)), queries{shared_address(barriers)},
        keys{queries.base + 16}, values{keys.base + 16 * S::STAGES}, landed{values.base + 16 * S::STAGES},
        group(warp / 4) {
    if (threadIdx.x == 0) {
      queries.open(4 * GROUPS);
      keys.open(4 * GROUPS);
      values.open(4 * GROUPS);
      if constexpr (CLEARS)
        landed.open(1);
    }
    __syncthreads();
  }

  __device__ u32 key_stage() const { return base + S::QUERY_BYTES + keys.slot() * S::KEY_BYTES; }
  __device__ u32 value_stage() const {
    return base + S::QUERY_BYTES + S::STAGES * S::KEY_BYTES + values.slot() * S::VALUE_BYTES;
  }

  template <int STAGES, class Load>
  __device__ static void refill(Ring<STAGES> &ring, u32 stage, int bytes, int tile, Load load,
                                u32 detour = 0) {
    ring.await_empty();
    if (elect_one()) {
      barrier_expect(ring.full() + detour, bytes);
      load(tile, stage, ring.full() + detour);
    }
    ring.count++;
  }

  template <class Queries, class Keys, class Values>
  __device__ void feed(KeyTiles tiles, Queries load_queries, Keys load_keys, Values load_values) {
    if (tiles.first >= tiles.end)
      return;
    refill(keys, key_stage(), S::KEY_BYTES, tiles.end - 1, load_keys);
    refill(queries, base, S::QUERY_BYTES, 0, load_queries);
    ROLLED for (int tile = tiles.end - 1; tile >= tiles.first; tile--) {
      if (tile > tiles.first)
        refill(keys, key_stage(), S::KEY_BYTES, tile - 1, load_keys);
      refill(values, value_stage(), S::VALUE_BYTES, tile, load_values,
             CLEARS ? landed.base - values.base : 0);
    }
  }

  // A weight of zero would not hide a NaN. Each lane has its own keys, and starts at its own chunk of them.
  template <class Test> __device__ void clear(KeyTiles tiles, Test is_counted) {
    const int lane = threadIdx.x % 32;
    ROLLED for (int tile = tiles.end - 1; tile >= tiles.first; tile--, landed.count++, values.count++) {
      u32 unwanted = 0;
      UNROLL for (int k = 0; k < S::KEYS / 32; k++) unwanted |= u32(!is_counted(tile, 32 * k + lane)) << k;
      landed.await_full();
      if (unwanted) {
        char *const rows = memory + (value_stage() - base) + lane * 128;
        UNROLL for (int k = 0; k < S::VALUE_BYTES / (32 * 128); k++) {
          UNROLL for (int chunk = 0; chunk < 8; chunk++) {
            if (unwanted >> k % (S::KEYS / 32) & 1)
              *reinterpret_cast<Vector<u32, 4> *>(rows + k * 32 * 128 + (chunk ^ lane % 8) * 16) = {};
          }
        }
        publish_shared();
      }
      __syncwarp();
      if (lane == 0)
        barrier_arrive(values.full());
    }
  }

  __device__ void start() const {
    if (group == GROUPS - 1)
      pass_turn();
  }
  __device__ void await_turn() const {
    if constexpr (GROUPS > 1)
      named_wait(1 + group, 256);
  }
  __device__ void pass_turn() const {
    if constexpr (GROUPS > 1)
      named_arrive(1 + (group + 1) % GROUPS, 256);
  }

  template <class Rows> __device__ void begin_scores(Rows &rows) const {
    wgmma_begin();
    UNROLL for (int step = 0; step < (S::DEPTH + 15) / 16; step++) {
      wgmma<S::TYPE, false, false>(
          rows.scores, describe_slabs<false>(base + group * 8192, step % 4) + step / 4 * S::QUERY_SLAB / 16,
          describe_slabs<false>(key_stage(), step % 4) + step / 4 * S::KEY_SLAB / 16, step > 0);
    }
    wgmma_commit();
  }

  // The slabs of values are a tile of keys high, rather than the 64 rows of a product's.
  template <class Rows> __device__ void begin_mixing(Rows &rows) const {
    constexpr u64 HIGHER = u64(S::KEY_SLAB - 8192) / 16 << 16;
    values.await_full();
    UNROLL for (float &sum : rows.sums[0]) pin(sum);
    UNROLL for (u32 &word : rows.weights) pin_word(word);
    wgmma_begin();
    UNROLL for (int step = 0; step < S::KEYS / 16; step++) {
      wgmma_of_registers<S::TYPE>(rows.sums[0], rows.weights + 4 * step,
                                  describe_slabs<true>(value_stage(), step) + HIGHER);
    }
    wgmma_commit();
  }

  template <int PENDING, int COUNT, int STAGES>
  __device__ static void await(float (&sums)[COUNT], Ring<STAGES> &ring) {
    wgmma_await<PENDING>();
    UNROLL for (float &sum : sums) pin(sum);
    ring.template release<1>(ring.count++);
  }

  // `weigh(tile)` turns the dots in `rows.scores` into weights.
  template <class Rows, class Weigh> __device__ void attend(Rows &rows, KeyTiles tiles, Weigh weigh) {
    if (tiles.first >= tiles.end)
      return;
    queries.await_full();
    keys.await_full();
    begin_scores(rows);
    await<0>(rows.scores, keys);
    weigh(tiles.end - 1);
    rows.round_weights();
    ROLLED for (int tile = tiles.end - 2; tile >= tiles.first; tile--) {
      keys.await_full();
      await_turn();
      begin_scores(rows);
      begin_mixing(rows);
      pass_turn();
      await<1>(rows.scores, keys);
      weigh(tile);
      UNROLL for (float &score : rows.scores) pin(score);
      await<0>(rows.sums[0], values);
      rows.rescale();
      rows.round_weights();
    }
    queries.template release<1>(queries.count++);
    begin_mixing(rows);
    await<0>(rows.sums[0], values);
  }
};

// WarpSweep: the same by mma.sync, where all threads copy. A stage holds a tile of keys and then its values.
template <class S> struct WarpSweep {
  static constexpr int STAGE_BYTES = S::KEY_BYTES + S::VALUE_BYTES;
  u32 base;

  // Of this lane's row of four matrices that start at a row, and at the `step`th 16 elements of a head.
  template <int SLAB_BYTES> __device__ static u32 place(int row, int step, int lower, int right) {
    const int lane = threadIdx.x % 32;
    return step / 4 * SLAB_BYTES + (row + lower * 8 + lane % 8) * 128 +
           ((step % 4 * 2 + right) ^ lane % 8) * 16;
  }

  template <class Rows> __device__ void score(Rows &rows, u32 stage) const {
    const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
    UNROLL for (float &score : rows.scores) score = 0;
    UNROLL for (int step = 0; step < (S::DEPTH + 15) / 16; step++) {
      u32 queries[4], keys[4];
      load_matrices<false>(queries, base + place<S::QUERY_SLAB>(threadIdx.x / 32 * 16, step, low, high));
      UNROLL for (int first = 0; first < S::KEYS; first += 16) {
        load_matrices<false>(keys, stage + place<S::KEY_SLAB>(first, step, high, low));
        mma<S::TYPE>(rows.scores + first / 2, queries, keys);
        mma<S::TYPE>(rows.scores + first / 2 + 4, queries, keys + 2);
      }
    }
  }

  template <class Rows> __device__ void mix(Rows &rows, u32 stage) const {
    const int low = threadIdx.x / 8 % 2, high = threadIdx.x / 16 % 2;
    UNROLL for (int first = 0; first < S::KEYS; first += 16) {
      UNROLL for (int step = 0; step < (S::WIDTH + 15) / 16; step++) {
        u32 values[4];
        load_matrices<true>(values, stage + place<S::KEY_SLAB>(first, step, low, high));
        mma<S::TYPE>(rows.sums[0] + 8 * step, rows.weights + first / 4, values);
        mma<S::TYPE>(rows.sums[0] + 8 * step + 4, rows.weights + first / 4, values + 2);
      }
    }
  }

  // Afterwards, all the memory is free for other uses.
  template <class Rows, class Weigh, class Queries, class Keys, class Values>
  __device__ void attend(Rows &rows, KeyTiles tiles, Weigh weigh, Queries copy_queries, Keys copy_keys,
                         Values copy_values) const {
    const auto stage_of = [&](int tile) {
      return base + S::QUERY_BYTES + u32(tile) % S::STAGES * STAGE_BYTES;
    };
    copy_queries(0, base);
    ROLLED for (int ahead = tiles.first; ahead < tiles.end + S::STAGES - 1; ahead++) {
      const int tile = ahead - (S::STAGES - 1);
      await_chunks<S::STAGES - 2>();
      __syncthreads();
      if (ahead < tiles.end) {
        copy_keys(ahead, stage_of(ahead));
        copy_values(ahead, stage_of(ahead) + S::KEY_BYTES);
      }
      commit_chunks();
      if (tile < tiles.first)
        continue;
      score(rows, stage_of(tile));
      weigh(tile);
      rows.rescale();
      rows.round_weights();
      mix(rows, stage_of(tile) + S::KEY_BYTES);
    }
    commit_chunks();
    await_chunks<0>();
    __syncthreads();
  }
};
