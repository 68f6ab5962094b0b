// Segments whose lengths are data. A bundle is some neighbouring rows of one length. The lanes of a team are
// ACROSS its rows and ALONG its terms, and partial results are as in reduce.cuh.

// merge_along: over the lanes of each team that have the same rows.
template <int ALONG, int ACROSS, class P> __device__ inline void merge_along(P &total) {
  UNROLL for (int distance = ALONG / 2 * ACROSS; distance >= ACROSS; distance /= 2) {
    total.merge(shuffled(total, [=](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
  }
}

// sum_across: over all the rows of a team, for one term.
template <int ACROSS, class T, int N> __device__ inline T sum_across(const T (&lanes)[N]) {
  T sum = lanes[0];
  UNROLL for (int lane = 1; lane < N; lane++) sum += lanes[lane];
  UNROLL for (int distance = ACROSS / 2; distance > 0; distance /= 2) {
    sum += shuffled(sum, [=](u32 word) { return __shfl_xor_sync(~0u, word, distance); });
  }
  return sum;
}

// longest_in_warp: so that all its teams can take the same number of steps.
__device__ inline int longest_in_warp(int length) {
  UNROLL for (int distance = 16; distance > 0; distance /= 2) {
    length = maximum(length, __shfl_xor_sync(~0u, length, distance));
  }
  return length;
}

// LongRows: the bundles that are too long for a team. They are laid end to end, in units of UNIT terms and in
// any order. Once all are known, each of WINDOWS warps takes the parts that start in its window of that line.
// How a bundle is cut and merged depends only on its own length and on that of the line, so the bits repeat.
template <int BUNDLE_BITS, int UNIT, int WINDOWS> struct LongRows {
  enum { TILES_DONE = 1, TALLY = 2, HELPERS_STARTED = 4, ARRIVALS = 5, FEWEST_UNITS = 4, FAN_IN = 32 };
  static constexpr u64 LOW = (u64(1) << BUNDLE_BITS) - 1;

  u32 *counters; // the tally has the units so far in its high bits, and the bundles in its low ones
  u64 *entries;  // likewise, where each starts and which it is

  __device__ u64 *tally() const { return reinterpret_cast<u64 *>(counters + TALLY); }

  __device__ void add(i64 bundle, i64 length) const {
    const u64 before = atomicAdd(tally(), u64((length - 1) / UNIT + 1) << BUNDLE_BITS | 1);
    entries[before & LOW] = (before & ~LOW) | bundle;
    __threadfence();
  }

  __device__ void end_tile() const {
    __syncthreads();
    if (threadIdx.x == 0)
      atomicAdd(counters + TILES_DONE, 1);
  }

  // A warp's place on the line, and the part that it has.
  i64 count = 0, units = 0, width = 0, window = 0, next = 0;
  i64 bundle = 0, first = 0, end = 0;
  int part = 0, parts = 0;

  __device__ i64 start_of(i64 entry) const { return entry < count ? entries[entry] >> BUNDLE_BITS : units; }

  // A helper has a later ticket than all tiles, so those are running. The last to start clears the counters.
  __device__ void start_helping(u32 tiles, int helper) {
    while (threadIdx.x == 0 && load_acquire(counters + TILES_DONE) != tiles)
      __nanosleep(100);
    __syncthreads();
    const u64 whole = *static_cast<volatile u64 *>(tally());
    if (is_last_of(gridDim.x - tiles, counters + HELPERS_STARTED) && threadIdx.x == 0)
      *tally() = counters[TILES_DONE] = 0;
    count = whole & LOW;
    units = whole >> BUNDLE_BITS;
    width = maximum<i64>((units + WINDOWS - 1) / WINDOWS, FEWEST_UNITS);
    window = helper * (blockDim.x / 32) + threadIdx.x / 32;
    for (i64 left = count; left > 1; left -= left / 2)
      next += start_of(next + left / 2) <= window * width ? left / 2 : 0;
  }

  __device__ bool take_part() {
    for (i64 start; next < count && (start = start_of(next)) < (window + 1) * width;) {
      bundle = entries[next] & LOW;
      const i64 own = start_of(++next) - start;
      part = start < window * width ? int((window * width - start - 1) / width) + 1 : 0;
      parts = own > width ? int((own - 1) / width) + 1 : 1;
      first = part * width * UNIT;
      end = first + width * UNIT;
      if (part < parts)
        return true;
    }
    return false;
  }

  // Merges a bundle's parts in a tree. True in the last of its warps to finish, which has the result. A
  // window has at most one first part that is not the only one, and one later part, so two slots are enough
  // for it.
  template <int ACROSS, class P> __device__ bool merge_with_others(P &total, P *slots) const {
    const int lane = threadIdx.x % 32, origin = int(window) - part;
    const auto slot = [=](int of) -> P & {
      return slots[(2 * (origin + of) + (of == 0)) * ACROSS + lane % ACROSS];
    };
    for (int stride = 1, own = part; stride < parts; stride *= FAN_IN) {
      const int leader = own - own % (stride * FAN_IN),
                members = minimum<int>((parts - leader - 1) / stride + 1, FAN_IN);
      if (members == 1)
        continue;
      if (lane < ACROSS)
        slot(own) = total;
      __threadfence();
      __syncwarp();
      const u32 earlier =
          lane == 0 ? count_in(counters + ARRIVALS + origin + leader + stride, members - 1) : 0;
      if (int(__shfl_sync(~0u, earlier, 0)) != members - 1)
        return false;
      __threadfence();
      total = P();
      for (int member = lane / ACROSS; member < members; member += 32 / ACROSS)
        total.merge(slot(leader + member * stride));
      merge_along<32 / ACROSS, ACROSS>(total);
      own = leader;
    }
    return true;
  }
};
