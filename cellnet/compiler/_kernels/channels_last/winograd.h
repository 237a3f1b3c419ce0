// Convolutions of stride 1 with the channels last, by Winograd's method.
//
// A patch of 6 x 6 pixels gives a tile of 7 - KH by 7 - KW results for 36 products a pair of channels, where a 3 x 3
// window would take 144. The window and the tile are read as polynomials, evaluated at 0, A, -A, B, -B and infinity.
#pragma once
#include "block.h"

namespace winograd {
// These give a fifth of the rounding error of 1 and 2.
constexpr float A = 0.625f, B = 1.5f, AA = A * A, BB = B * B;

// The values of the polynomial that has these N coefficients.
template <int N> struct Values {
  static constexpr int FROM = N, TO = 6;
  static INLINE void of(Vector* to, const Vector* c) {
    auto horner = [&](int first, float square) INLINED {
      int i = N - 1 - (N - 1 - first) % 2;
      Vector sum = c[i];
      for (; i > first; i -= 2) sum = sum * square + c[i - 2];
      return sum;
    };
    Vector even_a = horner(0, AA), odd_a = horner(1, AA), even_b = horner(0, BB), odd_b = horner(1, BB);
    to[0] = c[0], to[5] = c[N - 1];
    to[1] = even_a + A * odd_a, to[2] = even_a - A * odd_a, to[3] = even_b + B * odd_b, to[4] = even_b - B * odd_b;
  }
};

// The transpose of Values.
template <int N> struct Results {
  static constexpr int FROM = 6, TO = N;
  static INLINE void of(Vector* to, const Vector* v) {
    Vector at_a[] = {v[1] + v[2], v[1] - v[2]}, at_b[] = {v[3] + v[4], v[3] - v[4]};
    float a = 1, b = 1;
    UNROLLED(i, N) {
      Vector first = a * at_a[i % 2];
      to[i] = (i == 0 ? first + v[0] : i == N - 1 ? first + v[5] : first) + b * at_b[i % 2];
      a *= A, b *= B;
    }
  }
};

// The transpose of interpolation, which is what a patch goes through.
struct Patch {
  static constexpr int FROM = 6, TO = 6;
  static INLINE void of(Vector* to, const Vector* d) {
    constexpr float FOR_A = 1 / (2. * AA * (AA - BB)), FOR_B = 1 / (2. * BB * (BB - AA));
    Vector even_a = (d[4] - BB * d[2]) * FOR_A, odd_a = d[3] - BB * d[1];
    Vector even_b = (d[4] - AA * d[2]) * FOR_B, odd_b = d[3] - AA * d[1];
    to[0] = d[0] + (d[4] - (AA + BB) * d[2]) * (1 / (AA * BB));
    to[1] = even_a + A * FOR_A * odd_a, to[2] = even_a - A * FOR_A * odd_a;
    to[3] = even_b + B * FOR_B * odd_b, to[4] = even_b - B * FOR_B * odd_b;
    to[5] = AA * BB * d[1] + (d[5] - (AA + BB) * d[3]);
  }
};

// Applies Down to the columns of read(row, column) and Across to the rows, and calls write(row, column, vector).
template <class Down, class Across, class Read, class Write> INLINE void transform(Read read, Write write) {
  Vector half[Down::TO][Across::FROM], from[6], to[6];
  UNROLLED(j, Across::FROM) {
    UNROLLED(i, Down::FROM) from[i] = read(i, j);
    Down::of(to, from);
    UNROLLED(i, Down::TO) half[i][j] = to[i];
  }
  UNROLLED(i, Down::TO) {
    Across::of(to, half[i]);
    UNROLLED(j, Across::TO) write(i, j, to[j]);
  }
}

// N images of H x W x C under a grid of ROWS x COLUMNS tiles each. The first starts TOP and LEFT before the image.
template <int H, int W, int C, int ROWS, int COLUMNS, int DOWN, int ACROSS, int TOP, int LEFT> struct Grid {
  // Where each pixel from the tile's corner on lies. Those outside the image get `outside`.
  template <int I, int J, class Float>
  static INLINE void find(Float* (&pixels)[I][J], Float* x, int tile, Float* outside) {
    int top = tile / COLUMNS % ROWS * DOWN - TOP, left = tile % COLUMNS * ACROSS - LEFT;
    x += long(tile / (ROWS * COLUMNS)) * H * W * C;
    UNROLLED(i, I) UNROLLED(j, J)
      pixels[i][j] = unsigned(top + i) < H && unsigned(left + j) < W ? x + ((top + i) * W + left + j) * C : outside;
  }

  // Transforms a tile of x into 36 rows of vectors that are PLANE apart.
  template <class Down, class Across, long PLANE> static APART void read(Vector* to, const float* x, int tile) {
    static const float zeros[C] = {};
    const float* pixels[Down::FROM][Across::FROM];
    find(pixels, x, tile, zeros);
    tiles<C, LANES>([&](int c, auto count) INLINED {
      transform<Down, Across>([&](int i, int j) INLINED {
        if (j >= Across::FROM - ACROSS) __builtin_prefetch(pixels[i][j] + c + ACROSS * C);
        return load(pixels[i][j] + c, SIZE(count));
      }, [&](int i, int j, Vector value) INLINED { to[(i * 6 + j) * PLANE + c / LANES] = value; });
    });
  }
};
}  // namespace winograd

