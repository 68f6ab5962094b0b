// The building blocks that need the PTX of sm_80: asynchronous copies, and a single warp's tensor core. The
// simulator has a host version of each. Shared memory is named by shared_address.

// Operand: the types that tensor cores multiply.
enum class Operand { of_f16, of_bf16, of_tf32, of_f8e4m3, of_f8e5m2, of_i8, of_u8, of_f64 };

// cp_async: begins to copy 16 aligned bytes. Unless they are wanted, it reads nothing and writes zeros.
__device__ inline void cp_async(unsigned to, const void *from, bool wanted) {
  asm volatile("{ .reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, p; }"
               :
               : "r"(to), "l"(from), "r"(int(wanted))
               : "memory");
}

// cp_async_partial: the same for the first 0 to 16 bytes, with zeros after them.
__device__ inline void cp_async_partial(unsigned to, const void *from, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

// cp_async_commit, cp_async_wait: a group of a thread's copies; and waiting for all but its latest PENDING
// groups.
__device__ inline void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> __device__ inline void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// ldmatrix: four matrices of 8 rows of 16 bytes. Lane l gives the address of row l % 8 of matrix l / 8,
// and gets word l % 4 of row l / 4 of each, after they have been transposed as 16-bit elements if it asks.
template <bool TRANSPOSED> __device__ inline void ldmatrix(unsigned *words, unsigned address) {
  if constexpr (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

// load_shared_double: it stays in order with the copies and barriers around it.
__device__ inline double load_shared_double(unsigned address) {
  double value;
  asm volatile("ld.shared.f64 %0, [%1];" : "=d"(value) : "r"(address) : "memory");
  return value;
}

// dmma: acc (16 x 8) += a (16 x 4) * b (4 x 8) in f64, with accumulators as below. Lane l has element l % 4
// along K: of rows l / 4 and l / 4 + 8 of a, and of column l / 4 of b.
__device__ inline void dmma(double *acc, const double *a, const double *b) {
#if __CUDA_ARCH__ >= 900
  asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
               "{%0, %1, %2, %3};"
#else
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};"
               "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
#endif
               : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
               : "d"(a[0]), "d"(a[1]), "d"(b[0]));
}

// mma: acc (16 x 8) += a (16 x 32 bytes) * b (32 bytes x 8), by a whole warp, for all but 8-bit floats. The
// operands are matrices as they are loaded, with rows along K: a's upper and lower for the first 16 bytes,
// then for the second. In lane l, acc[i] is at row l / 4 + i / 2 * 8 and column l % 4 * 2 + i % 2.
#define MMA(TYPES, CONSTRAINT)                                                                  \
  asm volatile("mma.sync.aligned.m16n8" TYPES " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
               "{%0, %1, %2, %3};"                                                              \
               : CONSTRAINT(acc[0]), CONSTRAINT(acc[1]), CONSTRAINT(acc[2]), CONSTRAINT(acc[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
template <Operand TYPE, class Accumulator>
__device__ inline void mma(Accumulator *acc, const unsigned *a, const unsigned *b) {
  if constexpr (TYPE == Operand::of_f16)
    MMA("k16.row.col.f32.f16.f16.f32", "+f");
  else if constexpr (TYPE == Operand::of_bf16)
    MMA("k16.row.col.f32.bf16.bf16.f32", "+f");
  else if constexpr (TYPE == Operand::of_tf32)
    MMA("k8.row.col.f32.tf32.tf32.f32", "+f");
  else if constexpr (TYPE == Operand::of_i8)
    MMA("k32.row.col.s32.s8.s8.s32", "+r");
  else
    MMA("k32.row.col.s32.u8.u8.s32", "+r");
}
