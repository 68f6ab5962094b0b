// Attention's backward pass. A block keeps a tile of keys and values in shared memory, and a warp keeps the
// gradients of 16 of them in registers, while tiles of queries and of the output's gradient stream past. Each
// such tile is a step. Scores are computed transposed, so that the weights and the scores' gradients are
// already operands of the products that follow. Only for the queries' gradient do the latter pass through
// shared memory, and the blocks add that to global memory in the order of their keys. C is the kernel's
// Config.

// find_first: the first number from `from` on that passes a test, or `end`. A whole warp asks, of 32 at a
// time.
template <class Test> __device__ inline int find_first(int from, int end, Test passes) {
  ROLLED for (; from < end; from += 32) {
    const int own = from + threadIdx.x % 32;
    if (const u32 found = __ballot_sync(~0u, own < end && passes(own)))
      return from + __ffs(found) - 1;
  }
  return end;
}

// StepSearch: finds the steps that a tile of keys needs, in rising order. Where a table tells, each test
// waits for memory, so fewer are made.
template <bool HAS_VERDICTS, class Test> struct StepSearch {
  int steps;
  Test is_needed;

  __device__ StepSearch(int steps, Test is_needed) : steps(steps), is_needed(is_needed) {}
  __device__ int count() const {
    int count = 0;
    ROLLED for (int step = threadIdx.x % 32; step < steps; step += 32) count += is_needed(step);
    return __reduce_add_sync(~0u, count);
  }
  __device__ int first_from(int step) const { return find_first(step, steps, is_needed); }
};
template <class Test> struct StepSearch<true, Test> {
  int steps;
  SparseTiles<Test> needed;

  __device__ StepSearch(int steps, Test is_needed)
      : steps(steps), needed(sparse_tiles<Test>(steps, is_needed)) {}
  __device__ int count() const { return needed.count; }
  __device__ int first_from(int) { return needed.count > 0 ? needed.take() : steps; }
};

// OrderedSum: a tile of keys' place among those that add to one step's gradient of the queries. The step's
// counter holds one more than the last that has done so. Work tiles are handed out in the same order, so
// whoever is waited for is running.
struct OrderedSum {
  u32 awaited, next;

  template <bool HAS_VERDICTS, class Test>
  __device__ static OrderedSum of(int key_tile, int key_tiles, Test adds) {
    if constexpr (HAS_VERDICTS) {
      int before = 0, end = 0;
      visit_needed(key_tiles, adds, [&](int tile) INLINED {
        before = tile < key_tile ? tile + 1 : before;
        end = tile + 1;
      });
      const bool is_last = __reduce_max_sync(~0u, end) == key_tile + 1;
      return {u32(__reduce_max_sync(~0u, before)), is_last ? 0 : u32(key_tile + 1)};
    }
    const int gap = find_first(0, key_tile, [&](int back) INLINED { return adds(key_tile - 1 - back); });
    const bool is_last = find_first(key_tile + 1, key_tiles, adds) == key_tiles;
    return {u32(key_tile - gap), is_last ? 0 : u32(key_tile + 1)};
  }
  __device__ bool is_first() const { return awaited == 0; }
  __device__ void acquire(const u32 *counter) const {
    while (!is_first() && load_acquire(counter) != awaited)
      __nanosleep(20);
  }
  __device__ void release(u32 *counter) const { store_release(counter, next); }
};

// StepNeeds: what a step has beyond the plain case, in which all its pairs count and no score is huge.
struct StepNeeds {
  u16 mask, centers;
};

// QueryTable: in shared memory, the C::QUERY_VALUES numbers that a step needs for each of its queries, such
// as their log-sum-exp. They are permuted so that a thread loads those of four of its columns at once.
template <class C> struct QueryTable {
  float *data;

  __device__ void put(int which, int query, float value) const {
    data[which * C::QUERIES + query / 16 * 16 + query % 8 / 2 * 4 + query / 8 % 2 * 2 + query % 2] = value;
  }
  __device__ float at(int which, int accumulator) const {
    return load<4>(data, which * C::QUERIES + accumulator / 8 * 16 +
                             threadIdx.x % 4 * 4)[accumulator / 4 % 2 * 2 + accumulator % 2];
  }
};

