// Sorting and selecting unsigned words. A word of all ones pads a row.

// order_pair: the lesser comes first. A word of 64 bits is compared only once.
template <class W> __device__ inline void order_pair(W &first, W &second) {
  const W lesser = minimum(first, second);
  second = sizeof(W) > 4 ? first ^ second ^ lesser : maximum(first, second);
  first = lesser;
}

// sort_registers: Batcher's odd-even merge sort, of any length. The CUDA compiler prunes what no result
// needs.
template <int RUN = 1, int GAP = 1, class W, int N> __device__ inline void sort_registers(W (&words)[N]) {
  if constexpr (RUN < N) {
    UNROLL for (int k = GAP % RUN; k + GAP < N; k++) {
      if ((k - GAP % RUN) / GAP % 2 == 0 && k / (2 * RUN) == (k + GAP) / (2 * RUN))
        order_pair(words[k], words[k + GAP]);
    }
    sort_registers<(GAP > 1 ? RUN : 2 * RUN), (GAP > 1 ? GAP / 2 : 2 * RUN)>(words);
  }
}

// compare_across: keeps the lesser or the greater of each of the first HELD words and its like in the thread
// `thread ^ mask`, whose order may be taken MIRRORED.
template <int THREADS, int PER_ROW, int HELD, bool MIRRORED, class W, int N>
__device__ inline void compare_across(W (&words)[N], int mask, bool keeps_lesser, W *slots) {
  W theirs[HELD];
  if (PER_ROW <= 32 || mask < 32) {
    UNROLL for (int k = 0; k < HELD; k++) theirs[k] =
        shuffled(words[k], [=](u32 half) { return __shfl_xor_sync(~0u, half, mask); });
  } else {
    __syncthreads();
    UNROLL for (int k = 0; k < HELD; k++) slots[k * THREADS + threadIdx.x] = words[k];
    __syncthreads();
    UNROLL for (int k = 0; k < HELD; k++) theirs[k] = slots[k * THREADS + (threadIdx.x ^ mask)];
  }
  UNROLL for (int k = 0; k < HELD; k++) {
    const W rival = theirs[MIRRORED ? HELD - 1 - k : k];
    words[k] = (rival < words[k]) == keeps_lesser ? rival : words[k];
  }
}

// sort_network: a bitonic sort of the words that PER_ROW threads have, which leaves them in order by thread.
// Only the KEPT least are sure to be there: once runs have that length, a merge drops its greater half.
template <int THREADS, int PER_ROW, int KEPT, class W, int N>
__device__ inline void sort_network(W (&words)[N], W *slots) {
  sort_registers(words);
  if constexpr (PER_ROW > 1) {
    constexpr int HELD = KEPT < N ? KEPT : N, RUN = KEPT / HELD;
    const int member = threadIdx.x % PER_ROW;
    ROLLED for (int half = 1; half < PER_ROW; half *= 2) {
      const int run = half < RUN ? half : RUN;
      compare_across<THREADS, PER_ROW, HELD, true>(words, half + run - 1, half >= RUN || !(member & half),
                                                   slots);
      if (RUN <= 32 && (member & (2 * half - 1)) >= 32) // this warp's words are dropped
        continue;
      ROLLED for (int gap = run / 2; gap > 0; gap /= 2)
          compare_across<THREADS, (RUN < PER_ROW ? RUN : PER_ROW), HELD, false>(words, gap, !(member & gap),
                                                                                slots);
      UNROLL for (int gap = HELD / 2; gap > 0; gap /= 2) {
        UNROLL for (int k = 0; k < HELD; k++) {
          if (!(k & gap))
            order_pair(words[k], words[k | gap]);
        }
      }
    }
  }
}

// word_of_rank: after sort_network in part of a warp, for all of its threads.
template <int PER_ROW, class W, int N> __device__ inline W word_of_rank(const W (&words)[N], u32 rank) {
  W word = words[0];
  UNROLL for (int k = 1; k < N; k++) word = rank % N == k ? words[k] : word;
  if constexpr (PER_ROW > 1)
    word = shuffled(word, [=](u32 half) { return __shfl_sync(~0u, half, rank / N, PER_ROW); });
  return word;
}

// DIGIT_BITS, DIGITS: of one round by radix.
constexpr int DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS;

