// A product's main loop by mma.sync. All threads of a block fill a pipeline of stages by cp.async, and each
// warp multiplies a part of the tile. The stages hold swizzled tiles as TMA would leave them: the 16-byte
// chunk c of row r is at c ^ r % 8, and transposed ones are square.

// Fragments: a warp's COUNT times 16 rows or columns of an operand, for a quarter of a stage's K. They come
// in runs of 64, which are DISTANCE apart.
template <int COUNT, int DISTANCE, bool OF_ROWS, bool TRANSPOSED> struct Fragments {
  u32 words[COUNT][4];

  // Of this lane's row of the first matrices, in a stage.
  __device__ static u32 place(int first) {
    const int lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
    const int across = first + (OF_ROWS ? low : high) * 8, half = OF_ROWS ? high : low;
    const int row = (TRANSPOSED ? across / 64 * 64 + half * 8 : across) + lane % 8;
    return row * 128 + ((TRANSPOSED ? across % 64 / 8 : half) ^ lane % 8) * 16;
  }

  __device__ void take(u32 stage, u32 place, int quarter) {
    UNROLL for (int k = 0; k < COUNT; k++) {
      const int down = TRANSPOSED ? quarter : k % 4, right = TRANSPOSED ? k % 4 : quarter;
      ldmatrix<TRANSPOSED>(words[k], stage + (place ^ right * 32) + (k / 4 * DISTANCE + down * 16) * 128);
    }
  }
};

// DoubleFragments: the same in f64, which no ldmatrix takes. A quarter may be any four of a stage's 16 along
// K. Those of quarter q are 2 * q ^ {0, 3, 12, 15}, which meet in no bank whether a tile is transposed or
// not.
template <int COUNT, int DISTANCE, bool OF_ROWS, bool TRANSPOSED> struct DoubleFragments {
  double values[COUNT][2];

  __device__ static u32 place(int first) {
    const int across = threadIdx.x % 32 / 4, deep = (threadIdx.x & 1) * 3 + (threadIdx.x & 2) * 6;
    const int row = TRANSPOSED ? deep : across, column = TRANSPOSED ? across : deep;
    return (first + row) * 128 + (column * 8 ^ row % 8 * 16);
  }

  __device__ void take(u32 stage, u32 place, int quarter) {
    UNROLL for (int k = 0; k < COUNT; k++) {
      UNROLL for (int half = 0; half < 2; half++) {
        const u32 own =
            TRANSPOSED ? place ^ quarter * (256 + 32) ^ half * 64 : (place ^ quarter * 16) + half * 1024;
        values[k][half] = load_shared_double(stage + own + (k / 4 * DISTANCE + k % 4 * 16) * 128);
      }
    }
  }
};

// FragmentsOf: whichever suits the operands.
template <Operand TYPE, int COUNT, int DISTANCE, bool OF_ROWS, bool TRANSPOSED>
struct FragmentsOf : Fragments<COUNT, DISTANCE, OF_ROWS, TRANSPOSED> {};
template <int COUNT, int DISTANCE, bool OF_ROWS, bool TRANSPOSED>
struct FragmentsOf<Operand::of_f64, COUNT, DISTANCE, OF_ROWS, TRANSPOSED>
    : DoubleFragments<COUNT, DISTANCE, OF_ROWS, TRANSPOSED> {};

