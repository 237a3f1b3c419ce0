// CPU kernels for images in the lanes layout: [block][channel][row][column][LANES], with a sample in each lane.
//
// Thin layers have too few channels to fill a vector, but a batch does. All sizes are template arguments, so the
// inner loops unroll and keep their sums in registers. Each output is summed by one thread in a fixed order, so the
// bits do not depend on the number of threads. The compiler is given LANES, REGISTERS and THREADS.

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Mask __attribute__((vector_size(4 * LANES)));

#define UNROLLED(i, n) _Pragma("GCC unroll 32") for (int i = 0; i < (n); i++)
#define INLINE inline __attribute__((always_inline))
#if THREADS > 1
#define PRAGMA(text) _Pragma(#text)
#define PARALLEL(loops) PRAGMA(omp parallel for collapse(loops) num_threads(THREADS))
#else
#define PARALLEL(loops)
#endif

template <int N> struct Size { static constexpr int value = N; };

// The size of the tiles that cover `total` most evenly with at most `limit` each.
constexpr int tile_size(int total, int limit) {
  int count = (total + limit - 1) / limit;
  return (total + count - 1) / count;
}

// Calls body(start, Size<n>) for each tile of 0..TOTAL.
template <int TOTAL, int LIMIT, class Body> INLINE void tiles(Body body) {
  constexpr int SIZE = tile_size(TOTAL, LIMIT);
  for (int start = 0; start + SIZE <= TOTAL; start += SIZE) body(start, Size<SIZE>());
  if constexpr (TOTAL % SIZE != 0) body(TOTAL - TOTAL % SIZE, Size<TOTAL % SIZE>());
}

constexpr int TILE_CHANNELS = REGISTERS >= 32 ? 6 : 3, TILE_COLUMNS = 4;

// A convolution with stride 1 and no padding, of N samples of CI x H x W with CO x CI x KH x KW weights.
template <int N, int CI, int H, int W, int CO, int KH, int KW> struct Convolution {
  static constexpr int BLOCKS = (N + LANES - 1) / LANES, OH = H - KH + 1, OW = W - KW + 1;
  typedef Vector (*Input)[CI][H][W];
  typedef Vector (*Output)[CO][OH][OW];
  typedef float (*Weight)[CI][KH][KW];

  static void forward(Output y, Input x, Weight w) {
    PARALLEL(2) for (int b = 0; b < BLOCKS; b++) for (int row = 0; row < OH; row++)
      tiles<CO, TILE_CHANNELS>([&](int co, auto channels) {
        tiles<OW, TILE_COLUMNS>([&](int column, auto columns) {
          constexpr int C = decltype(channels)::value, J = decltype(columns)::value;
          Vector sum[C][J] = {};
          for (int ci = 0; ci < CI; ci++) for (int kh = 0; kh < KH; kh++)
            _Pragma("GCC unroll 1") for (int kw = 0; kw < KW; kw++)
              UNROLLED(j, J) UNROLLED(c, C) sum[c][j] += w[co + c][ci][kh][kw] * x[b][ci][row + kh][column + j + kw];
          UNROLLED(c, C) UNROLLED(j, J) y[b][co + c][row][column + j] = sum[c][j];
        });
      });
  }

  static void input_gradient(Input dx, Output dy, Weight w) {
    PARALLEL(2) for (int b = 0; b < BLOCKS; b++) for (int row = 0; row < H; row++) {
      for (int ci = 0; ci < CI; ci++) for (int column = 0; column < W; column++) dx[b][ci][row][column] = Vector{};
      int first = row < OH ? 0 : row - OH + 1, last = row < KH ? row : KH - 1;
      for (int kw = 0; kw < KW; kw++)
        tiles<CI, TILE_CHANNELS>([&](int ci, auto channels) {
          tiles<OW, TILE_COLUMNS>([&](int column, auto columns) {
            constexpr int C = decltype(channels)::value, J = decltype(columns)::value;
            Vector sum[C][J] = {};
            for (int kh = first; kh <= last; kh++)
              _Pragma("GCC unroll 1") for (int co = 0; co < CO; co++)
                UNROLLED(j, J) UNROLLED(c, C) sum[c][j] += w[co][ci + c][kh][kw] * dy[b][co][row - kh][column + j];
            UNROLLED(c, C) UNROLLED(j, J) dx[b][ci + c][row][column + j + kw] += sum[c][j];
          });
        });
    }
  }

  static void weight_gradient(Weight dw, Output dy, Input x) {
    constexpr int TAPS = tile_size(KW, 5), MOST = (REGISTERS - 1) / (TAPS + 1);
    for (int i = 0; i < CO * CI * KH * KW; i++) ((float*)dw)[i] = 0;
    for (int b = 0; b < BLOCKS; b++) {
      // The lanes past the last sample may hold anything.
      int samples = N - b * LANES < LANES ? N - b * LANES : LANES;
      PARALLEL(2) for (int ci = 0; ci < CI; ci++) for (int kh = 0; kh < KH; kh++)
        tiles<CO, MOST>([&](int co, auto channels) {
          tiles<KW, TAPS>([&](int kw, auto taps) {
            constexpr int C = decltype(channels)::value, J = decltype(taps)::value;
            Vector sum[C][J] = {};
            for (int row = 0; row < OH; row++)
              _Pragma("GCC unroll 1") for (int column = 0; column < OW; column++) {
                // Hides that this column's loads overlap the last one's, which the compiler would keep by spilling.
                const Vector* window = &x[b][ci][row + kh][column + kw];
                asm("" : "+r"(window));
                UNROLLED(j, J) UNROLLED(c, C) sum[c][j] += dy[b][co + c][row][column] * window[j];
              }
            Vector totals[C][J];
            UNROLLED(c, C) UNROLLED(j, J) totals[c][j] = sum[c][j];
            for (int lane = 0; lane < samples; lane++)
              UNROLLED(c, C) UNROLLED(j, J) dw[co + c][ci][kh][kw + j] += totals[c][j][lane];
          });
        });
    }
  }
};

