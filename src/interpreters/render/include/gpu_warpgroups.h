// Exact products on Hopper. A block stays on its processor and takes tile after tile. One thread has the
// copy engine fill a ring of stages, three warps fetch scales, and each other warpgroup multiplies 64 rows.

struct alignas(64) TensorMap { u64 words[16]; };

// A barrier in shared memory, which counts arrivals and copied bytes.
struct Barrier {
  u64 state;
  FUNCTION void open(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  FUNCTION void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(shared_address(this)) : "memory");
  }
  FUNCTION void arrive_in(int member) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 :: "r"(shared_address(this)), "r"(member) : "memory");
  }
  FUNCTION void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(shared_address(this)), "r"(bytes) : "memory");
  }
  FUNCTION void wait(int parity) {
    asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra AGAIN; }"
                 :: "r"(shared_address(this)), "r"(parity) : "memory");
  }
};

// A place in a ring, and the parity of the lap.
template <int Length> struct Turn {
  int at = 0, parity = 0;
  FUNCTION void advance() { if (++at == Length) at = 0, parity ^= 1; }
};

// An operand's share of a stage: 64 inner steps, in swizzled lines of 128 bytes. Past an edge the copy
// engine gives zeros. Sharers blocks each fetch a part, and send it to all of them.
template <int Extent, bool AlongInner, int Sharers> struct Boxes {
  static constexpr int EXTENT = Extent, SHARERS = Sharers, DEPTH = 64, SQUARE_BYTES = 64 * 128, BYTES = Extent * 128;

  static FUNCTION void copy(const TensorMap& map, u32 to, Barrier& full, int x, int y, int plane) {
    if constexpr (Sharers == 1) {
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];"
                   :: "r"(to), "l"(&map), "r"(shared_address(&full)), "r"(x), "r"(y), "r"(plane) : "memory");
    } else {
      asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                   " [%0], [%1, {%3, %4, %5}], [%2], %6;"
                   :: "r"(to), "l"(&map), "r"(shared_address(&full)), "r"(x), "r"(y), "r"(plane), "h"(u16((1 << Sharers) - 1))
                   : "memory");
    }
  }

  static FUNCTION void fetch(const TensorMap& map, u32 to, Barrier& full, int plane, int start, int k) {
    const int member = blockIdx.x % Sharers;
    if constexpr (AlongInner) {
      copy(map, to + member * (BYTES / Sharers), full, k, start + member * (Extent / Sharers), plane);
    } else {
      UNROLLED for (int square = 0; square < Extent / 64; ++square) {
        const u32 own = to + square * SQUARE_BYTES + member * (SQUARE_BYTES / Sharers);
        copy(map, own, full, start + 64 * square, k + member * (DEPTH / Sharers), plane);
      }
    }
  }

  // In units of 16 bytes: the address, the distance between squares, and that between groups of 8 lines.
  static FUNCTION u64 descriptor(u32 address, int step) {
    const u32 low = ((address & 0x3ffff) >> 4) + step * (AlongInner ? 2 : 128) / 16 + (SQUARE_BYTES / 16 << 16);
    return low | u64(1024 / 16) << 32 | 1ull << 62;
  }
};

template <class I, class Left, class Right, class Out, i64 Batches, i64 M, i64 N, i64 K, int Chunk, int Stages, int SharedBytes>
struct Warpgroups {
  static constexpr int HEIGHT = Left::EXTENT, BREADTH = Right::EXTENT, DEPTH = Left::DEPTH;
  static constexpr int CONSUMERS = HEIGHT / 64, CLUSTER = Right::SHARERS, STAGE_BYTES = Left::BYTES + Right::BYTES;
  static constexpr int STEPS = (K + DEPTH - 1) / DEPTH, CHUNK_STEPS = Chunk / DEPTH, CHUNKS = (K + Chunk - 1) / Chunk;
  static constexpr int PATCHES = BREADTH / Out::COLUMNS, SCALE_WARPS = 3, SLOTS = 2 * SCALE_WARPS;
  static constexpr i64 DOWN = (M + HEIGHT * CLUSTER - 1) / (HEIGHT * CLUSTER), ACROSS = (N + BREADTH - 1) / BREADTH;
  static constexpr i64 TILES = Batches * DOWN * ACROSS;

  struct Shared {
    u8 stages[Stages][STAGE_BYTES];
    Out out[4 * CONSUMERS];
    f32 scales[SLOTS][HEIGHT + BREADTH];
    Barrier full[Stages], empty[Stages], scales_full[SLOTS], scales_empty[SLOTS];
  };
  static_assert(sizeof(Shared) <= SharedBytes && CONSUMERS <= 2);

