// A host version of each block in codegen/device/hopper.cuh, in the same order. What a whole warp does as one
// has a __syncwarp here, and what is asynchronous is left to the simulator's units.

inline int warp_index(TX_SIM_LINE) { return __shfl_sync(~0u, threadIdx.x / 32, 0, 32, line); }

// Not lane 0, which nothing promises.
inline bool elect_one(TX_SIM_LINE) {
  __syncwarp(~0u, line);
  return tx_sim_lane() == 5;
}

inline void tx_sim_named(int barrier, int threads, bool waits, int line) {
  if (elect_one(line))
    tx_sim.hopper->named_barrier(barrier, threads, waits, line);
  __syncwarp(~0u, line);
}
inline void named_barrier_sync(int barrier, int threads, TX_SIM_LINE) {
  tx_sim_named(barrier, threads, true, line);
}
inline void named_barrier_arrive(int barrier, int threads, TX_SIM_LINE) {
  tx_sim_named(barrier, threads, false, line);
}

#if TX_SIM_ARCHITECTURE == 90

template <int COUNT> inline void setmaxnreg_dec(TX_SIM_LINE) {
  static_assert(COUNT >= 24 && COUNT <= 256 && COUNT % 8 == 0, "no such number of registers");
  __syncwarp(~0u, line);
  tx_sim.hopper->set_registers(COUNT, line);
}
template <int COUNT> inline void setmaxnreg_inc(TX_SIM_LINE) { setmaxnreg_dec<COUNT>(line); }

inline void mbarrier_init(unsigned barrier, int arrivals, TX_SIM_LINE) {
  tx_sim.hopper->mbarrier_init(barrier, arrivals, line);
}
inline void fence_mbarrier_init() {}

inline void mbarrier_arrive_remote(unsigned barrier, int rank, TX_SIM_LINE) {
  tx_sim.hopper->mbarrier_arrive(barrier, rank, 0, line);
}
inline void mbarrier_arrive(unsigned barrier, TX_SIM_LINE) {
  mbarrier_arrive_remote(barrier, tx_sim.rank, line);
}
inline void mbarrier_expect_tx(unsigned barrier, int bytes, TX_SIM_LINE) {
  tx_sim.hopper->mbarrier_arrive(barrier, tx_sim.rank, bytes, line);
}

inline void cp_async_arrive(unsigned barrier, TX_SIM_LINE) { tx_sim.hopper->cp_async_arrive(barrier, line); }

inline void mbarrier_wait(unsigned barrier, unsigned parity, TX_SIM_LINE) {
  tx_sim.hopper->mbarrier_wait(barrier, parity, line);
}

struct alignas(128) TensorMap {
  unsigned long long opaque[16];
};

inline void prefetch_tensor_map(const TensorMap &) {}

template <int BLOCKS = 1>
inline void tma_load(unsigned tile, unsigned barrier, const TensorMap &map, int x, int y, int z = 0,
                     int u = 0, int v = 0, TX_SIM_LINE) {
  const int corner[] = {x, y, z, u, v};
  tx_sim.hopper->tma_load(tile, barrier, &map, corner, BLOCKS, line);
}

inline void tma_store(unsigned tile, const TensorMap &map, int x, int y, int z = 0, int u = 0, int v = 0,
                      TX_SIM_LINE) {
  const int corner[] = {x, y, z, u, v};
  tx_sim.hopper->tma_store(tile, &map, corner, false, line);
}
template <int PENDING> inline void tma_store_wait() { tx_sim.hopper->tma_store_wait(PENDING); }

inline void tma_add(unsigned tile, const TensorMap &map, int x, int y, int z = 0, int u = 0, int v = 0,
                    TX_SIM_LINE) {
  const int corner[] = {x, y, z, u, v};
  tx_sim.hopper->tma_store(tile, &map, corner, true, line);
}
inline void tma_store_finish() { tma_store_wait<0>(); }

inline void fence_proxy_async_global() {}

inline void fence_proxy_async() { tx_sim.hopper->fence_proxy_async(); }

