// What follows a main loop on the tensor cores. A warp's accumulators come in blocks of 16 rows, laid out as
// wgmma and mma leave them.

// is_last_warp_of: whether all other warps of a group are done, with their writes visible.
__device__ inline bool is_last_warp_of(int warps, u32 *counters, int group) {
  __syncwarp();
  u32 arrived = 0;
  if (threadIdx.x % 32 == 0)
    arrived = count_in(counters + group, warps - 1);
  if (__shfl_sync(~0u, arrived, 0) != u32(warps - 1))
    return false;
  __syncwarp();
  return true;
}

// PartialSums: in the workspace, a place for each of the SPLITS warps that have taken the same rows through
// different parts of K.
template <int SPLITS, class Accumulator, int ROW_BLOCKS, int N> struct PartialSums {
  static constexpr int LANES = 16 / sizeof(Accumulator), VECTORS = ROW_BLOCKS * N / LANES;
  Accumulator *places;

  __device__ PartialSums(void *workspace, int group)
      : places(static_cast<Accumulator *>(workspace) +
               (i64(group) * SPLITS * VECTORS * 32 + threadIdx.x % 32) * LANES) {}
  __device__ void put(int place, const Accumulator (&acc)[ROW_BLOCKS][N]) const {
    UNROLL for (int k = 0; k < VECTORS; k++) {
      Accumulator values[LANES];
      UNROLL for (int at = 0; at < LANES; at++) values[at] = acc[k * LANES / N][k * LANES % N + at];
      store(places, (place * VECTORS + k) * 32 * LANES, values);
    }
  }
  __device__ void add(int place, Accumulator (&acc)[ROW_BLOCKS][N]) const {
    UNROLL for (int k = 0; k < VECTORS; k++) {
      const Vector<Accumulator, LANES> values = load<LANES>(places, (place * VECTORS + k) * 32 * LANES);
      UNROLL for (int at = 0; at < LANES; at++) acc[k * LANES / N][k * LANES % N + at] += values[at];
    }
  }
};

// merge_split_k: for splits that run side by side, in a tree with so many branches at each node. The last of
// a node's to finish adds them up and goes on. True in the one that has the result.
template <int SPLITS, int BRANCHES, class Accumulator, int ROW_BLOCKS, int N>
__device__ inline bool merge_split_k(Accumulator (&acc)[ROW_BLOCKS][N], int group, int split, void *workspace,
                                     u32 *counters) {
  const PartialSums<SPLITS, Accumulator, ROW_BLOCKS, N> partials(workspace, group);
  ROLLED for (int apart = 1; apart < SPLITS; apart *= BRANCHES) {
    const int first = SPLITS == BRANCHES ? 0 : split - split % (apart * BRANCHES),
              count = min((SPLITS - first + apart - 1) / apart, BRANCHES);
    if (count == 1)
      continue;
    partials.put(split, acc);
    if (!is_last_warp_of(count, counters, group * SPLITS + first + apart))
      return false;
    UNROLL for (int k = 0; k < ROW_BLOCKS * N; k++) acc[k / N][k % N] = 0;
    // As many splits are in flight together as there are registers for.
    constexpr int TOGETHER = ROW_BLOCKS * N <= 32 ? 4 : ROW_BLOCKS * N <= 64 ? 2 : 1;
    _Pragma("unroll TOGETHER") for (int other = 0; other < count; other++)
        partials.add(first + other * apart, acc);
    split = first;
  }
  return true;
}

// relay_split_k: the same for splits that follow one another, whose running sum then stays in the L2 cache.
// Each split meets the sum of all before it. Whichever of the two comes second adds them and goes on, so
// nobody waits, and the order of additions is fixed.
template <int SPLITS, class Accumulator, int ROW_BLOCKS, int N>
__device__ inline bool relay_split_k(Accumulator (&acc)[ROW_BLOCKS][N], int group, int split, void *workspace,
                                     u32 *counters) {
  const PartialSums<SPLITS, Accumulator, ROW_BLOCKS, N> partials(workspace, group);
  ROLLED for (int meeting = max(split, 1); meeting < SPLITS; meeting++) {
    const int own = meeting == split ? split : 0, counter = group * SPLITS + meeting;
    if (!__shfl_sync(~0u, threadIdx.x % 32 ? 0 : load_acquire(counters + counter), 0))
      partials.put(own, acc);
    if (!is_last_warp_of(2, counters, counter))
      return false;
    partials.add(meeting - own, acc);
  }
  return true;
}