  struct Tile { I batch, top, side; };

  // Tiles go down a band of rows before they go across, so that those in progress share their operands.
  static FUNCTION Tile locate(I number) {
    constexpr i64 BAND = 2048 / (HEIGHT * CLUSTER), LAST_BAND = (DOWN - 1) % BAND + 1;
    const I within = modulo(number, DOWN * ACROSS), first = quotient(within, BAND * ACROSS) * BAND;
    const I rest = modulo(within, BAND * ACROSS);
    const bool is_last = first == DOWN - LAST_BAND;
    const I down = first + (is_last ? modulo(rest, LAST_BAND) : modulo(rest, BAND));
    const I across = is_last ? quotient(rest, LAST_BAND) : quotient(rest, BAND);
    return {quotient(number, DOWN * ACROSS), I((down * CLUSTER + blockIdx.x % CLUSTER) * HEIGHT), I(across * BREADTH)};
  }
  static FUNCTION I first_tile() { return blockIdx.x / CLUSTER; }
  static FUNCTION I after(I number) { return number + gridDim.x / CLUSTER; }

  // The blocks of a cluster feed each other, so they skip a tile only together.
  template <class U> static FUNCTION bool is_used(const Tile& tile, const U& used) {
    return tile.top - I(blockIdx.x % CLUSTER * HEIGHT) < used(tile.batch);
  }

