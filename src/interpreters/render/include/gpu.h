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
FUNCTION void fold_rows(T identity, F fold, G term, H finish) {
  constexpr i64 BLOCKS = (Length + REDUCE_BLOCK - 1) / REDUCE_BLOCK;
  const int lane = threadIdx.x % Used;
  const I task = I(blockIdx.x) * (THREADS / Used) + I(threadIdx.x / Used);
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
FUNCTION void fold_columns(T identity, F fold, G term, H finish) {
  constexpr int SHARERS = Used < 8 ? Used : 8, OWN = Used / SHARERS, ACROSS = THREADS / SHARERS;
  constexpr i64 STRIPS = (Rows + ACROSS - 1) / ACROSS;
  __shared__ T meeting[SHARERS][ACROSS];
  const int x = threadIdx.x % ACROSS, sharer = threadIdx.x / ACROSS;
  const I row = modulo(I(blockIdx.x), STRIPS) * ACROSS + x, block = quotient(I(blockIdx.x), STRIPS);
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

// One operand's share of a tile, on its way from global through registers to shared memory.
template <class T, class I, int Extent, int Depth, int Threads, bool AlongInner, i64 Size, i64 K>
struct Panel {
  static constexpr int STRIDE = Extent + 4, ELEMENTS = Depth * STRIDE, OWN = Extent * Depth / Threads;
  T staged[OWN];

  // Along the inner axis, eight threads read one 32-byte sector, and the padding spreads the banks.
  static FUNCTION void locate(int own, int& outer, int& step) {
    constexpr int ROWS = Threads / 8 < Extent ? Threads / 8 : Extent, STEPS = Threads / ROWS;
    constexpr int ACROSS = Threads < Extent ? Threads : Extent;
    const int thread = threadIdx.x;
    if constexpr (AlongInner) {
      outer = thread / 8 % ROWS + own / (Depth / STEPS) * ROWS;
      step = thread % 8 + thread / (8 * ROWS) * 8 + own % (Depth / STEPS) * STEPS;
    } else {
      outer = thread % ACROSS + own % (Extent / ACROSS) * ACROSS;
      step = thread / ACROSS + own / (Extent / ACROSS) * (Threads / ACROSS);
    }
  }

  // Zeros past the inner end are exact: a chain is only ever added to a total that began at +0.
  template <class F> FUNCTION void fetch(I batch, I start, I k0, F element) {
    UNROLLED for (int own = 0; own < OWN; ++own) {
      int outer, step;
      locate(own, outer, step);
      const I at = Size % Extent ? one::op_minimum(I(start + outer), I(Size - 1)) : start + outer;
      staged[own] = K % Depth == 0 || k0 + step < I(K) ? element(batch, at, k0 + step) : T(0);
    }
  }

  FUNCTION void publish(T* shared) const {
    UNROLLED for (int own = 0; own < OWN; ++own) {
      int outer, step;
      locate(own, outer, step);
      shared[step * STRIDE + outer] = staged[own];
    }
  }
};

template <class T, class I, int Height, int Breadth, int Depth, int Rows, int Columns,
          bool TotalsInMemory, bool LeftAlongInner, bool RightAlongInner, i64 M, i64 N, i64 K>
struct Product {
  static constexpr int DOWN = Height / Rows, ACROSS = Breadth / Columns, COUNT = DOWN * ACROSS;
  // A thread's rows and columns come in runs that one shared-memory load can fetch.
  static constexpr int ROW_RUN = Rows < 4 ? Rows : 4, COLUMN_RUN = Columns < 4 ? Columns : 4;
  typedef Panel<T, I, Height, Depth, COUNT, LeftAlongInner, M, K> Left;
  typedef Panel<T, I, Breadth, Depth, COUNT, RightAlongInner, N, K> Right;
  static constexpr int STAGE = Left::ELEMENTS + Right::ELEMENTS;
  static constexpr int BAND = DOWN * ROW_RUN * Right::STRIDE;

  template <int Count, int Length, int Spacing> static FUNCTION void read(T (&to)[Count], const T* from) {
    UNROLLED for (int run = 0; run < Count / Length; ++run) {
      const Run<T, Length> loaded = *(const Run<T, Length>*)(from + run * Spacing * Length);
      UNROLLED for (int at = 0; at < Length; ++at) to[run * Length + at] = loaded.at[at];
    }
  }

  template <class L, class R, class F> static FUNCTION void run(L left, R right, F finish) {
    __shared__ Run<T, 4> memory[(2 * STAGE > BAND ? 2 * STAGE : BAND) / 4];
    T* const shared = (T*)memory;
    constexpr i64 TILES_DOWN = (M + Height - 1) / Height, TILES_ACROSS = (N + Breadth - 1) / Breadth;
    const I tile = blockIdx.x, batch = quotient(tile, TILES_DOWN * TILES_ACROSS);
    const I top = modulo(quotient(tile, TILES_ACROSS), TILES_DOWN) * Height;
    const I side = modulo(tile, TILES_ACROSS) * Breadth;
    // Each 32 threads form a patch of 4 by 8, so that they share most of what they read.
    const int patch = threadIdx.x / 32, member = threadIdx.x % 32;
    const int x = patch % (ACROSS / 8) * 8 + member % 8, y = patch / (ACROSS / 8) * 4 + member / 8;

    T chains[Rows][Columns], totals[Rows][Columns];
    volatile T parked[TotalsInMemory ? Rows : 1][Columns];
    Left lefts;
    Right rights;
    lefts.fetch(batch, top, I(0), left);
    rights.fetch(batch, side, I(0), right);
    lefts.publish(shared);
    rights.publish(shared + Left::ELEMENTS);
    __syncthreads();
    UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
      if constexpr (TotalsInMemory) parked[i][j] = T(0);
      else totals[i][j] = T(0);
    }
    int stage = 0;
    _Pragma("unroll 1") for (I chunk = 0; chunk < I(K); chunk += PRODUCT_CHUNK) {
      UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) chains[i][j] = T(0);
      const I end = one::op_minimum(I(chunk + PRODUCT_CHUNK), I(K));
      _Pragma("unroll 1") for (I k0 = chunk; k0 < end; k0 += Depth) {
        const bool more = k0 + Depth < I(K);
        if (more) {
          lefts.fetch(batch, top, I(k0 + Depth), left);
          rights.fetch(batch, side, I(k0 + Depth), right);
        }
        const T* const current = shared + stage;
        UNROLLED for (int step = 0; step < Depth; ++step) {
          T down[Rows], across[Columns];
          read<Rows, ROW_RUN, DOWN>(down, current + step * Left::STRIDE + y * ROW_RUN);
          read<Columns, COLUMN_RUN, ACROSS>(
              across, current + Left::ELEMENTS + step * Right::STRIDE + x * COLUMN_RUN);
          UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
            chains[i][j] = one::op_fma(down[i], across[j], chains[i][j]);
          }
        }
        stage = STAGE - stage;
        if (more) {
          lefts.publish(shared + stage);
          rights.publish(shared + stage + Left::ELEMENTS);
        }
        __syncthreads();
      }
      UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
        if constexpr (TotalsInMemory) parked[i][j] = parked[i][j] + chains[i][j];
        else totals[i][j] = totals[i][j] + chains[i][j];
      }
    }

    // The result passes through shared memory a band at a time, so that its stores coalesce.
    UNROLLED for (int band = 0; band < Rows / ROW_RUN; ++band) {
      if (band) __syncthreads();
      UNROLLED for (int i = 0; i < ROW_RUN; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
        const int column = (j / COLUMN_RUN * ACROSS + x) * COLUMN_RUN + j % COLUMN_RUN;
        T& cell = shared[(y * ROW_RUN + i) * Right::STRIDE + column];
        if constexpr (TotalsInMemory) cell = parked[band * ROW_RUN + i][j];
        else cell = totals[band * ROW_RUN + i][j];
      }
      __syncthreads();
      _Pragma("unroll 4") for (int at = threadIdx.x; at < DOWN * ROW_RUN * Breadth; at += COUNT) {
        const I i = top + band * DOWN * ROW_RUN + at / Breadth, j = side + at % Breadth;
        if ((M % Height == 0 || i < I(M)) && (N % Breadth == 0 || j < I(N))) {
          finish(batch, i, j, shared[at / Breadth * Right::STRIDE + at % Breadth]);
        }
      }
    }
  }
};
