// Attention under an irregular mask: one whose tiles lie apart, or whose work only the data tells. The main
// loops are those of forward.cuh, which here count the tiles that are needed, whatever their numbers are.

// visit_needed: each lane visits every 32nd tile that is needed, in rising order. A test may wait for memory,
// so several are made at once.
template <class Test, class Visit>
__device__ inline void visit_needed(int tiles, Test is_needed, Visit visit) {
  ROLLED for (int first = threadIdx.x % 32; first < tiles; first += 128) {
    u32 needed = 0;
    UNROLL for (int k = 0; k < 4; k++) needed |= u32(is_needed(min(first + 32 * k, tiles - 1))) << k;
    UNROLL for (int k = 0; k < 4; k++) {
      if (needed >> k & 1 && first + 32 * k < tiles)
        visit(first + 32 * k);
    }
  }
}

// SparseTiles, sparse_tiles: the `count` tiles that are needed and have not been taken, into how many
// parts they have been split, and how many the earlier parts have. A whole warp asks. `pending` has a bit for
// each of the 32 tiles before `unseen`.
template <class Test> struct SparseTiles {
  Test is_needed;
  int count, unseen, last, parts = 1, skipped = 0;
  u32 pending = 0;

  __device__ void look_further() {
    const int own = unseen + threadIdx.x % 32;
    pending = __ballot_sync(~0u, is_needed(min(own, last)) && own <= last);
    unseen += 32;
  }

  __device__ int take() {
    ROLLED while (!pending) look_further();
    const int tile = unseen - 33 + __ffs(pending);
    pending &= pending - 1;
    count--;
    return tile;
  }

  __device__ SparseTiles stretch(int before, int count, int parts) const {
    SparseTiles own = *this;
    own.parts = parts;
    own.count = count;
    own.skipped = before;
    ROLLED for (; before > __popc(own.pending); own.look_further()) before -= __popc(own.pending);
    ROLLED for (; before > 0; before--) own.pending &= own.pending - 1;
    return own;
  }

  template <int MOST_PARTS, int FEWEST_TILES> __device__ SparseTiles split(int part) const {
    const int parts = max(min((count + FEWEST_TILES - 1) / FEWEST_TILES, MOST_PARTS), 1);
    const int each = count / parts, longer = count % parts, own = part < parts ? each + (part < longer) : 0;
    return stretch(own > 0 ? part * each + min(part, longer) : 0, own, parts);
  }
};
template <class Test> __device__ inline SparseTiles<Test> sparse_tiles(int tiles, Test is_needed) {
  int count = 0, first = tiles;
  visit_needed(tiles, is_needed, [&](int tile) INLINED { count++, first = min(first, tile); });
  return {is_needed, __reduce_add_sync(~0u, count), __reduce_min_sync(~0u, first), tiles - 1};
}

// from_lane, read_notice: what one lane has; and what is in shared memory, by the one lane whose arrival then
// frees it. The compiler also learns that all lanes have the same.
template <class T> __device__ inline T from_lane(const T &value, int lane) {
  struct Words {
    u32 at[sizeof(T) / 4];
  } words = same_bits<Words>(value);
  UNROLL for (u32 &word : words.at) word = __shfl_sync(~0u, word, lane);
  return same_bits<T>(words);
}
template <class T> __device__ inline T read_notice(const T &notice) {
  return from_lane(threadIdx.x % 32 ? T{} : notice, 0);
}

// WorkNotice, IrregularWgmmaAttention: the producer takes work tiles as it becomes free, and finds their
// tiles of keys. It tells the other warps by notices in shared memory.
struct WorkNotice {
  int work_tile, count, parts, skipped;
};
template <class Plain, class C> struct IrregularWgmmaAttention : Plain {
  struct TileNotice {
    int tile, is_whole;
  };
  struct Notices {
    u64 barriers[4];
    WorkNotice work[2];
    TileNotice tiles[C::STAGES];
  };
  static_assert(sizeof(Notices) <= C::NOTICE_BYTES);
  Pipeline<2> work;

  __device__ IrregularWgmmaAttention(char *shared, int warp)
      : Plain(shared, warp), work{shared_address(shared + C::NOTICES)} {
    if (threadIdx.x == 0)
      work.init(4 * Plain::CONSUMERS + C::MASKS_VALUES);
    __syncthreads();
  }

  __device__ Notices &notices() const { return *reinterpret_cast<Notices *>(this->memory + C::NOTICES); }

  __device__ void announce(WorkNotice notice) {
    work.wait_empty();
    if (elect_one()) {
      notices().work[work.stage()] = notice;
      mbarrier_arrive(work.full());
    }
    work.count++;
  }

  // A block starts with its own number, and takes a ticket after each work tile, so the counter wraps to 0.
  __device__ int take_work_tile(u32 *tickets, int work_tiles) {
    const int work_tile =
        gridDim.x + __shfl_sync(~0u, threadIdx.x % 32 ? 0 : atomicInc(tickets, work_tiles - 1), 0);
    if (work_tile >= work_tiles)
      announce({-1});
    return work_tile;
  }

  // False when there are no more.
  __device__ bool await_work_tile(WorkNotice &notice) {
    work.wait_full();
    notice = read_notice(notices().work[work.stage()]);
    work.template release<1>(work.count++);
    return notice.work_tile >= 0;
  }

  template <class Load> __device__ void refill_keys(TileNotice notice, Load load) {
    this->keys.wait_empty();
    if (elect_one())
      notices().tiles[this->keys.stage()] = notice;
    Plain::refill(this->keys, this->key_stage(), C::KEY_BYTES, notice.tile, load);
  }

  // Nobody hears of a split that has no keys, unless it is the only one.
  template <class Tiles, class Whole, class Queries, class Keys, class Values>
  __device__ void produce(int work_tile, int split, Tiles tiles, Whole is_whole, Queries load_queries,
                          Keys load_keys, Values load_values) {
    if (split < tiles.parts)
      announce({work_tile, tiles.count, tiles.parts, tiles.skipped});
    if (split < tiles.parts && tiles.count == 0)
      this->skip_keys(load_queries);
    ROLLED for (int before = -1, tile; before >= 0 || tiles.count > 0; before = tile) {
      tile = tiles.count > 0 ? tiles.take() : -1;
      if (tile >= 0)
        refill_keys({tile, is_whole(tile)}, load_keys);
      if (before >= 0)
        this->refill_values(before, load_values);
      else
        Plain::refill(this->queries, this->base, C::QUERY_BYTES, 0, load_queries);
    }
  }

  template <class Tiles, class Test> __device__ void mask_values(Tiles tiles, Test is_wanted) {
    ROLLED for (; tiles.count > 0;
                this->landed.count++, this->values.count++) this->mask_tile(tiles.take(), is_wanted);
  }

  template <class Rows, class Precompute, class Softmax>
  __device__ void run(Rows &rows, WorkNotice announced, Precompute precompute, Softmax softmax) {
    TileNotice notice;
    const auto begin_tile = [&](int) INLINED {
      notice = read_notice(notices().tiles[this->keys.stage()]);
      precompute(notice.tile);
    };
    Plain::run(rows, KeyTiles{0, announced.count}, begin_tile,
               [&](int) INLINED { softmax(notice.tile, notice.is_whole); });
  }
};