// ClusterMeeting: each warp of a cluster comes to it once, and at the latest as it ends.
struct ClusterMeeting {
  bool is_over = false;
  __device__ void attend() {
    if (is_over)
      return;
    __syncwarp();
    cluster_arrive();
    cluster_wait();
    is_over = true;
  }
};

// mail_split_k: the same for splits that are the blocks of a cluster. Those take turns to finish a warp's
// rows, whose parts the others send them. The `slots` are free once all main loops have ended.
template <int SPLITS, class Accumulator, int ROW_BLOCKS, int N>
__device__ inline bool mail_split_k(Accumulator (&acc)[ROW_BLOCKS][N], int warp, int split, u32 *slots,
                                    Mailbox *boxes, ClusterMeeting &meeting) {
  constexpr int LANES = 16 / sizeof(Accumulator), VECTORS = ROW_BLOCKS * N / LANES;
  const int lane = threadIdx.x % 32, owner = warp % SPLITS;
  const auto slot = [&](int other, int vector) {
    return slots + (((warp / SPLITS * (SPLITS - 1) + other) * VECTORS + vector) * 32 + lane) * 4;
  };
  if (split == owner && lane == 0)
    open_mailbox(boxes + warp);
  meeting.attend();
  if (split != owner) {
    UNROLL for (int k = 0; k < VECTORS; k++) {
      Vector<Accumulator, LANES> vector;
      UNROLL for (int at = 0; at < LANES; at++) vector.fill(at, acc[k * LANES / N][k * LANES % N + at]);
      send_vector(slot(split - (split > owner), k), vector.words, boxes + warp, owner);
    }
    return false;
  }
  if (lane == 0) // not before the meeting, since racecheck wants a barrier after the opening
    expect_mail(boxes + warp, (SPLITS - 1) * VECTORS * 32 * 16);
  await_mail(boxes + warp);
  ROLLED for (int other = 0; other < SPLITS - 1; other++) {
    UNROLL for (int k = 0; k < VECTORS; k++) {
      const auto vector = load<LANES>(reinterpret_cast<const Accumulator *>(slot(other, k)), 0);
      UNROLL for (int at = 0; at < LANES; at++) acc[k * LANES / N][k * LANES % N + at] += vector[at];
    }
  }
  return true;
}

// shift_down: drops the first COUNT.
template <int COUNT, class Accumulator, int N> __device__ inline void shift_down(Accumulator (&acc)[N]) {
  UNROLL for (int k = 0; k + COUNT < N; k++) acc[k] = acc[k + COUNT];
}

// BySum, ByMax, ByMin: the ways to reduce a subtile.
struct BySum {
  __device__ static float identity() { return 0; }
  __device__ static float join(float a, float b) { return a + b; }
};
struct ByMax {
  __device__ static float identity() { return -infinity(); }
  __device__ static float join(float a, float b) { return maximum(a, b); }
};
struct ByMin {
  __device__ static float identity() { return infinity(); }
  __device__ static float join(float a, float b) { return minimum(a, b); }
};

// reduce_across_lanes: N columns, over the N / 2 lanes that have other rows of them, which are 64 / N apart.
// Each exchange halves the columns that a lane has.
template <class By, int N, int KEPT = N / 2>
__device__ inline void reduce_across_lanes(float (&pair)[2], float (&sums)[N]) {
  const bool keeps_right = threadIdx.x & 32 * KEPT / N;
  UNROLL for (int k = 0; k < KEPT; k++) {
    const float left = sums[k], right = sums[KEPT + k]; // a choice of places would put the array in memory
    sums[k] =
        By::join(keeps_right ? right : left, __shfl_xor_sync(~0u, keeps_right ? left : right, 32 * KEPT / N));
  }
  pair[0] = sums[0];
  pair[1] = sums[1];
  if constexpr (KEPT > 2)
    reduce_across_lanes<By, N, KEPT / 2>(pair, sums);
}

