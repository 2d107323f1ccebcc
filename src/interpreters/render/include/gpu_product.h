// Matrix products for GPUs. An operand's reader starts the loads for a small block of elements, and
// gives a function that unpacks them later, once they have arrived.

// Such a function, held where it can be replaced.
template <class Reader, class I> struct Pending {
  typedef decltype((*(Reader*)nullptr)(I(), I(), I())) Unpack;
  union { Unpack unpack; };
  FUNCTION Pending() {}
  FUNCTION void start(const Reader& read, I batch, I outer, I k) {
    const Unpack started = read(batch, outer, k);
    MATH(memcpy)((void*)&unpack, &started, sizeof started);
  }
};

struct AllRows {
  FUNCTION i64 operator()(i64) const { return 1ll << 62; }
};

// How a chunk's chain joins the total, in a product without scales.
struct Added {
  template <class T, class I> FUNCTION T operator()(I, I, I, I, T chain, T total) const { return total + chain; }
};

// With very few rows memory is the limit. A thread streams one chunk of four columns straight into
// its chains, Ahead blocks of Thickness steps in advance, and Together chunks meet in shared memory.
template <class T, class I, int M, i64 N, i64 K, int Lanes, int Together, int Thickness, int Ahead>
struct Streamed {
  static constexpr int COUNT = Lanes * Together, BREADTH = 4 * Lanes, PITCH = PRODUCT_CHUNK + 4;
  static constexpr int RESULTS = (M * BREADTH + COUNT - 1) / COUNT;
  static constexpr i64 STRIPS = (N + BREADTH - 1) / BREADTH;

  template <class L, class R, class U, class F> static FUNCTION void run(L left, R right, U used, F finish) {
    __shared__ Run<T, 4> memory[Together * M * PITCH / 4];
    T* const shared = (T*)memory;
    const I batch = quotient(I(blockIdx.x), STRIPS), strip = modulo(I(blockIdx.x), STRIPS);
    const int lane = threadIdx.x % Lanes, member = threadIdx.x / Lanes;
    const I run = one::op_minimum(I(strip * Lanes + lane), I(N / 4 - 1));
    T* const own = shared + member * M * PITCH;
    T totals[RESULTS] = {};
    const I end = used(batch) > 0 ? K : 0;
    _Pragma("unroll 1") for (I round = 0; round < end; round += Together * PRODUCT_CHUNK) {
      const I first = round + member * PRODUCT_CHUNK;
      const int steps = one::op_maximum(I(0), one::op_minimum(I(I(K) - first), I(PRODUCT_CHUNK)));
      // Past the end of the chunk, its last block stands in.
      const I last_block = quotient(one::op_minimum(I(first + PRODUCT_CHUNK), I(K)), Thickness) - 1;
      Pending<R, I> ring[Ahead];
      const auto start = [&](int slot, int step) {
        ring[slot].start(right, batch, run, one::op_minimum(I(quotient(first + step, Thickness)), last_block));
      };
      UNROLLED for (int slot = 0; slot < Ahead; ++slot) start(slot, slot * Thickness);
      UNROLLED for (int i = 0; i < M; ++i) UNROLLED for (int turn = 0; turn < PRODUCT_CHUNK / BREADTH; ++turn) {
        const int step = turn * BREADTH + 4 * lane;
        *(Run<T, 4>*)(own + i * PITCH + step) = left(batch, i, quotient(one::op_minimum(I(first + step), I(K - 4)), 4))();
      }
      __syncthreads();
      Run<T, 4> chains[M] = {};
      _Pragma("unroll 1") for (int base = 0; base < steps; base += Ahead * Thickness) {
        UNROLLED for (int slot = 0; slot < Ahead; ++slot) {
          const int step = base + slot * Thickness;
          const auto across = ring[slot].unpack();
          UNROLLED for (int i = 0; i < M; ++i) {
            const Run<T, Thickness> down = *(const Run<T, Thickness>*)(own + i * PITCH + step);
            UNROLLED for (int at = 0; at < Thickness; ++at) UNROLLED for (int j = 0; j < 4; ++j) {
              chains[i].at[j] = one::op_fma(down.at[at], across.at[4 * at + j], chains[i].at[j]);
            }
          }
          start(slot, step + Ahead * Thickness);
        }
      }
      __syncthreads();
      UNROLLED for (int i = 0; i < M; ++i) *(Run<T, 4>*)(own + i * PITCH + 4 * lane) = chains[i];
      __syncthreads();
      // A chunk past the end has left +0, which changes no total.
      UNROLLED for (int turn = 0; turn < RESULTS; ++turn) {
        const int at = (turn * COUNT + threadIdx.x) % (M * BREADTH);
        UNROLLED for (int chunk = 0; chunk < Together; ++chunk) {
          totals[turn] = totals[turn] + shared[(chunk * M + at / BREADTH) * PITCH + at % BREADTH];
        }
      }
      if constexpr (K > Together * PRODUCT_CHUNK) __syncthreads();
    }
    UNROLLED for (int turn = 0; turn < RESULTS; ++turn) {
      const int at = turn * COUNT + threadIdx.x;
      const I j = strip * BREADTH + at % BREADTH;
      if (at < M * BREADTH && j < I(N)) finish(batch, at / BREADTH, j, totals[turn]);
    }
  }
};

