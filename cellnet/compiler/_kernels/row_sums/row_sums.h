// Sums over the rows of a matrix, and layer normalization and softmax of each row. All read memory in order.
#pragma once
#include "functions.h"

template <int ROWS, int COLUMNS> struct Rows {
  static void column_sums(float* result, const float* x) {
    sums<1>({result}, [&](long row, int column, int count, Vector* sum) INLINED {
      sum[0] += load(x + row * COLUMNS + column, count);
    });
  }

  // Each row's mean and biased variance.
  static void moments(float* means, float* variances, const float* x) {
    each<SHARED>(ROWS, [&](long row) {
      const float* line = x + row * COLUMNS;
      float mean = along([&](int column, int count) INLINED { return load(line + column, count); }) / COLUMNS;
      means[row] = mean;
      variances[row] = along([&](int column, int count) INLINED {
        Vector gap = first_lanes(load(line + column, count) - mean, count);
        return gap * gap;
      }) / COLUMNS;
    });
  }

  // The gradients of layer normalization by its gamma and its beta.
  static void scale_gradients(float* by_gamma, float* by_beta, const float* dy, const float* x, const float* mean,
                              const float* scale) {
    sums<2>({by_gamma, by_beta}, [&](long row, int column, int count, Vector* sum) INLINED {
      Vector gradient = load(dy + row * COLUMNS + column, count);
      sum[0] += gradient * ((load(x + row * COLUMNS + column, count) - mean[row]) * scale[row]);
      sum[1] += gradient;
    });
  }

  // Each row's maximum, and the logarithm of its sum of exp(x - maximum).
  static void log_sums(float* tops, float* logs, const float* x) {
    each<SHARED>(ROWS, [&](long row) {
      const float* line = x + row * COLUMNS;
      Vector most = filled(line[0]);
      tiles<COLUMNS, LANES>([&](int column, auto count) INLINED {
        most = at_least(most, counting() < SIZE(count) ? load(line + column, SIZE(count)) : most);
      });
      float top = tops[row] = lane_maximum(most);
      logs[row] = std::log(along([&](int column, int count) INLINED {
        __builtin_prefetch(line + COLUMNS + column);
        return first_lanes(exponential(load(line + column, count) - top), count);
      }));
    });
  }

  // Each row's weight times its softmax, less the weight at its label.
  static void cross_entropy_gradient(float* dx, const float* x, const float* tops, const float* logs,
                                     const float* weights, const long long* labels) {
    each<SHARED>(ROWS, [&](long row) {
      float top = tops[row], log = logs[row], weight = weights[row];
      tiles<COLUMNS, LANES>([=](int column, auto count) INLINED {
        long at = row * COLUMNS + column;
        store(dx + at, weight * exponential(load(x + at, SIZE(count)) - top - log), SIZE(count));
      });
      if (labels[row] >= 0 && labels[row] < COLUMNS) dx[row * COLUMNS + labels[row]] -= weight;
    });
  }

 private:
  static constexpr int VECTORS = ceiling(COLUMNS, LANES);
  static constexpr bool SHARED = long(ROWS) * COLUMNS > 1 << 16;

  // Long sums are taken in parts of this many terms, which keeps their rounding errors small.
  static constexpr int PART = 64;

  template <class Term> static INLINE float along(Term term) {
    double total = 0;
    tiles<COLUMNS, PART * LANES>([&](int first, auto size) INLINED {
      Vector sum = {};
      tiles<SIZE(size), LANES>([&](int column, auto count) INLINED { sum += term(first + column, SIZE(count)); });
      for (int lane = 0; lane < LANES; lane++) total += sum[lane];
    });
    return total;
  }

  // Calls add(row, column, count, sums) to add a vector's terms to KINDS sums.
  template <int KINDS, class Add> static void sums(float* const (&results)[KINDS], Add add) {
    constexpr int SHARES = SHARED ? THREADS : 1, SUMS = VECTORS * KINDS;
    Vector* all = scratch<0>(2 * SHARES * SUMS);
    each<SHARED>(SHARES, [&](long share) {
      Vector *total = all + 2 * share * SUMS, *part = total + SUMS;
      std::memset(total, 0, 2 * SUMS * sizeof(Vector));
      for (long row = ROWS * share / SHARES, end = ROWS * (share + 1) / SHARES; row < end; row++) {
        tiles<COLUMNS, LANES>([&](int column, auto count) INLINED {
          add(row, column, SIZE(count), part + column / LANES * KINDS);
        });
        if ((end - 1 - row) % PART == 0)
          for (int i = 0; i < SUMS; i++) total[i] += part[i], part[i] = Vector{};
      }
    });
    for (int i = 0; i < SUMS; i++) {
      for (int share = 1; share < SHARES; share++) all[i] += all[2 * share * SUMS + i];
      store(results[i % KINDS] + i / KINDS * LANES, all[i], COLUMNS - i / KINDS * LANES);
    }
  }
};