// MmaMainloop: C is the kernel's Config. A warp has ROW_BLOCKS x 16 rows, and 64 columns or all of each of
// the products that lie side by side in a block's tile. `fetch(step, stage, share, shares)` begins one of so
// many shares of a thread's copies for a tile of K.
template <Operand TYPE, class Accumulator, class C> struct MmaMainloop {
  static constexpr int N = C::ACCUMULATORS, ALL = C::ROW_BLOCKS * N;
  using Accumulators = Accumulator[C::ROW_BLOCKS][N];
  // Copies are spread among the products, unless they are needed at the very next step.
  static constexpr int SHARES = C::STAGES > 2 ? 4 : 1;
  using A = FragmentsOf<TYPE, C::ROW_BLOCKS, 64, true, C::A_TRANSPOSED>;
  using B = FragmentsOf<TYPE, N / 8, C::RUN_DISTANCE, false, C::B_TRANSPOSED>;
  u32 base, a_place, b_place;

  __device__ MmaMainloop(const char *shared, int top, int left)
      : base(shared_address(shared)), a_place(A::place(top)), b_place(B::place(C::B_OFFSET / 128 + left)) {}

  // Turning back at the end of a column lets neighbouring instructions share an operand.
  __device__ static void add_product(Accumulators &acc, const A &a, const B &b) {
    UNROLL for (int k = 0; k < ALL / 4; k++) {
      const int column = k / C::ROW_BLOCKS,
                block = column % 2 ? C::ROW_BLOCKS - 1 - k % C::ROW_BLOCKS : k % C::ROW_BLOCKS;
      if constexpr (TYPE == Operand::of_f64)
        dmma(acc[block] + 4 * column, a.values[block], b.values[column / 2] + column % 2);
      else
        mma<TYPE>(acc[block] + 4 * column, a.words[block], b.words[column / 2] + column % 2 * 2);
    }
  }

  // Each quarter is multiplied while the next is loaded, so the last is left over for the next stage, and
  // gives the tensor cores work across the barrier.
  template <class Fetch>
  __device__ void accumulate(Accumulators &acc, A (&a)[2], B (&b)[2], u32 stage, Fetch fetch) const {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      a[quarter % 2].take(stage, a_place, quarter);
      b[quarter % 2].take(stage, b_place, quarter);
      fetch(quarter);
      add_product(acc, a[1 - quarter % 2], b[1 - quarter % 2]);
    }
  }

  // The tensor cores' own accumulation is too coarse for split precision, so each stage's result joins the
  // total by an ordinary addition. Products of parts i and j count 2^(-8 * (i + j)).
  template <class Fetch>
  __device__ void accumulate_in_two_levels(Accumulators &acc, u32 stage, Fetch fetch) const {
    UNROLL for (int share = 0; share < SHARES; share++) fetch(share);
    ROLLED for (int order = C::PRECISION_PARTS - 1; order >= 0; order--) {
      Accumulators inner = {};
      ROLLED for (int part = 0; part <= order; part++) {
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
          A a;
          B b;
          a.take(stage + part * C::PART_BYTES, a_place, quarter);
          b.take(stage + (order - part) * C::PART_BYTES, b_place, quarter);
          add_product(inner, a, b);
        }
      }
      const float scale = __int_as_float((127 - 8 * order) << 23);
      UNROLL for (int k = 0; k < ALL; k++) acc[k / N][k % N] =
          fmaf(inner[k / N][k % N], scale, acc[k / N][k % N]);
    }
  }

  // Afterwards, the stages' memory is free for other uses.
  template <class Fetch> __device__ void run(Accumulators &acc, int steps, Fetch fetch) const {
    ROLLED for (int step = 0; step < C::STAGES - 1; step++) {
      fetch(step, base + step * C::STAGE_BYTES, 0, 1);
      cp_async_commit();
    }
    A a[2] = {};
    B b[2] = {};
    u32 full = 0, empty = (C::STAGES - 1) * C::STAGE_BYTES;
    ROLLED for (int step = 0; step < steps; step++) {
      cp_async_wait<C::STAGES - 2>();
      __syncthreads();
      const auto fetch_share = [&](int share)
                                   INLINED { fetch(step + C::STAGES - 1, base + empty, share, SHARES); };
      if constexpr (C::TWO_LEVELS)
        accumulate_in_two_levels(acc, base + full, fetch_share);
      else
        accumulate(acc, a, b, base + full, fetch_share);
      cp_async_commit();
      empty = full;
      full = full == (C::STAGES - 1) * C::STAGE_BYTES ? 0 : full + C::STAGE_BYTES;
    }
    if constexpr (!C::TWO_LEVELS)
      add_product(acc, a[1], b[1]);
    cp_async_wait<0>();
    __syncthreads();
  }
};
