// Folds and wide accesses for GPUs. Nothing here depends on the width of a warp or wavefront.
#define UNROLLED _Pragma("unroll")
constexpr int THREADS = 256;

template <class T> FUNCTION void add_atomically(T* to, T amount) {
  static_assert(!is_float<T>, "only integer sums are free of order");
  atomicAdd((Bits<T>*)to, Bits<T>(amount));
}

FUNCTION f32 widened(u16 x) {
#if defined(__CUDA_ARCH__)
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
#else
  return one::bitcast<_Float16>(x);
#endif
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

template <int Count, class T, class F> FUNCTION void halve(T* lanes, F fold) {
  if constexpr (Count > 1) {
    UNROLLED for (int at = 0; at < Count / 2; ++at) lanes[at] = fold(lanes[at], lanes[at + Count / 2]);
    halve<Count / 2>(lanes, fold);
  }
}

// Neighbouring threads take neighbouring rows, and Sharers threads share one tree's lanes.
template <class I, int Used, i64 Rows, i64 Length, int Sharers, class T, class F, class G, class H>
FUNCTION void fold_columns(I number, T identity, F fold, G term, H finish) {
  constexpr int OWN = Used / Sharers, ACROSS = THREADS / Sharers;
  constexpr i64 STRIPS = (Rows + ACROSS - 1) / ACROSS;
  __shared__ T meeting[Sharers][ACROSS];
  const int x = threadIdx.x % ACROSS, sharer = threadIdx.x / ACROSS;
  const I row = modulo(number, STRIPS) * ACROSS + x, block = quotient(number, STRIPS);
  const I end = one::op_minimum(I((block + 1) * REDUCE_BLOCK), I(Length));
  T partial[OWN > Sharers ? OWN : Sharers];
  UNROLLED for (int at = 0; at < OWN; ++at) partial[at] = identity;
  if (row < I(Rows)) {
    constexpr int TURNS = Sharers > 8 ? 16 : 4;  // where trees are few, each keeps more loads in flight
    _Pragma("unroll TURNS") for (I k = block * REDUCE_BLOCK + sharer; k < end; k += Used) {
      UNROLLED for (int at = 0; at < OWN; ++at) {
        const I own = k + at * Sharers;
        if (Length % Used == 0 || own < end) partial[at] = fold(partial[at], term(row, own));
      }
    }
  }
  halve<OWN>(partial, fold);
  meeting[sharer][x] = partial[0];
  __syncthreads();
  if (sharer == 0 && row < I(Rows)) {
    UNROLLED for (int at = 0; at < Sharers; ++at) partial[at] = meeting[at][x];
    halve<Sharers>(partial, fold);
    finish(row, block, partial[0]);
  }
}

// Visits the chosen steps in order. Many are tested at once, since no load would pass a visit's store.
template <class I, i64 Length, class F, class G> FUNCTION void for_each_chosen(F is_chosen, G visit) {
  for (I first = 0; first < I(Length); first += 32) {
    u32 chosen = 0;
    UNROLLED for (int at = 0; at < 32; ++at) {
      if (Length % 32 == 0 || first + at < I(Length)) chosen |= u32(is_chosen(first + at)) << at;
    }
    for (; chosen; chosen &= chosen - 1) visit(first + __ffs(i32(chosen)) - 1);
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
