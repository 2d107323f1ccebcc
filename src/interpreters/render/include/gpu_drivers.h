// The general tier's kernels that interpret nothing. `gpu/passes.py` says what their programs hold.

FUNCTION u32 walked(const Quad* walk, u32 point) { return walked(walk, Quad{{point, point, point, point}}).at[0]; }

constexpr int STAGE_DEPTH = 16, STAGE_PITCH = TILE + 4;

// One operand's share of a tile, on its way through registers to shared memory.
template <class T, class Stored> class Strided {
  const Stored* const from;
  const u32 stride;
  Quad starts, steps, cells;
  Stored staged[4];

 public:
  // `operand` has its buffer, its stride along the inner axis, the walk to each row or column, and
  // whether neighbouring threads should lie along the inner axis.
  FUNCTION Strided(const Quad* program, Quad operand, const Buffers& buffers, u32 batch, u32 first, u32 extent)
      : from((const Stored*)buffers.at[operand.at[0]]), stride(operand.at[1]) {
    EACH_POINT {
      const u32 element = q * THREADS + threadIdx.x;
      const u32 outer = operand.at[3] ? element / STAGE_DEPTH : element % TILE;
      steps.at[q] = operand.at[3] ? element % STAGE_DEPTH : element / TILE;
      cells.at[q] = steps.at[q] * STAGE_PITCH + outer;
      starts.at[q] = batch * extent + one::op_minimum(first + outer, extent - 1);
    }
    starts = walked(program + operand.at[2], starts);
  }

  // Zeros past the inner end are exact: a chain is only ever added to a total that began at +0.
  FUNCTION void fetch(u32 k0, u32 end) {
    EACH_POINT staged[q] = k0 + steps.at[q] < end ? from[starts.at[q] + (k0 + steps.at[q]) * stride] : Stored(0);
  }

  FUNCTION void publish(T* stage) const {
    EACH_POINT {
      if constexpr (is_float<Stored>) stage[cells.at[q]] = staged[q];
      else stage[cells.at[q]] = widened(staged[q]);
    }
  }
};

// The scales of a thread's four rows or columns in one chunk.
FUNCTION Run<f32, 4> scales_of(const Quad* program, Quad operand, const Buffers& buffers, u32 batch, u32 first, u32 extent, u32 chunk) {
  Quad places;
  EACH_POINT places.at[q] = batch * extent + one::op_minimum(first + q, extent - 1);
  places = walked(program + operand.at[2], places);
  Run<f32, 4> scales;
  EACH_POINT scales.at[q] = ((const f32*)buffers.at[operand.at[0]])[places.at[q] + chunk * operand.at[1]];
  return scales;
}

// A block computes one tile over `span` terms, which are all of them or one chunk. Where the operands
// are stored as float16 it is an exact product.
template <class T, class Stored> FUNCTION void multiply(const Quad* program, const Buffers& buffers) {
  __shared__ Run<T, 4> stages[2][2][STAGE_DEPTH * STAGE_PITCH / 4];
  const Quad extents = program[0], tile = program[1], result = program[2];
  const u32 rows = extents.at[0], columns = extents.at[1], chunk = extents.at[3], span = result.at[2];
  const u32 part = walked(program + tile.at[0], blockIdx.x), batch = walked(program + tile.at[1], blockIdx.x);
  const u32 top = walked(program + tile.at[2], blockIdx.x), side = walked(program + tile.at[3], blockIdx.x);
  const u32 first = part * span, end = one::op_minimum(first + span, extents.at[2]);
  const u32 x = threadIdx.x % (TILE / 4), y = threadIdx.x / (TILE / 4);
  Strided<T, Stored> left(program, program[3], buffers, batch, top, rows);
  Strided<T, Stored> right(program, program[4], buffers, batch, side, columns);
  left.fetch(first, end), right.fetch(first, end);
  T totals[4][4] = {};
  u32 stage = 0;
  _Pragma("unroll 1") for (u32 start = first, number = 0; start < end; start += chunk, ++number) {
    T chains[4][4] = {};
    const u32 chunk_end = one::op_minimum(start + chunk, end);
    _Pragma("unroll 1") for (u32 k0 = start; k0 < chunk_end; k0 += STAGE_DEPTH, stage ^= 1) {
      left.publish((T*)stages[stage][0]), right.publish((T*)stages[stage][1]);
      left.fetch(k0 + STAGE_DEPTH, end), right.fetch(k0 + STAGE_DEPTH, end);
      __syncthreads();
      UNROLLED for (int k = 0; k < STAGE_DEPTH; ++k) {
        const Run<T, 4> down = stages[stage][0][k * STAGE_PITCH / 4 + y], across = stages[stage][1][k * STAGE_PITCH / 4 + x];
        UNROLLED for (int i = 0; i < 4; ++i) EACH_POINT chains[i][q] = one::op_fma(down.at[i], across.at[q], chains[i][q]);
      }
    }
    if constexpr (is_float<Stored>) {
      UNROLLED for (int i = 0; i < 4; ++i) EACH_POINT totals[i][q] = totals[i][q] + chains[i][q];
    } else {
      const Run<f32, 4> down = scales_of(program, program[5], buffers, batch, top + 4 * y, rows, number);
      const Run<f32, 4> across = scales_of(program, program[6], buffers, batch, side + 4 * x, columns, number);
      UNROLLED for (int i = 0; i < 4; ++i) EACH_POINT totals[i][q] = one::op_fma(chains[i][q], down.at[i] * across.at[q], totals[i][q]);
    }
  }
  T* const to = (T*)buffers.at[result.at[0]] + (part * result.at[1] + batch) * rows * columns;
  UNROLLED for (int i = 0; i < 4; ++i) EACH_POINT {
    const u32 row = top + 4 * y + i, column = side + 4 * x + q;
    if (row < rows && column < columns) to[row * columns + column] = totals[i][q];
  }
}

// A thread reads the place of every update of its batch, and folds its column of those whose rows it
// owns, in order. An update that is dropped has a negative place.
template <class T, class F> FUNCTION void scatter_in_order(const Quad* program, const Buffers& buffers, F fold) {
  const Quad extents = program[0], numbers = program[1], by_columns = program[2];
  const u32 thread = blockIdx.x * THREADS + threadIdx.x, length = extents.at[1], columns = extents.at[2];
  if (thread >= extents.at[0]) return;
  const u32 group = divided(thread, by_columns), column = thread - group * columns;
  const u32 first = (group >> extents.at[3]) * length * columns, owners = 1 << extents.at[3];
  T* const to = (T*)buffers.at[numbers.at[0]] + column;
  const i32* const places = (const i32*)buffers.at[numbers.at[1]] + first;
  const T* const updates = (const T*)buffers.at[numbers.at[2]] + first + column;
  _Pragma("unroll 1") for (u32 k0 = 0; k0 < length; k0 += 32) {
    u32 chosen = 0;
    UNROLLED for (int at = 0; at < 32; ++at) {
      const i32 place = places[one::op_minimum(k0 + at, length - 1) * columns];
      chosen |= u32((k0 + at < length) & (place >= 0) & ((divided(place, by_columns) ^ group) & owners - 1) == 0) << at;
    }
    for (; chosen; chosen &= chosen - 1) {
      const u32 at = (k0 + __ffs(i32(chosen)) - 1) * columns;
      to[places[at]] = fold(to[places[at]], updates[at]);
    }
  }
}