// KeyRows: a thread's part of two keys, each of which it shares with three other lanes. `scores` become
// weights in place, and `gradients` go from those by the weights to those by the scores.
template <class Element, class C> struct KeyRows {
  float scores[C::QUERIES / 2], gradients[C::QUERIES / 2];
  u32 rounded_weights[C::QUERIES / 4], rounded_gradients[C::QUERIES / 4];
  float by_keys[1][32 * C::KEY_BLOCKS] = {}, by_values[1][32 * C::VALUE_BLOCKS] = {};
  float sums[C::SUMS + 1][2] = {};

  __device__ void set(int k, float weight, float gradient) { scores[k] = weight, gradients[k] = gradient; }

  __device__ void round_operands() {
    UNROLL for (int k = 0; k < C::QUERIES / 4; k++) {
      if constexpr (C::BY_VALUES)
        rounded_weights[k] = packed<Element>(scores + 2 * k);
      if constexpr (C::BY_KEYS || C::BY_QUERIES)
        rounded_gradients[k] = packed<Element>(gradients + 2 * k);
    }
  }

  __device__ void finish_sums() {
    UNROLL for (int k = 0; k < 2 * C::SUMS; k++) {
      sums[k / 2][k % 2] += __shfl_xor_sync(~0u, sums[k / 2][k % 2], 1);
      sums[k / 2][k % 2] += __shfl_xor_sync(~0u, sums[k / 2][k % 2], 2);
    }
  }
};

