// A host version of each block in codegen/device/ampere.cuh, in the same order.

enum class Operand { of_f16, of_bf16, of_tf32, of_f8e4m3, of_f8e5m2, of_i8, of_u8 };

#if TX_SIM_ARCHITECTURE >= 80

inline void copy_chunk(unsigned to, const void *from, bool wanted, TX_SIM_LINE) {
  tx_sim.ampere->copy_chunk(to, from, wanted ? 16 : 0, line);
}
inline void copy_chunk_start(unsigned to, const void *from, int bytes, TX_SIM_LINE) {
  tx_sim.ampere->copy_chunk(to, from, bytes, line);
}

inline void commit_chunks() { tx_sim.ampere->commit_chunks(); }
template <int PENDING> inline void await_chunks() { tx_sim.ampere->await_chunks(PENDING); }

template <bool TRANSPOSED> inline void load_matrices(unsigned *words, unsigned address, TX_SIM_LINE) {
  tx_sim.ampere->load_matrices(words, address, TRANSPOSED, line);
}

template <Operand TYPE, class Sum>
inline void mma(Sum *sums, const unsigned *a, const unsigned *b, TX_SIM_LINE) {
  static_assert(TYPE >= Operand::of_i8 ? __is_same(Sum, int) : __is_same(Sum, float),
                "the sums have the wrong type");
  static_assert(TYPE != Operand::of_f8e4m3 && TYPE != Operand::of_f8e5m2, "mma takes no 8-bit floats");
  tx_sim.ampere->mma(sums, a, b, int(TYPE), line);
}

#endif
