// An exact product with very few rows, which memory or unpacking limits, so it needs no matrix units.
// A chunk's sum is exact in any order. So Lanes neighbouring threads share a chunk of Across columns,
// a block has Teams such groups side by side, and Together chunks meet in shared memory.
template <class I, int M, i64 N, i64 K, int Chunk, int Lanes, int Across, int Teams, int Together, int Ahead>
struct FewRows {
  static constexpr int STEPS = 8, BREADTH = Teams * Across, TURNS = Chunk / (STEPS * Lanes);
  static constexpr I STRIPS = (N + BREADTH - 1) / BREADTH, CHUNKS = (K + Chunk - 1) / Chunk;
  static_assert(M * BREADTH <= Lanes * Teams * Together && TURNS % Ahead == 0 && K % STEPS == 0);

  template <class A, class B, class L, class R, class U, class F>
  static FUNCTION void run(A left_scale, B right_scale, L left, R right, U used, F finish) {
    __shared__ f32 sums[Together][M * BREADTH], scales[Together][M * BREADTH];
    const I batch = quotient(I(blockIdx.x), STRIPS), strip = modulo(I(blockIdx.x), STRIPS);
    const int lane = threadIdx.x % Lanes, team = threadIdx.x / Lanes % Teams, member = threadIdx.x / (Lanes * Teams);
    const I group = one::op_minimum(I(strip * Teams + team), I(N / Across - 1));
    const I end = used(batch) > 0 ? CHUNKS : 0;
    f32 total = 0;
    _Pragma("unroll 1") for (I round = 0; round < end; round += Together) {
      const I chunk = one::op_minimum(I(round + member), I(CHUNKS - 1));
      // The lanes fetch the scales now, so that the last additions wait for nothing.
      constexpr int OWN_SCALES = (M * Across + Lanes - 1) / Lanes;
      f32 own_scales[OWN_SCALES], parts[M][Across] = {};
      UNROLLED for (int n = 0; n < OWN_SCALES; ++n) {
        const int at = (n * Lanes + lane) % (M * Across);
        own_scales[n] = left_scale(batch, at / Across, chunk) * right_scale(batch, group * Across + at % Across, chunk);
      }
      _Pragma("unroll 1") for (int turn = 0; turn < TURNS; turn += Ahead) {
        const I first = chunk * (Chunk / STEPS) + turn * Lanes + lane;
        const auto place = [&](int slot) { return K % Chunk ? one::op_minimum(I(first + slot * Lanes), I(K / STEPS - 1)) : first + slot * Lanes; };
        Pending<R, I> ring[Ahead];
        UNROLLED for (int slot = 0; slot < Ahead; ++slot) ring[slot].start(right, batch, group, place(slot));
        UNROLLED for (int slot = 0; slot < Ahead; ++slot) {
          const bool is_inside = K % Chunk == 0 || first + slot * Lanes < I(K / STEPS);
          const auto across = ring[slot].unpack();
          UNROLLED for (int i = 0; i < M; ++i) {
            const auto down = left(batch, i, place(slot))();
            UNROLLED for (int j = 0; j < Across; ++j) {
              f32 sum = parts[i][j];
              UNROLLED for (int k = 0; k < STEPS; ++k) sum = one::op_fma(widened(down.at[k]), widened(across.at[k * Across + j]), sum);
              parts[i][j] = is_inside ? sum : parts[i][j];
            }
          }
        }
      }
      UNROLLED for (int i = 0; i < M; ++i) UNROLLED for (int j = 0; j < Across; ++j) {
        UNROLLED for (int distance = Lanes / 2; distance > 0; distance /= 2) parts[i][j] += shuffled_down<Lanes>(parts[i][j], distance);
        if (lane == 0) sums[member][i * BREADTH + team * Across + j] = parts[i][j];
      }
      UNROLLED for (int n = 0; n < OWN_SCALES; ++n) {
        const int at = n * Lanes + lane;
        if (at < M * Across) scales[member][at / Across * BREADTH + team * Across + at % Across] = own_scales[n];
      }
      __syncthreads();
      if (threadIdx.x < M * BREADTH) UNROLLED for (int n = 0; n < Together; ++n) {
        if (CHUNKS % Together == 0 || round + n < CHUNKS) total = one::op_fma(sums[n][threadIdx.x], scales[n][threadIdx.x], total);
      }
      if constexpr (CHUNKS > Together) __syncthreads();
    }
    const I j = strip * BREADTH + threadIdx.x % BREADTH;
    if (threadIdx.x < M * BREADTH && j < I(N)) finish(batch, threadIdx.x / BREADTH, j, total);
  }
};
