// Scanning partial results, which are as in reduce.cuh. Here `merge` is always given what comes later, so it
// need not commute.

// joined: one after the other.
template <class P> __device__ inline P joined(P earlier, const P &later) {
  earlier.merge(later);
  return earlier;
}

// unrolling: of a loop of merges that a tile makes once. Those of a large result are slow to compile.
template <class P> __device__ constexpr int unrolling(int rounds) { return sizeof(P) < 16 ? rounds : 1; }

// scan_tile: replaces each sum by all that precedes it in a row's tile, and returns the whole. The order
// is by warp, then by step, then by lane.
template <int PER_ROW, int STEPS, class P> __device__ inline P scan_tile(P (&sums)[STEPS], P *slots) {
  constexpr int LANES = PER_ROW < 32 ? PER_ROW : 32, WARPS = PER_ROW / LANES;
  const int lane = threadIdx.x % LANES, warp = threadIdx.x / 32;
  P whole;
  UNROLL for (P &sum : sums) {
    P through = sum;
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
      const P left = shuffled(through, [=](u32 word) { return __shfl_up_sync(~0u, word, distance); });
      if (lane >= distance)
        through = joined(left, through);
    }
    const P left = shuffled(through, [](u32 word) { return __shfl_up_sync(~0u, word, 1); });
    sum = whole;
    if (lane > 0)
      sum.merge(left);
    whole.merge(
        shuffled(through, [](u32 word) { return __shfl_sync(~0u, word, threadIdx.x % 32 | (LANES - 1)); }));
  }
  if constexpr (WARPS > 1) {
    if (lane == 0)
      slots[warp] = whole;
    __syncthreads();
    P earlier;
    whole = P();
#pragma unroll unrolling < P>(WARPS)
    for (int other = 0; other < WARPS; other++) {
      earlier = other == warp % WARPS ? whole : earlier;
      whole.merge(slots[warp / WARPS * WARPS + other]);
    }
    __syncthreads();
    UNROLL for (P &sum : sums) sum = joined(earlier, sum);
  }
  return whole;
}

// take_ticket: numbers the blocks in the order that they start. The counter wraps to 0.
__device__ inline int take_ticket(u32 *counters, int *slot) {
  if (threadIdx.x == 0)
    *slot = atomicInc(counters, gridDim.x - 1);
  __syncthreads();
  return *slot;
}

