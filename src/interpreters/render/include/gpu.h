// Folds and products for GPUs. Nothing here depends on the width of a warp or wavefront.
#define UNROLLED _Pragma("unroll")
constexpr int THREADS = 256;

template <class T> FUNCTION void add_atomically(T* to, T amount) {
  static_assert(!is_float<T>, "only integer sums are free of order");
  atomicAdd((Bits<T>*)to, Bits<T>(amount));
}

template <int Width, class T> FUNCTION T shuffled_down(T x, int distance) {
  if constexpr (sizeof(T) < 4) return T(SHUFFLE_DOWN(i32(x), distance, Width));
  else return SHUFFLE_DOWN(x, distance, Width);
}

// Neighbouring threads are the lanes of one block's tree. Lanes beyond Used would hold the identity.
template <class I, int Used, i64 Rows, i64 Length, class T, class F, class G, class H>
FUNCTION void fold_rows(I number, T identity, F fold, G term, H finish) {
  constexpr i64 BLOCKS = (Length + REDUCE_BLOCK - 1) / REDUCE_BLOCK;
  const int lane = threadIdx.x % Used;
  const I task = number * (THREADS / Used) + I(threadIdx.x / Used);
  const I row = quotient(task, BLOCKS), block = modulo(task, BLOCKS);
  T partial = identity;
  if (row < I(Rows)) {
    const I end = one::op_minimum(I((block + 1) * REDUCE_BLOCK), I(Length));
    _Pragma("unroll 8") for (I k = block * REDUCE_BLOCK + lane; k < end; k += Used) {
      partial = fold(partial, term(row, k));
    }
  }
  UNROLLED for (int distance = Used / 2; distance > 0; distance /= 2) {
    partial = fold(partial, shuffled_down<Used>(partial, distance));
  }
  if (lane == 0 && row < I(Rows)) finish(row, block, partial);
}

// Neighbouring threads take neighbouring rows, and up to eight threads share one tree's lanes.
template <class I, int Used, i64 Rows, i64 Length, class T, class F, class G, class H>
FUNCTION void fold_columns(I number, T identity, F fold, G term, H finish) {
  constexpr int SHARERS = Used < 8 ? Used : 8, OWN = Used / SHARERS, ACROSS = THREADS / SHARERS;
  constexpr i64 STRIPS = (Rows + ACROSS - 1) / ACROSS;
  __shared__ T meeting[SHARERS][ACROSS];
  const int x = threadIdx.x % ACROSS, sharer = threadIdx.x / ACROSS;
  const I row = modulo(number, STRIPS) * ACROSS + x, block = quotient(number, STRIPS);
  const I end = one::op_minimum(I((block + 1) * REDUCE_BLOCK), I(Length));
  T partial[OWN > SHARERS ? OWN : SHARERS];
  UNROLLED for (int at = 0; at < OWN; ++at) partial[at] = identity;
  if (row < I(Rows)) {
    _Pragma("unroll 2") for (I k = block * REDUCE_BLOCK + sharer; k < end; k += Used) {
      UNROLLED for (int at = 0; at < OWN; ++at) {
        const I own = k + at * SHARERS;
        if (Length % Used == 0 || own < end) partial[at] = fold(partial[at], term(row, own));
      }
    }
  }
  const auto halve = [&](int count) {
    UNROLLED for (int half = count / 2; half > 0; half /= 2) {
      UNROLLED for (int at = 0; at < half; ++at) partial[at] = fold(partial[at], partial[at + half]);
    }
  };
  halve(OWN);
  meeting[sharer][x] = partial[0];
  __syncthreads();
  if (sharer == 0 && row < I(Rows)) {
    UNROLLED for (int at = 0; at < SHARERS; ++at) partial[at] = meeting[at][x];
    halve(SHARERS);
    finish(row, block, partial[0]);
  }
}

template <class T, int Count> struct alignas(Count * sizeof(T) < 16 ? Count * sizeof(T) : 16) Run {
  T at[Count];
};

// One operand's share of a tile, on its way from global through registers to shared memory. It is
// read in runs of Length, which lie along the inner axis or along the outer one.
template <class T, class I, int Extent, int Depth, int Threads, int Length, bool AlongInner, i64 Size, i64 K>
struct Panel {
  static constexpr int EXTENT = Extent, DEPTH = Depth, STRIDE = Extent + 4, ELEMENTS = Depth * STRIDE;
  static constexpr i64 SIZE = Size, INNER = K;
  static constexpr int OUTER_RUN = AlongInner ? 1 : Length, INNER_RUN = AlongInner ? Length : 1;
  static constexpr int OUTERS = Extent / OUTER_RUN, STEPS = Depth / INNER_RUN;
  static constexpr int OWN = OUTERS * STEPS / Threads;
  Run<T, Length> staged[OWN];

