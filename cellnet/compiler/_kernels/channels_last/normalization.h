// Batch normalization with the channels last, together with the element-wise work that comes before or after it.
#pragma once
#include "functions.h"

// That work is a type, such as Of<formulas::relu, Normalized>, which formulas.py writes.
namespace formulas {
struct Place {
  Vector normalized;
  const float* tensors[3];
  long index;
  int count;
};
struct Normalized { static INLINE Vector at(const Place& p) { return p.normalized; } };
template <int I> struct Input {
  static INLINE Vector at(const Place& p) { return load(p.tensors[I] + p.index, p.count); }
};
template <int BITS> struct Number { static INLINE Vector at(const Place&) { return Vector(Mask{} + BITS); } };
template <auto FUNCTION, class... Arguments> struct Of {
  static INLINE auto at(const Place& p) { return FUNCTION(Arguments::at(p)...); }
};

// Each has the name, the arguments and the NaNs of a torch operator.
typedef Vector V;
constexpr V ZERO = {};
INLINE V add(V a, V b) { return a + b; }
INLINE V mul(V a, V b) { return a * b; }
INLINE V div(V a, V b) { return a / b; }
INLINE Mask eq(V a, V b) { return a == b; }
INLINE Mask gt(V a, V b) { return a > b; }
INLINE Mask lt(V a, V b) { return a < b; }
INLINE V where(Mask condition, V a, V b) { return condition ? a : b; }
INLINE V masked_fill(V x, Mask condition, V value) { return condition ? value : x; }
INLINE V maximum(V a, V b) { return b != b ? b : at_least(a, b); }
INLINE V relu(V x) { return ::relu(x); }
INLINE V threshold_backward(V dy, V x, V threshold) { return x <= threshold ? ZERO : dy; }
INLINE V hardtanh(V x, V low, V high) { return at_most(at_least(x, low), high); }
INLINE V hardtanh_backward(V dy, V x, V low, V high) { return (x <= low) | (x >= high) ? ZERO : dy; }
INLINE V silu(V x) { return x * sigmoid(x); }
INLINE V silu_backward(V dy, V x) { return dy * sigmoid(x) * (1 + x * (1 - sigmoid(x))); }
INLINE V hardswish(V x) { return x * hardtanh(x + 3, ZERO, filled(6)) / 6; }
INLINE V hardswish_backward(V dy, V x) { return x <= -3 ? ZERO : x < 3 ? dy * (x / 3 + 0.5f) : dy; }
INLINE V leaky_relu(V x, V slope) { return x > 0 ? x : x * slope; }
INLINE V leaky_relu_backward(V dy, V x, V slope, V) { return x > 0 ? dy : dy * slope; }

// That of half.py.
INLINE V rounded(V x, V bits, V normal, V overflow) {
  typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
  int shift = bits[0];
  Bits whole = Bits(x);
  V size = V(whole << 1 >> 1), result = V((whole + ((1 << (shift - 1)) - 1) + (whole >> shift & 1)) >> shift << shift);
  if (normal[0] == 0) return x != x ? x : result;
  V large = normal * (1.5f * (1 << shift));
  return size < normal ? x + large - large : size < overflow ? result : x * INFINITY;
}
}  // namespace formulas
using formulas::Input, formulas::Normalized, formulas::Number, formulas::Of;