// N images of H x W x CI, and CO x CI x KH x KW weights. Windows have from 2 to 5 cells a side.
template <int N, int CI, int H, int W, int CO, int KH, int KW, int PH, int PW> struct Winograd {
  template <bool BIAS> static void forward(float* y, const float* x, const float* w, const float* bias) {
    run<BIAS>(y, x, bias, [=](long from, long to, int tap) INLINED { return w[(to * CI + from) * TAPS + tap]; });
  }

  static void input_gradient(float* dx, const float* dy, const float* w) {
    Winograd<N, CO, OH, OW, CI, KH, KW, KH - 1 - PH, KW - 1 - PW>::template run<false>(dx, dy, nullptr,
        [=](long from, long to, int tap) INLINED { return w[(from * CI + to) * TAPS + TAPS - 1 - tap]; });
  }

  static void weight_gradient(float* dw, const float* dy, const float* x) {
    using namespace winograd;
    constexpr int WIDTH = tile_size(INS, PANEL), PANELS = ceiling(INS, WIDTH), GROUP = tile_size(CO, 24);
    constexpr int OUT_ROW = spread(OUTS), SUMS = spread(GROUP * WIDTH);
    constexpr long OUT_PLANE = spread(BLOCK * OUT_ROW + GROUP / LANES);
    Vector *patches = scratch<0>(36 * PLANE), *gradients = scratch<1>(36 * OUT_PLANE);
    Vector* totals = scratch<2>(TILES > BLOCK ? long(CO) * INS * TAPS : 0);
    for (int first = 0; first < TILES; first += BLOCK) {
      int count = std::min(BLOCK, TILES - first);
      each<true>(count, [&](int t) {
        Input::template read<Patch, Patch, PLANE>(patches + t * ROW, x, first + t);
        Output::template read<Values<DOWN>, Values<ACROSS>, OUT_PLANE>(gradients + t * OUT_ROW, dy, first + t);
      });
      each<true>(ceiling(CO, GROUP) * PANELS, [&](int job) {
        int group = job / PANELS * GROUP, panel = job % PANELS * WIDTH, width = std::min(WIDTH, INS - panel);
        Vector* sums = scratch<3>(36 * SUMS);
        for (int p = 0; p < 36; p++)
          multiply<Block<WIDTH, 1, OUT_ROW * LANES, ROW>, GROUP, INS, WIDTH>(width, sums + p * SUMS,
              (const float*)(gradients + p * OUT_PLANE) + group, patches + p * PLANE + panel, count, false);
        for (long co = group; co < std::min(CO, group + GROUP); co++) for (int v = panel; v < panel + width; v++) {
          Vector taps[TAPS], *total = totals + (co * INS + v) * TAPS;
          const Vector* own = sums + (co - group) * WIDTH + v - panel;
          transform<Results<KH>, Results<KW>>([&](int i, int j) INLINED { return own[(i * 6 + j) * SUMS]; },
                                              [&](int i, int j, Vector sum) INLINED { taps[i * KW + j] = sum; });
          if (first) UNROLLED(tap, TAPS) taps[tap] += total[tap];
          if (first + count < TILES) UNROLLED(tap, TAPS) total[tap] = taps[tap];
          else for (int lane = 0; lane < std::min(LANES, CI - v * LANES); lane++)
            UNROLLED(tap, TAPS) dw[(co * CI + v * LANES + lane) * TAPS + tap] = ((float*)taps)[tap * LANES + lane];
        }
      });
    }
  }

  // The weights are transformed anew for each block of tiles, a few at a time: all at once they would leave the caches.
  template <bool BIAS, class Weight> static void run(float* y, const float* x, const float* bias, Weight weight) {
    using namespace winograd;
    constexpr int WIDTH = tile_size(OUTS, PANEL), PANELS = ceiling(OUTS, WIDTH), DEPTH = tile_size(CI, 128);
    constexpr int VALUES = spread(DEPTH * WIDTH), SUMS = spread(BLOCK * WIDTH), OWN = CI * WIDTH * TAPS;
    // Threads share the blocks if there are enough, and otherwise the work on each.
    constexpr int BLOCKS = ceiling(TILES, BLOCK);
    constexpr bool BY_BLOCKS = BLOCKS > 1 && (BLOCKS % THREADS == 0 || BLOCKS > 3 * THREADS || BLOCKS > PANELS);
    Vector* kept = scratch<2>(BLOCKS > 1 ? long(PANELS) * OWN : 0);
    if (BLOCKS > 1) each<true>(PANELS, [&](long job) { gather<WIDTH>(kept + job * OWN, job * WIDTH * LANES, weight); });
    each<BY_BLOCKS>(BLOCKS, [&](int block) {
      int first = block * BLOCK, count = std::min(BLOCK, TILES - first);
      Vector* patches = scratch<0>(36 * PLANE);
      each<!BY_BLOCKS>(count, [&](int t) {
        Input::template read<Patch, Patch, PLANE>(patches + t * ROW, x, first + t);
      });
      each<!BY_BLOCKS>(PANELS, [&](long job) {
        int panel = job * WIDTH, width = std::min(WIDTH, OUTS - panel);
        Vector *sums = scratch<3>(36 * (SUMS + VALUES) + OWN), *values = sums + 36 * SUMS;
        Vector* windows = BLOCKS > 1 ? kept + job * OWN : values + 36 * VALUES;
        if (BLOCKS == 1) gather<WIDTH>(windows, panel * LANES, weight);
        for (int k = 0; k < CI; k += DEPTH) {
          int depth = std::min(DEPTH, CI - k);
          for (int n = 0; n < depth * WIDTH; n++) {
            const Vector* taps = windows + (k * WIDTH + n) * TAPS;
            transform<Values<KH>, Values<KW>>([&](int i, int j) INLINED { return taps[i * KW + j]; },
                [&](int i, int j, Vector value) INLINED { values[(i * 6 + j) * VALUES + n] = value; });
          }
          for (int p = 0; p < 36; p++)
            multiply<Block<WIDTH, ROW * LANES, 1, WIDTH>, BLOCK, OUTS, WIDTH>(width, sums + p * SUMS,
                (const float*)(patches + p * PLANE) + k, values + p * VALUES, depth, k,
                patches + (p + 1) * PLANE, CI > DEPTH ? 0 : PLANE * LANES, values + (p + 1) * VALUES, VALUES * LANES);
        }
        for (int t = 0; t < count; t++) {
          float *pixels[DOWN][ACROSS], outside[CO];
          Output::find(pixels, y, first + t, outside);
          auto write = [&](int v, auto lanes) INLINED {
            const Vector* own = sums + t * WIDTH + v - panel;
            Vector offset = BIAS ? load(bias + v * LANES, SIZE(lanes)) : Vector{};
            transform<Results<DOWN>, Results<ACROSS>>([&](int i, int j) INLINED { return own[(i * 6 + j) * SUMS]; },
                [&](int i, int j, Vector sum) INLINED {
                  __builtin_prefetch(pixels[i][j] + v * LANES + ACROSS * CO, 1);
                  store(pixels[i][j] + v * LANES, BIAS ? sum + offset : sum, SIZE(lanes));
                });
          };
          for (int v = panel; v < std::min(panel + width, CO / LANES); v++) write(v, Size<LANES>());
          if constexpr (CO % LANES != 0)
            if (panel + width == OUTS) write(OUTS - 1, Size<CO % LANES>());
        }
      });
    });
  }

 private:
  static constexpr int OH = H + 2 * PH - KH + 1, OW = W + 2 * PW - KW + 1, TAPS = KH * KW;
  static constexpr int DOWN = 7 - KH, ACROSS = 7 - KW, ROWS = ceiling(OH, DOWN), COLUMNS = ceiling(OW, ACROSS);
  static constexpr int TILES = N * ROWS * COLUMNS, BLOCK = tile_size(TILES, 48);
  static constexpr int INS = ceiling(CI, LANES), OUTS = ceiling(CO, LANES), ROW = spread(INS);
  static constexpr long PLANE = spread(BLOCK * ROW);
  using Input = winograd::Grid<H, W, CI, ROWS, COLUMNS, DOWN, ACROSS, PH, PW>;
  using Output = winograd::Grid<OH, OW, CO, ROWS, COLUMNS, DOWN, ACROSS, 0, 0>;

  // One of the panels that cover VECTORS. Only the last may be narrower than WIDTH.
  template <class Layout, int HEIGHT, int VECTORS, int WIDTH, class... Arguments>
  static INLINE void multiply(int width, Arguments... arguments) {
    if (width == WIDTH) Layout::template multiply<HEIGHT, WIDTH>(arguments...);
    else if constexpr (VECTORS % WIDTH != 0) Layout::template multiply<HEIGHT, VECTORS % WIDTH>(arguments...);
  }

  // The weights of a panel of output channels, as [input channel][vector][tap][lane].
  template <int WIDTH, class Weight> static APART void gather(Vector* windows, int first, Weight weight) {
    float* to = (float*)windows;
    for (int from = 0; from < CI; from++) for (int v = 0; v < WIDTH; v++, to += TAPS * LANES)
      for (int lane = 0; lane < LANES; lane++) {
        int channel = std::min(CO - 1, first + v * LANES + lane);
        UNROLLED(tap, TAPS) to[tap * LANES + lane] = weight(from, channel, tap);
      }
  }
};