// WgmmaAttentionBackward: one warp takes work tiles and loads their operands by TMA. Each consumer warpgroup
// has 64 keys, and a warp of its own that adds its part of the queries' gradient to memory. That part needs
// the scores' gradients of both consumers, so the first computes it a step late. Then neither waits for the
// other, and one's element-wise work runs under the other's products.
template <Operand TYPE, class C> struct WgmmaAttentionBackward {
  static constexpr int CONSUMERS = C::KEYS / 64, QUERY_TILE = C::QUERIES * 128, KEY_TILE = C::KEYS * 128;
  static constexpr int PARTS = C::QUERIES / 64 * C::KEY_BLOCKS; // of 64 x 64, of the queries' gradient
  // The scores' gradients of a warp's 16 keys lie together. If they are as large as a staging buffer, they
  // serve as the epilogue's, which then need not wait for the queries' gradient to be added.
  static constexpr int WARP_BYTES = C::QUERIES * 32;
  static constexpr bool STAGES_IN_TRANSPOSED = C::BY_QUERIES && WARP_BYTES == 4096;
  struct alignas(8) WorkHeader {
    int work_tile, steps;
  };
  struct alignas(8) StepHeader {
    int step;
    StepNeeds needs;
  };
  char *memory;
  u32 base;
  int consumer;               // or the one that this warp adds for
  u32 own_keys, step_queries; // a consumer's, from tiles_at
  Pipeline<C::KEY_STAGES> keys;
  Pipeline<C::STAGES> queries;
  Pipeline<2> transposed; // the scores' gradients
  Pipeline<1> staged;     // a part of the queries' gradient

  __device__ WgmmaAttentionBackward(char *shared, int warp)
      : memory(shared), base(shared_address(shared)),
        consumer(warp < 0 ? -1 - warp : warp / 4), keys{base + C::BARRIERS}, queries{keys.barriers +
                                                                                     16 * C::KEY_STAGES},
        transposed{queries.barriers + 16 * C::STAGES}, staged{transposed.barriers + 16 * (2 + consumer)} {
    if (threadIdx.x == 0) {
      keys.init((4 + C::BY_QUERIES) * CONSUMERS);
      queries.init(128 * CONSUMERS, 1 + 32);
      transposed.init(4 * CONSUMERS, 4 * CONSUMERS);
      for (u32 k = 0; k < CONSUMERS; k++)
        Pipeline<1>{transposed.barriers + 16 * (2 + k)}.init(1, 4);
    }
    __syncthreads();
  }

  __device__ u32 key_stage() const { return base + keys.stage() * C::KEY_STAGE_BYTES; }
  __device__ u32 query_stage() const { return base + C::QUERY_OFFSET + queries.stage() * C::STAGE_BYTES; }
  __device__ u32 transposed_stage(u32 count) const {
    return base + C::TRANSPOSED_OFFSET + count % 2 * (C::QUERIES / 64 * KEY_TILE);
  }
  __device__ WorkHeader &work_header() const {
    return reinterpret_cast<WorkHeader *>(memory + C::HEADERS)[keys.stage()];
  }
  __device__ StepHeader &step_header() const {
    return reinterpret_cast<StepHeader *>(memory + C::HEADERS)[C::KEY_STAGES + queries.stage()];
  }
  __device__ QueryTable<C> table() const {
    return {reinterpret_cast<float *>(memory + C::TABLES) + queries.stage() * C::QUERY_VALUES * C::QUERIES};
  }

  // Tells the compiler that all lanes have the same, so that what follows from it takes no lane's registers.
  template <class T> __device__ static T uniform(T value) {
    return same_bits<T>(__shfl_sync(~0u, same_bits<u32>(value), 0));
  }

  // The producer's. Each block's last ticket is beyond the work tiles, and tells its other warps to end.
  __device__ int take_work_tile(u32 *tickets, int work_tiles) {
    const int work_tile =
        __shfl_sync(~0u, threadIdx.x % 32 ? 0 : atomicInc(tickets, work_tiles + gridDim.x - 1), 0);
    if (work_tile >= work_tiles) {
      keys.wait_empty();
      if (elect_one()) {
        work_header() = {work_tile, 0};
        mbarrier_arrive(keys.full());
      }
    }
    return work_tile;
  }

  // The other warps'.
  __device__ int await_work_tile() const {
    keys.wait_full();
    return read_notice(work_header().work_tile);
  }

  // `fetch(step, query, table)` fills in a query's numbers, and says whether it has a center.
  template <class Needed, class Whole, class Keys, class Queries, class Fetch>
  __device__ void produce(int work_tile, int key_tile, int steps, Needed is_needed, Whole is_whole,
                          Keys load_keys, Queries load_queries, Fetch fetch) {
    const int lane = threadIdx.x % 32;
    const auto is_own = [&](int step) INLINED { return is_needed(step, key_tile); };
    StepSearch<C::HAS_VERDICTS, decltype(is_own)> own(steps, is_own);
    int count = own.count();
    keys.wait_empty();
    if (elect_one()) {
      work_header() = {work_tile, count};
      mbarrier_expect_tx(keys.full(), count ? C::KEY_STAGE_BYTES : 0);
      if (count)
        load_keys(key_stage(), keys.full());
    }
    keys.count++;
    ROLLED for (int step = -1; count > 0; count--, queries.count++) {
      step = own.first_from(step + 1);
      queries.wait_empty();
      if (elect_one()) {
        mbarrier_expect_tx(queries.full(), C::STAGE_BYTES);
        load_queries(step, query_stage(), queries.full());
      }
      bool has_center = false;
      UNROLL for (int first = 0; first < C::QUERIES; first += 32) has_center |=
          fetch(step, first + lane, table());
      const StepNeeds needs = {!is_whole(step), __any_sync(~0u, has_center) != 0};
      if (lane == 0)
        step_header() = {step, needs};
      mbarrier_arrive(queries.full());
    }
  }

  // `add(step, row, column, tile, is_first)` begins to add 16 rows of 32 numbers.
  template <class Needed, class Add>
  __device__ void add_to_queries(int key_tile, int key_tiles, int steps, u32 *counters, Needed is_needed,
                                 Add add) {
    __syncwarp();
    keys.template release<1>(keys.count++);
    const auto is_own = [&](int step) INLINED { return is_needed(step, key_tile); };
    StepSearch<C::HAS_VERDICTS, decltype(is_own)> own(steps, is_own);
    ROLLED for (int step = 0; (step = own.first_from(step)) < steps; step++) {
      const OrderedSum order = OrderedSum::of<C::HAS_VERDICTS>(
          key_tile, key_tiles, [&](int other) INLINED { return is_needed(step, other); });
      u32 *const counter = counters + step * CONSUMERS + consumer;
      if (elect_one()) {
        order.acquire(counter);
        fence_proxy_async_global();
      }
      ROLLED for (int part = consumer; part < PARTS; part += CONSUMERS, staged.count++) {
        staged.wait_full();
        if (elect_one()) {
          UNROLL for (int k = 0; k < 8; k++)
              add(step, part / C::KEY_BLOCKS * 64 + k / 2 * 16, part % C::KEY_BLOCKS * 64 + k % 2 * 32,
                  base + C::STAGING + (8 * consumer + k) * 2048, order.is_first());
          tma_store_wait<0>();
          mbarrier_arrive(staged.full() + 8);
        }
      }
      if (elect_one()) {
        tma_store_finish();
        fence_proxy_async_global();
        order.release(counter);
      }
    }
  }

  // A gradient of zero would not hide a NaN in a key from the queries' gradient.
  template <class Test> __device__ void mask_keys(Test is_wanted) const {
    const int lane = threadIdx.x % 32, key = (threadIdx.x / 32 - 4) * 16 + lane % 16;
    if (!is_wanted(key)) {
      char *const row = memory + (key_stage() - base) + key * 128;
      UNROLL for (int k = 0; k < 4 * C::KEY_BLOCKS; k++) *
          reinterpret_cast<Vector<u32, 4> *>(row + k / 4 * KEY_TILE +
                                             ((k % 4 * 2 + lane / 16) ^ lane % 8) * 16) = {};
      fence_proxy_async();
    }
    named_barrier_sync(1 + consumer, 128);
  }

  // Descriptors are counted from these, and only in their lower halves, which keeps them in the uniform
  // registers.
  __device__ static u32 tiles_at(u32 address) { return uniform((address & 0x3ffff) / 16); }
  // Of a place some bytes into swizzled tiles, which are DISTANCE apart if they are read across K.
  template <int DISTANCE = 0> __device__ static u64 descriptor(u32 tiles, int bytes) {
    return matrix_descriptor<false>(0, 0) | (tiles + (DISTANCE / 16 << 16 | bytes / 16));
  }

  template <int SIZE, int COUNT> __device__ void issue_pairs(float (&acc)[COUNT], int left, int right) const {
    UNROLL for (int step = 0; step < (SIZE + 15) / 16; step++) {
      wgmma<TYPE, false, false>(acc, descriptor(own_keys, left + step / 4 * KEY_TILE + step % 4 * 32),
                                descriptor(step_queries, right + step / 4 * QUERY_TILE + step % 4 * 32),
                                step > 0);
    }
    wgmma_commit();
  }

  template <int COUNT>
  __device__ void issue_sum(float (&acc)[COUNT], u32 (&left)[C::QUERIES / 4], int right) const {
    UNROLL for (int step = 0; step < C::QUERIES / 16; step++) wgmma_rs<TYPE, true>(
        acc, left + 4 * step, descriptor<QUERY_TILE>(step_queries, right + step * 2048), true);
  }

  template <class T, int COUNT> __device__ static void fence_all(T (&values)[COUNT]) {
    UNROLL for (T &value : values) fence_operand(value);
  }

  template <class Rows> __device__ static void fence_sums(Rows &rows) {
    if constexpr (C::BY_VALUES)
      fence_all(rows.by_values[0]), fence_all(rows.rounded_weights);
    if constexpr (C::BY_KEYS)
      fence_all(rows.by_keys[0]), fence_all(rows.rounded_gradients);
  }

  __device__ static void await_epilogue() {
    if (elect_one())
      tma_store_wait<0>();
    __syncwarp();
  }

  __device__ void share_gradients(const u32 (&words)[C::QUERIES / 4]) {
    const int lane = threadIdx.x % 32;
    const u32 own = transposed_stage(transposed.count) + (threadIdx.x / 32 - 4) * WARP_BYTES +
                    lane % 16 * 128 + (lane / 16 ^ lane % 8) * 16;
    transposed.wait_empty();
    if constexpr (STAGES_IN_TRANSPOSED)
      await_epilogue();
    UNROLL for (int k = 0; k < C::QUERIES / 16; k++)
        stmatrix((own ^ k % 4 * 32) + k / 4 * 2048, words + 4 * k);
    fence_proxy_async();
    __syncwarp();
    if (lane == 0)
      mbarrier_arrive(transposed.full());
    transposed.count++;
  }

  __device__ void stage_part(const float (&acc)[32]) {
    char *const own = memory + C::STAGING + (threadIdx.x / 32 - 4) * 4096;
    staged.wait_empty();
    if constexpr (!STAGES_IN_TRANSPOSED)
      await_epilogue();
    UNROLL for (u32 half = 0; half < 2; half++) StagingBuffer{own, half}.put<float, 32>(acc + 16 * half);
    fence_proxy_async();
    __syncwarp();
    if (threadIdx.x % 32 == 0)
      mbarrier_arrive(staged.full());
    staged.count++;
  }

  __device__ void multiply_by_keys(u32 count) {
    Pipeline<2>{transposed.barriers, count}.wait_full();
    ROLLED for (int first = 0; first < PARTS; first += CONSUMERS) {
      const int part = first + consumer;
      if (PARTS % CONSUMERS && part >= PARTS)
        break;
      float acc[32];
      const u32 left = tiles_at(transposed_stage(count) + part / C::KEY_BLOCKS * 2048),
                right = tiles_at(key_stage() + part % C::KEY_BLOCKS * KEY_TILE);
      wgmma_fence();
      UNROLL for (int step = 0; step < C::KEYS / 16; step++) {
        wgmma<TYPE, true, true>(acc, descriptor<KEY_TILE>(left, step * WARP_BYTES),
                                descriptor<KEY_TILE>(right, step * 2048), step > 0);
      }
      wgmma_commit();
      wgmma_wait<0>();
      fence_all(acc);
      stage_part(acc);
    }
    transposed.template release<1>(count);
  }

  // `precompute` needs neither product. `weigh` may turn `rows.scores` into weights before `rows.gradients`
  // are there; `derive` does the rest.
  template <class Rows, class Precompute, class Weigh, class Derive>
  __device__ void take_step(Rows &rows, Precompute precompute, Weigh weigh, Derive derive) {
    constexpr int VALUES = C::KEY_BLOCKS * KEY_TILE, UPSTREAM = C::KEY_BLOCKS * QUERY_TILE;
    own_keys = tiles_at(key_stage() + consumer * 8192), step_queries = tiles_at(query_stage());
    queries.wait_full();
    const StepHeader header = step_header();
    wgmma_fence();
    issue_pairs<C::KEY_SIZE>(rows.scores, 0, 0);
    if constexpr (C::READS_VALUES)
      issue_pairs<C::VALUE_SIZE>(rows.gradients, VALUES, UPSTREAM);
    precompute(header.step);
    wgmma_wait<C::READS_VALUES>();
    fence_all(rows.scores);
    weigh(header.step, header.needs, table());
    if constexpr (C::READS_VALUES) {
      fence_all(rows.scores);
      wgmma_wait<0>();
      fence_all(rows.gradients);
    }
    derive(header.step, header.needs, table());
    rows.round_operands();
    fence_sums(rows);
    wgmma_fence();
    if constexpr (C::BY_VALUES)
      issue_sum(rows.by_values[0], rows.rounded_weights, UPSTREAM);
    if constexpr (C::BY_KEYS)
      issue_sum(rows.by_keys[0], rows.rounded_gradients, 0);
    wgmma_commit();
    if constexpr (C::BY_QUERIES)
      share_gradients(rows.rounded_gradients);
    wgmma_wait<0>();
    fence_sums(rows);
    mbarrier_arrive(queries.full() + 8); // by every lane, since each has read the header and the table
    queries.count++;
  }

  // Gives the warp's staging buffer for the epilogue, once that is free.
  template <class Rows, class Precompute, class Weigh, class Derive>
  __device__ char *run(Rows &rows, Precompute precompute, Weigh weigh, Derive derive) {
    const int steps = read_notice(work_header().steps), delay = consumer < CONSUMERS - 1;
    ROLLED for (int done = 0; done < steps; done++) {
      take_step(rows, precompute, weigh, derive);
      if constexpr (C::BY_QUERIES) {
        if (done >= delay)
          multiply_by_keys(transposed.count - 1 - delay);
      }
    }
    if constexpr (C::BY_QUERIES) {
      if (delay && steps > 0)
        multiply_by_keys(transposed.count - 1);
    }
    __syncwarp();
    keys.template release<1>(keys.count++);
    if constexpr (STAGES_IN_TRANSPOSED)
      transposed.wait_empty();
    else if constexpr (C::BY_QUERIES)
      staged.wait_empty();
    return memory + (STAGES_IN_TRANSPOSED ? transposed_stage(transposed.count) - base : C::STAGING) +
           (threadIdx.x / 32 - 4) * 4096;
  }
};

