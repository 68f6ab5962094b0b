// Scanning partial results, which are as in reduce.cuh. Here `merge` is always given what comes later, so it
// need not commute.

// joined: one after the other.
template <class P> __device__ inline P joined(P earlier, const P &later) {
  earlier.merge(later);
  return earlier;
}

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
    UNROLL for (int other = 0; other < WARPS; other++) {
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

// join_block: the totals of all threads, in their order. It needs a slot for each warp.
template <int WARPS, class P> __device__ inline P join_block(P total, P *slots) {
  const auto join_into_first = [&](int lanes) {
    UNROLL for (int distance = 1; distance < lanes; distance *= 2) {
      total.merge(shuffled(total, [=](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
    }
  };
  join_into_first(32);
  if (threadIdx.x % 32 == 0)
    slots[threadIdx.x / 32] = total;
  __syncthreads();
  total = slots[threadIdx.x % WARPS];
  join_into_first(WARPS);
  return shuffled(total, [](u32 word) { return __shfl_sync(~0u, word, 0); });
}

// look_back: all that precedes a tile in its row. Each tile posts its own total, and the last of each group
// of THREADS tiles also the total so far. A tile always merges the same notes, however far the others have
// come, so the result is repeatable. The notes follow two counters, and the last block clears them. Each word
// of one has a flag in the same 64 bits, so no fence is needed.
template <int THREADS, int TILES, class P>
__device__ inline P look_back(const P &own, int ticket, u32 *counters, P *slots) {
  constexpr int WORDS = sizeof(P) / 4, ROOM = (TILES + TILES / THREADS) * WORDS;
  const int thread = threadIdx.x, tile = ticket % TILES, group = tile / THREADS;
  volatile u64 *const all = reinterpret_cast<u64 *>(counters + 2), *const notes =
                                                                       all + i64(ticket / TILES) * ROOM;
  const auto post = [&](int note, const P &total) {
    UNROLL for (int k = 0; k < WORDS; k++) notes[note * WORDS + k] =
        u64(1) << 32 | same_bits<Words<P>>(total).at[k];
  };
  if (thread == 0)
    post(tile, own);
  P before;
  if (thread > 0 ? thread <= tile % THREADS : group > 0) {
    const int awaited = thread > 0 ? group * THREADS + thread - 1 : TILES + group - 1;
    Words<P> words;
    for (;; __nanosleep(20)) {
      u32 is_posted = 1;
      UNROLL for (int k = 0; k < WORDS; k++) {
        const u64 note = notes[awaited * WORDS + k];
        words.at[k] = u32(note);
        is_posted &= u32(note >> 32);
      }
      if (is_posted)
        break;
    }
    before = same_bits<P>(words);
  }
  before = join_block<THREADS / 32>(before, slots);
  if (thread == 0 && tile % THREADS == THREADS - 1)
    post(TILES + group, joined(before, own));
  if (is_last_of(gridDim.x, counters + 1))
    for (i64 word = thread; word < i64(gridDim.x / TILES) * ROOM; word += THREADS)
      all[word] = 0;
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
