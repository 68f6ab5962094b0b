// The writes of an update in which every one counts. Atomics on one address take turns, so writes are joined
// as early as they can be: in a thread, in its warp, and in shared memory.

// AddWrites, MaxWrites, MinWrites: how two values are joined, and how one joins what is in memory.
struct AddWrites {
  template <class T> static __device__ T join(T a, T b) {
    if constexpr (T(0.5) == T(0))
      return wrapping_add(a, b);
    else
      return a + b;
  }
  template <bool SHARED, class T> static __device__ void write(T *place, T value) {
    atomic_add(place, value);
  }
};
template <bool HIGHEST> struct ExtremeWrites {
  template <class T> static __device__ T join(T a, T b) { return HIGHEST ? maximum(a, b) : minimum(a, b); }
  template <bool SHARED, class T> static __device__ void write(T *place, T value) {
    atomic_change<SHARED>(place, [=](T old) { return join(old, value); });
  }
};
using MaxWrites = ExtremeWrites<true>;
using MinWrites = ExtremeWrites<false>;

// are_identical: in all their bits.
template <class T> __device__ inline bool are_identical(T a, T b) {
  if constexpr (sizeof(T) == 4)
    return same_bits<u32>(a) == same_bits<u32>(b);
  else
    return same_bits<u64>(a) == same_bits<u64>(b);
}

// Bins: a block's own totals, in SLOTS of COPIES each, which lie in different banks. Either every element of
// the tensor has a slot, or a slot is tagged with the first element that asks for it, and the others go to
// the tensor. The more writes an element has, the likelier it is to be that first.
template <class Config> struct Bins {
  using Writes = typename Config::Writes;
  using Element = typename Config::Element;
  using Offset = typename Config::Offset; // unsigned
  using Total = typename Config::Total;
  static constexpr int SLOTS = Config::SLOTS, COPIES = Config::COPIES;
  static constexpr Offset NOWHERE = ~Offset(0);
  Element *tensor;
  Total *totals;
  Offset *tags;

  __device__ Bins(Element *tensor, Total *totals, Offset *tags) : tensor(tensor), totals(totals), tags(tags) {
    ROLLED for (int at = threadIdx.x; at < SLOTS * COPIES; at += Config::THREADS) totals[at] =
        Config::identity();
    ROLLED for (int slot = threadIdx.x; Config::TAGGED && slot < SLOTS; slot += Config::THREADS) tags[slot] =
        NOWHERE;
    __syncthreads();
  }
  __device__ void add(bool wanted, Offset at, Total value) {
    if (!wanted)
      return;
    u32 slot = at;
    if constexpr (bool(Config::TAGGED)) {
      slot = (slot ^ slot / SLOTS ^ slot / SLOTS / SLOTS) % SLOTS;
      const Offset owner = atomicCAS(tags + slot, NOWHERE, at);
      if (owner != at && owner != NOWHERE)
        return Writes::template write<false>(tensor + at, Element(value));
    }
    Writes::template write<true>(totals + slot * COPIES + threadIdx.x % COPIES, value);
  }
  // For all threads of the block.
  __device__ void finish() {
    __syncthreads();
    ROLLED for (u32 slot = threadIdx.x; slot < SLOTS; slot += Config::THREADS) {
      Total total = Config::identity();
      for (int copy = 0; copy < COPIES; copy++)
        total = Writes::join(total, totals[slot * COPIES + (slot + copy) % COPIES]);
      if (!are_identical(total, Config::identity()))
        Writes::template write<false>(tensor + (Config::TAGGED ? tags[slot] : slot), Element(total));
    }
  }
};

// MergingBins: each thread holds its last write back, and joins to it those that have the same target. When
// one has another, the warp joins what neighbouring threads hold. So all of a warp must call `add` together.
template <class Config> struct MergingBins : Bins<Config> {
  using Offset = typename Config::Offset;
  using Total = typename Config::Total;
  static constexpr Offset NOWHERE = Bins<Config>::NOWHERE;
  Offset held_at = NOWHERE;
  Total held = 0;

  __device__ MergingBins(typename Config::Element *tensor, Total *totals, Offset *tags)
      : Bins<Config>(tensor, totals, tags) {}
  __device__ void add(bool wanted, Offset at, Total value) {
    if (__any_sync(~0u, wanted && at != held_at && held_at != NOWHERE))
      release();
    if (wanted) {
      held = at == held_at ? Config::Writes::join(held, value) : value;
      held_at = at;
    }
  }
  __device__ void finish() {
    release();
    Bins<Config>::finish();
  }

private:
  // The first thread of each run of one target gets the run's total.
  __device__ void release() {
    const int lane = threadIdx.x % 32;
    const Offset before = shuffled(held_at, [](u32 word) { return __shfl_up_sync(~0u, word, 1); });
    const bool is_first = lane == 0 || before != held_at || held_at == NOWHERE;
    const u32 firsts = __ballot_sync(~0u, is_first), later = firsts >> lane >> 1;
    if (firsts != ~0u) {
      const int left = later ? __ffs(later) : 32 - lane; // of its run, from this thread on
      UNROLL for (int distance = 1; distance < 32; distance *= 2) {
        const Total other = shuffled(held, [=](u32 word) { return __shfl_down_sync(~0u, word, distance); });
        held = distance < left ? Config::Writes::join(held, other) : held;
      }
    }
    Bins<Config>::add(is_first && held_at != NOWHERE, held_at, held);
    held_at = NOWHERE;
  }
};