// One operand's share of a tile, on its way from global through registers to shared memory. It is
// read in blocks of Steps by Outers, and neighbouring threads lie along the inner axis or the outer.
template <class T, class I, int Extent, int Depth, int Threads, int Steps, int Outers, bool AlongInner, i64 Size, i64 K>
struct Panel {
  static constexpr int EXTENT = Extent, DEPTH = Depth, STRIDE = Extent + 4;
  static constexpr i64 SIZE = Size, INNER = K;
  static constexpr int OUTERS = Extent / Outers, OWN = OUTERS * (Depth / Steps) / Threads;
  // Along the inner axis, neighbours read up to a cache line. The padding of each step, and a skew
  // every eight, spread what they write over the banks.
  static constexpr int LINE = !AlongInner ? 1 : Steps == 1 ? 8 : Depth < 32 ? Depth / Steps : 8;
  static constexpr int SKEW = AlongInner && Steps > 1 && Depth > 8 ? 32 / LINE : 0;
  static constexpr int ELEMENTS = Depth * STRIDE + Depth / 8 * SKEW;
  static FUNCTION int start_of(int step) { return step * STRIDE + step / 8 * SKEW; }

  static FUNCTION void locate(int own, int& outer, int& step) {
    constexpr int ACROSS = Threads / LINE < OUTERS ? Threads / LINE : OUTERS;
    const unsigned thread = threadIdx.x;
    if constexpr (Threads % ACROSS == 0 && OUTERS % ACROSS == 0) {
      outer = thread / LINE % ACROSS + own % (OUTERS / ACROSS) * ACROSS;
      step = thread % LINE + thread / (LINE * ACROSS) * LINE + own / (OUTERS / ACROSS) * (Threads / ACROSS);
    } else {
      const unsigned at = own * Threads + thread;
      outer = at / LINE % OUTERS;
      step = thread % LINE + at / (LINE * OUTERS) * LINE;
    }
  }

  template <class F> static FUNCTION void fetch(Pending<F, I> (&staged)[OWN], I batch, I start, I k0, const F& read) {
    UNROLLED for (int own = 0; own < OWN; ++own) {
      int outer, step;
      locate(own, outer, step);
      I at = quotient(start, Outers) + outer, k = quotient(k0, Steps) + step;
      if (Size % Extent) at = one::op_minimum(at, I(Size / Outers - 1));
      if (K % Depth) k = one::op_minimum(k, I(K / Steps - 1));
      staged[own].start(read, batch, at, k);
    }
  }

  // Zeros past the inner end are exact: a chain is only ever added to a total that began at +0.
  template <class F> static FUNCTION void publish(const Pending<F, I> (&staged)[OWN], I k0, T* shared) {
    UNROLLED for (int own = 0; own < OWN; ++own) {
      int outer, step;
      locate(own, outer, step);
      const auto block = staged[own].unpack();
      const bool is_inside = K % Depth == 0 || k0 + step * Steps < I(K);
      T* const place = shared + start_of(unsigned(step * Steps)) + outer * Outers;
      UNROLLED for (int k = 0; k < Steps; ++k) {
        Run<T, Outers> run;
        UNROLLED for (int at = 0; at < Outers; ++at) run.at[at] = is_inside ? block.at[k * Outers + at] : T(0);
        *(Run<T, Outers>*)(place + k * STRIDE) = run;
      }
    }
  }
};

// A tile's two panels, whose next stage waits in registers.
template <class I, class Left, class Right, class L, class R> struct Staging {
  const L& left;
  const R& right;
  const I batch, top, side;
  Pending<L, I> lefts[Left::OWN];
  Pending<R, I> rights[Right::OWN];

  FUNCTION Staging(const L& left, const R& right, I batch, I top, I side)
      : left(left), right(right), batch(batch), top(top), side(side) {}
  FUNCTION void fetch(I k0) {
    Left::fetch(lefts, batch, top, k0, left);
    Right::fetch(rights, batch, side, k0, right);
  }
  template <class T> FUNCTION void publish(I k0, T* stage) const {
    Left::publish(lefts, k0, stage);
    Right::publish(rights, k0, stage + Left::ELEMENTS);
  }
};