  // Along the inner axis, neighbours read one 32-byte sector, and the padding spreads the banks.
  static FUNCTION void locate(int own, int& outer, int& step) {
    constexpr int SECTOR = AlongInner ? 8 / Length : 1;
    constexpr int ACROSS = Threads / SECTOR < OUTERS ? Threads / SECTOR : OUTERS;
    const unsigned thread = threadIdx.x;
    outer = thread / SECTOR % ACROSS + own % (OUTERS / ACROSS) * ACROSS;
    step = thread % SECTOR + thread / (SECTOR * ACROSS) * SECTOR + own / (OUTERS / ACROSS) * (Threads / ACROSS);
  }

  // Zeros past the inner end are exact: a chain is only ever added to a total that began at +0.
  template <class F> FUNCTION void fetch(I batch, I start, I k0, F run_at) {
    UNROLLED for (int own = 0; own < OWN; ++own) {
      int outer, step;
      locate(own, outer, step);
      I at = quotient(start, OUTER_RUN) + outer;
      if (Size % Extent) at = one::op_minimum(at, I(Size / OUTER_RUN - 1));
      const I k = quotient(k0, INNER_RUN) + step;
      staged[own] = K % Depth == 0 || k < I(K / INNER_RUN) ? run_at(batch, at, k) : Run<T, Length>{};
    }
  }

  FUNCTION void publish(T* shared) const {
    UNROLLED for (int own = 0; own < OWN; ++own) {
      int outer, step;
      locate(own, outer, step);
      T* const place = shared + step * INNER_RUN * STRIDE + outer * OUTER_RUN;
      if constexpr (!AlongInner) *(Run<T, Length>*)place = staged[own];
      else UNROLLED for (int at = 0; at < Length; ++at) place[at * STRIDE] = staged[own].at[at];
    }
  }
};

// A thread holds Rows by Columns of the result. Parking its totals in memory, which it visits once
// a chunk, halves its registers and so doubles the threads that a processor can hold.
template <class T, class I, class Left, class Right, int Rows, int Columns, bool TotalsInMemory>
struct Product {
  static constexpr int Height = Left::EXTENT, Breadth = Right::EXTENT, Depth = Left::DEPTH;
  static constexpr i64 M = Left::SIZE, N = Right::SIZE, K = Left::INNER;
  static constexpr int DOWN = Height / Rows, ACROSS = Breadth / Columns, COUNT = DOWN * ACROSS;
  // A thread's rows and columns come in runs that one shared-memory load can fetch.
  static constexpr int ROW_RUN = Rows < 4 ? Rows : 4, COLUMN_RUN = Columns < 4 ? Columns : 4;
  static constexpr int STAGE = Left::ELEMENTS + Right::ELEMENTS;
  static constexpr int BAND = DOWN * ROW_RUN * Right::STRIDE;

  template <int Count, int Length, int Spacing> static FUNCTION void read(T (&to)[Count], const T* from) {
    UNROLLED for (int run = 0; run < Count / Length; ++run) {
      const Run<T, Length> loaded = *(const Run<T, Length>*)(from + run * Spacing * Length);
      UNROLLED for (int at = 0; at < Length; ++at) to[run * Length + at] = loaded.at[at];
    }
  }

  static constexpr i64 TILES_DOWN = (M + Height - 1) / Height, TILES_ACROSS = (N + Breadth - 1) / Breadth;

  template <class L, class R, class F> static FUNCTION void run(L left, R right, F finish) {
    compute<(K > PRODUCT_CHUNK)>(blockIdx.x, 0, K, left, right, finish);
  }

  // For a product with few tiles: phase 0 computes each chunk apart, and phase 1 adds them in order.
  template <class L, class R, class F>
  static FUNCTION void run_split(i64 batches, T* partials, i64 phase, L left, R right, F finish) {
    const I tiles = batches * TILES_DOWN * TILES_ACROSS, count = batches * M * N;
    if (phase == 0) {
      const I chunk = quotient(I(blockIdx.x), tiles), start = chunk * PRODUCT_CHUNK;
      compute<false>(modulo(I(blockIdx.x), tiles), start, one::op_minimum(I(start + PRODUCT_CHUNK), I(K)),
                     left, right, [&](I b, I i, I j, T chain) {
                       partials[chunk * count + (b * I(M) + i) * I(N) + j] = chain;
                     });
    } else if (const I at = I(blockIdx.x) * COUNT + I(threadIdx.x); at < count) {
      T total = T(0);
      _Pragma("unroll 16") for (I chunk = 0; chunk * PRODUCT_CHUNK < I(K); ++chunk) {
        total = total + partials[chunk * count + at];
      }
      finish(quotient(at, M * N), modulo(quotient(at, N), M), modulo(at, N), total);
    }
  }