inline void stmatrix(unsigned address, const unsigned *words, TX_SIM_LINE) {
  if (address % 16)
    tx_sim.fail(line, "a misaligned access");
  for (int matrix = 0; matrix < 4; matrix++) {
    const unsigned row = __shfl_sync(~0u, address, 8 * matrix + tx_sim_lane() / 4, 32, line);
    tx_sim.hopper->write_unpublished(row + tx_sim_lane() % 4 * 4, words[matrix], line);
  }
}

template <Operand TYPE, bool A_TRANSPOSED, bool B_TRANSPOSED, class Accumulator, int HALF_N>
inline void wgmma(Accumulator (&acc)[HALF_N], unsigned long long a, unsigned long long b, int accumulates,
                  TX_SIM_LINE) {
  constexpr bool integers = TYPE >= Operand::of_i8;
  static_assert(integers ? __is_same(Accumulator, int) : __is_same(Accumulator, float),
                "the accumulators have the wrong type");
  static_assert(HALF_N <= 128 && HALF_N % (integers && HALF_N > 16 ? 8 : 4) == 0, "no wgmma has this N");
  static_assert(TYPE <= Operand::of_bf16 || !(A_TRANSPOSED || B_TRANSPOSED), "only 16-bit types transpose");
  const tx_sim_product product = {a,      b,           acc,    int(TYPE), A_TRANSPOSED, B_TRANSPOSED,
                                  HALF_N, accumulates, nullptr};
  tx_sim.hopper->wgmma(&product, line);
}

inline void wgmma_fence(TX_SIM_LINE) { __syncwarp(~0u, line); }
inline void wgmma_commit() { tx_sim.hopper->wgmma_commit(); }
template <int PENDING> inline void wgmma_wait(TX_SIM_LINE) {
  __syncwarp(~0u, line);
  tx_sim.hopper->wgmma_wait(PENDING);
  __syncwarp(~0u, line);
}

inline void fence_operand(float &) {}
inline void fence_operand(int &) {}
inline void fence_operand(unsigned &) {}

template <Operand TYPE, bool B_TRANSPOSED, int HALF_N>
inline void wgmma_rs(float (&acc)[HALF_N], const unsigned *a, unsigned long long b, int accumulates,
                     TX_SIM_LINE) {
  static_assert(TYPE <= Operand::of_tf32 && HALF_N <= 128 && HALF_N % 4 == 0, "there is no such wgmma");
  static_assert(TYPE <= Operand::of_bf16 || !B_TRANSPOSED, "only 16-bit types transpose");
  const tx_sim_product product = {0, b, acc, int(TYPE), false, B_TRANSPOSED, HALF_N, accumulates, a};
  tx_sim.hopper->wgmma(&product, line);
}

template <Operand TYPE> inline unsigned pair_fma(unsigned a, unsigned b, unsigned c) {
  float results[2];
  for (int half = 0; half < 2; half++) {
    const auto value = [&](unsigned word) {
      return TYPE == Operand::of_f16 ? f16_value(word >> 16 * half)
                                     : __uint_as_float(word >> 16 * half << 16);
    };
    results[half] = fmaf(value(a), value(b), value(c));
  }
  return TYPE == Operand::of_f16 ? f16_bits(results[0]) | unsigned(f16_bits(results[1])) << 16
                                 : bf16_pair_bits(results[0], results[1]);
}
template <Operand TYPE> inline unsigned pair_add(unsigned a, unsigned b) {
  return pair_fma<TYPE>(a, TYPE == Operand::of_f16 ? 0x3c003c00 : 0x3f803f80, b);
}
template <Operand TYPE> inline unsigned pair_multiply(unsigned a, unsigned b) {
  return pair_fma<TYPE>(a, b, 0x80008000);
}

inline unsigned pair_of_half(unsigned word, int half) { return (word >> 16 * half & 0xffff) * 0x10001; }

inline unsigned f16_pair_of_e4m3(unsigned short bytes) {
  const auto widened = [](unsigned bits) -> unsigned {
    return (bits & 0x7f) == 0x7f ? 0x7fff
                                 : f16_bits(f16_value((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256);
  };
  return widened(bytes & 0xff) | widened(bytes >> 8) << 16;
}

#endif
