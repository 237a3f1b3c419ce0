// Convolutions that have one window for each channel, with the channels last. They read and write memory in order.
#pragma once
#include "vector.h"

// The arguments are those of Convolution, with as many outputs as inputs.
template <int N, int C, int H, int W, int KH, int KW, int SH, int SW, int PH, int PW> struct Depthwise {
  template <bool BIAS> static void forward(float* y, const float* x, const float* w, const float* bias) {
    const Vector* windows = by_lanes(w);
    each<true>(N * OH, [&](long line) {
      tiles<OW, STEP>([&](int column, auto size) {
        constexpr int J = SIZE(size);
        Pixels<KH, (J - 1) * SW + KW> from;
        from.template find<H, W>(x, line / OH, line % OH * SH - PH, column * SW - PW);
        float* to = y + (line * OW + column) * C;
        channels([&](int c, int count) INLINED {
          Vector sum[J];
          UNROLLED(j, J) sum[j] = BIAS ? load(bias + c, count) : Vector{};
          fetch<J * SW>(from.at[KH - 1][KW - 1], c), fetch<J>(to, c);
          ROLLED for (int kh = 0; kh < KH; kh++) UNROLLED(i, (J - 1) * SW + KW) {
            Vector value = held(load(from.at[kh][i] + c, count));
            UNROLLED(j, J) if (unsigned(i - j * SW) < KW) sum[j] += value * windows[place(c, kh) + i - j * SW];
          }
          UNROLLED(j, J) store(to + j * C + c, sum[j], count);
        });
      });
    });
  }

  static void input_gradient(float* dx, const float* dy, const float* w) {
    const Vector* windows = by_lanes(w);
    // A strip starts at a multiple of the stride, so the compiler knows which of its pixels each tap reaches.
    constexpr int STRIP = std::max(1, 8 / SW) * SW, BACK = KW / SW;
    each<true>(N * H, [&](long line) {
      int last = (line % H + PH) / SH, tap = (line % H + PH) % SH, rows = ceiling(KH - tap, SH);
      tiles<W, STRIP>([&](int column, auto size) {
        constexpr int J = SIZE(size), SPAN = BACK + (J - 1 + PW) / SW + 1;
        Pixels<ceiling(KH, SH), SPAN> from;
        from.template find<OH, OW>(dy, line / H, last - rows + 1, column / SW - BACK);
        float* to = dx + (line * W + column) * C;
        channels([&](int c, int count) INLINED {
          Vector sum[J];
          UNROLLED(j, J) sum[j] = Vector{};
          fetch<ceiling(J, SW)>(from.at[std::max(0, rows - 1)][BACK], c), fetch<J>(to, c);
          ROLLED for (int row = 0; row < rows; row++) UNROLLED(i, SPAN) {
            const Vector* window = windows + place(c, tap + (rows - 1 - row) * SH);
            Vector value = held(load(from.at[row][i] + c, count));
            UNROLLED(j, J) if (int kw = j + PW - (i - BACK) * SW; unsigned(kw) < KW) sum[j] += value * window[kw];
          }
          UNROLLED(j, J) store(to + j * C + c, sum[j], count);
        });
      });
    });
  }

  static void weight_gradient(float* dw, const float* dy, const float* x) {
    constexpr int SUMS = ceiling(C, LANES) * KH * KW;
    Vector* all = scratch<0>(2 * THREADS * SUMS);
    shares(N * OH, [&](int thread, int first, int end) {
      Vector *total = all + 2 * thread * SUMS, *part = total + SUMS;
      std::memset(total, 0, 2 * SUMS * sizeof(Vector));
      for (long line = first; line < end; line++) {
        tiles<OW, STEP>([&](int column, auto size) {
          constexpr int J = SIZE(size);
          Pixels<KH, (J - 1) * SW + KW> from;
          from.template find<H, W>(x, line / OH, line % OH * SH - PH, column * SW - PW);
          const float* given = dy + (line * OW + column) * C;
          channels([&](int c, int count) INLINED {
            Vector gradient[J];
            UNROLLED(j, J) gradient[j] = load(given + j * C + c, count);
            fetch<J * SW>(from.at[KH - 1][KW - 1], c), fetch<J>(given, c);
            ROLLED for (int kh = 0; kh < KH; kh++) {
              Vector sum[KW];
              UNROLLED(kw, KW) sum[kw] = part[place(c, kh) + kw];
              UNROLLED(i, (J - 1) * SW + KW) {
                Vector value = held(load(from.at[kh][i] + c, count));
                UNROLLED(j, J) if (unsigned(i - j * SW) < KW) sum[i - j * SW] += value * gradient[j];
              }
              UNROLLED(kw, KW) part[place(c, kh) + kw] = sum[kw];
            }
          });
        });
        // Sums in parts keep their rounding errors small.
        if ((end - 1 - line) % ceiling(256, OW) == 0)
          for (int i = 0; i < SUMS; i++) total[i] += part[i], part[i] = Vector{};
      }
    });
    for (int thread = 1; thread < THREADS; thread++)
      for (int i = 0; i < SUMS; i++) all[i] += all[2 * thread * SUMS + i];
    for (int c = 0; c < C; c++) for (int tap = 0; tap < KH * KW; tap++)
      dw[c * KH * KW + tap] = all[place(c, 0) + tap][c % LANES];
  }

 private:
  static constexpr int OH = (H + 2 * PH - KH) / SH + 1, OW = (W + 2 * PW - KW) / SW + 1, STEP = tile_size(OW, 8);

  // Where the pixels of a patch lie. Those in the padding are zeros.
  template <int I, int J> struct Pixels {
    const float* at[I][J];

    template <int HEIGHT, int WIDTH> INLINE void find(const float* images, long image, int top, int left) {
      static const float zeros[C] = {};
      for (int i = 0; i < I; i++) for (int j = 0; j < J; j++) {
        bool is_inside = unsigned(top + i) < HEIGHT && unsigned(left + j) < WIDTH;
        at[i][j] = is_inside ? images + ((image * HEIGHT + top + i) * WIDTH + left + j) * C : zeros;
      }
    }
  };

  template <class Body> static INLINE void channels(Body body) {
    tiles<C, LANES>([&](int c, auto count) INLINED { body(c, SIZE(count)); });
  }

  // Over all channels, this asks for the PIXELS that follow as many from `first` on.
  template <int PIXELS> static INLINE void fetch(const float* first, int c) {
    constexpr int LINES = ceiling(PIXELS * LANES, LINE);
    UNROLLED(i, LINES) __builtin_prefetch(first + PIXELS * (C + c) + i * LINE);
  }

  // Keeps the compiler from loading it again for each use.
  static INLINE Vector held(Vector value) {
#if defined(__x86_64__)
    asm("" : "+v"(value));
#endif
    return value;
  }

  static INLINE int place(unsigned c, int kh) { return (c / LANES * KH + kh) * KW; }

  static const Vector* by_lanes(const float* w) {
    Vector* windows = scratch<0>(ceiling(C, LANES) * KH * KW);
    for (int c = 0; c < ceiling(C, LANES) * LANES; c++) for (int tap = 0; tap < KH * KW; tap++)
      windows[place(c, 0) + tap][c % LANES] = c < C ? w[c * KH * KW + tap] : 0;
    return windows;
  }
};
