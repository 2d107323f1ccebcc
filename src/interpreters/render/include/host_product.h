// The matrix product on the host. A unit of work is one block of the result. For each chunk of the
// inner axis the operands are evaluated into packed panels, from which a register tile is computed.

template <bool High> struct Interleaved {
  static constexpr int source(int i, int n) { return i / 2 + High * n / 2 + i % 2 * n; }
};

template <class V, int N> FUNCTION void transpose(V (&rows)[N]) {
  UNROLLED for (int round = 1; round < N; round *= 2) {
    V mixed[N];
    UNROLLED for (int at = 0; at < N / 2; ++at) {
      mixed[2 * at] = many::shuffled<Interleaved<false>>(rows[at], rows[at + N / 2]);
      mixed[2 * at + 1] = many::shuffled<Interleaved<true>>(rows[at], rows[at + N / 2]);
    }
    UNROLLED for (int at = 0; at < N; ++at) rows[at] = mixed[at];
  }
}

// One chunk's FMA chains for Rows by Vectors of the result, added to the totals.
template <class T, int Width, int Rows, int Vectors, int RowStride, int StepStride>
static __attribute__((noinline)) void product_tile(
    idx steps, const T* left, const T* right, T* totals, idx stride, bool is_first) {
  typedef many::Vector<T, Width> V;
  V chains[Rows][Vectors];
  UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Vectors; ++j) {
    chains[i][j] = V{};
    __builtin_prefetch(totals + i * stride + j * Width);
  }
  _Pragma("GCC unroll 2") for (idx k = 0; k < steps; ++k, left += StepStride, right += Vectors * Width) {
    V across[Vectors];
    UNROLLED for (int j = 0; j < Vectors; ++j) across[j] = many::load<Width>(right + j * Width);
    UNROLLED for (int i = 0; i < Rows; ++i) {
      const V down = many::splat<Width>(left[i * RowStride]);
      UNROLLED for (int j = 0; j < Vectors; ++j) chains[i][j] = many::op_fma(down, across[j], chains[i][j]);
    }
  }
  UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int j = 0; j < Vectors; ++j) {
    T* total = totals + i * stride + j * Width;
    many::store(total, (is_first ? V{} : many::load<Width>(total)) + chains[i][j]);
  }
}

template <class T, int Width, int Rows, int Vectors, bool LeftAlongInner, bool RightAlongInner,
          idx M, idx N, idx K>
struct Product {
  typedef many::Vector<T, Width> V;
  static constexpr int COLUMNS = Vectors * Width;
  static constexpr int GROUP = 48;  // rows packed at once: a multiple of every tile's
  static constexpr int PACKED_ROW = PRODUCT_CHUNK + Width;  // uneven, to spread over cache sets
  static constexpr idx DEPTH = K < PRODUCT_CHUNK ? (K + Width - 1) / Width * Width : PRODUCT_CHUNK;

  // Calls visit(position, count) for vectors over [start, end), the whole ones with a constant count.
  template <bool Ragged, class F> FUNCTION void by_vectors(idx start, idx end, F visit) {
    idx at = start;
    for (; at + Width <= end; at += Width) visit(at, Width);
    if (Ragged && at < end) visit(at, int(end - at));
  }

  template <class F> FUNCTION void pack_left(T* to, idx b, idx i0, idx i1, idx k0, idx k1, F left) {
    if constexpr (LeftAlongInner) {
      for (idx i = i0; i < i1; ++i) {
        by_vectors<K % Width != 0>(k0, k1, [&](idx k, int count) INLINED {
          many::store(to + (i - i0) * PACKED_ROW + (k - k0), left(b, i, k, count));
        });
      }
    } else {
      for (idx k = k0; k < k1; ++k) {
        by_vectors<true>(i0, i1, [&](idx i, int count) INLINED {
          many::store(to + (k - k0) * GROUP + (i - i0), left(b, k, i, count));
        });
      }
    }
  }

  template <class F> FUNCTION void pack_right(T* to, idx b, idx j0, idx j1, idx k0, idx k1, F right) {
    const auto place = [&](idx k, idx j) INLINED {
      return to + (quotient(j - j0, COLUMNS) * DEPTH + (k - k0)) * COLUMNS + modulo(j - j0, COLUMNS);
    };
    if constexpr (RightAlongInner) {
      for (idx j = j0; j < j1; j += Width) {
        by_vectors<K % Width != 0>(k0, k1, [&](idx k, int count) INLINED {
          V square[Width];
          ROLLED for (int at = 0; at < Width; ++at) {
            square[at] = N % Width == 0 || j + at < j1 ? right(b, j + at, k, count) : V{};
          }
          transpose(square);
          UNROLLED for (int at = 0; at < Width; ++at) many::store(place(k + at, j), square[at]);
        });
      }
    } else {
      for (idx k = k0; k < k1; ++k) {
        by_vectors<N % Width != 0>(j0, j1, [&](idx j, int count) INLINED {
          many::store(place(k, j), right(b, k, j, count));
        });
      }
    }
  }

  // `blocks` holds a block's rows and columns, each a multiple of the tile's.
  template <class L, class R, class F>
  FUNCTION void run(idx first, idx last, const idx* blocks, char* scratch, L left, R right, F finish) {
    constexpr int ROW_STRIDE = LeftAlongInner ? PACKED_ROW : 1, STEP_STRIDE = LeftAlongInner ? 1 : GROUP;
    const idx height = blocks[0], breadth = blocks[1], stride = breadth + Width;
    const idx down = (M + height - 1) / height, across = (N + breadth - 1) / breadth;
    T* const packed_left = (T*)scratch;
    T* const packed_right = packed_left + GROUP * PACKED_ROW;
    T* const all_totals = packed_right + DEPTH * breadth;
    for (idx unit = first; unit < last; ++unit) {
      const idx b = unit / (down * across), top = unit / across % down * height, j0 = unit % across * breadth;
      const idx bottom = one::op_minimum(top + height, M), j1 = one::op_minimum(j0 + breadth, N);
      for (idx k0 = 0; k0 < K; k0 += PRODUCT_CHUNK) {
        const idx k1 = one::op_minimum(k0 + PRODUCT_CHUNK, K);
        pack_right(packed_right, b, j0, j1, k0, k1, right);
        for (idx i0 = top; i0 < bottom; i0 += GROUP) {
          const idx i1 = one::op_minimum(i0 + GROUP, bottom);
          T* const totals = all_totals + (K > PRODUCT_CHUNK ? (i0 - top) * stride : 0);
          pack_left(packed_left, b, i0, i1, k0, k1, left);
          for (idx i = 0; i < i1 - i0; i += Rows) {
            for (idx j = 0; j < j1 - j0; j += COLUMNS) {
              product_tile<T, Width, Rows, Vectors, ROW_STRIDE, STEP_STRIDE>(
                  k1 - k0, packed_left + i * ROW_STRIDE, packed_right + j * DEPTH,
                  totals + i * stride + j, stride, k0 == 0);
            }
          }
          for (idx i = i0; k1 == K && i < i1; ++i) {
            by_vectors<N % Width != 0>(j0, j1, [&](idx j, int count) INLINED {
              finish(b, i, j, count, many::load<Width>(totals + (i - i0) * stride + (j - j0)));
            });
          }
        }
      }
    }
  }
};
