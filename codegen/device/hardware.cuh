// The building blocks that need PTX. The simulator has a host version of each.
//
// In every file here, a block starts, after an empty line, with a comment that names what it defines. A
// module carries only the blocks that it mentions.

// shared_memory: the block's dynamic shared memory, aligned to 1024 bytes.
__device__ inline char *shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

// cluster_arrive, cluster_wait: the two halves of a barrier for all threads of a cluster. It orders no memory
// but new mailboxes, since a fence would cost a microsecond.
__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// shared_address, address_in_block: of a place in shared memory, and of the same in another block of the
// cluster.
__device__ inline unsigned shared_address(const void *place) {
  return unsigned(__cvta_generic_to_shared(place));
}
__device__ inline unsigned address_in_block(const void *place, int rank) {
  unsigned address = shared_address(place);
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Mailbox, open_mailbox, expect_mail, send_word, await_mail: counts the bytes that the cluster sends to a
// block, once. One thread opens it and says what to expect, which may be after some has come. NVRTC 12.0
// lacks st.async, so there a plain store is counted by hand, after a fence.
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
#define MAIL_STORE                                           \
  "st.shared::cluster.b32 [%0], %1; fence.acq_rel.cluster; " \
  "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%2], 4;"
#define MAIL_ORDER ".acquire.cluster"
#else
#define MAIL_STORE "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
#define MAIL_ORDER ""
#endif
struct Mailbox {
  unsigned long long barrier;
};
__device__ inline void open_mailbox(Mailbox *box) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(shared_address(box))
      : "memory");
}
__device__ inline void expect_mail(Mailbox *box, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(box)), "r"(bytes)
               : "memory");
}
__device__ inline void send_word(unsigned *place, unsigned word, Mailbox *box, int rank) {
  asm volatile(MAIL_STORE ::"r"(address_in_block(place, rank)), "r"(word), "r"(address_in_block(box, rank))
               : "memory");
}
__device__ inline void await_mail(Mailbox *box) {
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity" MAIL_ORDER
                 ".shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(shared_address(box))
                 : "memory");
}

// send_vector: four words at once.
__device__ inline void send_vector(unsigned *place, const unsigned *words, Mailbox *box, int rank) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
  asm volatile("st.shared::cluster.v4.b32 [%0], {%2, %3, %4, %5}; fence.acq_rel.cluster; "
               "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%1], 16;"
#else
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
#endif
               :
               : "r"(address_in_block(place, rank)), "r"(address_in_block(box, rank)), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

// await_earlier_kernels: until they have ended, and all that they wrote can be seen. Then the next kernel may
// take whatever room there is. Any sooner, and its blocks would crowd onto the few multiprocessors with room.
__device__ inline void await_earlier_kernels() {
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

// set_graph_condition: says whether a loop in the kernel's CUDA graph goes on. The driver supplies the
// function.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);
__device__ inline void set_graph_condition(unsigned long long handle, bool holds) {
  cudaGraphSetConditional(handle, holds);
}

// count_in: adds one, wrapping to 0 after `last`, and gives the old count. What the caller wrote or has
// waited for is visible to all who count later. It costs less than a full fence on either side.
__device__ inline unsigned count_in(unsigned *counter, unsigned last) {
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %0;" : "+r"(last) : "l"(counter) : "memory");
  return last;
}

// load_acquire, store_release: what the storer wrote or has waited for is visible to whoever loads the value.
__device__ inline unsigned load_acquire(const unsigned *place) {
  unsigned value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(place) : "memory");
  return value;
}
__device__ inline void store_release(unsigned *place, unsigned value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(place), "r"(value) : "memory");
}

// f16_bits: rounds to nearest even.
__device__ inline unsigned short f16_bits(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// f16_value: exact.
__device__ inline float f16_value(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// f8e4m3_pair_as_f16: exact, from sm_89 on.
__device__ inline unsigned f8e4m3_pair_as_f16(unsigned short pair) {
  unsigned bits;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(bits) : "h"(pair));
  return bits;
}

// bf16_pair_bits: rounds both to nearest even.
__device__ inline unsigned bf16_pair_bits(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
#else
  const auto nearest = [](float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
#endif
}

// prefetch_line: into the L2 cache. It takes no register, and nothing waits for it.
__device__ inline void prefetch_line(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// keep_order: signals an event that only a profiler would count. The assembler moves no instruction across
// it.
__device__ inline void keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

// masked_xor: (word & mask) ^ other in one instruction, which the CUDA compiler splits if two are constants.
__device__ inline unsigned masked_xor(unsigned word, unsigned mask, unsigned other) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(other));
  return word;
}

// set_bit: one that is clear, if a condition holds. An addition leaves the busy pipeline of logic alone.
__device__ inline void set_bit(unsigned &bits, int position, bool holds) {
  asm("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p add.u32 %0, %0, %1; }"
      : "+r"(bits)
      : "r"(1u << position), "r"(unsigned(holds)));
}

// lanes_alike: as bits, the lanes whose word agrees with this one's in that bit. From C it takes twice the
// instructions.
__device__ inline unsigned lanes_alike(unsigned word, unsigned bit) {
  asm volatile("{ .reg .pred p; and.b32 %0, %0, %1; setp.ne.u32 p, %0, 0; "
               "vote.sync.ballot.b32 %0, p, 0xffffffff; @!p not.b32 %0, %0; }"
               : "+r"(word)
               : "r"(bit));
  return word;
}

// opaque: hides that a number rises evenly. The compiler would keep a pointer for each load in a loop, which
// costs registers, and saves nothing where most loops end after one step.
template <class T> __device__ inline T opaque(T number) {
  if constexpr (sizeof(T) == 4)
    asm("" : "+r"(number));
  return number;
}

// max_or_nan: NaN if either is.
__device__ inline float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

// min_or_nan: NaN if either is.
__device__ inline float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

// fast_exp2: within two units in the last place; a subnormal result becomes zero.
__device__ inline float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// fast_log2: of a normal value. The error is within 2^-22 between 1/2 and 2, and relative to the result
// elsewhere.
__device__ inline float fast_log2(float value) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// fast_cos: within 2^-21, for an angle between -pi and pi.
__device__ inline float fast_cos(float angle) {
  asm("cos.approx.ftz.f32 %0, %0;" : "+f"(angle));
  return angle;
}

// fast_reciprocal: within one unit in the last place, where the value and the result are both normal.
__device__ inline float fast_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// normal_rsqrt: as rsqrtf, where the value is not subnormal.
__device__ inline float normal_rsqrt(float value) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// fast_sqrt: within one unit in the last place, and with no branch.
__device__ inline float fast_sqrt(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

// fast_divide: within two units in the last place, over the whole range.
__device__ inline float fast_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// fast_tanh: with a relative error below 2^-11.
__device__ inline float fast_tanh(float value) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(value));
  return value;
}
