// Attention by wgmma with large heads (ir/attention.h).

// SlicedWgmmaAttention: two warpgroups take the same 64 queries, each with half of the values. The first
// computes the weights and hands them over. There is room for few stages, so each is finished before the next
// is begun. Values that lie in the keys count as having landed once their scores have been computed.
template <Operand TYPE, class C> struct SlicedWgmmaAttention : WgmmaAttention<TYPE, C> {
  using Plain = WgmmaAttention<TYPE, C>;
  // Every thread arrives for itself. Named barriers would do, but racecheck does not see what they order.
  Pipeline<1> handover;

  __device__ SlicedWgmmaAttention(char *shared, int warp)
      : Plain(shared, warp), handover{shared_address(shared + C::HANDOVER)} {
    if (threadIdx.x == 0)
      handover.init(128, 128);
    __syncthreads();
  }

  __device__ bool leads() const { return this->consumer == 0; }
  __device__ void start() const {} // there is no ping-pong

  template <class Word, int COUNT> __device__ static void write(char *&place, const Word (&words)[COUNT]) {
    UNROLL for (int k = 0; k < COUNT; k++, place += 512) * reinterpret_cast<Word *>(place) = words[k];
  }
  template <class Word, int COUNT> __device__ static void read(char *&place, Word (&words)[COUNT]) {
    UNROLL for (int k = 0; k < COUNT; k++, place += 512) words[k] = *reinterpret_cast<Word *>(place);
  }

  // From each thread of the first warpgroup to its like in the second. After the LAST, no warp needs the
  // queries.
  template <bool LAST = false, class... Arrays> __device__ void hand_over(Arrays &...arrays) {
    char *place = this->memory + C::HANDOVER + 16 + threadIdx.x % 128 * 4;
    if (leads()) {
      handover.wait_empty();
      (write(place, arrays), ...);
      mbarrier_arrive(handover.full());
      if constexpr (LAST)
        handover.wait_full();
    } else {
      handover.wait_full();
      (read(place, arrays), ...);
      mbarrier_arrive(handover.full() + 8);
    }
    handover.count++;
    __syncwarp();
  }

  template <class Rows, class Precompute, class Softmax>
  __device__ void find_weights(Rows &rows, int tile, Precompute precompute, Softmax softmax) {
    this->issue_qk(rows);
    precompute(tile);
    wgmma_wait<0>();
    UNROLL for (float &score : rows.scores) fence_operand(score);
    if constexpr (!C::VALUES_IN_KEYS)
      this->keys.template release<1>(this->keys.count++);
    else if (C::MASKS_VALUES && threadIdx.x % 32 == 0)
      mbarrier_arrive(this->landed.barriers + 16 * this->keys.stage());
    softmax(tile);
    rows.round_weights();
  }

  template <class Rows, class Precompute, class Softmax>
  __device__ void run(Rows &rows, KeyTiles tiles, Precompute precompute, Softmax softmax) {
    this->queries.wait_full();
    ROLLED for (int tile = tiles.end - 1; tile >= tiles.first; tile--) {
      if (leads() || C::VALUES_IN_KEYS)
        this->keys.wait_full();
      if (leads())
        find_weights(rows, tile, precompute, softmax);
      if constexpr (C::SOFTMAX || C::WIDE_WEIGHTS) {
        hand_over(rows.weights, rows.correction);
        if (__any_sync(~0u, rows.correction[0] != 1 || rows.correction[1] != 1))
          rows.rescale();
      } else {
        hand_over(rows.weights);
      }
      this->issue_pv(rows);
      Plain::template wait_and_release<0>(rows.output[0], C::VALUES_IN_KEYS ? this->keys : this->values);
      this->values.count += C::VALUES_IN_KEYS;
    }
    hand_over<true>(rows.row_max, rows.row_sum, rows.unit);
  }

  // After the epilogue, whose staging buffers are in their place.
  __device__ void release_queries() {
    if (elect_one())
      tma_store_wait<0>();
    fence_proxy_async();
    __syncwarp();
    this->queries.template release<1>(this->queries.count++);
  }
};