  static FUNCTION void meet() {
    if constexpr (CLUSTER == 1) __syncthreads();
    else asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  template <class P, class Q, class U> static FUNCTION void fetch_operands(
      Shared& shared, const TensorMap& left, const TensorMap& right, P left_plane, Q right_plane, U used) {
    Turn<Stages> stage;
    for (I number = first_tile(); number < TILES; number = after(number)) {
      const Tile tile = locate(number);
      if (!is_used(tile, used)) continue;
      const int planes[] = {int(left_plane(tile.batch)), int(right_plane(tile.batch))};
      _Pragma("unroll 1") for (int step = 0; step < STEPS; ++step, stage.advance()) {
        Barrier& full = shared.full[stage.at];
        const u32 to = shared_address(shared.stages[stage.at]);
        shared.empty[stage.at].wait(stage.parity ^ 1);
        full.arrive_expecting(STAGE_BYTES);
        Left::fetch(left, to, full, planes[0], tile.top, step * DEPTH);
        Right::fetch(right, to + Left::BYTES, full, planes[1], tile.side, step * DEPTH);
      }
    }
  }

  // The warps take chunks in turn. Columns are stored so that a thread finds four of its own together.
  template <class A, class B, class U>
  static FUNCTION void fetch_scales(Shared& shared, int warp, A left_scale, B right_scale, U used) {
    const int lane = threadIdx.x % 32, column = lane / 16 * 16 + lane / 2 % 2 * 8 + lane / 4 % 4 * 2 + lane % 2;
    Turn<SLOTS> slot;
    for (I number = first_tile(); number < TILES; number = after(number)) {
      const Tile tile = locate(number);
      if (!is_used(tile, used)) continue;
      _Pragma("unroll 1") for (I chunk = 0; chunk < CHUNKS; ++chunk, slot.advance()) {
        if (slot.at % SCALE_WARPS != warp) continue;
        f32 own[(HEIGHT + BREADTH) / 32];
        UNROLLED for (int at = 0; at < HEIGHT + BREADTH; at += 32) {
          own[at / 32] = at < HEIGHT ? left_scale(tile.batch, one::op_minimum(I(tile.top + at + lane), I(M - 1)), chunk)
              : right_scale(tile.batch, one::op_minimum(I(tile.side + at - HEIGHT + column), I(N - 1)), chunk);
        }
        shared.scales_empty[slot.at].wait(slot.parity ^ 1);
        UNROLLED for (int at = 0; at < HEIGHT + BREADTH; at += 32) shared.scales[slot.at][at + lane] = own[at / 32];
        shared.scales_full[slot.at].arrive();
      }
    }
  }

  // The matrix units write these registers behind the compiler's back, until they are waited for.
  static FUNCTION void pin(f32 (&parts)[BREADTH / 2]) {
    UNROLLED for (f32& part : parts) asm volatile("" : "+f"(part) :: "memory");
  }

  // A tile's totals are stored while the units multiply the first chunk of the next.
  template <class W, class U, class F> static FUNCTION void consume(Shared& shared, int warp, W multiply, U used, F finish) {
    constexpr int FIRST_STEPS = STEPS < CHUNK_STEPS ? STEPS : CHUNK_STEPS;
    constexpr int PATCHES_A_STEP = (PATCHES + FIRST_STEPS - 1) / FIRST_STEPS;
    const int lane = threadIdx.x % 32;
    f32 parts[BREADTH / 2] = {}, totals[BREADTH / 2] = {};
    Tile finished = {};
    int patch = PATCHES;
    const auto store_until = [&](int end) {
      _Pragma("unroll 1") for (; patch < end; ++patch) {
        UNROLLED for (int each = 0; each < PATCHES; ++each) if (each == patch) {
          shared.out[warp].put(totals + 16 * each);
          UNROLLED for (int at = 0; at < 16; ++at) totals[16 * each + at] = 0;
        }
        shared.out[warp].drain(finished.batch, finished.top + warp * Out::ROWS, finished.side + patch * Out::COLUMNS, finish);
      }
    };
    Turn<Stages> stage;
    Turn<SLOTS> slot;
    const auto release_last = [&] {
      Barrier& empty = shared.empty[(stage.at ? stage.at : Stages) - 1];
      if constexpr (CLUSTER == 1) { if (lane == 0) empty.arrive(); }
      else if (lane < CLUSTER) empty.arrive_in(lane);
    };
    for (I number = first_tile(); number < TILES; number = after(number)) {
      const int chunks = is_used(locate(number), used) ? CHUNKS : 0;
      _Pragma("unroll 1") for (int chunk = 0; chunk < chunks; ++chunk, slot.advance()) {
        const int steps = STEPS % CHUNK_STEPS && chunk == CHUNKS - 1 ? STEPS % CHUNK_STEPS : CHUNK_STEPS;
        int step = 0;
        _Pragma("unroll 1") do {
          const u32 left = shared_address(shared.stages[stage.at]) + warp / 4 * Left::SQUARE_BYTES;
          const u32 right = shared_address(shared.stages[stage.at]) + Left::BYTES;
          shared.full[stage.at].wait(stage.parity);
          asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
          UNROLLED for (int k = 0; k < DEPTH; k += 16) {
            multiply(parts, Left::descriptor(left, k), Right::descriptor(right, k), step || k);
          }
          asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
          if (step) release_last();
          stage.advance();
          store_until(one::op_minimum((step + 1) * PATCHES_A_STEP, PATCHES));
        } while (++step < steps);
        shared.scales_full[slot.at].wait(slot.parity);
        const f32* const scales = shared.scales[slot.at];
        const f32 down[] = {scales[warp * 16 + lane / 4], scales[warp * 16 + lane / 4 + 8]};
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        pin(parts);
        release_last();
        UNROLLED for (int first = 0; first < BREADTH / 2; first += 8) {
          const Run<f32, 4> across = *(const Run<f32, 4>*)(scales + HEIGHT + 2 * first + lane % 4 * 4);
          UNROLLED for (int at = 0; at < 8; ++at) {
            const f32 scale = down[at / 2 % 2] * across.at[at / 4 * 2 + at % 2];
            totals[first + at] = one::op_fma(parts[first + at], scale, totals[first + at]);
          }
        }
        __syncwarp();
        if (lane == 0) shared.scales_empty[slot.at].arrive();
      }
      finished = locate(number), patch = 0;
      if (after(number) >= TILES || !is_used(locate(after(number)), used)) store_until(PATCHES);
    }
  }

  template <class W, class P, class Q, class A, class B, class U, class F> static FUNCTION void run(
      const TensorMap& left, const TensorMap& right, W multiply, P left_plane, Q right_plane,
      A left_scale, B right_scale, U used, F finish) {
    extern __shared__ __align__(1024) u8 dynamic_memory[];
    Shared& shared = *(Shared*)dynamic_memory;
    // Through a shuffle, the compiler knows that the whole warp has this number.
    const int warp = __shfl_sync(0xffffffffu, threadIdx.x / 32, 0);
    if (threadIdx.x == 0) {
      for (int at = 0; at < Stages; ++at) shared.full[at].open(1), shared.empty[at].open(4 * CONSUMERS * CLUSTER);
      for (int at = 0; at < SLOTS; ++at) shared.scales_full[at].open(32), shared.scales_empty[at].open(4 * CONSUMERS);
      asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async;" ::: "memory");
    }
    meet();
    if (warp < 4) {
      if constexpr (CONSUMERS == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (warp) fetch_scales(shared, warp - 1, left_scale, right_scale, used);
      else if (threadIdx.x == 0) fetch_operands(shared, left, right, left_plane, right_plane, used);
    } else {
      if constexpr (CONSUMERS == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      consume(shared, warp - 4, multiply, used, finish);
    }
    // No block may leave while another can still arrive at its barriers.
    if constexpr (CLUSTER > 1) meet();
  }
};
