// A host version of each block in codegen/device/ampere.cuh, in the same order.

enum class Operand { of_f16, of_bf16, of_tf32, of_f8e4m3, of_f8e5m2, of_i8, of_u8, of_f64 };

#if TX_SIM_ARCHITECTURE >= 80

inline void cp_async(unsigned to, const void *from, bool wanted, TX_SIM_LINE) {
  tx_sim.ampere->cp_async(to, from, wanted ? 16 : 0, line);
}
inline void cp_async_partial(unsigned to, const void *from, int bytes, TX_SIM_LINE) {
  tx_sim.ampere->cp_async(to, from, bytes, line);
}

inline void cp_async_commit() { tx_sim.ampere->cp_async_commit(); }
template <int PENDING> inline void cp_async_wait() { tx_sim.ampere->cp_async_wait(PENDING); }

template <bool TRANSPOSED> inline void ldmatrix(unsigned *words, unsigned address, TX_SIM_LINE) {
  tx_sim.ampere->ldmatrix(words, address, TRANSPOSED, line);
}

inline double load_shared_double(unsigned address, TX_SIM_LINE) {
  return tx_sim.ampere->load_shared_double(address, line);
}

inline void dmma(double *acc, const double *a, const double *b, TX_SIM_LINE) {
  tx_sim.ampere->dmma(acc, a, b, line);
}

template <Operand TYPE, class Accumulator>
inline void mma(Accumulator *acc, const unsigned *a, const unsigned *b, TX_SIM_LINE) {
  static_assert(TYPE >= Operand::of_i8 ? __is_same(Accumulator, int) : __is_same(Accumulator, float),
                "the accumulators have the wrong type");
  static_assert(TYPE != Operand::of_f8e4m3 && TYPE != Operand::of_f8e5m2, "mma takes no 8-bit floats");
  tx_sim.ampere->mma(acc, a, b, int(TYPE), line);
}

#endif