// reduce_columns: of a warp's 16 x 64 values, in the accumulators' layout, over the rows that exist.
template <class By>
__device__ inline void reduce_columns(float (&pair)[2], const float (&values)[32], bool has_upper,
                                      bool has_lower) {
  float sums[16];
  UNROLL for (int k = 0; k < 16; k++) sums[k] =
      By::join(has_upper ? values[k / 2 * 4 + k % 2] : By::identity(),
               has_lower ? values[k / 2 * 4 + k % 2 + 2] : By::identity());
  reduce_across_lanes<By>(pair, sums);
}

// reduce_rows: the same values, over so many columns. Lanes get their upper row's result if they are even,
// and else their lower row's.
template <class By> __device__ inline float reduce_rows(const float (&values)[32], int columns) {
  const int room = columns - int(threadIdx.x % 4 * 2);
  float halves[2];
  UNROLL for (int k = 0; k < 32; k++) {
    const float value = columns >= 64 || k / 4 * 8 + k % 2 < room ? values[k] : By::identity();
    halves[k / 2 % 2] = k == 0 || k == 2 ? value : By::join(halves[k / 2 % 2], value);
  }
  const bool is_odd = threadIdx.x % 2;
  const float upper = halves[0], lower = halves[1],
              own = By::join(is_odd ? lower : upper, __shfl_xor_sync(~0u, is_odd ? upper : lower, 1));
  return By::join(own, __shfl_xor_sync(~0u, own, 2));
}

// sum_strips: down the columns of values in a StashedTile's layout.
template <int STRIPS> __device__ inline void sum_strips(float (&pair)[2], float (&values)[STRIPS][8]) {
  UNROLL for (int k = 8; k < STRIPS * 8; k++) values[0][k % 8] += values[k / 8][k % 8];
  reduce_across_lanes<BySum>(pair, values[0]);
}