// sum_before_lane: of the values of a warp's earlier lanes.
__device__ inline u32 sum_before_lane(u32 value) {
  u32 through = value;
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const u32 left = __shfl_up_sync(~0u, through, distance);
    through += threadIdx.x % 32 >= distance ? left : 0;
  }
  return through - value;
}

// Task, take_task, end_task, leave_tasks: work in phases, each of which needs all of the one before it. Tasks
// are taken by ticket, so a block waits only for blocks that are running. There must be no more blocks than a
// phase has tasks, and each ends by taking one of the phase after the last. They use the first counters, and
// the last block to leave clears all TASK_COUNTERS, of which those from SPARE_COUNTERS on are the caller's.
constexpr int SPARE_COUNTERS = 4, TASK_COUNTERS = 8;
struct Task {
  int phase, number;
};
__device__ inline Task take_task(u32 per_phase, u32 *counters, u32 *slot) {
  if (threadIdx.x == 0) {
    const u32 ticket = *slot = atomicAdd(counters, 1u), earlier = ticket - ticket % per_phase;
    while (earlier > 0 && load_acquire(counters + 1) < earlier)
      __nanosleep(40);
  }
  __syncthreads();
  return {int(*slot / per_phase), int(*slot % per_phase)};
}
__device__ inline void end_task(u32 *counters) {
  __syncthreads();
  if (threadIdx.x == 0)
    count_in(counters + 1, ~0u);
}
__device__ inline void leave_tasks(u32 *counters) {
  if (is_last_of(gridDim.x, counters + 2) && threadIdx.x < TASK_COUNTERS)
    counters[threadIdx.x] = 0;
}

// Segment, segment_of: the tiles of a row that one of SPLIT blocks takes.
struct Segment {
  int begin, end;
};
template <int TILE, int SPLIT> __device__ inline Segment segment_of(int length, int part) {
  const i64 tiles = (length + TILE - 1) / TILE;
  return {int(tiles * part / SPLIT), int(tiles * (part + 1) / SPLIT)};
}

// Selection: radix selection, in shared memory. Each round finds one more digit of each wanted word, from the
// top, by counting the words that have the digits so far. Ranks whose digits are still equal share their
// bins.
template <class W, int RANKS> struct Selection {
  struct Progress {
    W found[RANKS];
    u32 ranks[RANKS]; // among the words that have those digits
  };
  Progress progress;
  u32 bins[RANKS * DIGITS], ticket;

  template <int THREADS> __device__ void clear() {
    ROLLED for (int at = threadIdx.x; at < RANKS * DIGITS; at += THREADS) bins[at] = 0;
  }
  template <int N> __device__ void count(const W (&words)[N], const Progress &known, int shift) {
    const W above = ~W(0) << shift << DIGIT_BITS;
    UNROLL for (const W word : words) {
      int first = -1;
      UNROLL for (int k = RANKS - 1; k >= 0; k--) first =
          (word & above) == known.found[k] ? k * DIGITS : first;
      if (first >= 0)
        atomicAdd(bins + first + (u32(word >> shift) & (DIGITS - 1)), 1u);
    }
  }
  // For one warp.
  __device__ void narrow(int shift) {
    constexpr int EACH = DIGITS / 32;
    ROLLED for (int k = RANKS - 1; k >= 0; k--) {
      int sharer = 0, digit = threadIdx.x * EACH;
      while (progress.found[sharer] != progress.found[k])
        sharer++;
      const u32 *const own = bins + sharer * DIGITS;
      u32 sum = 0;
      UNROLL for (int at = 0; at < EACH; at++) sum += own[digit + at];
      u32 rank = progress.ranks[k] - sum_before_lane(sum);
      __syncwarp();
      if (rank < sum) {
        for (; rank >= own[digit]; digit++)
          rank -= own[digit];
        progress.found[k] |= W(digit) << shift;
        progress.ranks[k] = rank;
      }
      __syncwarp();
    }
    clear<32>();
  }
};

