// Turns any convolution with the channels last into a matmul: each output pixel gets a row with its window's values.
#pragma once
#include "vector.h"

// The arguments are those of Depthwise.
template <int N, int C, int H, int W, int KH, int KW, int SH, int SW, int PH, int PW> struct Columns {
  static void gather(float* rows, const float* x) {
    each<true>(N * OH, [=](long line) {
      for (int column = 0; column < OW; column++) for (int kh = 0; kh < KH; kh++) for (int kw = 0; kw < KW; kw++) {
        int h = line % OH * SH - PH + kh, w = column * SW - PW + kw;
        float* to = rows + (((line * OW + column) * KH + kh) * KW + kw) * C;
        if (unsigned(h) < H && unsigned(w) < W) std::memcpy(to, x + ((line / OH * H + h) * W + w) * C, 4 * C);
        else std::memset(to, 0, 4 * C);
      }
    });
  }

  // The gradient of `gather`.
  static void scatter(float* dx, const float* rows) {
    each<true>(N * H, [=](long line) {
      std::memset(dx + line * W * C, 0, 4 * W * C);
      for (int kh = (line % H + PH) % SH; kh < KH; kh += SH) {
        int h = (int(line % H) + PH - kh) / SH;
        if (unsigned(h) < OH) for (int column = 0; column < OW; column++) for (int kw = 0; kw < KW; kw++) {
          int w = column * SW - PW + kw;
          if (unsigned(w) >= W) continue;
          const float* from = rows + ((((line / H * OH + h) * OW + column) * KH + kh) * KW + kw) * C;
          float* to = dx + (line * W + w) * C;
          tiles<C, LANES>([=](int c, auto count) INLINED {
            store(to + c, load(to + c, SIZE(count)) + load(from + c, SIZE(count)), SIZE(count));
          });
        }
      }
    });
  }

 private:
  static constexpr int OH = (H + 2 * PH - KH) / SH + 1, OW = (W + 2 * PW - KW) / SW + 1;
};