// StagingBuffer: a warp's results pass through two swizzled tiles of 16 rows of its own, so that no other
// warp is waited for.
struct StagingBuffer {
  char *base;
  u32 count = 0;
  __device__ char *tile() const { return base + count % 2 * 2048; }
  template <class T> __device__ T *at(int row, int column) const {
    const int byte = column * sizeof(T);
    return reinterpret_cast<T *>(tile() + row * 128 + ((byte / 16 ^ row % 8) * 16 | byte % 16));
  }
  template <class T, int ROWS> __device__ Vector<T, ROWS> down(int top, int column) const {
    Vector<T, ROWS> vector{};
    UNROLL for (int k = 0; k < ROWS; k++) vector.fill(k, *at<T>(top + k, column));
    return vector;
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
  // Takes the next tile for the values of COLUMNS columns, which are laid out as accumulators are.
  template <class T, int COLUMNS, class Value> __device__ void fill(const Value *values) {
    count++;
    put<T, COLUMNS>(values);
    __syncwarp();
  }
};

// StmatrixStagingBuffer: fills its tiles by whole matrices, and may leave them to TMA.
struct StmatrixStagingBuffer : StagingBuffer {
  template <class T, int COLUMNS, bool BY_TMA = false, class Value>
  __device__ void fill(const Value *values) {
    const int lane = threadIdx.x % 32;
    count++;
    if (BY_TMA && elect_one())
      tma_store_wait<1>();
    __syncwarp();
    if constexpr (sizeof(T) == 2) {
      UNROLL for (int first = 0; first < COLUMNS; first += 16) {
        u32 words[4];
        UNROLL for (int k = 0; k < 4; k++) words[k] = packed<T>(values + first / 2 + 2 * k);
        stmatrix(shared_address(at<T>(lane % 16, first + lane / 16 * 8)), words);
      }
    } else {
      put<T, COLUMNS>(values);
    }
    if (BY_TMA)
      fence_proxy_async();
    __syncwarp();
  }
};

// MaskPair: two neighbouring bools.
struct MaskPair {
  u16 bytes;
  __device__ bool operator[](int at) const { return bytes >> at * 8 & 0xff; }
};

// LoadBuffer: TMA brings a warp the next subtile of each tensor that its epilogue loads, as swizzled tiles of
// 16 rows, while it works on the one before.
template <int BYTES> struct LoadBuffer {
  char *base;
  u32 barrier, parity = 0;

  __device__ LoadBuffer(char *base, char *place) : base(base), barrier(shared_address(place)) {
    if (elect_one()) {
      mbarrier_init(barrier, 1);
      fence_mbarrier_init();
    }
    __syncwarp();
  }
  // True in the lane that is to begin the copies, once all have taken what was there. Nothing has used that
  // yet, so only a fence keeps TMA from overtaking the reads.
  __device__ bool request() const {
    fence_proxy_async();
    __syncwarp();
    const bool is_elected = elect_one();
    if (is_elected)
      mbarrier_expect_tx(barrier, BYTES);
    return is_elected;
  }
  __device__ u32 tile(int number) const { return shared_address(base) + number * 2048; }
  __device__ void wait() {
    mbarrier_wait(barrier, parity);
    parity ^= 1;
  }
  // A subtile of a mask is the left half of a tile.
  __device__ void take(MaskPair (&pairs)[16], int first) const {
    const int lane = threadIdx.x % 32;
    const StagingBuffer own{base + first * 2048};
    UNROLL for (int k = 0; k < 16; k++) pairs[k] =
        *own.at<MaskPair>(lane / 4 + k % 2 * 8, k / 2 * 4 + lane % 4);
  }
  // A subtile from the `first` tile on, laid out as accumulators are.
  template <class T> __device__ void take(Vector<T, 2> (&pairs)[16], int first) const {
    const int lane = threadIdx.x % 32;
    const StagingBuffer own{base + first * 2048};
    UNROLL for (int k = 0; k < 16; k += 4) {
      if constexpr (sizeof(T) == 2) {
        u32 words[4];
        ldmatrix<false>(words, shared_address(own.at<T>(lane % 16, k * 4 + lane / 16 * 8)));
        UNROLL for (int each = 0; each < 4; each++) pairs[k + each] = {words[each]};
      } else {
        UNROLL for (int each = k; each < k + 4; each++) pairs[each] = *reinterpret_cast<Vector<T, 2> *>(
            own.at<T>(each / 8 * 16 + lane / 4 + each % 2 * 8, each % 8 / 2 * 8 + lane % 4 * 2));
      }
    }
  }
};

// StashedTile: for an overlapped epilogue, a warp's 16 x 256 accumulators, rounded to T, so that their
// registers are free for the next tile's. Half wait in the warp's staging buffer, and the rest in registers
// until those have been read. They are read in strips of four rows of a subtile, in which a lane has eight
// neighbouring columns.
template <class T, int SIBLINGS> struct StashedTile {
  char *base;
  u32 later[2][16];

  __device__ void fill(const u32 (&words)[2][16]) const {
    const int lane = threadIdx.x % 32;
    __syncwarp();
    UNROLL for (int k = 0; k < 32; k += 4) stmatrix(
        shared_address(StagingBuffer{base, u32(k / 16)}.at<T>(lane % 16, k % 16 * 4 + lane / 16 * 8)),
        &words[k / 16][k % 16]);
    __syncwarp();
  }
  // Siblings' values for the same columns are in the staging buffer together.
  __device__ void take(const float (&acc)[128]) {
    u32 first[2][16];
    UNROLL for (int k = 0; k < 32; k++) {
      const float *const pair = acc + k / 16 * 32 * SIBLINGS + k % 16 * 2;
      first[k / 16][k % 16] = packed<T>(pair);
      later[k / 16][k % 16] = packed<T>(pair + 64 / SIBLINGS);
    }
    fill(first);
  }
  __device__ void turn_to(int subtile) const {
    if (subtile == 2 / SIBLINGS)
      fill(later);
  }
  __device__ Vector<T, 8> read(int subtile, int sibling, int strip) const {
    const int lane = threadIdx.x % 32;
    return load<8>(
        StagingBuffer{base, u32(subtile * SIBLINGS + sibling)}.at<T>(strip * 4 + lane / 8, lane % 8 * 8), 0);
  }
};