// `terms` has a row each of the channels' means, factors, offsets and inverse deviations.
template <int ROWS, int C> struct Normalization {
  // Each channel's mean and biased variance, from one pass over memory.
  static void moments(float* means, float* variances, const float* x) {
    // Squares are taken about each strip's own mean, and those means meet in float64, so nothing cancels in float32.
    const double* totals = over_strips([&](Wide* total, long first, int rows, int c, int count) INLINED {
      Vector sum = {}, rest = {}, squares = {};
      for (int r = 0; r < rows; r++) sum += load(x + (first + r) * C + c, count), fetch(x, first, r, c);
      Vector center = sum * (1.0f / rows);
      for (int r = 0; r < rows; r++) {
        Vector gap = load(x + (first + r) * C + c, count) - center;
        rest += gap, squares += gap * gap;
      }
      Wide m = WIDENED(center), r = WIDENED(rest);
      total[0] += m * rows + r, total[VECTORS] += WIDENED(squares) + m * (m * rows + 2 * r);
    });
    for (int c = 0; c < C; c++) {
      double mean = totals[c] / ROWS, variance = totals[VECTORS * LANES + c] / ROWS - mean * mean;
      means[c] = mean, variances[c] = variance < 0 ? 0 : variance;
    }
  }

  template <class Formula>
  static void apply(float* y, const float* x, const float* terms, const float* a, const float* b, const float* d) {
    everywhere(y, [=](long index, int c, int count) INLINED {
      return Formula::at({normalized(centered(x, terms, index, c, count), terms, c, count), {a, b, d}, index, count});
    });
  }

  // The formula gives the gradient by the normalized values. In TRAINING the statistics are those of x.
  template <class Formula, bool TRAINING>
  static void gradients(float* dx, float* by_gamma, float* by_beta, const float* x, const float* terms, const float* a,
                        const float* b, const float* d) {
    auto gradient = [=](Vector gap, long index, int c, int count) INLINED {
      return Formula::at({normalized(gap, terms, c, count), {a, b, d}, index, count});
    };
    const double* totals = over_strips([=](Wide* total, long first, int rows, int c, int count) INLINED {
      Vector sum = {}, product = {};
      for (int r = 0; r < rows; r++) {
        long index = (first + r) * C + c;
        Vector gap = centered(x, terms, index, c, count), dy = gradient(gap, index, c, count);
        sum += dy, product += dy * gap;
        fetch(x, first, r, c), fetch(a, first, r, c);
      }
      total[0] += WIDENED(sum), total[VECTORS] += WIDENED(product);
    });
    float *shifts = (float*)scratch<1>(2 * VECTORS), *slopes = shifts + VECTORS * LANES;
    for (int c = 0; c < C; c++) {
      double scale = terms[3 * C + c], product = totals[VECTORS * LANES + c] * scale;
      by_beta[c] = totals[c], by_gamma[c] = product, shifts[c] = totals[c] / ROWS, slopes[c] = product * scale / ROWS;
    }
    everywhere(dx, [=](long index, int c, int count) INLINED {
      Vector gap = centered(x, terms, index, c, count), dy = gradient(gap, index, c, count);
      if (TRAINING) dy = dy - load(shifts + c, count) - gap * load(slopes + c, count);
      return dy * load(terms + C + c, count);
    });
  }

 private:
  static constexpr int VECTORS = ceiling(C, LANES), STRIP = std::clamp(2048 / C, 8, 32);

  static INLINE Vector centered(const float* x, const float* terms, long index, int c, int count) {
    return load(x + index, count) - load(terms + c, count);
  }

  static INLINE Vector normalized(Vector gap, const float* terms, int c, int count) {
    return gap * load(terms + C + c, count) + load(terms + 2 * C + c, count);
  }

  // Over all rows and channels of a strip, this asks for the next strip in its order.
  static INLINE void fetch(const float* x, long first, int row, int c) {
    __builtin_prefetch(x + (first + STRIP) * C + c * STRIP + row * LANES, 0, 2);
  }

  template <class Value> static INLINE void everywhere(float* y, Value value) {
    each<true>(ROWS, [=](long row) INLINED {
      tiles<C, LANES>([=](int c, auto count) INLINED {
        store(y + row * C + c, value(row * C + c, c, SIZE(count)), SIZE(count));
      });
    });
  }

  // Calls body for each vector of channels in each strip of rows. It adds to two rows of totals, which are returned.
  template <class Body> static INLINE const double* over_strips(Body body) {
    Wide* totals = (Wide*)scratch<0>(THREADS * 4 * VECTORS);
    std::memset(totals, 0, THREADS * 2 * VECTORS * sizeof(Wide));
    shares(ceiling(ROWS, STRIP), [=](int thread, int first, int end) {
      for (long row = first * STRIP; row < end * STRIP; row += STRIP)
        tiles<C, LANES>([=](int c, auto count) INLINED {
          body(totals + thread * 2 * VECTORS + c / LANES, row, std::min<int>(STRIP, ROWS - row), c, SIZE(count));
        });
    });
    for (int i = 2 * VECTORS; i < THREADS * 2 * VECTORS; i++) totals[i % (2 * VECTORS)] += totals[i];
    return (const double*)totals;
  }
};
