// A product on Hopper. Of a block's three warpgroups, one thread of the first feeds a ring of stages by the
// copy engine, and the other two multiply.

// Ring: a barrier for each stage being full, and one for its being empty. Both sides count the loads from 0.
template <int STAGES> struct Ring {
  u32 base, count = 0;
  __device__ u32 slot() const { return count % STAGES; }
  __device__ u32 full() const { return base + 16 * slot(); }
  __device__ void await_full() const { barrier_wait(full(), count / STAGES % 2); }
  __device__ void await_empty() const { barrier_wait(full() + 8, (count / STAGES + 1) % 2); }
  __device__ void open(int readers) const {
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(base + 16 * stage, 1);
      barrier_init(base + 16 * stage + 8, readers);
    }
    barrier_publish();
  }
  // Where blocks share their loads, each must hear from all.
  template <int BLOCKS> __device__ void release(u32 load) const {
    const u32 empty = base + 16 * (load % STAGES) + 8;
    if (BLOCKS == 1 && threadIdx.x % 32 == 0)
      barrier_arrive(empty);
    if (BLOCKS > 1 && threadIdx.x % 32 < BLOCKS)
      barrier_arrive_in(empty, threadIdx.x % 32);
  }
};

// describe_slabs: the descriptor of the `step`th 32 bytes of K. Transposed slabs are 64 x 64.
template <bool TRANSPOSED> __device__ inline u64 describe_slabs(u32 address, int step) {
  constexpr u64 LAYOUT = 1ULL << 62 | u64(1024 >> 4) << 32 | u64(TRANSPOSED ? 8192 >> 4 : 0) << 16;
  return (LAYOUT | (address & 0x3ffff) >> 4) + step * ((TRANSPOSED ? 2048 : 32) >> 4);
}

// TileShape: what a Pipeline is made for.
template <Operand type, class Total, int rows, int columns, int stages, int planes, int blocks,
          bool a_transposed, bool b_transposed, bool alternates, bool promotes>
struct TileShape {
  using Sum = Total;
  static constexpr Operand TYPE = type;
  static constexpr int ROWS = rows, COLUMNS = columns, STAGES = stages, PLANES = planes, BLOCKS = blocks;
  static constexpr bool A_TRANSPOSED = a_transposed, B_TRANSPOSED = b_transposed, ALTERNATES = alternates,
                        PROMOTES = promotes;
};