// select_in_block: one block finds some ranks of a row. With a `cache` for the row, only the first round
// fetches it.
template <class Config, class Fetch, class Start, class Finish>
__device__ inline void select_in_block(int length, Fetch fetch, Start start, Finish finish) {
  using W = typename Config::Word;
  constexpr int THREADS = Config::THREADS, ITEMS = Config::ITEMS, TOP = (Config::ROUNDS - 1) * DIGIT_BITS;
  auto &selection = *shared_array<Selection<W, Config::RANKS>>(0);
  W *const cache = shared_array<W>(Config::CACHE_OFFSET) + threadIdx.x;
  constexpr bool CACHES = Config::CACHE_OFFSET > 0;
  const int row = blockIdx.x;
  if (threadIdx.x == 0) {
    selection.progress = {};
    start(row, selection.progress.ranks);
  }
  selection.template clear<THREADS>();
  ROLLED for (int shift = TOP; shift >= 0; shift -= DIGIT_BITS) {
    __syncthreads();
    const auto known = selection.progress;
    ROLLED for (int tile = 0; tile * THREADS * ITEMS < length; tile++) {
      W words[ITEMS];
      if (CACHES && shift < TOP) {
        UNROLL for (int k = 0; k < ITEMS; k++) words[k] = cache[(tile * ITEMS + k) * THREADS];
      } else {
        fetch(row, tile, words);
        UNROLL for (int k = 0; k < (CACHES ? ITEMS : 0); k++) cache[(tile * ITEMS + k) * THREADS] = words[k];
      }
      selection.count(words, known, shift);
    }
    __syncthreads();
    if (threadIdx.x < 32)
      selection.narrow(shift);
  }
  if (threadIdx.x == 0)
    finish(row, selection.progress.found);
}

// select_in_grid: the same by SPLIT blocks for each row, with a phase for each round. They add their bins to
// the row's counters, and the last to do so narrows the row's selection.
template <class Config, class Fetch, class Start, class Finish>
__device__ inline void select_in_grid(int rows, int length, Fetch fetch, Start start, Finish finish,
                                      void *workspace, u32 *counters) {
  using W = typename Config::Word;
  constexpr int THREADS = Config::THREADS, TILE = THREADS * Config::ITEMS, SPLIT = Config::SPLIT,
                BINS = Config::RANKS * DIGITS;
  auto &selection = *shared_array<Selection<W, Config::RANKS>>(0);
  selection.template clear<THREADS>();
  for (Task task; (task = take_task(rows * SPLIT, counters, &selection.ticket)).phase < Config::ROUNDS;
       end_task(counters)) {
    const int row = task.number / SPLIT, shift = (Config::ROUNDS - 1 - task.phase) * DIGIT_BITS;
    auto &saved = static_cast<decltype(selection.progress) *>(workspace)[row];
    if (threadIdx.x == 0) {
      selection.progress = {};
      task.phase > 0 ? void(selection.progress = saved) : start(row, selection.progress.ranks);
    }
    __syncthreads();
    const auto known = selection.progress;
    const Segment segment = segment_of<TILE, SPLIT>(length, task.number % SPLIT);
    ROLLED for (int tile = segment.begin; tile < segment.end; tile++) {
      W words[Config::ITEMS];
      fetch(row, tile, words);
      selection.count(words, known, shift);
    }
    __syncthreads();
    u32 *const totals = counters + TASK_COUNTERS + row * (BINS + 1);
    ROLLED for (int at = threadIdx.x; at < BINS; at += THREADS) {
      if (selection.bins[at])
        atomicAdd(totals + at, selection.bins[at]);
      selection.bins[at] = 0;
    }
    if (!is_last_of(SPLIT, totals + BINS))
      continue;
    ROLLED for (int at = threadIdx.x; at < BINS; at += THREADS) selection.bins[at] =
        atomicExch(totals + at, 0u);
    __syncthreads();
    if (threadIdx.x < 32)
      selection.narrow(shift);
    if (threadIdx.x == 0)
      shift > 0 ? void(saved = selection.progress) : finish(row, selection.progress.found);
  }
  leave_tasks(counters);
}

// peers_by_digit: as bits, the lanes that have this one's digit. It takes as long whatever the digits are.
__device__ inline u32 peers_by_digit(u32 digit) {
  u32 peers = ~0u;
  UNROLL for (int bit = 1; bit < DIGITS; bit *= 2) peers &= lanes_alike(digit, bit);
  return peers;
}

// SeenBits: those that some word has set, and that some has clear.
struct SeenBits {
  u64 set = 0, clear = 0;
  __device__ void merge(const SeenBits &other) {
    set |= other.set;
    clear |= other.clear;
  }
  // Those of a warp, to these in global memory. Most warps bring nothing new, and need no atomic.
  __device__ void add(SeenBits own) {
    merge_lanes<32>(own);
    if (threadIdx.x % 32 == 0 && ((own.set & ~__ldcg(&set)) | (own.clear & ~__ldcg(&clear)))) {
      atomicOr(&set, own.set);
      atomicOr(&clear, own.clear);
    }
  }
};

