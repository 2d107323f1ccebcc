// Folds and wide accesses for GPUs. Nothing here depends on the width of a warp or wavefront.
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

// A run as it is loaded. Narrow elements stay in whole words until they are used, since taking them
// apart would wait for the load.
template <class T, int Count> struct Words {
  static constexpr int EACH = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
  Run<typename Sized<EACH * sizeof(T)>::Unsigned, Count / EACH> words;
  FUNCTION T operator[](int at) const {
    return one::bitcast<T>(Bits<T>(words.at[at / EACH] >> at % EACH * 8 * sizeof(T)));
  }
};
