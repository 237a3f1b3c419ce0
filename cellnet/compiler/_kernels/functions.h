// Functions of each lane, within a few roundings of the exact value. NaN passes through them.
#pragma once
#include <cmath>

#include "vector.h"

INLINE Vector at_least(Vector x, Vector low) { return x < low ? low : x; }
INLINE Vector at_most(Vector x, Vector high) { return x > high ? high : x; }

// exp(x) as power * (1 + rest), for x from -87 to 88.
struct Exponential {
  Vector power, rest;

  INLINE explicit Exponential(Vector x) {
    // The sum keeps the nearest whole number in its last bits.
    constexpr float SHIFT = 12582912 + 127;
    Vector shifted = x * 1.44269504f + SHIFT, whole = shifted - SHIFT;
    Vector r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    Vector series = (((r * 1.39336443e-3f + 8.36314075e-3f) * r + 4.16664667e-2f) * r + 1.66665769e-1f) * r + 0.5f;
    typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
    power = Vector(Bits(shifted) << 23), rest = series * (r * r) + r;
  }
};

// For x up to 88. It is 0 where it would be denormal, which is slow to compute with.
INLINE Vector exponential(Vector x) {
  Exponential e(at_least(x, filled(-87)));
  return x < -87 ? Vector{} : e.power * e.rest + e.power;
}

INLINE Vector sigmoid(Vector x) { return x < -87 ? Vector{} : 1 / (1 + exponential(at_most(-x, filled(87)))); }

INLINE Vector hyperbolic_tangent(Vector x) {
  Exponential e(2 * at_least(at_most(x, filled(10)), filled(-10)));
  Vector above_one = e.power * e.rest + (e.power - 1);
  return above_one / (above_one + 2);
}

INLINE float lane_sum(Vector x) {
  float total = 0;
  UNROLLED(i, LANES) total += x[i];
  return total;
}

// It overlooks NaN, as at_least(most, x) does.
INLINE float lane_maximum(Vector x) {
  float most = -INFINITY;
  UNROLLED(i, LANES) most = most < x[i] ? x[i] : most;
  return most;
}
