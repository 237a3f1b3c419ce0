// GELU and its gradient from one exponential, where Inductor calls a slower library for two or three functions.
#pragma once
#include "functions.h"

template <int N, bool TANH> struct Gelu {
  static void forward(float* y, const float* x) {
    everywhere(y, [=](long at, int count) INLINED { return load(x + at, count) * Bell(load(x + at, count)).below; });
  }

  static void gradient(float* dx, const float* dy, const float* x) {
    everywhere(dx, [=](long at, int count) INLINED {
      Bell bell(load(x + at, count));
      return load(dy + at, count) * (bell.below + load(x + at, count) * bell.density);
    });
  }

 private:
  // The normal distribution at x, or its tanh form.
  struct Bell {
    Vector below, density;

    INLINE explicit Bell(Vector x) {
      if (TANH) {
        below = sigmoid(x * (1.59576912f + 7.13548163e-2f * x * x));
        density = below * (1 - below) * (1.59576912f + 0.214064449f * x * x);
      } else {
        // Formula 26.2.17 of Abramowitz and Stegun, within 7.5e-8.
        Vector t = 1 / (1 + 0.2316419f * at_least(x, -x));
        density = 0.398942280f * exponential(-0.5f * x * x);
        Vector higher = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
        Vector tail = density * t * (0.319381530f + t * (-0.356563782f + t * higher));
        below = x < 0 ? tail : 1 - tail;
      }
    }
  };

  template <class Value> static INLINE void everywhere(float* y, Value value) {
    each<(N > 1 << 14)>(N / LANES, [=](long i) INLINED { store(y + i * LANES, value(i * LANES, LANES), LANES); });
    if (constexpr int REST = N % LANES; REST) store(y + N - REST, value(N - REST, REST), REST);
  }
};