// Pipeline: S is the tile's shape. A stage holds, for each plane, the rows' operand and then the columns'.
// The two warpgroups either take half of each tile's rows, or whole tiles by turns, so that one finishes
// under the other's products.
template <class S> struct Pipeline {
  using Sum = typename S::Sum;
  static constexpr int BANDS = S::ROWS / (S::ALTERNATES ? 64 : 128), SUMS = S::COLUMNS / 2;
  static constexpr int A_BYTES = S::ROWS * 128, PLANE_BYTES = A_BYTES + S::COLUMNS * 128,
                       STAGE_BYTES = S::PLANES * PLANE_BYTES;
  u32 base;
  Ring<S::STAGES> ring;
  int group; // of the two that multiply

  __device__ Pipeline(const void *stages, const void *barriers, int warp)
      : base(shared_address(stages)), ring{shared_address(barriers)}, group(warp / 4) {
    if (threadIdx.x == 0)
      ring.open((S::ALTERNATES ? 4 : 8) * S::BLOCKS);
    __syncthreads();
    if constexpr (S::BLOCKS > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

  __device__ u32 stage() const { return base + ring.slot() * STAGE_BYTES; }

  __device__ void await_room() const {
    ring.await_empty();
    barrier_expect(ring.full(), STAGE_BYTES);
  }

  // A block must not end while another can still arrive on its barriers.
  __device__ void drain() {
    for (int stage = 0; S::BLOCKS > 1 && stage < S::STAGES; stage++, ring.count++)
      ring.await_empty();
  }

  __device__ void start(int steps) {
    if (S::ALTERNATES && group == 1) {
      ring.count = steps;
      named_arrive(1, 256);
    }
  }

  template <int N>
  __device__ void issue(Sum (&sums)[N], int a_plane, int b_plane, int band, int column,
                        bool accumulates) const {
    const u32 a = stage() + a_plane * PLANE_BYTES + ((S::ALTERNATES ? 0 : group * BANDS) + band) * 8192;
    const u32 b = stage() + b_plane * PLANE_BYTES + A_BYTES + column * 128;
    UNROLL for (int step = 0; step < 4; step++) {
      wgmma<S::TYPE, S::A_TRANSPOSED, S::B_TRANSPOSED>(sums, describe_slabs<S::A_TRANSPOSED>(a, step),
                                                       describe_slabs<S::B_TRANSPOSED>(b, step),
                                                       accumulates || step > 0);
    }
  }

  // This stage's products stay in flight while the one before is released.
  __device__ void accumulate(Sum (&sums)[BANDS][SUMS], bool accumulates) const {
    wgmma_begin();
    UNROLL for (int band = 0; band < BANDS; band++) issue(sums[band], 0, 0, band, 0, accumulates);
    wgmma_commit();
    wgmma_await<1>();
    if (accumulates)
      ring.template release<S::BLOCKS>(ring.count - 1);
  }

  // The tensor cores' own sum is too coarse for 8-bit floats and split f32, so each stage's joins the total
  // by an ordinary addition. Products of planes i and j count 2^(-8 * (i + j)).
  __device__ void promote(Sum (&sums)[BANDS][SUMS]) const {
    constexpr int PART = SUMS < 64 ? SUMS : 64;
    Sum part[PART];
    UNROLL for (int first = 0; first < BANDS * SUMS; first += PART) {
      UNROLL for (int order = S::PLANES - 1; order >= 0; order--) {
        wgmma_begin();
        UNROLL for (int plane = 0; plane <= order; plane++)
            issue(part, plane, order - plane, first / SUMS, first % SUMS * 2, plane > 0);
        wgmma_commit();
        wgmma_await<0>();
        if (first + PART == BANDS * SUMS && order == 0)
          ring.template release<S::BLOCKS>(ring.count);
        UNROLL for (int k = 0; k < PART; k++) {
          pin(part[k]);
          Sum &sum = sums[first / SUMS][first % SUMS + k];
          sum = order ? fmaf(part[k], 1.0f / (1 << 8 * order), sum) : sum + part[k];
        }
      }
    }
  }

  // Issues the products of some steps of a tile.
  __device__ void advance(Sum (&sums)[BANDS][SUMS], int first, int end) {
    ROLLED for (int step = first; step < end; step++, ring.count++) {
      ring.await_full();
      if constexpr (S::PROMOTES)
        promote(sums);
      else
        accumulate(sums, step > 0);
    }
  }

  // The second group's shares end half a share later, so that one group feeds the tensor cores while the
  // other is between two.
  template <int SHARES> __device__ void advance_share(Sum (&sums)[BANDS][SUMS], int share, int steps) {
    const auto start = [&](int at) {
      return minimum(int(u64(2 * at + group) * steps / (2 * SHARES)), steps);
    };
    advance(sums, share ? start(share) : 0, start(share + 1));
  }

  // After a tile's last step, waits for its sums.
  __device__ void settle(Sum (&sums)[BANDS][SUMS]) const {
    if constexpr (!S::PROMOTES) {
      wgmma_await<0>();
      ring.template release<S::BLOCKS>(ring.count - 1);
      UNROLL for (int k = 0; k < BANDS * SUMS; k++) pin(sums[k / SUMS][k % SUMS]);
    }
  }

  __device__ void multiply(Sum (&sums)[BANDS][SUMS], int steps) {
    // The first product ignores its sums, but the compiler cannot know, and would keep the last tile's.
    if constexpr (S::PROMOTES || BANDS * SUMS > 128) {
      UNROLL for (int k = 0; k < BANDS * SUMS; k++) sums[k / SUMS][k % SUMS] = 0;
    }
    if (S::ALTERNATES)
      named_wait(1 + group, 256);
    advance(sums, 0, steps);
    if (S::ALTERNATES)
      named_arrive(2 - group, 256);
    settle(sums);
    ring.count += S::ALTERNATES ? steps : 0;
  }
};

// merge_sums: over the PARTS warps that have taken the same rows through different parts of K. True in the
// last of them to finish, which has the result.
template <int PARTS, class Sum, int BANDS, int SUMS>
__device__ inline bool merge_sums(Sum (&sums)[BANDS][SUMS], int group, int part, void *workspace,
                                  u32 *counters) {
  constexpr int QUADS = BANDS * SUMS / 4;
  Sum *const parts = static_cast<Sum *>(workspace) + i64(group) * PARTS * QUADS * 128 + threadIdx.x % 32 * 4;
  UNROLL for (int quad = 0; quad < QUADS; quad++) {
    const Sum *own = &sums[quad * 4 / SUMS][quad * 4 % SUMS], values[4] = {own[0], own[1], own[2], own[3]};
    store(parts, (part * QUADS + quad) * 128, values);
  }
  __syncwarp();
  u32 arrived = 0;
  if (threadIdx.x % 32 == 0)
    arrived = count_in(counters + group, PARTS - 1);
  if (__shfl_sync(~0u, arrived, 0) != PARTS - 1)
    return false;
  __syncwarp();
  UNROLL for (int k = 0; k < BANDS * SUMS; k++) sums[k / SUMS][k % SUMS] = 0;
  // As many parts are in flight together as there are registers for.
  constexpr int TOGETHER = QUADS <= 8 ? 4 : QUADS <= 16 ? 2 : 1;
  _Pragma("unroll TOGETHER") for (int other = 0; other < PARTS; other++) {
    UNROLL for (int quad = 0; quad < QUADS; quad++) {
      const Vector<Sum, 4> values = load<4>(parts, (other * QUADS + quad) * 128);
      UNROLL for (int k = 0; k < 4; k++) sums[quad * 4 / SUMS][quad * 4 % SUMS + k] += values[k];
    }
  }
  return true;
}

// shift_down: drops the first COUNT.
template <int COUNT, class Sum, int N> __device__ inline void shift_down(Sum (&sums)[N]) {
  UNROLL for (int k = 0; k + COUNT < N; k++) sums[k] = sums[k + COUNT];
}

// sum_across_lanes: N columns, over the N / 2 lanes that have other rows of them, which are 64 / N apart.
// Each exchange halves the columns that a lane has.
template <int N> __device__ inline void sum_across_lanes(float (&pair)[2], float (&sums)[N]) {
  UNROLL for (int kept = N / 2; kept >= 2; kept /= 2) {
    const bool keeps_right = threadIdx.x & 32 * kept / N;
    UNROLL for (int k = 0; k < kept; k++) sums[k] =
        (keeps_right ? sums[kept + k] : sums[k]) +
        __shfl_xor_sync(~0u, keeps_right ? sums[k] : sums[kept + k], 32 * kept / N);
  }
  pair[0] = sums[0];
  pair[1] = sums[1];
}

// sum_columns: of a warp's 16 x 64 values, in a product's layout, over the rows that exist.
__device__ inline void sum_columns(float (&pair)[2], const float (&values)[32], bool has_upper,
                                   bool has_lower) {
  float sums[16];
  UNROLL for (int k = 0; k < 16; k++) sums[k] =
      (has_upper ? values[k / 2 * 4 + k % 2] : 0) + (has_lower ? values[k / 2 * 4 + k % 2 + 2] : 0);
  sum_across_lanes(pair, sums);
}

// sum_strips: the same of values in a Backlog's layout.
template <int STRIPS> __device__ inline void sum_strips(float (&pair)[2], float (&values)[STRIPS][8]) {
  UNROLL for (int k = 8; k < STRIPS * 8; k++) values[0][k % 8] += values[k / 8][k % 8];
  sum_across_lanes(pair, values[0]);
}

// Outlet: a warp's way out, through two slabs of 16 rows of its own, so that no other warp is waited for.
struct Outlet {
  char *base;
  u32 count = 0;
  __device__ char *slab() const { return base + count % 2 * 2048; }
  template <class T> __device__ T *at(int row, int column) const {
    const int byte = column * sizeof(T);
    return reinterpret_cast<T *>(slab() + row * 128 + ((byte / 16 ^ row % 8) * 16 | byte % 16));
  }
  template <class T, int COLUMNS, class Value> __device__ void put(const Value *values) const {
    const int lane = threadIdx.x % 32;
    UNROLL for (int k = 0; k < COLUMNS / 2; k += 2) {
      struct alignas(2 * sizeof(T)) Pair {
        T first, second;
      };
      *reinterpret_cast<Pair *>(at<T>(lane / 4 + k / 2 % 2 * 8, k / 4 * 8 + lane % 4 * 2)) = {
          T(values[k]), T(values[k + 1])};
    }
  }
  // Takes the next slab for the values of COLUMNS columns, which are in the order of a product's sums.
  template <class T, int COLUMNS, class Value> __device__ void fill(const Value *values) {
    count++;
    put<T, COLUMNS>(values);
    __syncwarp();
  }
};

// HopperOutlet: fills its slabs by whole matrices, and may leave them to the copy engine.
struct HopperOutlet : Outlet {
  template <class T, int COLUMNS, bool BY_ENGINE = false, class Value>
  __device__ void fill(const Value *values) {
    const int lane = threadIdx.x % 32;
    count++;
    if (BY_ENGINE && elect_one())
      await_stores<1>();
    __syncwarp();
    if constexpr (sizeof(T) == 2) {
      UNROLL for (int first = 0; first < COLUMNS; first += 16) {
        u32 words[4];
        UNROLL for (int k = 0; k < 4; k++) words[k] = packed<T>(values + first / 2 + 2 * k);
        store_matrices(shared_address(at<T>(lane % 16, first + lane / 16 * 8)), words);
      }
    } else {
      put<T, COLUMNS>(values);
    }
    if (BY_ENGINE)
      publish_shared();
    __syncwarp();
  }
};

// Backlog: a warp's 16 x 256 sums, rounded to T, so that their registers are free for the next tile's. Half
// wait in the warp's two slabs, and the rest in registers until those have been read. They are read in strips
// of four rows of a slab, in which a lane has eight neighbouring columns.
template <class T, int SIBLINGS> struct Backlog {
  char *base;
  u32 later[2][16];

  __device__ void fill(const u32 (&words)[2][16]) const {
    const int lane = threadIdx.x % 32;
    __syncwarp();
    UNROLL for (int k = 0; k < 32; k += 4)
        store_matrices(shared_address(Outlet{base, u32(k / 16)}.at<T>(lane % 16, k % 16 * 4 + lane / 16 * 8)),
                       &words[k / 16][k % 16]);
    __syncwarp();
  }
  // Siblings' sums for the same columns are in the slabs together.
  __device__ void take(const float (&sums)[128]) {
    u32 first[2][16];
    UNROLL for (int k = 0; k < 32; k++) {
      const float *const pair = sums + k / 16 * 32 * SIBLINGS + k % 16 * 2;
      first[k / 16][k % 16] = packed<T>(pair);
      later[k / 16][k % 16] = packed<T>(pair + 64 / SIBLINGS);
    }
    fill(first);
  }
  __device__ void turn_to(int chunk) const {
    if (chunk == 2 / SIBLINGS)
      fill(later);
  }
  __device__ Vector<T, 8> read(int chunk, int sibling, int strip) const {
    const int lane = threadIdx.x % 32;
    return load<8>(Outlet{base, u32(chunk * SIBLINGS + sibling)}.at<T>(strip * 4 + lane / 8, lane % 8 * 8),
                   0);
  }
};