// A thread holds Rows by Columns of the result. Parking its totals in memory, which it visits once
// a chunk, halves its registers and so doubles the threads that a processor can hold.
template <class T, class I, class Left, class Right, int Rows, int Columns, bool TotalsInMemory, int Chunk = PRODUCT_CHUNK>
struct Tiled {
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

  template <class L, class R, class U, class F> static FUNCTION void run(L left, R right, U used, F finish) {
    compute<(K > PRODUCT_CHUNK)>(blockIdx.x, 0, K, left, right, used, finish);
  }

  template <class A, class B, class L, class R, class U, class F>
  static FUNCTION void run_scaled(A left_scale, B right_scale, L left, R right, U used, F finish) {
    compute<(K > Chunk)>(blockIdx.x, 0, K, left, right, used, finish, [&](I b, I i, I j, I chunk, T chain, T total) {
      const T down = left_scale(b, one::op_minimum(i, I(M - 1)), chunk);
      return one::op_fma(chain, down * right_scale(b, one::op_minimum(j, I(N - 1)), chunk), total);
    });
  }

  // For a product with few tiles: an even phase computes each of Together chunks apart, and the next adds
  // them in order. Between such rounds the totals wait after the chunks.
  template <int Together, class L, class R, class U, class F>
  static FUNCTION void run_split(i64 batches, T* partials, i64 phase, L left, R right, U used, F finish) {
    const I tiles = batches * TILES_DOWN * TILES_ACROSS, count = batches * M * N;
    constexpr i64 CHUNKS = (K + PRODUCT_CHUNK - 1) / PRODUCT_CHUNK;
    const I first = Together < CHUNKS ? I(phase / 2) * Together : 0;
    const I chunks = one::op_minimum(I(CHUNKS - first), I(Together));
    if (phase % 2 == 0) {
      const I chunk = quotient(I(blockIdx.x), tiles);
      if (CHUNKS % Together && chunk >= chunks) return;
      const I start = (first + chunk) * PRODUCT_CHUNK;
      compute<false>(modulo(I(blockIdx.x), tiles), start, one::op_minimum(I(start + PRODUCT_CHUNK), I(K)),
                     left, right, used, [&](I b, I i, I j, T chain) {
                       partials[chunk * count + (b * I(M) + i) * I(N) + j] = chain;
                     });
    } else if (const I at = I(blockIdx.x) * COUNT + I(threadIdx.x); at < count) {
      T total = first ? partials[Together * count + at] : T(0);
      _Pragma("unroll 32") for (I chunk = 0; chunk < chunks; ++chunk) total = total + partials[chunk * count + at];
      if (first + Together < CHUNKS) partials[Together * count + at] = total;
      else finish(quotient(at, M * N), modulo(quotient(at, N), M), modulo(at, N), total);
    }
  }

  // For a count of tiles that would leave processors idle: each tile is cut into legs of Leg inner steps,
  // and a phase takes the next Wave of them. There are no fewer tiles, so a leg's forerunner has ended.
  template <int Wave, i64 Leg, class L, class R, class U, class F>
  static FUNCTION void run_relayed(i64 batches, T* partials, i64 phase, L left, R right, U used, F finish) {
    const I tiles = batches * TILES_DOWN * TILES_ACROSS, number = I(phase) * Wave + I(blockIdx.x);
    const I tile = modulo(number, tiles), first = quotient(number, tiles) * I(Leg);
    compute<true, true>(tile, first, one::op_minimum(I(first + I(Leg)), I(K)), left, right, used, finish, Added{},
                        partials + i64(tile) * (Height * Breadth) + threadIdx.x);
  }

