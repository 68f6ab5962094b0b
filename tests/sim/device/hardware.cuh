// A host version of each block in codegen/device/hardware.cuh, in the same order.

inline char *shared_memory() { return tx_sim.shared; }

inline void cluster_arrive(TX_SIM_LINE) { tx_sim.cluster_arrive(line); }
inline void cluster_wait(TX_SIM_LINE) { tx_sim.cluster_wait(line); }

template <class T> inline T *in_block(T *place, int rank, TX_SIM_LINE) {
  return (T *)tx_sim.in_block((const void *)place, rank, line);
}

inline unsigned address_in_block(const void *place, int rank, TX_SIM_LINE) {
  const long offset = in_block((const char *)place, rank, line) - in_block(tx_sim.shared, rank, line);
  return (rank << TX_SIM_RANK_SHIFT) + TX_SIM_SHARED_START + offset;
}
inline unsigned shared_address(const void *place, TX_SIM_LINE) {
  return address_in_block(place, tx_sim.rank, line);
}

struct Mailbox {
  unsigned long long missing;
};
inline void open_mailbox(Mailbox *box) { box->missing = 1ull << 40; }
inline void expect_mail(Mailbox *box, unsigned bytes) { box->missing -= (1ull << 40) - bytes; }
inline void send_word(unsigned *place, unsigned word, Mailbox *box, int rank, TX_SIM_LINE) {
  tx_sim.yield();
  *in_block(place, rank, line) = word;
  in_block(box, rank, line)->missing -= sizeof word;
}
inline void await_mail(volatile Mailbox *box, TX_SIM_LINE) {
  while (box->missing)
    tx_sim.sleep(line);
}

inline void send_vector(unsigned *place, const unsigned *words, Mailbox *box, int rank, TX_SIM_LINE) {
  if (shared_address(place, line) % 16)
    tx_sim.fail(line, "a misaligned access");
  for (int k = 0; k < 4; k++)
    send_word(place + k, words[k], box, rank, line);
}

template <class T> inline T opaque(T number) { return number; }

inline unsigned count_in(unsigned *counter, unsigned last) { return atomicInc(counter, last); }

inline unsigned load_acquire(const unsigned *place) { return __atomic_load_n(place, __ATOMIC_ACQUIRE); }
inline void store_release(unsigned *place, unsigned value) {
  __atomic_store_n(place, value, __ATOMIC_RELEASE);
}

inline unsigned short f16_bits(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000, bits = __float_as_uint(fabsf(value));
  if (value != value)
    return 0x7fff;
  if (fabsf(value) >= 65520)
    return sign | 0x7c00;
  if (fabsf(value) < 0x1p-14f)
    return sign | unsigned(rintf(fabsf(value) * 0x1p24f));
  return sign | (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

inline float f16_value(unsigned short bits) {
  const unsigned sign = (bits & 0x8000u) << 16, rest = (bits & 0x7fffu) << 13;
  if ((bits & 0x7c00) == 0x7c00)
    return __uint_as_float(sign | 0x7f800000 | rest);
  return __uint_as_float(sign | rest) * 0x1p112f;
}

inline unsigned f8e4m3_pair_as_f16(unsigned short pair) {
  const auto widened = [](unsigned bits) -> unsigned {
    return (bits & 0x7f) == 0x7f ? 0x7fff
                                 : f16_bits(f16_value((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256);
  };
  return widened(pair & 0xff) | widened(pair >> 8) << 16;
}

inline unsigned bf16_pair_bits(float low, float high) {
  const auto nearest = [](float value) {
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
}

// The hardware puts -0 below +0.
inline float max_or_nan(float a, float b) {
  return a > b || a != a || (a == b && __float_as_int(b) < 0) ? a : b;
}
inline float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }

// The approximate ones use up their allowance, so that code which needs more than they promise fails here.
inline double tx_sim_truncated(double value, int kept_bits) {
  return __longlong_as_double(__double_as_longlong(value) & -(1ll << (53 - kept_bits)));
}

inline void prefetch_line(const void *) {}
inline void keep_order() {}

// Kernels run one after another here.
inline void await_earlier_kernels() {}

inline void set_graph_condition(unsigned long long handle, bool holds, TX_SIM_LINE) {
  if (!tx_sim.set_condition(handle, holds))
    tx_sim.fail(line, "a condition that is not of the graph that is running");
}

inline void set_bit(unsigned &bits, int position, bool holds) { bits += unsigned(holds) << position; }
inline unsigned masked_xor(unsigned word, unsigned mask, unsigned other) { return (word & mask) ^ other; }

inline unsigned lanes_alike(unsigned word, unsigned bit, TX_SIM_LINE) {
  return __ballot_sync(~0u, word & bit, line) ^ (word & bit ? 0 : ~0u);
}

inline float fast_exp2(float value) {
  const float result = tx_sim_truncated(exp2(double(value)), 23);
  return result < 0x1p-126f ? 0 : result;
}

inline float fast_log2(float value) { return float(log2(double(value)) + 0x1p-22); }

inline float fast_cos(float angle) { return float(cos(double(angle)) + 0x1p-21); }

inline float fast_reciprocal(float value) { return tx_sim_truncated(1 / double(value), 24); }

inline float normal_rsqrt(float value) { return rsqrtf(fabsf(value) < 0x1p-126f ? 0 * value : value); }

inline float fast_sqrt(float value) { return tx_sim_truncated(sqrt(double(value)), 23); }

inline float fast_divide(float a, float b) { return a * tx_sim_truncated(1 / double(b), 25); }

inline float fast_tanh(float value) { return tx_sim_truncated(tanh(double(value)), 12); }
