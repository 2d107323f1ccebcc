// The forward sweep of attention for few queries, as in decoding, where one block of keys after another
// would leave the device idle. A block of threads has one query. Each of its Teams takes a block of keys,
// since these depend on each other only through the running top, and their sums are then added in order.
template <class I, class P, int Teams> struct FewQueries {
  typedef Weighing<GpuLanes> W;
  // Of a team's 32 threads, eight share a row. A thread meets 16 rows, and weighs two of them.
  static constexpr int TURNS = 16, SCORED = (P::SCORED + BLOCK - 1) / BLOCK, SECOND = (P::SECOND + BLOCK - 1) / BLOCK;
  static_assert(P::IS_FORWARD && P::SECOND <= 32 * Teams);

  template <int First, int End, class T, class F> static FUNCTION T across(T x, F fold) {
    UNROLLED for (int distance = First; distance < End; distance *= 2) x = fold(x, SHUFFLE_XOR(x, distance, 32));
    return x;
  }

  template <int Width> static FUNCTION Words<u16, 8> run_of(const u16* rows, i64 row, int square) {
    const int column = square * BLOCK + threadIdx.x % 8 * 8;
    return Width % BLOCK == 0 || column < Width ? *(const Words<u16, 8>*)(rows + row * Width + column) : Words<u16, 8>{};
  }

  template <class G, class A, class O, class V, class B, class D>
  static FUNCTION void run(const Rows& rows, G origins, A own_numbers, O other_numbers, V visible, B bias, D dropout) {
    __shared__ f32 largest[Teams], scales[Teams], weights[Teams][BLOCK], parts[Teams][SECOND * BLOCK];
    __shared__ u32 counts[Teams];
    const I batch = quotient(I(blockIdx.x), P::OWN), query = modulo(I(blockIdx.x), P::OWN);
    const int team = threadIdx.x / 32, sharer = threadIdx.x % 8, line = threadIdx.x % 32 / 8;
    const auto larger = [](f32 a, f32 b) { return GpuLanes::larger(a, b); };
    const auto plus = [](f32 a, f32 b) { return a + b; };
    const auto tally = [](u32 a, u32 b) { return a + b; };
    const Numbers<f32> own = own_numbers(batch, query);
    typename W::Running running;
    running.start(own.top);
    f32 sum = 0;
    _Pragma("unroll 1") for (I round = 0; round < P::end_block(I(query + 1)); round += Teams) {
      const I first = (round + team) * BLOCK;
      const auto key_at = [&](int turn) { return I(first + turn * 4 + line); };
      const auto inside = [](I key) { return one::op_minimum(key, I(P::OTHER - 1)); };
      const Origins origin = origins(batch, one::op_minimum(first, I((P::BLOCKS - 1) * BLOCK)));
      bool seen[2];
      Numbers<f32> other[2];
      UNROLLED for (int half = 0; half < 2; ++half) {
        seen[half] = P::sees(batch, query, key_at(8 * half + sharer), visible, bias);
        other[half] = other_numbers(batch, inside(key_at(8 * half + sharer)));
      }
      const bool is_seen = across<1, 32>(u32(seen[0] | seen[1]), tally);

      f32 terms[2] = {};
      if (is_seen) UNROLLED for (int square = 0; square < SCORED; ++square) {
        const auto asking = run_of<P::SCORED>(rows.own, blockIdx.x, square);
        Words<u16, 8> keys[TURNS];
        UNROLLED for (int turn = 0; turn < TURNS; ++turn) keys[turn] = run_of<P::SCORED>(rows.other + origin.scored, inside(key_at(turn)), square);
        UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
          f32 score = 0;
          UNROLLED for (int at = 0; at < 8; ++at) score = one::op_fma(widened(asking[at]), widened(keys[turn][at]), score);
          score = across<1, 8>(score, plus);
          if (turn % 8 == sharer) terms[turn / 8] += score;
        }
      }
      UNROLLED for (int half = 0; half < 2; ++half) {
        terms[half] *= own.scale * other[half].scale;
        if (P::BIASED) terms[half] += W::in_base_two(bias(batch, query, inside(key_at(8 * half + sharer))));
        if (!seen[half]) terms[half] = W::minus_infinity();
      }
      const f32 own_largest = across<1, 32>(larger(terms[0], terms[1]), larger);
      if (threadIdx.x % 32 == 0) largest[team] = own_largest;
      __syncthreads();

      typename W::Running so_far = running;
      for (int earlier = 0; earlier <= team; ++earlier) so_far.rise(largest[earlier]);
      UNROLLED for (f32& term : terms) term = W::exp2(term - so_far.top);
      const u32 count = across<1, 32>(W::counted(terms[0]) + W::counted(terms[1]), tally);
      UNROLLED for (int half = 0; half < 2; ++half) {
        const f32 kept = dropout(batch, query, inside(key_at(8 * half + sharer)));
        terms[half] = seen[half] ? W::template term<P>(terms[half], 0, kept, own, other[half]) : 0;
      }
      const f32 sizes[] = {one::op_abs(terms[0]), one::op_abs(terms[1])};
      typename W::Unit unit;
      unit.start(across<1, 32>(larger(sizes[0], sizes[1]), larger));
      unit.finish(across<1, 32>(unit.counted(sizes[0]) + unit.counted(sizes[1]), tally));
      UNROLLED for (int half = 0; half < 2; ++half) weights[team][(8 * half + sharer) * 4 + line] = unit.nearest(terms[half]);
      if (threadIdx.x % 32 == 0) counts[team] = count, scales[team] = unit.scale;
      __syncthreads();

      UNROLLED for (int square = 0; square < SECOND; ++square) {
        f32 weighed[8] = {};
        if (is_seen) {
          Words<u16, 8> values[TURNS];
          UNROLLED for (int turn = 0; turn < TURNS; ++turn) values[turn] = run_of<P::SECOND>(rows.other_second + origin.second, inside(key_at(turn)), square);
          UNROLLED for (int turn = 0; turn < TURNS; ++turn) UNROLLED for (int at = 0; at < 8; ++at) {
            weighed[at] = one::op_fma(weights[team][turn * 4 + line], widened(values[turn][at]), weighed[at]);
          }
        }
        UNROLLED for (int at = 0; at < 8; ++at) {
          const f32 part = across<8, 32>(weighed[at], plus);
          if (line == 0) parts[team][square * BLOCK + sharer * 8 + at] = part;
        }
      }
      __syncthreads();

      UNROLLED for (int each = 0; each < Teams; ++each) {
        running.rise(largest[each]);
        running.add(counts[each]);
        sum = one::op_fma(parts[each][threadIdx.x % (SECOND * BLOCK)], scales[each], sum * running.fade);
      }
      if constexpr (P::BLOCKS > Teams) __syncthreads();
    }
    f32* const to = rows.result + i64(blockIdx.x) * P::COLUMNS;
    const f32 divisor = running.divisor();
    if (threadIdx.x < P::SECOND) to[threadIdx.x] = W::canonical((sum + 0.f) / divisor);
    if (threadIdx.x == 0) *(Run<f32, STATISTICS>*)(to + P::SECOND) = {{W::canonical(running.top + 0.f), W::canonical(divisor)}};
  }
};