// deal_key_tiles: the needed tiles of all heads lie end to end, and each block takes an equal stretch, as in
// stream-K. A head starts with a few tiles that stand for the time of its ends. Each of the `turns` tiles of
// queries has blocks of its own, so that neighbours read the same keys at the same time. A whole warp asks
// `count_tiles(work_tile)` of 32 heads at once, and then calls `visit(notice)` for each of the block's work
// tiles.
template <int MOST_PARTS, int FEWEST_TILES, class Count, class Visit>
__device__ inline void deal_key_tiles(int heads, int turns, Count count_tiles, Visit visit) {
  constexpr int ENDS = 2;
  const int lane = threadIdx.x % 32, turn = blockIdx.x % turns, block = blockIdx.x / turns,
            blocks = gridDim.x / turns;
  const auto length_of = [&](int head)
                             INLINED { return head < heads ? ENDS + count_tiles(head * turns + turn) : 0; };
  int length, total = 0, longest = 0;
  ROLLED for (int first = (heads - 1) / 32 * 32; first >= 0; first -= 32) {
    length = length_of(first + lane);
    total += __reduce_add_sync(~0u, length);
    longest = max(longest, __reduce_max_sync(~0u, length));
  }
  const int share =
      max(max((total + blocks - 1) / blocks, (longest + MOST_PARTS - 2) / (MOST_PARTS - 1)), FEWEST_TILES);
  ROLLED for (int first = 0, passed = 0; first < heads && passed < (block + 1) * share; first += 32) {
    if (first > 0)
      length = length_of(first + lane);
    int end = length;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      const int left = __shfl_up_sync(~0u, end, distance);
      end += lane >= distance ? left : 0;
    }
    end += passed;
    passed = __shfl_sync(~0u, end, 31);
    const int start = end - length + ENDS, earliest = min(start, end - 1) / share, latest = (end - 1) / share,
              from = max(start, block * share);
    const WorkNotice notice = {((block - earliest) * heads + first + lane) * turns + turn,
                               min(end, (block + 1) * share) - from, latest - earliest + 1, from - start};
    ROLLED for (u32 own = __ballot_sync(~0u, length > 0 && earliest <= block && block <= latest); own;
                own &= own - 1) visit(from_lane(notice, __ffs(own) - 1));
  }
}

// IrregularMmaAttention: each warp finds the tiles for itself, once to copy them and once to use them.
template <Operand TYPE, class C> struct IrregularMmaAttention {
  u32 base;

  template <class Cache> struct Renumbered {
    Cache cache;
    const int &tile;
    template <class> __device__ void prepare(int, u32 base, u32 &keys, u32 &values) const {
      cache.template prepare<C>(tile, base, keys, values);
    }
  };

  template <class Rows, class Tiles, class Precompute, class Softmax, class Whole, class Queries, class Keys,
            class Values, class Cache = PlainCache>
  __device__ void run(Rows &rows, Tiles tiles, Precompute precompute, Softmax softmax, Whole is_whole,
                      Queries copy_queries, Keys copy_keys, Values copy_values, Cache cache = {}) const {
    Tiles ahead = tiles;
    int copied, used;
    MmaAttention<TYPE, C>{base}.run(
        rows, KeyTiles{0, tiles.count}, [&](int) INLINED { precompute(used = tiles.take()); },
        [&](int) INLINED { softmax(used, is_whole(used)); }, copy_queries,
        [&](int, u32 stage) INLINED { copy_keys(copied = ahead.take(), stage); },
        [&](int, u32 stage) INLINED { copy_values(copied, stage); }, Renumbered<Cache>{cache, used});
  }
};