// Max pooling with no padding over PLANES images of H x W. As in torch, the first of a tie and the last NaN win.
template <int PLANES, int H, int W, int KH, int KW, int SH, int SW> struct MaxPool {
  static constexpr int OH = (H - KH) / SH + 1, OW = (W - KW) / SW + 1;
  typedef Vector (*Input)[H][W];
  typedef Vector (*Output)[OH][OW];

  static INLINE Vector best(Input x, int plane, int row, int column, Mask& place) {
    Vector result = x[plane][row * SH][column * SW];
    place = Mask{};
    for (int k = 1; k < KH * KW; k++) {
      Vector value = x[plane][row * SH + k / KW][column * SW + k % KW];
      Mask better = (value > result) | (value != value);
      result = better ? value : result;
      place = better ? Mask{} + k : place;
    }
    return result;
  }

  static void forward(Output y, Input x) {
    PARALLEL(2) for (int plane = 0; plane < PLANES; plane++) for (int row = 0; row < OH; row++)
      for (int column = 0; column < OW; column++) {
        Mask place;
        y[plane][row][column] = best(x, plane, row, column, place);
      }
  }

  static void input_gradient(Input dx, Output dy, Input x) {
    PARALLEL(1) for (int plane = 0; plane < PLANES; plane++) {
      for (int row = 0; row < H; row++) for (int column = 0; column < W; column++) dx[plane][row][column] = Vector{};
      for (int row = 0; row < OH; row++) for (int column = 0; column < OW; column++) {
        Mask place;
        best(x, plane, row, column, place);
        for (int k = 0; k < KH * KW; k++)
          dx[plane][row * SH + k / KW][column * SW + k % KW] += place == k ? dy[plane][row][column] : Vector{};
      }
    }
  }
};

// Calls a kernel with its output and inputs, given as plain addresses.
template <class A, class B> INLINE void call(void (*kernel)(A, B), void* a, void* b, void*) { kernel((A)a, (B)b); }
template <class A, class B, class C> INLINE void call(void (*kernel)(A, B, C), void* a, void* b, void* c) {
  kernel((A)a, (B)b, (C)c);
}