// Notes: a row's tiles are the leaves of a tree in which each node has 32 children, in up to five levels. The
// last tile under a node posts that node's total, if a later sibling will read it. Each word has a flag in
// the same 64 bits, so no fence is needed.
template <int TILES, class P> struct Notes {
  static constexpr int WORDS = sizeof(P) / 4, ROOM = TILES + TILES / 31;
  volatile u64 *words;
  int tile;

  __device__ int digit(int level) const { return tile >> 5 * level & 31; }
  __device__ volatile u64 &word(int level, int node, int k) const {
    UNROLL for (int below = 0; below < 4; below++) node += below < level ? TILES >> 5 * below : 0;
    return words[i64(k) * ROOM + node];
  }
  __device__ bool must_post(int level) const {
    return (tile + 1 & (1 << 5 * level) - 1) == 0 && digit(level) < 31 && tile + 1 < TILES;
  }
  __device__ void post(int level, const P &total) const {
    UNROLL for (int k = 0; k < WORDS; k++) word(level, tile >> 5 * level, k) =
        u64(1) << 32 | same_bits<Words<P>>(total).at[k];
  }
  __device__ P await(int level, int node) const {
    Words<P> total;
    for (;; __nanosleep(20)) {
      u32 is_posted = 1;
      UNROLL for (int k = 0; k < WORDS; k++) {
        const u64 note = word(level, node, k);
        total.at[k] = u32(note);
        is_posted &= u32(note >> 32);
      }
      if (is_posted)
        return same_bits<P>(total);
    }
  }
  // By a whole warp, for its first lane.
  __device__ P join_earlier_siblings(int level) const {
    const int lane = threadIdx.x % 32;
    P total = lane < digit(level) ? await(level, (tile >> 5 * level & ~31) + lane) : P();
#pragma unroll unrolling < P>(5)
    for (int distance = 1; distance < 32; distance *= 2) {
      total.merge(shuffled(total, [=](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
    }
    return total;
  }
};

// look_back: all that precedes a tile in its row. A warp takes each level of the tree, so no block waits for
// more than LEVELS others in turn. A tile always merges the same notes, however far the others have come, so
// the result is repeatable. The notes follow two counters. The block with the last ticket clears them once
// all others have read theirs; each note has a reader, so it has landed by then.
template <int TILES, int LEVELS, class P>
__device__ inline P look_back(const P &own, int row, int tile, int ticket, u32 *counters, P *slots) {
  constexpr i64 ROW_WORDS = i64(Notes<TILES, P>::WORDS) * Notes<TILES, P>::ROOM;
  u64 *const all = reinterpret_cast<u64 *>(counters + 2);
  const Notes<TILES, P> notes{all + row * ROW_WORDS, tile};
  const int warp = threadIdx.x / 32;
  const bool leads = threadIdx.x % 32 == 0;
  if (threadIdx.x == 0 && notes.must_post(0))
    notes.post(0, own);
  if (warp < LEVELS) {
    const bool posts = warp + 1 < LEVELS && notes.must_post(warp + 1);
    P total = own;
    ROLLED for (int level = posts ? 0 : warp; level <= warp; level++) {
      const P siblings = notes.join_earlier_siblings(level);
      total = joined(siblings, total);
      if (leads)
        slots[warp] = siblings;
    }
    if (posts && leads)
      notes.post(warp + 1, total);
  }
  __syncthreads();
  if (ticket < int(gridDim.x) - 1) {
    if (threadIdx.x == 0)
      atomicAdd(counters + 1, 1u);
  } else {
    while (threadIdx.x == 0 && load_acquire(counters + 1) < gridDim.x - 1)
      __nanosleep(20);
    __syncthreads();
    if (threadIdx.x == 0)
      counters[1] = 0;
    ROLLED for (i64 word = threadIdx.x; word < gridDim.x / TILES * ROW_WORDS; word += blockDim.x) all[word] =
        0;
  }
  P before = slots[LEVELS - 1];
  UNROLL for (int level = LEVELS - 2; level >= 0; level--) before.merge(slots[level]);
  return before;
}

// Affine: what some rounds do to N states. A product of coefficients may overflow where no state does, so it
// is in f64, and leaves a zero as it is. A state that a `where` has discarded may be NaN, so its factor is
// not zero but a mark, which is a NaN that no arithmetic makes. Without MARKS, no state is ever discarded.
template <int N, bool MARKS> struct alignas(16) Affine {
  static constexpr u32 MARK = 0x7ffc0de5;
  double factors[N][N], offsets[N];

  __device__ Affine() {
    UNROLL for (int to = 0; to < N; to++) {
      fix(to, 0);
      factors[to][to] = 1;
    }
  }
  __device__ static bool counts(double factor) { return !MARKS || u32(same_bits<u64>(factor) >> 32) != MARK; }
  __device__ void set(int to, int from, bool does_count, double factor) {
    factors[to][from] = does_count ? factor : MARKS ? same_bits<double>(u64(MARK) << 32) : 0;
  }
  __device__ void fix(int to, double value) {
    UNROLL for (int from = 0; from < N; from++) set(to, from, false, 0);
    offsets[to] = value;
  }

  __device__ void merge(const Affine &later) {
    const Affine earlier = *this;
    UNROLL for (int to = 0; to < N; to++) {
      const double(&row)[N] = later.factors[to];
      offsets[to] = later.offsets[to];
      UNROLL for (int via = 0; via < N; via++) {
        if (counts(row[via]) & (earlier.offsets[via] != 0))
          offsets[to] = fma(row[via], earlier.offsets[via], offsets[to]);
      }
      UNROLL for (int from = 0; from < N; from++) {
        bool some_count = false;
        double sum = 0;
        UNROLL for (int via = 0; via < N; via++) {
          const double factor = earlier.factors[via][from];
          const bool both_count = counts(row[via]) & counts(factor);
          sum = both_count & (factor != 0) ? fma(row[via], factor, sum) : sum;
          some_count |= both_count;
        }
        set(to, from, some_count, sum);
      }
    }
  }
};

// Spans: the maps of a tile's vectors, in shared memory. A thread loads every LANES-th vector, but merges
// STEPS neighbours, so that only one map of each thread is scanned by shuffles.
template <class Map, int LANES, int STEPS> struct Spans {
  Map *maps;

  __device__ Map &own(int k) const { return maps[threadIdx.x * (STEPS | 1) + k]; }
  // That of the vector which the thread has loaded.
  __device__ Map &operator[](int step) const {
    const u32 vector = step * LANES + threadIdx.x % LANES;
    return maps[(threadIdx.x / LANES * LANES + vector / STEPS) * (STEPS | 1) + vector % STEPS];
  }
  __device__ Map merge_own() const {
    __syncwarp();
    Map total = own(0);
    UNROLL for (int k = 1; k < STEPS; k++) total.merge(own(k));
    return total;
  }
  // Replaces the offsets of each map by the states that its vector is given.
  __device__ void start_from(Map before) const {
    UNROLL for (int k = 0; k < STEPS; k++) {
      const Map span = own(k);
      memcpy(own(k).offsets, before.offsets, sizeof before.offsets);
      before.merge(span);
    }
    __syncwarp();
  }
};

// Writes: those of N neighbouring elements. A warp exchanges them, so that each store has 32 neighbours.
template <class T, class Offset, int N> struct Writes {
  template <class Item> struct alignas(N * sizeof(Item) < 16 ? N * sizeof(Item) : 16) Run { Item at[N]; };
  Run<Offset> offsets; // negative for none
  Run<T> values{};

  __device__ Writes() { UNROLL for (Offset &offset : offsets.at) offset = -1; }

  template <class Value> __device__ void set(int lane, bool wanted, i64 offset, Value value) {
    offsets.at[lane] = wanted ? Offset(offset) : -1;
    values.at[lane] = T(value);
  }

  // It needs 16 bytes for each element of the block.
  __device__ void make_in_order(T *data, char *memory) const {
    const int lane = threadIdx.x % 32;
    Offset *const places = reinterpret_cast<Offset *>(memory + threadIdx.x / 32 * 32 * N * 16);
    T *const items = reinterpret_cast<T *>(places + 32 * N);
    reinterpret_cast<Run<Offset> *>(places)[lane] = offsets;
    reinterpret_cast<Run<T> *>(items)[lane] = values;
    __syncwarp();
    UNROLL for (int k = 0; k < N; k++) {
      const Offset place = places[k * 32 + lane];
      const T item = items[k * 32 + lane];
      if (place >= 0)
        data[place] = item;
    }
    __syncwarp();
  }
};
