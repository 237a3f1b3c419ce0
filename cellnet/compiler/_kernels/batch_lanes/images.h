// Images in the lanes layout, [block][row][column][channel][LANES], which has a sample in each lane.
//
// A thin layer has too few channels to fill a vector, but a batch does. The lanes past the last sample may hold
// anything, so every sum over samples leaves them out.
#pragma once
#include "vector.h"

// N samples of C channels with PIXELS each.
template <int N, int C, int PIXELS> struct Images {
  static constexpr int BLOCKS = ceiling(N, LANES);
  static int samples(int block) { return std::min(LANES, N - block * LANES); }

  static void to_lanes(Vector* y, const float* x) {
    PARALLEL for (long job = 0; job < BLOCKS * C; job++) {
      long b = job / C, c = job % C;
      for (int p = 0; p < PIXELS; p += LANES)
        transpose(y + (b * PIXELS + p) * C + c, C, x + (b * LANES * C + c) * PIXELS + p, C * PIXELS, samples(b),
                  PIXELS - p);
    }
  }

  static void from_lanes(float* y, const Vector* x) {
    PARALLEL for (long job = 0; job < BLOCKS * C; job++) {
      long b = job / C, c = job % C;
      for (int p = 0; p < PIXELS; p += LANES) {
        Vector rows[LANES];
        transpose(rows, 1, (const float*)(x + (b * PIXELS + p) * C + c), C * LANES, PIXELS - p, LANES);
        for (int n = 0; n < samples(b); n++) store(y + ((b * LANES + n) * C + c) * PIXELS + p, rows[n], PIXELS - p);
      }
    }
  }

  // Each channel's sum of dy. With PRODUCTS, `products` gets its sum of dy * (x - mean).
  template <bool PRODUCTS>
  static void sums(float* result, float* products, const Vector* dy, const Vector* x, const float* mean) {
    float* rows[] = {result, products};
    over_strips<1 + PRODUCTS>(rows, 1, [&](double* totals, int c, long first, int pixels, int lanes) INLINED {
      Vector sum = {}, product = {};
      for (int p = 0; p < pixels; p++) {
        sum += dy[first + p * C];
        if (PRODUCTS) product += dy[first + p * C] * (x[first + p * C] - mean[c]);
      }
      add(totals + c * LANES, first_lanes(sum, lanes));
      if (PRODUCTS) add(totals + (C + c) * LANES, first_lanes(product, lanes));
    });
  }

  // Each channel's mean and biased variance, from one pass over memory.
  static void moments(float* means, float* variances, const Vector* x) {
    // Squares are taken about each strip's own mean, and those means meet in float64, so nothing cancels in float32.
    double raw[2][C], *rows[] = {raw[0], raw[1]};
    over_strips<2>(rows, double(N) * PIXELS, [&](double* totals, int c, long first, int pixels, int lanes) INLINED {
      Vector sum = {}, rest = {}, squares = {};
      for (int p = 0; p < pixels; p++) sum += x[first + p * C];
      Vector center = sum * (1.0f / pixels);
      for (int p = 0; p < pixels; p++) {
        Vector gap = x[first + p * C] - center;
        rest += gap, squares += gap * gap;
      }
      Wide m = WIDENED(first_lanes(center, lanes)), r = WIDENED(first_lanes(rest, lanes));
      *(Wide*)(totals + c * LANES) += m * pixels + r;
      *(Wide*)(totals + (C + c) * LANES) += WIDENED(first_lanes(squares, lanes)) + m * (m * pixels + 2 * r);
    });
    for (int c = 0; c < C; c++) {
      double variance = raw[1][c] - raw[0][c] * raw[0][c];
      means[c] = raw[0][c], variances[c] = variance < 0 ? 0 : variance;
    }
  }

 private:
  static INLINE void add(double* to, Vector value) { *(Wide*)to += WIDENED(value); }

  // Calls body for each channel of each strip of pixels, which fits the first cache. It adds to ROWS x C totals.
  template <int ROWS, class Number, class Body> static void over_strips(Number** rows, double divisor, Body body) {
    constexpr int STRIP = std::clamp(24576 / int(C * sizeof(Vector)), 8, 32), STRIPS = ceiling(PIXELS, STRIP);
    constexpr int TOTALS = ROWS * C * LANES;
    double* totals = (double*)scratch<0>(THREADS * ROWS * C * 2);
    std::fill_n(totals, THREADS * TOTALS, 0.0);
    shares(BLOCKS * STRIPS, [&](int thread, int first, int end) {
      for (long job = first; job < end; job++) {
        long b = job / STRIPS, p = job % STRIPS * STRIP;
        for (int c = 0; c < C; c++)
          body(totals + thread * TOTALS, c, (b * PIXELS + p) * C + c, std::min<int>(STRIP, PIXELS - p), samples(b));
      }
    });
    for (int i = 0; i < ROWS * C; i++) {
      double total = 0;
      for (int thread = 0; thread < THREADS; thread++)
        for (int lane = 0; lane < LANES; lane++) total += totals[thread * TOTALS + i * LANES + lane];
      rows[i / C][i % C] = total / divisor;
    }
  }
};
