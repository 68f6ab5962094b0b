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
// come, so the result is repeatable. After two counters, there is a flag for each note, which the last block
// clears.
template <int THREADS, int TILES, class P>
__device__ inline P look_back(const P &own, int ticket, void *workspace, u32 *counters, P *slots) {
  constexpr int NOTES = TILES + TILES / THREADS;
  const int thread = threadIdx.x, tile = ticket % TILES, group = tile / THREADS;
  P *const notes = static_cast<P *>(workspace) + i64(ticket / TILES) * NOTES;
  volatile u32 *const flags = counters + 2 + i64(ticket / TILES) * NOTES;
  const auto post = [&](int note, const P &total) {
    notes[note] = total;
    __threadfence();
    flags[note] = 1;
  };
  if (thread == 0)
    post(tile, own);
  const int awaited = thread < tile % THREADS              ? group * THREADS + thread
                      : thread == THREADS - 1 && group > 0 ? TILES + group - 1
                                                           : -1;
  P before;
  if (awaited >= 0) {
    while (flags[awaited] == 0)
      __nanosleep(20);
    __threadfence();
    before = notes[awaited];
  }
  merge_warps<THREADS / 32>(before, slots);
  if (thread == 0 && tile % THREADS == THREADS - 1) {
    P through = before;
    through.merge(own);
    post(TILES + group, through);
  }
  if (is_last_of(gridDim.x, counters + 1))
    for (i64 note = thread; note < i64(gridDim.x / TILES) * NOTES; note += THREADS)
      counters[2 + note] = 0;
  return before;
}