  template <bool ManyChunks, class L, class R, class F>
  static FUNCTION void compute(I tile, I first, I last, L left, R right, F finish) {
    constexpr bool PARKS = TotalsInMemory && ManyChunks;
    __shared__ Run<T, 4> memory[(2 * STAGE > BAND ? 2 * STAGE : BAND) / 4];
    T* const shared = (T*)memory;
    const I batch = quotient(tile, TILES_DOWN * TILES_ACROSS);
    // Tiles run along the shorter side first, so that the larger operand is read from memory once.
    const I top = modulo(M < N ? tile : quotient(tile, TILES_ACROSS), TILES_DOWN) * Height;
    const I side = modulo(M < N ? quotient(tile, TILES_DOWN) : tile, TILES_ACROSS) * Breadth;
    // Each 32 threads form a patch of 4 by 8, so that they share most of what they read.
    const int patch = threadIdx.x / 32, member = threadIdx.x % 32;
    const int x = patch % (ACROSS / 8) * 8 + member % 8, y = patch / (ACROSS / 8) * 4 + member / 8;

    T chains[Rows][Columns], totals[Rows][Columns];
    volatile T parked[PARKS ? Rows : 1][Columns];
    Left lefts;
    Right rights;
    const auto fetch = [&](I k0) {
      lefts.fetch(batch, top, k0, left);
      rights.fetch(batch, side, k0, right);
    };
    // Loads start just before a barrier and are used a whole stage later. Without the barrier
    // between, the compiler moves them down to their use. Past the end, the first stage stands in.
    const auto advance = [&](int stage, I next) {
      lefts.publish(shared + stage);
      rights.publish(shared + stage + Left::ELEMENTS);
      if constexpr (K > Depth) fetch(next < last ? next : first);
    };
    fetch(first);
    advance(0, first + Depth);
    __syncthreads();
    UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
      if constexpr (PARKS) parked[i][j] = T(0);
      else totals[i][j] = T(0);
    }
    int stage = 0;
    I chunk = first;
    _Pragma("unroll 1") do {
      UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) chains[i][j] = T(0);
      const I end = one::op_minimum(I(chunk + PRODUCT_CHUNK), last);
      _Pragma("unroll 1") for (I k0 = chunk; k0 < end; k0 += Depth) {
        const T* const current = shared + stage;
        UNROLLED for (int step = 0; step < Depth; ++step) {
          T down[Rows], across[Columns];
          read<Rows, ROW_RUN, DOWN>(down, current + step * Left::STRIDE + y * ROW_RUN);
          read<Columns, COLUMN_RUN, ACROSS>(
              across, current + Left::ELEMENTS + step * Right::STRIDE + x * COLUMN_RUN);
          UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int turn = 0; turn < Columns; ++turn) {
            const int j = i % 2 ? Columns - 1 - turn : turn;  // each FMA shares an operand with the last
            chains[i][j] = one::op_fma(down[i], across[j], chains[i][j]);
          }
        }
        stage = STAGE - stage;
        if constexpr (K > Depth) advance(stage, k0 + 2 * Depth);
        __syncthreads();
      }
      UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
        if constexpr (PARKS) parked[i][j] = parked[i][j] + chains[i][j];
        else totals[i][j] = totals[i][j] + chains[i][j];
      }
    } while (ManyChunks && (chunk += PRODUCT_CHUNK) < last);

    // The result passes through shared memory a band at a time, so that its stores coalesce.
    UNROLLED for (int band = 0; band < Rows / ROW_RUN; ++band) {
      if (band) __syncthreads();
      UNROLLED for (int i = 0; i < ROW_RUN; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
        const int column = (j / COLUMN_RUN * ACROSS + x) * COLUMN_RUN + j % COLUMN_RUN;
        T& cell = shared[(y * ROW_RUN + i) * Right::STRIDE + column];
        if constexpr (PARKS) cell = parked[band * ROW_RUN + i][j];
        else cell = totals[band * ROW_RUN + i][j];
      }
      __syncthreads();
      const int column = threadIdx.x % Breadth;
      _Pragma("unroll 4") for (int turn = 0; turn < DOWN * ROW_RUN * Breadth / COUNT; ++turn) {
        const int row = threadIdx.x / Breadth + turn * (COUNT / Breadth);
        const I i = top + band * DOWN * ROW_RUN + row, j = side + column;
        if ((M % Height == 0 || i < I(M)) && (N % Breadth == 0 || j < I(N))) {
          finish(batch, i, j, shared[row * Right::STRIDE + column]);
        }
      }
    }
  }
};