// RadixSort: by the least significant digit first. A pass has two phases: each segment of a row counts its
// digits, and then moves its words to their places, tile by tile. The first count also sees which bits differ
// between words at all, and digits are taken only where some do.
template <class Config> struct RadixSort {
  using W = typename Config::Word;
  static constexpr int THREADS = Config::THREADS, ITEMS = Config::ITEMS, SPLIT = Config::SPLIT,
                       WARPS = THREADS / 32, TILE = THREADS * ITEMS;
  struct Shared {
    W ordered[TILE];
    u32 bins[DIGITS]; // the counts of a segment; or what takes a word from `ordered` to its place in the row
    u32 warp_sums[DIGITS / 32], ticket;
    u16 places[WARPS][DIGITS];
  };
  static_assert(sizeof(Shared) <= Config::SHARED_BYTES && THREADS >= DIGITS, "the block is too small");

  Shared &shared;
  int length, row, pass, shift;
  bool is_last_pass;
  Segment segment;

  // False if there is none left for this pass.
  __device__ bool find_digit(u64 varying) {
    u64 above = (varying & ~0ULL >> (64 - Config::BITS)) >> Config::LOW_BIT >> DIGIT_BITS;
    shift = Config::LOW_BIT;
    ROLLED for (int earlier = 0; earlier < pass; earlier++) {
      if (!above)
        return false;
      const int skipped = __ffsll(above) - 1;
      shift += DIGIT_BITS + skipped;
      above = above >> skipped >> DIGIT_BITS;
    }
    is_last_pass = !above;
    return true;
  }
  __device__ u32 digit_of(W word) const {
    constexpr W TWIN = W(Config::TWIN);
    return u32((TWIN && word == TWIN ? word - 1 : word) >> shift) & (DIGITS - 1);
  }
  // A warp's words are contiguous, and in order by item and then by lane.
  __device__ int first_of(int tile) const {
    return tile * TILE + threadIdx.x / 32 * ITEMS * 32 + threadIdx.x % 32;
  }

  template <class Fetch> __device__ void load(Fetch fetch, const W *from, int tile, W (&words)[ITEMS]) const {
    if (pass == 0) {
      fetch(row, tile, words);
      return;
    }
    from += first_of(tile);
    UNROLL for (int k = 0; k < ITEMS; k++) words[k] =
        k * 32 < length - first_of(tile) ? __ldcg(from + k * 32) : ~W(0);
  }

  // Of the values of the first DIGITS threads.
  __device__ u32 sum_before_digit(u32 value) {
    const int warp = threadIdx.x / 32;
    u32 before = warp < DIGITS / 32 ? sum_before_lane(value) : 0;
    if (warp < DIGITS / 32 && threadIdx.x % 32 == 31)
      shared.warp_sums[warp] = before + value;
    __syncthreads();
    UNROLL for (int other = 0; other < DIGITS / 32 - 1; other++) before +=
        other < warp ? shared.warp_sums[other] : 0;
    return before;
  }

  // The padding is counted too, but it is last in any order.
  template <class Fetch> __device__ void count(Fetch fetch, const W *from, u32 *counts, SeenBits *all_seen) {
    if (threadIdx.x < DIGITS)
      shared.bins[threadIdx.x] = 0;
    __syncthreads();
    W set = 0, clear = 0;
    ROLLED for (int tile = segment.begin; tile < segment.end; tile++) {
      W words[ITEMS];
      load(fetch, from, tile, words);
      UNROLL for (int k = 0; k < ITEMS; k++) {
        atomicAdd(shared.bins + digit_of(words[k]), 1u);
        set |= k * 32 < length - first_of(tile) ? words[k] : 0;
        clear |= ~words[k];
      }
    }
    if (pass == 0)
      all_seen->add({set, clear});
    __syncthreads();
    if (threadIdx.x < DIGITS)
      counts[threadIdx.x] = shared.bins[threadIdx.x];
  }

  // Where the segment's first word with the thread's digit goes.
  __device__ u32 first_place(const u32 *counts, int part) {
    u32 total = 0, earlier = 0;
    if (threadIdx.x < DIGITS) {
      _Pragma("unroll 16") for (int other = 0; other < SPLIT; other++) {
        const u32 count = __ldcg(counts + other * DIGITS + threadIdx.x);
        total += count;
        earlier += other < part ? count : 0;
      }
    }
    return sum_before_digit(total) + earlier;
  }

  // Puts a tile into `ordered`, stably by digit, and advances the thread's digit's `next` place in the row.
  __device__ void order_tile(const W (&words)[ITEMS], u32 &next) {
    const int lane = threadIdx.x % 32, digit = threadIdx.x;
    u16 *const places = shared.places[threadIdx.x / 32];
    UNROLL for (int at = 0; at < DIGITS; at += 32) places[at + lane] = 0;
    u32 ranks[ITEMS]; // among the warp's words with that digit
    UNROLL for (int k = 0; k < ITEMS; k++) {
      const u32 own = digit_of(words[k]), peers = peers_by_digit(own);
      __syncwarp();
      ranks[k] = places[own] + __popc(peers & ((1u << lane) - 1));
      __syncwarp();
      if (peers >> lane == 1)
        places[own] = ranks[k] + 1;
    }
    __syncthreads();
    u32 count = 0;
    if (digit < DIGITS) {
      UNROLL for (int warp = 0; warp < WARPS; warp++) count += shared.places[warp][digit];
    }
    u32 place = sum_before_digit(count);
    if (digit < DIGITS) {
      shared.bins[digit] = next - place;
      next += count;
      UNROLL for (int warp = 0; warp < WARPS; warp++) {
        const u32 own = shared.places[warp][digit];
        shared.places[warp][digit] = place;
        place += own;
      }
    }
    __syncthreads();
    UNROLL for (int k = 0; k < ITEMS; k++) shared.ordered[places[digit_of(words[k])] + ranks[k]] = words[k];
  }

  template <class Put> __device__ void write_tile(int count, Put put) const {
    _Pragma("unroll 4") for (int at = threadIdx.x; at < count; at += THREADS) {
      const W word = shared.ordered[at];
      put(shared.bins[digit_of(word)] + at, word);
    }
  }

  // Each round writes the tile before the one that it loads, so there is one more round than there are tiles.
  template <class Fetch, class Finish>
  __device__ void move(Fetch fetch, Finish finish, const W *from, W *to, u32 next) {
    ROLLED for (int tile = segment.begin;; tile++) {
      W words[ITEMS];
      if (tile < segment.end)
        load(fetch, from, tile, words);
      __syncthreads();
      const int count = tile > segment.begin ? minimum(TILE, length - (tile - 1) * TILE) : 0;
      if (is_last_pass)
        write_tile(count, [&](u32 place, W word) INLINED { finish(row, int(place), word); });
      else
        write_tile(count, [&](u32 place, W word) INLINED { to[place] = word; });
      if (tile >= segment.end)
        return;
      order_tile(words, next);
    }
  }
};

