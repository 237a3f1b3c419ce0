// The whole time loop of an LSTM or a GRU, and of its gradient. Each thread takes some of the sequences to their end.
#pragma once
#include "block.h"
#include "functions.h"

// T steps of B sequences with H units. GATES is 4 for an LSTM and 3 for a GRU, in the order of ops/_recurrence.py.
//
// `saved` has four rows of H for each step and sequence: an LSTM's gates, or a GRU's and its new gate's hidden term.
// For a GRU, each pointer that stands for the cell state is not used.
template <int T, int B, int H, int GATES> struct Recurrence {
  static void forward(float* hs, float* cs, float* saved, const float* inputs, const float* w, const float* bias,
                      const float* h0, const float* c0) {
    std::memcpy(hs, h0, 4L * B * H);
    if (LSTM) std::memcpy(cs, c0, 4L * B * H);
    Weights<H, GATES * UNITS> weights([&](int v, Vector* column, int pitch) {
      int unit = v % UNITS * LANES;
      for (int k = 0; k < H; k += LANES)
        transpose(column + k * pitch, pitch, w + (long(v / UNITS) * H + unit) * H + k, H, H - unit, H - k);
    });
    each<true>(SHARES, [&](int share) {
      Vector *state = scratch<1>(ROWS * (STATE + TERMS)), *terms = state + ROWS * STATE;
      std::memset(state, 0, ROWS * STATE * sizeof(Vector));
      units(share, 0, [&](int r, long n, int u, int count) INLINED {
        state[r * STATE + u / LANES] = load(h0 + n * H + u, count);
      });
      for (int t = 0; t < T; t++) {
        weights.template times<STATE, TERMS>(terms, state, inputs + (long(t) * B + share * ROWS) * GATES * H, GATES);
        units(share, t, [=](int r, long n, int u, int count) INLINED {
          Vector given[GATES], own[GATES], kept[4], &h = state[r * STATE + u / LANES];
          UNROLLED(g, GATES) {
            given[g] = load(inputs + (n * GATES + g) * H + u, count);
            own[g] = terms[r * TERMS + g * UNITS + u / LANES] + load(bias + g * H + u, count);
          }
          kept[0] = sigmoid(given[0] + own[0]), kept[1] = sigmoid(given[1] + own[1]);
          if constexpr (LSTM) {
            kept[2] = hyperbolic_tangent(given[2] + own[2]), kept[3] = sigmoid(given[3] + own[3]);
            Vector cell = kept[1] * load(cs + n * H + u, count) + kept[0] * kept[2];
            store(cs + (n + B) * H + u, cell, count);
            h = kept[3] * hyperbolic_tangent(cell);
          } else {
            kept[2] = hyperbolic_tangent(given[2] + kept[0] * own[2]), kept[3] = own[2];
            h = kept[2] + kept[1] * (h - kept[2]);
          }
          store(hs + (n + B) * H + u, h, count);
          UNROLLED(g, 4) store(saved + (n * 4 + g) * H + u, kept[g], count);
        });
      }
    });
  }

  // From the gradients of the histories: those of the gates' input and hidden terms, and of the first state. An LSTM's
  // two terms have one gradient, so it does not use `of_hidden`.
  static void gradients(float* of_inputs, float* of_hidden, float* dh0, float* dc0, const float* saved, const float* w,
                        const float* dhs, const float* dcs, const float* hs, const float* cs) {
    Weights<GATES * UNITS * LANES, UNITS> weights([&](int v, Vector* column, int pitch) {
      for (long g = 0; g < GATES; g++) for (int k = 0; k < UNITS * LANES; k++, column += pitch)
        *column = k < H ? load(w + (g * H + k) * H + v * LANES, H - v * LANES) : Vector{};
    });
    each<true>(SHARES, [&](int share) {
      // What a step passes back: through the weights, and directly to the cell state or to a GRU's state.
      Vector *through = scratch<1>(ROWS * (2 * STATE + TERMS)), *direct = through + ROWS * STATE;
      Vector* terms = direct + ROWS * STATE;
      std::memset(through, 0, ROWS * (2 * STATE + TERMS) * sizeof(Vector));
      for (int t = T - 1; t >= 0; t--) {
        units(share, t, [=](int r, long n, int u, int count) INLINED {
          Vector gate[4], slope[GATES], &carried = direct[r * STATE + u / LANES];
          UNROLLED(g, 4) gate[g] = load(saved + (n * 4 + g) * H + u, count);
          Vector dh = through[r * STATE + u / LANES] + load(dhs + (n + B) * H + u, count);
          if constexpr (LSTM) {
            Vector squashed = hyperbolic_tangent(load(cs + (n + B) * H + u, count));
            Vector dc = carried + load(dcs + (n + B) * H + u, count) + dh * gate[3] * (1 - squashed * squashed);
            slope[0] = dc * gate[2] * gate[0] * (1 - gate[0]);
            slope[1] = dc * load(cs + n * H + u, count) * gate[1] * (1 - gate[1]);
            slope[2] = dc * gate[0] * (1 - gate[2] * gate[2]), slope[3] = dh * squashed * gate[3] * (1 - gate[3]);
            carried = dc * gate[1];
          } else {
            dh += carried;
            slope[2] = dh * (1 - gate[1]) * (1 - gate[2] * gate[2]);
            slope[0] = slope[2] * gate[3] * gate[0] * (1 - gate[0]);
            slope[1] = dh * (load(hs + n * H + u, count) - gate[2]) * gate[1] * (1 - gate[1]);
            carried = dh * gate[1];
          }
          UNROLLED(g, GATES) {
            Vector hidden = !LSTM && g == 2 ? slope[g] * gate[0] : slope[g];
            store(of_inputs + (n * GATES + g) * H + u, slope[g], count);
            if (!LSTM) store(of_hidden + (n * GATES + g) * H + u, hidden, count);
            terms[r * TERMS + g * UNITS + u / LANES] = first_lanes(hidden, count);
          }
        });
        weights.template times<TERMS, STATE>(through, terms, saved + (long(t - 1) * B + share * ROWS) * 4 * H, 4);
      }
      units(share, 0, [&](int r, long n, int u, int count) INLINED {
        Vector dh = through[r * STATE + u / LANES] + load(dhs + n * H + u, count);
        Vector carried = direct[r * STATE + u / LANES];
        store(dh0 + n * H + u, LSTM ? dh : dh + carried, count);
        if (LSTM) store(dc0 + n * H + u, carried + load(dcs + n * H + u, count), count);
      });
    });
  }

 private:
  static constexpr bool LSTM = GATES == 4;
  static constexpr int UNITS = ceiling(H, LANES), STATE = spread(UNITS), TERMS = spread(GATES * UNITS);
  static constexpr int ROWS = ceiling(B, THREADS), SHARES = ceiling(B, ROWS);

  // Calls body(row of the share, row of all steps, unit, count) for each vector of units at step t.
  template <class Body> static INLINE void units(int share, long t, Body body) {
    for (int r = 0; r < std::min(ROWS, B - share * ROWS); r++)
      tiles<H, LANES>([=](int u, auto count) INLINED { body(r, t * B + share * ROWS + r, u, SIZE(count)); });
  }

  // DEPTH rows of VECTORS, as panels. fill(v, first, pitch) writes column v.
  template <int DEPTH, int VECTORS> struct Weights {
    Vector* const panels = scratch<0>(long(DEPTH) * VECTORS);

    template <class Fill> explicit Weights(Fill fill) {
      even_tiles<VECTORS, PANEL>([&](long v, auto width) {
        for (int i = 0; i < SIZE(width); i++) fill(v + i, panels + v * DEPTH + i, SIZE(width));
      });
    }

    // Meanwhile it asks for the `parts` rows of H that each sequence has at `next`.
    template <int FROM, int TO>
    INLINE void times(Vector* result, const Vector* rows, const float* next, int parts) const {
      constexpr int PART = tile_size(DEPTH, 128), CALLS = ceiling(VECTORS, PANEL) * ceiling(DEPTH, PART);
      const int length = ceiling(ROWS * parts * H, CALLS);
      even_tiles<VECTORS, PANEL>([&](long v, auto width) INLINED {
        constexpr int V = SIZE(width);
        for (int k = 0; k < DEPTH; k += PART, next += length) {
          const Vector* panel = panels + v * DEPTH + k * V;
          int depth = std::min(PART, DEPTH - k);
          Block<TO, FROM * LANES, 1, V>::template multiply<ROWS, V>(result + v, (const float*)rows + k, panel, depth, k,
                                                                    panel + depth * V, PART * V * LANES, next, length);
        }
      });
    }
  };
};
