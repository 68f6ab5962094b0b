// The building blocks that need the PTX of sm_90a: barriers in shared memory, TMA and the
// warpgroups' tensor cores. The simulator has a host version of each. Shared memory is named by
// shared_address.

// warp_index: by way of a shuffle, which tells the compiler that what derives from it is the same in all
// lanes.
__device__ inline int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// elect_one: true in one lane of a whole warp, the same every time.
__device__ inline bool elect_one() {
  unsigned elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// named_barrier_sync, named_barrier_arrive: barriers 1 to 15 of the block. `threads` counts both kinds of
// caller.
__device__ inline void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
__device__ inline void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// setmaxnreg_dec, setmaxnreg_inc: all four warps of a warpgroup change to this many a thread.
template <int COUNT> __device__ inline void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> __device__ inline void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// mbarrier_init, fence_mbarrier_init: a barrier is 8 bytes. New ones are published before the block or
// cluster meets.
__device__ inline void mbarrier_init(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// mbarrier_arrive, mbarrier_arrive_remote, mbarrier_expect_tx: arrive here; in another block; or here, adding
// bytes to await.
__device__ inline void mbarrier_arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
__device__ inline void mbarrier_arrive_remote(unsigned barrier, int rank) {
  asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
               "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
               "r"(rank)
               : "memory");
}
__device__ inline void mbarrier_expect_tx(unsigned barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// cp_async_arrive: arrives once all that this thread has begun to copy by cp_async is there.
__device__ inline void cp_async_arrive(unsigned barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// mbarrier_wait: until the phase of this parity has ended. On a new barrier, that of parity 1 has.
__device__ inline void mbarrier_wait(unsigned barrier, unsigned parity) {
  for (unsigned done = 0; !done;)
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier), "r"(parity)
        : "memory");
}

// TensorMap: a tensor of five dimensions, innermost first, and the box of it that one copy moves. In shared
// memory a box is a swizzled tile: rows of 128 bytes from a 1024-byte boundary on, with the 16-byte chunk c
// of row r at c ^ r % 8.
struct alignas(128) TensorMap {
  unsigned long long opaque[16];
};

// prefetch_tensor_map: so that the first copy need not wait for it.
__device__ inline void prefetch_tensor_map(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// tma_load: zeros stand for what is outside the tensor, and count toward the barrier's bytes too. With more
// than one of BLOCKS, the box and the signal go to the same places in all blocks of the cluster.
template <int BLOCKS = 1>
__device__ inline void tma_load(unsigned tile, unsigned barrier, const TensorMap &map, int x, int y,
                                int z = 0, int u = 0, int v = 0) {
  if constexpr (BLOCKS == 1)
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, "
                 "{%3, %4, %5, %6, %7}], [%1];" ::"r"(tile),
                 "r"(barrier), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(u), "r"(v)
                 : "memory");
  else
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
                 "cluster [%0], [%2, {%3, %4, %5, %6, %7}], [%1], %8;" ::"r"(tile),
                 "r"(barrier), "l"(&map), "r"(x), "r"(y), "r"(z), "r"(u), "r"(v),
                 "h"((unsigned short)((1 << BLOCKS) - 1))
                 : "memory");
}

