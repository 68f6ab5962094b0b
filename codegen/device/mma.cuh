// A product by mma.sync. All threads of a block copy the operands into a ring of stages, and each warp
// multiplies a part of the tile. A stage holds, for each plane, the rows' operand and then the columns', in
// slabs like the copy engine's: the 16-byte chunk c of row r is at c ^ r % 8, and transposed ones are 64
// x 64.

// Fragments: a warp's COUNT times 16 rows or columns of an operand, for a quarter of a stage's K. They come
// in runs of 64, which are DISTANCE apart.
template <int COUNT, int DISTANCE, bool OF_ROWS, bool TRANSPOSED> struct Fragments {
  u32 words[COUNT][4];

  // Of this lane's row of the first matrices, in a plane.
  __device__ static u32 place(int first) {
    const int lane = threadIdx.x % 32, low = lane / 8 % 2, high = lane / 16;
    const int across = first + (OF_ROWS ? low : high) * 8, half = OF_ROWS ? high : low;
    const int row = (TRANSPOSED ? across / 64 * 64 + half * 8 : across) + lane % 8;
    return row * 128 + ((TRANSPOSED ? across % 64 / 8 : half) ^ lane % 8) * 16;
  }

  __device__ void take(u32 plane, u32 place, int quarter) {
    UNROLL for (int k = 0; k < COUNT; k++) {
      const int down = TRANSPOSED ? quarter : k % 4, right = TRANSPOSED ? k % 4 : quarter;
      load_matrices<TRANSPOSED>(words[k],
                                plane + (place ^ right * 32) + (k / 4 * DISTANCE + down * 16) * 128);
    }
  }
};

// WarpTile: BANDS x 16 rows and 64 columns of each of the PRODUCTS that lie side by side in a block's tile.
// `fetch(step, stage, share, shares)` begins one of so many shares of a thread's copies for a step of the
// sum.
template <Operand TYPE, class Sum, int ROWS, int COLUMNS, int PRODUCTS, int BANDS, int STAGES, int PLANES,
          bool A_TRANSPOSED, bool B_TRANSPOSED>
struct WarpTile {
  static constexpr int SUMS = PRODUCTS * 32, PLANE_BYTES = (ROWS + PRODUCTS * COLUMNS) * 128,
                       STAGE_BYTES = PLANES * PLANE_BYTES;
  // Copies are spread among the products, unless they are needed at the very next step.
  static constexpr int SHARES = STAGES > 2 ? 4 : 1;
  using A = Fragments<BANDS, 64, true, A_TRANSPOSED>;
  using B = Fragments<PRODUCTS * 4, COLUMNS, false, B_TRANSPOSED>;
  u32 base, a_place, b_place;

  __device__ WarpTile(const void *stages, int top, int left)
      : base(shared_address(stages)), a_place(A::place(top)), b_place(B::place(ROWS + left)) {}

  // Turning back at the end of a band lets neighbouring instructions share an operand.
  __device__ static void add_product(Sum (&sums)[BANDS][SUMS], const A &a, const B &b) {
    UNROLL for (int k = 0; k < BANDS * SUMS / 4; k++) {
      const int column = k / BANDS, band = column % 2 ? BANDS - 1 - k % BANDS : k % BANDS;
      mma<TYPE>(sums[band] + 4 * column, a.words[band], b.words[column / 2] + column % 2 * 2);
    }
  }

  // Each quarter is multiplied while the next is loaded, so the last is left over for the next stage, and
  // gives the tensor cores work across the barrier.
  template <class Fetch>
  __device__ void accumulate(Sum (&sums)[BANDS][SUMS], A (&a)[2], B (&b)[2], u32 stage, Fetch fetch) const {
    UNROLL for (int quarter = 0; quarter < 4; quarter++) {
      a[quarter % 2].take(stage, a_place, quarter);
      b[quarter % 2].take(stage, b_place, quarter);
      fetch(quarter);
      add_product(sums, a[1 - quarter % 2], b[1 - quarter % 2]);
    }
  }

  // The tensor cores' own sum is too coarse for split f32, so each stage's joins the total by an ordinary
  // addition. Products of planes i and j count 2^(-8 * (i + j)).
  template <class Fetch> __device__ void promote(Sum (&sums)[BANDS][SUMS], u32 stage, Fetch fetch) const {
    UNROLL for (int share = 0; share < SHARES; share++) fetch(share);
    ROLLED for (int order = PLANES - 1; order >= 0; order--) {
      Sum part[BANDS][SUMS] = {};
      ROLLED for (int plane = 0; plane <= order; plane++) {
        UNROLL for (int quarter = 0; quarter < 4; quarter++) {
          A a;
          B b;
          a.take(stage + plane * PLANE_BYTES, a_place, quarter);
          b.take(stage + (order - plane) * PLANE_BYTES, b_place, quarter);
          add_product(part, a, b);
        }
      }
      const float scale = __int_as_float((127 - 8 * order) << 23);
      UNROLL for (int k = 0; k < BANDS * SUMS; k++) sums[k / SUMS][k % SUMS] =
          fmaf(part[k / SUMS][k % SUMS], scale, sums[k / SUMS][k % SUMS]);
    }
  }

  // Afterwards, the stages' memory is free for other uses.
  template <class Fetch> __device__ void multiply(Sum (&sums)[BANDS][SUMS], int steps, Fetch fetch) const {
    ROLLED for (int step = 0; step < STAGES - 1; step++) {
      fetch(step, base + step * STAGE_BYTES, 0, 1);
      commit_chunks();
    }
    A a[2] = {};
    B b[2] = {};
    u32 full = 0, empty = (STAGES - 1) * STAGE_BYTES;
    ROLLED for (int step = 0; step < steps; step++) {
      await_chunks<STAGES - 2>();
      __syncthreads();
      const auto fetch_share = [&](int share)
                                   INLINED { fetch(step + STAGES - 1, base + empty, share, SHARES); };
      if constexpr (PLANES > 1)
        promote(sums, base + full, fetch_share);
      else
        accumulate(sums, a, b, base + full, fetch_share);
      commit_chunks();
      empty = full;
      full = full == (STAGES - 1) * STAGE_BYTES ? 0 : full + STAGE_BYTES;
    }
    if constexpr (PLANES == 1)
      add_product(sums, a[1], b[1]);
    await_chunks<0>();
    __syncthreads();
  }
};
