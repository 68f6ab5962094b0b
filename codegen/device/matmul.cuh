// A product's main loop by wgmma. It is warp-specialised: of a block's three warpgroups, one thread of the
// first is the producer, which fills a pipeline of stages by TMA, and the other two are the consumers, which
// multiply.

// Pipeline: a barrier for each stage being full, and one for its being empty. Both sides count the loads from
// 0.
template <int STAGES> struct Pipeline {
  u32 barriers, count = 0;
  __device__ u32 stage() const { return count % STAGES; }
  __device__ u32 full() const { return barriers + 16 * stage(); }
  __device__ void wait_full() const { mbarrier_wait(full(), count / STAGES % 2); }
  __device__ void wait_empty() const { mbarrier_wait(full() + 8, (count / STAGES + 1) % 2); }
  __device__ void init(int consumer_warps, int producers = 1) const {
    for (int stage = 0; stage < STAGES; stage++) {
      mbarrier_init(barriers + 16 * stage, producers);
      mbarrier_init(barriers + 16 * stage + 8, consumer_warps);
    }
    fence_mbarrier_init();
  }
  // Where loads are multicast, each block must hear from all.
  template <int CLUSTER> __device__ void release(u32 load) const {
    const u32 empty = barriers + 16 * (load % STAGES) + 8;
    if (CLUSTER == 1 && threadIdx.x % 32 == 0)
      mbarrier_arrive(empty);
    if (CLUSTER > 1 && threadIdx.x % 32 < CLUSTER)
      mbarrier_arrive_remote(empty, threadIdx.x % 32);
  }
};

// GroupedTiles: the rows of each group are cut into tiles, which are numbered through all groups. A whole
// warp works on this together, and each lane counts the tiles of its share of the groups.
template <int GROUPS, int ROWS> struct GroupedTiles {
  static constexpr int SHARE = (GROUPS + 31) / 32;
  struct Tile {
    int group, first, end; // the last two are positions: the tile's first, and the group's end
  };
  const int *starts;
  int before, through = 0; // the tiles before this lane's share, and with it

  __device__ int tiles_of(int group) const {
    return group < GROUPS ? u32(max(starts[group + 1] - starts[group], 0) + ROWS - 1) / ROWS : 0;
  }
  __device__ explicit GroupedTiles(const int *starts) : starts(starts) {
    const int lane = threadIdx.x % 32;
    for (int k = 0; k < SHARE; k++)
      through += tiles_of(lane * SHARE + k);
    const int own = through;
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      const int left = __shfl_up_sync(~0u, through, distance);
      through += lane >= distance ? left : 0;
    }
    before = through - own;
  }
  __device__ int count() const { return __shfl_sync(~0u, through, 31); }
  __device__ Tile find(int tile) const {
    const int lane = __popc(__ballot_sync(~0u, through <= tile));
    int group = lane * SHARE;
    for (tile -= __shfl_sync(~0u, before, lane); tile >= tiles_of(group); group++)
      tile -= tiles_of(group);
    return {group, starts[group] + tile * ROWS, starts[group + 1]};
  }
};

// matrix_descriptor: of the `step`th 32 bytes of K in swizzled tiles. Transposed ones are 64 x 64.
template <bool TRANSPOSED> __device__ inline u64 matrix_descriptor(u32 address, int step) {
  constexpr u64 LAYOUT = 1ULL << 62 | u64(1024 >> 4) << 32 | u64(TRANSPOSED ? 8192 >> 4 : 0) << 16;
  return (LAYOUT | (address & 0x3ffff) >> 4) + step * ((TRANSPOSED ? 2048 : 32) >> 4);
}