// tma_store, tma_store_wait: what is outside the tensor is dropped, but in the innermost dimension only by
// whole 16 bytes. A thread may wait until all but its latest PENDING stores have read their tiles, and must
// before it ends.
__device__ inline void tma_store(unsigned tile, const TensorMap &map, int x, int y, int z = 0, int u = 0,
                                 int v = 0) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0]; "
               "cp.async.bulk.commit_group;" ::"r"(tile),
               "l"(&map), "r"(x), "r"(y), "r"(z), "r"(u), "r"(v)
               : "memory");
}
template <int PENDING> __device__ inline void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// tma_add, tma_store_finish: a store that adds floats to what is there; and waiting until all of a thread's
// stores have reached memory.
__device__ inline void tma_add(unsigned tile, const TensorMap &map, int x, int y, int z = 0, int u = 0,
                               int v = 0) {
  asm volatile("cp.reduce.async.bulk.tensor.5d.global.shared::cta.add.bulk_group [%1, {%2, %3, %4, %5, %6}], "
               "[%0]; cp.async.bulk.commit_group;" ::"r"(tile),
               "l"(&map), "r"(x), "r"(y), "r"(z), "r"(u), "r"(v)
               : "memory");
}
__device__ inline void tma_store_finish() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// fence_proxy_async_global: orders TMA's accesses to global memory with this thread's own.
__device__ inline void fence_proxy_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// fence_proxy_async: makes the writes to shared memory that this thread has made or awaited visible to TMA
// and wgmma.
__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// stmatrix: four 8 x 8 matrices of 16-bit elements. Lane l has elements 2 * (l % 4) and the next of row
// l / 4 of each, and gives the address of row l % 8 of matrix l / 8.
__device__ inline void stmatrix(unsigned address, const unsigned *words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// wgmma: acc (64 x N) = a (64 x 32 bytes) * b (32 bytes x N), plus the old acc if `accumulates`, begun by a
// whole warpgroup. Each kernel brings the specialisation that it needs, since PTX wants every register
// spelled out. In warp w, lane l, acc[i] is at row 16 * w + l / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + l %
// 4 * 2 + i % 2. An operand is a descriptor of swizzled tiles whose rows run along K, or across K if it is
// transposed.
template <Operand TYPE, bool A_TRANSPOSED, bool B_TRANSPOSED, class Accumulator, int HALF_N>
__device__ inline void wgmma(Accumulator (&acc)[HALF_N], unsigned long long a, unsigned long long b,
                             int accumulates);

// wgmma_fence, wgmma_commit, wgmma_wait: a group of products; and waiting for all but the latest PENDING
// groups.
__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> __device__ inline void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// fence_operand: no instruction, but keeps arithmetic on an accumulator from moving across the wgmma_wait
// before it, and the making of an operand from moving past the wgmma_fence after it.
__device__ inline void fence_operand(float &value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ inline void fence_operand(int &value) { asm volatile("" : "+r"(value)::"memory"); }
__device__ inline void fence_operand(unsigned &value) { asm volatile("" : "+r"(value)::"memory"); }

// wgmma_rs: the same with `a` in registers. Its four words are the warp's 16 rows, as mma takes them, and
// must stay as they are until the product is awaited.
template <Operand TYPE, bool B_TRANSPOSED, int HALF_N>
__device__ inline void wgmma_rs(float (&acc)[HALF_N], const unsigned *a, unsigned long long b,
                                int accumulates);

// pair_add, pair_multiply, pair_fma: of two 16-bit floats in each word, rounded once.
#define ON_PAIRS(OPERATION, OPERANDS, ...)                             \
  if constexpr (TYPE == Operand::of_f16)                               \
    asm(OPERATION ".rn.f16x2 " OPERANDS ";" : "+r"(a) : __VA_ARGS__);  \
  else                                                                 \
    asm(OPERATION ".rn.bf16x2 " OPERANDS ";" : "+r"(a) : __VA_ARGS__); \
  return a
template <Operand TYPE> __device__ inline unsigned pair_add(unsigned a, unsigned b) {
  ON_PAIRS("add", "%0, %0, %1", "r"(b));
}
template <Operand TYPE> __device__ inline unsigned pair_multiply(unsigned a, unsigned b) {
  ON_PAIRS("mul", "%0, %0, %1", "r"(b));
}
template <Operand TYPE> __device__ inline unsigned pair_fma(unsigned a, unsigned b, unsigned c) {
  ON_PAIRS("fma", "%0, %0, %1, %2", "r"(b), "r"(c));
}

// pair_of_half: one half of a word in both. Spelled like this, it is no instruction of its own.
__device__ inline unsigned pair_of_half(unsigned word, int half) {
  if (half)
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {high, high}; }" : "+r"(word));
  else
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %0; mov.b32 %0, {low, low}; }" : "+r"(word));
  return word;
}

// f16_pair_of_e4m3: exact.
__device__ inline unsigned f16_pair_of_e4m3(unsigned short bytes) {
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(bytes));
  return pair;
}
