// Scanning partial results, which are as in reduce.cuh.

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
        through.merge(left);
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
    UNROLL for (P &sum : sums) sum.merge(earlier);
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
  const int awaited = thread < tile % THREADS              ? group * THREADS + thread
                      : thread == THREADS - 1 && group > 0 ? TILES + group - 1
                                                           : -1;
  P before;
  if (awaited >= 0) {
    Words<P> words;
    UNROLL for (int k = 0; k < WORDS; k++) {
      u64 note;
      while ((note = notes[awaited * WORDS + k]) == 0)
        __nanosleep(20);
      words.at[k] = u32(note);
    }
    before = same_bits<P>(words);
  }
  merge_warps<THREADS / 32>(before, slots);
  if (thread == 0 && tile % THREADS == THREADS - 1) {
    P through = before;
    through.merge(own);
    post(TILES + group, through);
  }
  if (is_last_of(gridDim.x, counters + 1))
    for (i64 word = thread; word < i64(gridDim.x / TILES) * ROOM; word += THREADS)
      all[word] = 0;
  return before;
}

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
