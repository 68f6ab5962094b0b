// Merging partial results. P is a struct that starts as the identity and has `merge`. Every order here is
// fixed, so a kernel gives the same bits each time, and all threads that share a row get the same ones.

// Ranked: the best value so far, and its position. NaN beats all, and the first of equals wins.
template <class T, class Position> struct Ranked {
  T value;
  Position at = Position(~0ULL >> (65 - 8 * sizeof(Position)));
  __device__ void keep(bool beats, T rival, Position place) {
    const bool ties = rival == value || (rival != rival && value != value);
    if (ties ? place < at : beats || rival != rival) {
      value = rival;
      at = place;
    }
  }
  __device__ void keep_highest(T rival, Position place) { keep(rival > value, rival, place); }
  __device__ void keep_lowest(T rival, Position place) { keep(rival < value, rival, place); }
};

// keep_later_highest, keep_later_lowest: for a rival that comes after all before it, and so loses a tie. If
// none beats the identity the first position wins, so that is where `best` must start.
template <class Best>
__device__ inline void keep_later_highest(Best &best, decltype(Best::value) rival, decltype(Best::at) place) {
  best.at = (rival <= best.value) | (best.value != best.value) ? best.at : place;
  best.value = maximum(best.value, rival);
}
template <class Best>
__device__ inline void keep_later_lowest(Best &best, decltype(Best::value) rival, decltype(Best::at) place) {
  best.at = (rival >= best.value) | (best.value != best.value) ? best.at : place;
  best.value = minimum(best.value, rival);
}

// finite_or_zero, merge_rescaled: for sums of exp(x - finite_or_zero(max)), each beside its own max.
template <class T> __device__ inline T finite_or_zero(T row_max) { return is_inf(row_max) ? T(0) : row_max; }
__device__ inline float rescaled(float sum, float by) { return sum * fast_exp(by); }
__device__ inline double rescaled(double sum, double by) { return sum * exp(by); }
template <class T> __device__ inline T merge_rescaled(T a, T a_max, T b, T b_max) {
  const T center = finite_or_zero(maximum(a_max, b_max));
  return rescaled(a, a_max - center) + rescaled(b, b_max - center);
}

// mean_of, merge_deviations: for sums of squared deviations, each from its own mean.
__device__ inline float mean_of(float sum, float count) { return sum * fast_reciprocal(count); }
__device__ inline double mean_of(double sum, double count) { return sum / count; }
template <class T, class Count>
__device__ inline T merge_deviations(T a, T a_sum, Count a_count, T b, T b_sum, Count b_count) {
  const T m = a_count, n = b_count, gap = mean_of(a_sum, m) - mean_of(b_sum, n);
  return a + b + (m * n > 0 ? gap * gap * mean_of(m * n, m + n) : T(0));
}

// Lanes: a partial result for each of N neighbouring rows.
template <class P, int N> struct Lanes {
  P parts[N];
  __device__ P &operator[](int lane) { return parts[lane]; }
  __device__ void merge(const Lanes &other) {
    UNROLL for (int lane = 0; lane < N; lane++) parts[lane].merge(other.parts[lane]);
  }
};

// pick_lane: without indexing, which would move the registers to memory.
template <class P, int N> __device__ inline P pick_lane(const Lanes<P, N> &lanes, int at) {
  P picked = lanes.parts[0];
  UNROLL for (int lane = 1; lane < N; lane++) {
    if (lane == at)
      picked = lanes.parts[lane];
  }
  return picked;
}

// Words: a struct as the words that move between threads.
template <class P> struct Words { u32 at[sizeof(P) / 4]; };

// shuffled: moves a struct between lanes, a word at a time.
template <class P, class Shuffle> __device__ inline P shuffled(const P &value, Shuffle shuffle) {
  Words<P> words = same_bits<Words<P>>(value);
  UNROLL for (u32 &word : words.at) word = shuffle(word);
  return same_bits<P>(words);
}

// merge_lanes: over each group of LANES in a warp.
template <int LANES, class P> __device__ inline void merge_lanes(P &total) {
  UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) {
    total.merge(shuffled(total, [=](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
  }
}

// merge_and_deal: N totals over each group of LANES, with about one shuffle for each, since a lane gives away
// half of its totals as it merges the others. Lane k is left with totals k, k + LANES and so on, in places 0,
// LANES and so on. If there are fewer than LANES, it has total k % N.
template <int LANES, class P, int N> __device__ inline void merge_and_deal(P (&totals)[N]) {
  UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
    const bool is_upper = distance < N && threadIdx.x & distance;
    UNROLL for (int k = 0; k < N; k += 2 * distance) {
      const P lower = totals[k], upper = totals[(k + distance) % N];
      totals[k] = is_upper ? upper : lower;
      totals[k].merge(shuffled(P(is_upper ? lower : upper),
                               [=](u32 word) { return __shfl_xor_sync(~0u, word, distance); }));
    }
  }
}

// merge_warps: over each group of WARPS in a block. It needs a slot for each warp of the block.
template <int WARPS, class P> __device__ inline void merge_warps(P &total, P *slots) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  merge_lanes<32>(total);
  if (lane == 0)
    slots[warp] = total;
  __syncthreads();
  total = slots[warp / WARPS * WARPS + lane % WARPS];
  merge_lanes<WARPS>(total);
}