// radix_sort: the workspace has the counts of all segments, and then two copies of all rows, between which
// the passes go back and forth.
template <class Config, class Fetch, class Finish>
__device__ inline void radix_sort(int rows, int length, Fetch fetch, Finish finish, void *workspace,
                                  u32 *counters) {
  using W = typename Config::Word;
  constexpr int SPLIT = Config::SPLIT;
  RadixSort<Config> sort = {*shared_array<typename RadixSort<Config>::Shared>(0), length};
  u32 *const counts = static_cast<u32 *>(workspace);
  W *const copies = reinterpret_cast<W *>(counts + i64(rows) * SPLIT * DIGITS);
  SeenBits *const seen = reinterpret_cast<SeenBits *>(counters + SPARE_COUNTERS);
  for (;; end_task(counters)) {
    const Task task = take_task(rows * SPLIT, counters, &sort.shared.ticket);
    sort.row = task.number / SPLIT;
    sort.pass = task.phase / 2;
    sort.segment = segment_of<RadixSort<Config>::TILE, SPLIT>(length, task.number % SPLIT);
    if (!sort.find_digit(task.phase > 0 ? __ldcg(&seen->set) & __ldcg(&seen->clear) : 0))
      break;
    W *const from = copies + (i64(1 - sort.pass % 2) * rows + sort.row) * length,
             *const to = copies + (i64(sort.pass % 2) * rows + sort.row) * length;
    if (task.phase % 2 == 0)
      sort.count(fetch, from, counts + i64(task.number) * DIGITS, seen);
    else
      sort.move(fetch, finish, from, to,
                sort.first_place(counts + i64(sort.row) * SPLIT * DIGITS, task.number % SPLIT));
  }
  leave_tasks(counters);
}