// add_pair: two numbers to memory. No other thread does so meanwhile, but an atomic need not be waited for.
__device__ inline void add_pair(float *place, const float *pair, bool is_first) {
  const float values[2] = {pair[0], pair[1]};
  if (is_first)
    store(place, 0, values);
  else
    atomicAdd(place, pair[0]), atomicAdd(place + 1, pair[1]);
}

// MmaAttentionBackward: the same by mma.sync, where all threads copy, and add to the queries' gradient.
template <Operand TYPE, class C> struct MmaAttentionBackward {
  using KeyTile = HeadTile<C::KEYS, C::KEY_SIZE, C::KEY_PARTS>;
  using QueryTile = HeadTile<C::QUERIES, C::KEY_SIZE, C::QUERY_PARTS>;
  using ValueTile = HeadTile<C::KEYS, C::VALUE_SIZE, C::VALUE_PARTS>;
  using UpstreamTile = HeadTile<C::QUERIES, C::VALUE_SIZE, C::UPSTREAM_PARTS>;
  static constexpr int QUERY_TILE = C::QUERIES * 128, KEY_TILE = C::KEYS * 128, PARTS = C::PRECISION_PARTS;
  static constexpr int VALUES = KeyTile::BYTES, UPSTREAM = QueryTile::BYTES;
  char *memory;

  __device__ u32 base() const { return shared_address(memory); }
  __device__ u32 query_stage(int stage) const { return base() + C::QUERY_OFFSET + stage * C::STAGE_BYTES; }
  __device__ QueryTable<C> table(int stage) const {
    return {reinterpret_cast<float *>(memory + C::TABLES) + stage * C::QUERY_VALUES * C::QUERIES};
  }

  __device__ int take_work_tile(u32 *tickets) const {
    return take_ticket(tickets, reinterpret_cast<int *>(memory + C::HEADERS));
  }

  // The warp's keys by the `step`th 16 queries. In split precision, the parts lie side by side.
  __device__ void share_matrix(int step, const u32 *words) const {
    const int lane = threadIdx.x % 32;
    char *const row = memory + C::TRANSPOSED_OFFSET + (threadIdx.x / 32 * 16 + lane / 4) * 128 + lane % 4 * 4;
    UNROLL for (int k = 0; k < 4; k++) * reinterpret_cast<u32 *>(row + step / 4 * KEY_TILE + k % 2 * 1024 +
                                                                 ((step % 4 * 2 + k / 2) ^ lane / 4) * 16) =
        words[k];
  }

  template <class Rows> __device__ void share_gradients(const Rows &rows) const {
    UNROLL for (int step = 0; step < C::QUERIES / 16; step++) {
      if constexpr (PARTS > 1) {
        const auto parts = MatrixParts<PARTS>::of(rows.gradients + 8 * step);
        UNROLL for (int part = 0; part < PARTS; part++)
            share_matrix(part * C::QUERIES / 16 + step, parts.words[part]);
      } else {
        share_matrix(step, rows.rounded_gradients + 4 * step);
      }
    }
  }

  // The warps take parts of 16 queries by 64 columns. `add(step, row, column, pair, is_first)` adds two
  // numbers.
  template <class Add> __device__ void multiply_by_keys(int step, bool is_first, Add add) const {
    const int lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
    ROLLED for (int part = threadIdx.x / 32; part < C::QUERIES / 16 * C::KEY_BLOCKS; part += C::KEYS / 16) {
      const int down = part / C::KEY_BLOCKS, across = part % C::KEY_BLOCKS;
      float acc[32] = {};
      UNROLL for (int first = 0; first < C::KEYS; first += 16) {
        u32 left[4];
        ldmatrix<true>(left, base() + C::TRANSPOSED_OFFSET + matrix_place<KEY_TILE>(first, down, high, low));
        add_row_products<TYPE, 64, KEY_TILE>(acc, left, base() + across * KEY_TILE, first);
      }
      UNROLL for (int k = 0; k < 32; k += 2) add(step, down * 16 + lane / 4 + k / 2 % 2 * 8,
                                                 across * 64 + k / 4 * 8 + lane % 4 * 2, acc + k, is_first);
    }
  }

  // The same in split precision, where tiles have so few queries that the warps take 16 columns each.
  template <class Add> __device__ void multiply_split_by_keys(int step, bool is_first, Add add) const {
    constexpr int STEPS = (C::KEY_SIZE + 15) / 16;
    const int lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
    ROLLED for (int piece = threadIdx.x / 32; piece < C::QUERIES / 16 * STEPS; piece += C::KEYS / 16) {
      const int down = piece / STEPS, across = piece % STEPS;
      PartialProducts<TYPE, PARTS, C::KEY_PARTS> sum;
      UNROLL for (int first = 0; first < C::KEYS; first += 16) {
        MatrixParts<PARTS> left;
        UNROLL for (int part = 0; part < PARTS; part++) ldmatrix<true>(
            left.words[part], base() + C::TRANSPOSED_OFFSET +
                                  matrix_place<KEY_TILE>(first, part * C::QUERIES / 16 + down, high, low));
        sum.add(left, KeyTile{base()}.template load<true>(first, across, low, high));
      }
      UNROLL for (int k = 0; k < 8; k += 2) {
        const float pair[2] = {sum.total(k), sum.total(k + 1)};
        add(step, down * 16 + lane / 4 + k / 2 % 2 * 8, across * 16 + k / 4 * 8 + lane % 4 * 2, pair,
            is_first);
      }
    }
  }

  template <class Rows> __device__ static void add_sums(Rows &rows, u32 queries) {
    rows.round_operands();
    UNROLL for (int first = 0; first < C::QUERIES; first += 16) {
      if constexpr (C::BY_VALUES)
        add_row_products<TYPE, C::VALUE_SIZE, QUERY_TILE>(rows.by_values[0], rows.rounded_weights + first / 4,
                                                          queries + UPSTREAM, first);
      if constexpr (C::BY_KEYS)
        add_row_products<TYPE, C::KEY_SIZE, QUERY_TILE>(rows.by_keys[0], rows.rounded_gradients + first / 4,
                                                        queries, first);
    }
  }

  template <class Rows> __device__ static void add_split_sums(Rows &rows, u32 queries) {
    if constexpr (C::BY_VALUES)
      add_split_row_products<PARTS>(rows.by_values[0], rows.scores, UpstreamTile{queries + UPSTREAM});
    if constexpr (C::BY_KEYS)
      add_split_row_products<PARTS>(rows.by_keys[0], rows.gradients, QueryTile{queries});
  }

  template <class Rows, class Precompute, class Weigh, class Derive>
  __device__ void take_step(Rows &rows, int step, int stage, StepNeeds needs, Precompute precompute,
                            Weigh weigh, Derive derive) const {
    precompute(step);
    multiply_pairs<TYPE>(rows.scores, KeyTile{base()}, QueryTile{query_stage(stage)});
    weigh(step, needs, table(stage));
    if constexpr (C::READS_VALUES)
      multiply_pairs<TYPE>(rows.gradients, ValueTile{base() + VALUES},
                           UpstreamTile{query_stage(stage) + UPSTREAM});
    derive(step, needs, table(stage));
    if constexpr (PARTS > 1)
      add_split_sums(rows, query_stage(stage));
    else
      add_sums(rows, query_stage(stage));
  }

  // Afterwards, all the memory is free for other uses. A single stage is refilled only after its step.
  template <class Rows, class Precompute, class Weigh, class Derive, class Needed, class Whole, class Keys,
            class Queries, class Fetch, class Add>
  __device__ void run(Rows &rows, Precompute precompute, Weigh weigh, Derive derive, int key_tile,
                      int key_tiles, int steps, u32 *counters, Needed is_needed, Whole is_whole,
                      Keys copy_keys, Queries copy_queries, Fetch fetch, Add add) const {
    const auto is_own = [&](int step) INLINED { return is_needed(step, key_tile); };
    bool has_center = false; // this thread's query in the next step
    const auto prefetch = [&](int step, int stage) INLINED {
      if (step < steps) {
        copy_queries(step, query_stage(stage));
        has_center = threadIdx.x < C::QUERIES && fetch(step, threadIdx.x, table(stage));
      }
      cp_async_commit();
    };
    StepSearch<C::HAS_VERDICTS, decltype(is_own)> own(steps, is_own);
    int step = own.first_from(0);
    copy_keys(base());
    prefetch(step, 0);
    ROLLED for (int stage = 0, next; step < steps; step = next, stage ^= C::STAGES - 1) {
      cp_async_wait<0>();
      const StepNeeds needs = {!is_whole(step), __syncthreads_or(has_center) != 0};
      next = own.first_from(step + 1);
      if constexpr (C::STAGES > 1)
        prefetch(next, stage ^ 1);
      take_step(rows, step, stage, needs, precompute, weigh, derive);
      if constexpr (C::STAGES == 1) {
        __syncthreads();
        prefetch(next, stage);
      }
      if constexpr (C::BY_QUERIES) {
        share_gradients(rows);
        const OrderedSum order = OrderedSum::of<C::HAS_VERDICTS>(
            key_tile, key_tiles, [&](int other) INLINED { return is_needed(step, other); });
        if (threadIdx.x == 0)
          order.acquire(counters + step);
        __syncthreads();
        if constexpr (PARTS > 1)
          multiply_split_by_keys(step, order.is_first(), add);
        else
          multiply_by_keys(step, order.is_first(), add);
        __syncthreads();
        if (threadIdx.x == 0)
          order.release(counters + step);
      }
    }
    cp_async_wait<0>();
    __syncthreads();
  }
};
