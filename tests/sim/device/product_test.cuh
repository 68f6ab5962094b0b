// The kernel of hopper_test.c, which defines TYPE, Sum, SIZE, A_TRANSPOSED, B_TRANSPOSED and CLUSTER. In each
// persistent block one thread feeds a ring of stages, and two warpgroups multiply them and store the
// accumulators as 16-bit integers. A cluster's blocks take tiles one above the other, and each loads a share
// of B for all.

constexpr int TILE = 128, STAGES = 2, WARPS = 8, DEPTH = 128 / SIZE;
constexpr int TILE_BYTES = TILE * 128, ACROSS_BYTES = DEPTH * 128, OUTPUT_BYTES = 16 * 128;
constexpr int OUTPUT = STAGES * 2 * TILE_BYTES, BARRIERS = OUTPUT + WARPS * OUTPUT_BYTES;

__device__ inline unsigned at(int offset) { return shared_address(shared_memory()) + offset; }
__device__ inline unsigned tile_of(int turn, int operand) {
  return at((turn % STAGES * 2 + operand) * TILE_BYTES);
}
__device__ inline unsigned full(int turn) { return at(BARRIERS + turn % STAGES * 16); }
__device__ inline unsigned empty(int turn) { return full(turn) + 8; }
__device__ inline unsigned parity(int turn) { return turn / STAGES % 2; }

template <bool TRANSPOSED> __device__ inline unsigned long long descriptor(unsigned tile, int step) {
  const unsigned long long start = (tile & 0x3ffff) + step * (TRANSPOSED ? 2048 : 32);
  return start >> 4 | (TRANSPOSED ? ACROSS_BYTES : 0) >> 4 << 16 | 1024ull >> 4 << 32 | 1ull << 62;
}

template <bool TRANSPOSED, int BLOCKS>
__device__ inline void load_tile(unsigned tile, unsigned barrier, const TensorMap &map, int first, int k) {
  const int skip = blockIdx.x % BLOCKS * (TRANSPOSED ? DEPTH : TILE) / BLOCKS;
  for (int half = 0; half < (TRANSPOSED ? 2 : 1); half++)
    tma_load<BLOCKS>(tile + half * ACROSS_BYTES + skip * 128, barrier, map,
                     TRANSPOSED ? first + 64 * half : k, (TRANSPOSED ? k : first) + skip);
}

__device__ inline void release(int turn) {
  if (threadIdx.x % 32 < CLUSTER)
    mbarrier_arrive_remote(empty(turn), threadIdx.x % 32);
}

__device__ inline void store_accumulators(const Accumulator *acc, unsigned tile, const TensorMap &map,
                                          int column, int row) {
  const int lane = threadIdx.x % 32;
  if (elect_one())
    tma_store_wait<0>(); // the tile is free
  for (int step = 0; step < 4; step++) {
    unsigned words[4];
    for (int k = 0; k < 4; k++, acc += 2)
      words[k] = (int(fmax(double(acc[0]), -0x8000)) & 0xffff) | unsigned(int(fmax(double(acc[1]), -0x8000)))
                                                                     << 16;
    stmatrix(tile + lane % 16 * 128 + ((2 * step + lane / 16) ^ lane % 8) * 16, words);
  }
  fence_proxy_async();
  if (elect_one())
    tma_store(tile, map, column, row);
}

extern "C" __global__ void __launch_bounds__(384, 1) __cluster_dims__(CLUSTER, 1, 1)
    product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
            const __grid_constant__ TensorMap c, long long m, long long n, long long depth) {
  for (int turn = 0; threadIdx.x == 0 && turn < STAGES; turn++) {
    mbarrier_init(full(turn), 1);
    mbarrier_init(empty(turn), WARPS * CLUSTER);
  }
  fence_mbarrier_init();
  cluster_arrive(), cluster_wait();

  const int warp = warp_index() - 4, columns = (n + TILE - 1) / TILE;
  const int tiles = (m + TILE * CLUSTER - 1) / (TILE * CLUSTER) * columns;
  const auto each_tile = [&](auto work) {
    for (int tile = blockIdx.x / CLUSTER; tile < tiles; tile += gridDim.x / CLUSTER)
      work((tile / columns * CLUSTER + blockIdx.x % CLUSTER) * TILE, tile % columns * TILE);
  };
  int turn = 0;
  if (warp < 0) {
    setmaxnreg_dec<40>();
    if (warp != -4 || !elect_one())
      return;
    each_tile([&](int row, int column) {
      for (int k = 0; k < depth; k += DEPTH, turn++) {
        mbarrier_wait(empty(turn), parity(turn) ^ 1);
        mbarrier_expect_tx(full(turn), 2 * TILE_BYTES);
        load_tile<A_TRANSPOSED, 1>(tile_of(turn, 0), full(turn), a, row, k);
        load_tile<B_TRANSPOSED, CLUSTER>(tile_of(turn, 1), full(turn), b, column, k);
      }
    });
    for (int drained = turn; drained < turn + STAGES; drained++)
      mbarrier_wait(empty(drained), parity(drained) ^ 1);
    return;
  }
  setmaxnreg_inc<232>();
  each_tile([&](int row, int column) {
    Accumulator acc[TILE / 2];
    for (int k = 0; k < depth; k += DEPTH, turn++) {
      mbarrier_wait(full(turn), parity(turn));
      wgmma_fence();
      for (int step = 0; step < 4; step++)
        wgmma<TYPE, A_TRANSPOSED, B_TRANSPOSED>(
            acc, descriptor<A_TRANSPOSED>(tile_of(turn, 0) + warp / 4 * TILE_BYTES / 2, step),
            descriptor<B_TRANSPOSED>(tile_of(turn, 1), step), k || step);
      wgmma_commit();
      wgmma_wait<1>();
      if (k)
        release(turn - 1);
    }
    wgmma_wait<0>();
    release(turn - 1);
    for (int half = 0; half < 2; half++)
      store_accumulators(acc + 32 * half, at(OUTPUT + warp * OUTPUT_BYTES), c, column + 64 * half,
                         row + 16 * warp);
  });
  tma_store_wait<0>(); // at the end
}