// store_column_sums: a block's sums down the columns, of the ROWS that it has at once.
template <int PER_ROW, int ROWS, int COLUMNS, class T, int STEPS, int LANES>
__device__ inline void store_column_sums(T *splits, const T (&sums)[STEPS][LANES], char *memory) {
  T *const split = splits + i64(blockIdx.x) * COLUMNS, *const slots = reinterpret_cast<T *>(memory);
  UNROLL for (int step = 0; step < STEPS; step++) {
    const int column = (step * PER_ROW + threadIdx.x % PER_ROW) * LANES;
    if (column < COLUMNS)
      store(ROWS > 1 ? slots + threadIdx.x / PER_ROW * COLUMNS : split, column, sums[step]);
  }
  if constexpr (ROWS > 1) {
    __syncthreads();
    ROLLED for (int column = threadIdx.x; column < COLUMNS; column += PER_ROW * ROWS) {
      T sum = slots[column];
      UNROLL for (int row = 1; row < ROWS; row++) sum += slots[row * COLUMNS + column];
      split[column] = sum;
    }
    __syncthreads();
  }
}

// merge_cluster: each warp sends its result to all blocks, so no block is read by another, and each may end
// when it likes.
template <int WARPS, int BLOCKS, class P>
__device__ inline void merge_cluster(P &total, P *slots, Mailbox *box) {
  constexpr int SLOTS = WARPS * BLOCKS;
  const int lane = threadIdx.x % 32;
  if (threadIdx.x == 0)
    expect_mail(box, SLOTS * sizeof(P));
  merge_lanes<32>(total);
  if (lane < BLOCKS) {
    u32 *place = reinterpret_cast<u32 *>(slots + blockIdx.x % BLOCKS * WARPS + threadIdx.x / 32);
    UNROLL for (u32 word : same_bits<Words<P>>(total).at) send_word(place++, word, box, lane);
  }
  await_mail(box);
  total = slots[lane % SLOTS];
  UNROLL for (int first = 32; first < SLOTS; first += 32) total.merge(slots[first + lane]);
  merge_lanes<(SLOTS < 32 ? SLOTS : 32)>(total);
}

// merge_down: over the PER_ROW threads that are a multiple of ACROSS apart. It needs a slot for each thread.
template <int PER_ROW, int ACROSS, class P> __device__ inline void merge_down(P &total, P *slots) {
  if constexpr (PER_ROW > 1) {
    const int thread = threadIdx.x;
    ROLLED for (int half = PER_ROW / 2 * ACROSS; half >= ACROSS; half /= 2) {
      if (thread >= half && thread < 2 * half)
        slots[thread] = total;
      __syncthreads();
      if (thread < half)
        total.merge(slots[thread + half]);
    }
    if (thread < ACROSS)
      slots[thread] = total;
    __syncthreads();
    total = slots[thread % ACROSS];
  }
}

// merge_exchanged: with all threads' lanes laid end to end, each thread merges those that are a multiple of
// THREADS from its own number. It needs a word for each lane, and is done with them when it returns.
template <int THREADS, class P, int N>
__device__ inline P merge_exchanged(const Lanes<P, N> &lanes, u32 *words) {
  Words<P> taken[N];
  UNROLL for (int word = 0; word < int(sizeof(P) / 4); word++) {
    Vector<u32, N> given;
    UNROLL for (int lane = 0; lane < N; lane++) given.words[lane] =
        same_bits<Words<P>>(lanes.parts[lane]).at[word];
    reinterpret_cast<Vector<u32, N> *>(words)[threadIdx.x] = given;
    __syncthreads();
    UNROLL for (int k = 0; k < N; k++) taken[k].at[word] = words[k * THREADS + threadIdx.x];
    __syncthreads();
  }
  P total;
  UNROLL for (const Words<P> &part : taken) total.merge(same_bits<P>(part));
  return total;
}

// is_last_of: whether all other blocks that count here are done, with their writes visible. The counter wraps
// to 0.
__device__ inline bool is_last_of(u32 blocks, u32 *counter) {
  __syncthreads();
  return __syncthreads_or(threadIdx.x == 0 && count_in(counter, blocks - 1) == blocks - 1);
}

// merge_parts: over the blocks that share a group of rows. True in the last of them to finish, which
// has the result. A thread loads so many parts TOGETHER.
template <int PER_ROW, int ACROSS, int TOGETHER, class P>
__device__ inline bool merge_parts(P &total, int group, int part, int count, void *workspace, u32 *counters,
                                   P *slots) {
  P *const parts = static_cast<P *>(workspace) + i64(group) * count * ACROSS;
  if (threadIdx.x < ACROSS)
    parts[part * ACROSS + threadIdx.x] = total;
  if (!is_last_of(count, counters + group))
    return false;
  total = P();
  ROLLED for (int first = threadIdx.x; first < count * ACROSS; first += TOGETHER * PER_ROW * ACROSS) {
    P loaded[TOGETHER];
    UNROLL for (int k = 0, at = first; k < TOGETHER; k++, at += PER_ROW * ACROSS) {
      if (at < count * ACROSS)
        loaded[k] = parts[at];
    }
    UNROLL for (const P &each : loaded) total.merge(each);
  }
  merge_down<PER_ROW, ACROSS>(total, slots);
  return true;
}