  template <bool ManyChunks, bool Relayed = false, class L, class R, class U, class F, class A = Added>
  static FUNCTION void compute(I tile, I first, I last, L left, R right, U used, F finish, A add = {}, T* handed = nullptr) {
    const bool goes_on = Relayed && last < I(K);
    constexpr bool PARKS = TotalsInMemory && ManyChunks;
    __shared__ Run<T, 4> memory[(2 * STAGE > BAND ? 2 * STAGE : BAND) / 4];
    T* const shared = (T*)memory;
    const I batch = quotient(tile, TILES_DOWN * TILES_ACROSS);
    // Tiles run along the shorter side first, so that the larger operand is read from memory once.
    const I top = modulo(M < N ? tile : quotient(tile, TILES_ACROSS), TILES_DOWN) * Height;
    const I side = modulo(M < N ? quotient(tile, TILES_DOWN) : tile, TILES_ACROSS) * Breadth;
    // Finishes this thread's share of a band of rows, in an order that lets stores coalesce.
    const auto over_band = [&](int band, bool is_used) {
      _Pragma("unroll 4") for (int turn = 0; turn < DOWN * ROW_RUN * Breadth / COUNT; ++turn) {
        const unsigned at = turn * COUNT + threadIdx.x;
        const int row = COUNT % Breadth ? at / Breadth : threadIdx.x / Breadth + turn * (COUNT / Breadth);
        const int column = (COUNT % Breadth ? at : threadIdx.x) % Breadth;
        const I i = top + band * DOWN * ROW_RUN + row, j = side + column;
        if ((M % Height == 0 || i < I(M)) && (N % Breadth == 0 || j < I(N))) {
          finish(batch, i, j, is_used ? shared[row * Right::STRIDE + column] : T(0));
        }
      }
    };
    if (top >= used(batch)) {
      for (int band = 0; band < Rows / ROW_RUN && !goes_on; ++band) over_band(band, false);
      return;
    }
    // Each 32 threads form a patch of 4 by 8, so that they share most of what they read.
    constexpr int WIDE = DOWN < 4 ? 32 / DOWN : ACROSS < 8 ? ACROSS : 8;
    const int patch = threadIdx.x / 32, member = threadIdx.x % 32;
    const int x = patch % (ACROSS / WIDE) * WIDE + member % WIDE;
    const int y = patch / (ACROSS / WIDE) * (32 / WIDE) + member / WIDE;

    T chains[Rows][Columns], totals[Rows][Columns];
    PARKED T parked[PARKS ? Rows : 1][Columns];
    Staging<I, Left, Right, L, R> staging(left, right, batch, top, side);
    // Loads start just before a barrier and are used a whole stage later. Without the barrier
    // between, the compiler moves them down to their use. Past the end, the first stage stands in.
    const auto advance = [&](int stage, I next) {
      staging.publish(next - Depth, shared + stage);
      if constexpr (K > Depth) staging.fetch(next < last ? next : first);
    };
    staging.fetch(first);
    advance(0, first + Depth);
    __syncthreads();
    UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
      const T total = Relayed && first ? handed[(i * Columns + j) * COUNT] : T(0);
      if constexpr (PARKS) parked[i][j] = total;
      else totals[i][j] = total;
    }
    int stage = 0;
    I chunk = first;
    _Pragma("unroll 1") do {
      UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) chains[i][j] = T(0);
      const I end = one::op_minimum(I(chunk + Chunk), last);
      _Pragma("unroll 1") for (I k0 = chunk; k0 < end; k0 += Depth) {
        const T* const current = shared + stage;
        UNROLLED for (int step = 0; step < Depth; ++step) {
          T down[Rows], across[Columns];
          read<Rows, ROW_RUN, DOWN>(down, current + Left::start_of(step) + y * ROW_RUN);
          read<Columns, COLUMN_RUN, ACROSS>(
              across, current + Left::ELEMENTS + Right::start_of(step) + x * COLUMN_RUN);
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
        const I row = top + (i / ROW_RUN * DOWN + y) * ROW_RUN + i % ROW_RUN;
        const I column = side + (j / COLUMN_RUN * ACROSS + x) * COLUMN_RUN + j % COLUMN_RUN;
        if constexpr (PARKS) parked[i][j] = add(batch, row, column, quotient(chunk, Chunk), chains[i][j], T(parked[i][j]));
        else totals[i][j] = add(batch, row, column, quotient(chunk, Chunk), chains[i][j], totals[i][j]);
      }
    } while (ManyChunks && (chunk += Chunk) < last);

    if (goes_on) {
      UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
        if constexpr (PARKS) handed[(i * Columns + j) * COUNT] = parked[i][j];
        else handed[(i * Columns + j) * COUNT] = totals[i][j];
      }
      return;
    }
    // The result passes through shared memory a band at a time.
    UNROLLED for (int band = 0; band < Rows / ROW_RUN; ++band) {
      if (band) __syncthreads();
      UNROLLED for (int i = 0; i < ROW_RUN; ++i) UNROLLED for (int j = 0; j < Columns; ++j) {
        const int column = (j / COLUMN_RUN * ACROSS + x) * COLUMN_RUN + j % COLUMN_RUN;
        T& cell = shared[(y * ROW_RUN + i) * Right::STRIDE + column];
        if constexpr (PARKS) cell = parked[band * ROW_RUN + i][j];
        else cell = totals[band * ROW_RUN + i][j];
      }
      __syncthreads();
      over_band(band, true);
    }
  }
};