// WgmmaMainloop: C is the kernel's Config. The two consumers either cooperate, with half of each tile's rows,
// or play ping-pong with whole tiles, so that one's epilogue runs under the other's products. Where some of a
// stage's bytes are gathered, all threads of the first warpgroup are producers, and copy those by cp.async.
template <Operand TYPE, class Accumulator, class C, int GATHERED_BYTES = 0> struct WgmmaMainloop {
  static constexpr int N = C::ACCUMULATORS, ALL = C::ROW_BLOCKS * N;
  using Accumulators = Accumulator[C::ROW_BLOCKS][N];
  u32 base;
  Pipeline<C::STAGES> pipeline;
  int consumer;

  __device__ WgmmaMainloop(const char *shared, int warp)
      : base(shared_address(shared)), pipeline{shared_address(shared + C::BARRIERS)}, consumer(warp / 4) {
    if (threadIdx.x == 0)
      pipeline.init((C::PING_PONG ? 4 : 8) * C::CLUSTER, GATHERED_BYTES ? 1 + 128 : 1);
    __syncthreads();
    if constexpr (C::CLUSTER > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

  __device__ u32 stage() const { return base + pipeline.stage() * C::STAGE_BYTES; }
  __device__ u32 full() const { return pipeline.full(); }

  // The producer begins a stage's copies between these two.
  __device__ void producer_acquire() const {
    pipeline.wait_empty();
    mbarrier_expect_tx(full(), C::STAGE_BYTES - GATHERED_BYTES);
  }
  __device__ void producer_advance() {
    if constexpr (GATHERED_BYTES > 0)
      cp_async_arrive(full());
    pipeline.count++;
  }
  __device__ u32 gatherer_acquire() const {
    pipeline.wait_empty();
    return stage();
  }

  // A block must not end while another can still arrive on its barriers, nor a thread before its copies.
  __device__ void producer_tail() {
    for (int stage = 0; C::CLUSTER > 1 && stage < C::STAGES; stage++, pipeline.count++)
      pipeline.wait_empty();
    if constexpr (GATHERED_BYTES > 0) {
      cp_async_commit();
      cp_async_wait<0>();
    }
  }

  __device__ void start(int steps) {
    if (C::PING_PONG && consumer == 1) {
      pipeline.count = steps;
      named_barrier_arrive(1, 256);
    }
  }

  template <int N>
  __device__ void issue(Accumulator (&acc)[N], int a_part, int b_part, int block, int column,
                        bool accumulates) const {
    const u32 a =
        stage() + a_part * C::PART_BYTES + ((C::PING_PONG ? 0 : consumer * C::ROW_BLOCKS) + block) * 8192;
    const u32 b = stage() + b_part * C::PART_BYTES + C::B_OFFSET + column * 128;
    UNROLL for (int step = 0; step < 4; step++) {
      wgmma<TYPE, C::A_TRANSPOSED, C::B_TRANSPOSED>(acc, matrix_descriptor<C::A_TRANSPOSED>(a, step),
                                                    matrix_descriptor<C::B_TRANSPOSED>(b, step),
                                                    accumulates || step > 0);
    }
  }

  // This stage's products stay in flight while the one before is released.
  __device__ void accumulate(Accumulators &acc, bool accumulates) const {
    wgmma_fence();
    UNROLL for (int block = 0; block < C::ROW_BLOCKS; block++) issue(acc[block], 0, 0, block, 0, accumulates);
    wgmma_commit();
    wgmma_wait<1>();
    if (accumulates)
      pipeline.template release<C::CLUSTER>(pipeline.count - 1);
  }

  // Products of parts i and j are of the order i + j, and count 2^(-8 * order).
  template <int INNER>
  __device__ static void add_order(Accumulator *totals, Accumulator (&inner)[INNER], int order) {
    UNROLL for (int k = 0; k < INNER; k++) {
      fence_operand(inner[k]);
      totals[k] = order ? fmaf(inner[k], 1.0f / (1 << 8 * order), totals[k]) : totals[k] + inner[k];
    }
  }

  // The tensor cores' own accumulation is too coarse for 8-bit floats and split precision, so each stage's
  // result joins the total by an ordinary addition.
  __device__ void accumulate_in_two_levels(Accumulators &acc) const {
    constexpr int INNER = C::WGMMA_N / 2;
    Accumulator inner[INNER];
    UNROLL for (int first = 0; first < ALL; first += INNER) {
      UNROLL for (int order = C::PRECISION_PARTS - 1; order >= 0; order--) {
        wgmma_fence();
        UNROLL for (int part = 0; part <= order; part++)
            issue(inner, part, order - part, first / N, first % N * 2, part > 0);
        wgmma_commit();
        wgmma_wait<0>();
        if (first + INNER == ALL && order == 0)
          pipeline.template release<C::CLUSTER>(pipeline.count);
        add_order(&acc[first / N][first % N], inner, order);
      }
    }
  }

  // Issues the products of some steps of a tile.
  __device__ void advance(Accumulators &acc, int first, int end) {
    ROLLED for (int step = first; step < end; step++, pipeline.count++) {
      pipeline.wait_full();
      if constexpr (GATHERED_BYTES > 0)
        fence_proxy_async();
      if constexpr (C::TWO_LEVELS)
        accumulate_in_two_levels(acc);
      else
        accumulate(acc, step > 0);
    }
  }

  // Lets a tile's stages pass.
  __device__ void skip(int steps) {
    ROLLED for (int step = 0; step < steps; step++, pipeline.count++) {
      pipeline.wait_full();
      __syncwarp();
      pipeline.template release<C::CLUSTER>(pipeline.count);
    }
  }

  // For an overlapped epilogue. The second consumer's shares end half a share later, so that one feeds the
  // tensor cores while the other is between two.
  template <int SHARES> __device__ void advance_share(Accumulators &acc, int share, int steps) {
    const auto start = [&](int at) {
      return minimum(int(u64(2 * at + consumer) * steps / (2 * SHARES)), steps);
    };
    advance(acc, share ? start(share) : 0, start(share + 1));
  }

  __device__ static void await_products(Accumulators &acc) {
    wgmma_wait<0>();
    UNROLL for (int k = 0; k < ALL; k++) fence_operand(acc[k / N][k % N]);
  }

  // After a tile's last step, waits for its accumulators.
  __device__ void consumer_tail(Accumulators &acc) const {
    if constexpr (!C::TWO_LEVELS) {
      await_products(acc);
      pipeline.template release<C::CLUSTER>(pipeline.count - 1);
    }
  }

  // A tile's steps stand between these two.
  __device__ void take_turn(Accumulators &acc) const {
    // The first product ignores its accumulators, but the compiler cannot know, and would keep the last
    // tile's.
    if constexpr (C::TWO_LEVELS || ALL > 128) {
      UNROLL for (int k = 0; k < ALL; k++) acc[k / N][k % N] = 0;
    }
    if (C::PING_PONG)
      named_barrier_sync(1 + consumer, 256);
  }
  __device__ void pass_turn() const {
    if (C::PING_PONG)
      named_barrier_arrive(2 - consumer, 256);
  }

  __device__ void consume(Accumulators &acc, int steps) {
    take_turn(acc);
    advance(acc, 0, steps);
    pass_turn();
    consumer_tail(acc);
    pipeline.count += C::PING_PONG ? steps : 0;
  }
};
