// softmax(scale * q @ k.T + bias) @ v and its gradients, for a block of queries at a time.
//
// Only that block's scores exist at once, so the gradients compute them again. Keys at either end that the bias masks
// for the whole block are left out.
#pragma once
#include "block.h"
#include "functions.h"

// GROUPS x HEADS problems of Q queries and K keys of size D, and values of size E. The bias has K columns, and each of
// its other axes either has that axis's size or broadcasts.
template <int GROUPS, int HEADS, int Q, int K, int D, int E, bool BIAS_GROUPS, bool BIAS_HEADS, bool BIAS_ROWS>
struct Attention {
  // In this order: with REPLACED, a score is 0 where `replaced` is not. Then BIAS is added. With CAUSAL no query sees a
  // later key. With SAFE a query that sees no key gets zeros, and otherwise NaN.
  template <bool BIAS, bool REPLACED, bool CAUSAL, bool SAFE>
  static void forward(float* y, const float* q, const float* k, const float* v, const float* scale, const float* bias,
                      const float* replaced) {
    shares(GROUPS * HEADS, [&](int, int first, int end) {
      Head<BIAS, REPLACED, CAUSAL, SAFE> head{*scale, bias, replaced};
      Vector *values = scratch<1>((KEYS + ROWS) * EV), *mixed = values + KEYS * EV;
      for (long n = first; n < end; n++) {
        head.begin(n, q, k, copy<K, KEYS, E>(values, v + n * K * E));
        for (int row = 0; row < Q; row += ROWS) {
          auto [from, to] = head.weigh(row);
          mix<EV>(mixed, head.weights, values, from, to);
          for (int i = 0; i < std::min(ROWS, Q - row); i++)
            put<E>(y + (n * Q + row + i) * E, mixed + i * EV, head.shares[i]);
        }
      }
    });
  }

  template <bool BIAS, bool REPLACED, bool CAUSAL, bool SAFE>
  static void gradients(float* dq, float* dk, float* dv, const float* dy, const float* q, const float* k,
                        const float* v, const float* scale, const float* bias, const float* replaced) {
    shares(GROUPS * HEADS, [&](int, int first, int end) {
      Head<BIAS, REPLACED, CAUSAL, SAFE> head{*scale, bias, replaced};
      Vector *of_keys = scratch<1>(KEYS * (2 * DV + 2 * EV) + QUERIES * EV + ROWS * (PITCH + DV));
      Vector *of_values = of_keys + KEYS * DV, *keys = of_values + KEYS * EV, *values = keys + KEYS * DV;
      Vector *given = values + KEYS * EV, *slopes = given + QUERIES * EV, *of_queries = slopes + ROWS * PITCH;
      for (long n = first; n < end; n++) {
        copy<K, KEYS, D>(keys, k + n * K * D);
        head.begin(n, q, k, turned<E>(values, v + n * K * E) + copy<Q, QUERIES, E>(given, dy + n * Q * E));
        std::memset(of_keys, 0, KEYS * (DV + EV) * sizeof(Vector));
        for (int row = 0; row < Q; row += ROWS) {
          auto [from, to] = head.weigh(row);
          int rows = std::min(ROWS, Q - row);
          products<E>(slopes, given + row * EV, values, from, to);
          for (int i = 0; i < rows; i++) {
            Vector *weight = head.weights + i * PITCH, *slope = slopes + i * PITCH, sum = {};
            for (int j = from / LANES; j < to / LANES; j++) sum += (weight[j] *= head.shares[i]) * slope[j];
            float mean = lane_sum(sum);
            for (int j = from / LANES; j < to / LANES; j++)
              slope[j] = head.unless_replaced(weight[j] * (slope[j] - mean), row + i, j * LANES);
            // The rows past the last key are zeros, which an infinite slope would turn into NaN.
            std::fill((float*)slope + std::min(K, to), (float*)slope + to, 0);
          }
          for (int j = from; j < to; j += SIDE) {
            const float *weights = (const float*)head.weights + j, *scores = (const float*)slopes + j;
            ByKeys<EV>::template multiply<SIDE, EV>(of_values + j * EV, weights, given + row * EV, rows, true);
            ByKeys<DV>::template multiply<SIDE, DV>(of_keys + j * DV, scores, head.queries + row * DV, rows, true);
          }
          mix<DV>(of_queries, slopes, keys, from, to);
          for (int i = 0; i < rows; i++) put<D>(dq + (n * Q + row + i) * D, of_queries + i * DV, *scale);
        }
        for (int j = 0; j < K; j++)
          put<D>(dk + (n * K + j) * D, of_keys + j * DV, *scale), put<E>(dv + (n * K + j) * E, of_values + j * EV, 1);
      }
    });
  }

 private:
  // Blocks have ROWS queries and SIDE keys.
  static constexpr int ROWS = tile_size(Q, 48), QUERIES = ceiling(Q, ROWS) * ROWS;
  static constexpr int SIDE = tile_size(ceiling(K, LANES), LANES == 16 ? 4 : 6) * LANES, KEYS = ceiling(K, SIDE) * SIDE;
  static constexpr int DV = ceiling(D, LANES), EV = ceiling(E, LANES), PITCH = spread(KEYS / LANES);
  // A key whose bias is this far below the best key's is masked: its weight is 0, unless scores differ by as much.
  static constexpr float FAR = 5000;

  struct Span { int from, to; };
  template <int V> using ByKeys = Block<V, 1, PITCH * LANES, V>;

  template <bool BIAS, bool REPLACED, bool CAUSAL, bool SAFE> struct Head {
    const float scale, *const bias, *const replaced;
    Vector *const queries = scratch<0>((QUERIES + KEYS) * DV + ROWS * PITCH), *const keys = queries + QUERIES * DV;
    // A row's weights are these times its share.
    Vector* const weights = keys + KEYS * DV;
    float shares[ROWS];
    Span spans[QUERIES / ROWS];
    long offset = -1;
    bool is_tame;

    // `others` is a bound on the size of the remaining operands. A weight of 0 must not hide a NaN in them.
    void begin(long n, const float* q, const float* k, float others) {
      float bound = copy<Q, QUERIES, D>(queries, q + n * Q * D) * turned<D>(keys, k + n * K * D);
      is_tame = 2 * std::abs(scale) * bound < FAR - 200 && others < INFINITY;
      long matrix = BIAS_GROUPS * (n / HEADS) * (BIAS_HEADS ? HEADS : 1) + BIAS_HEADS * (n % HEADS);
      long own = matrix * (BIAS_ROWS ? Q : 1) * K;
      if (BIAS && std::exchange(offset, own) != own)
        for (int block = 0; block < QUERIES / ROWS; block++)
          spans[block] = block && !BIAS_ROWS ? spans[0] : seen(block * ROWS);
    }

    // Fills `weights` and `shares` for the block from `row` on, and returns the keys that count.
    APART Span weigh(int row) {
      auto [from, to] = BIAS && is_tame ? spans[row / ROWS] : Span{0, KEYS};
      if (CAUSAL) to = std::min(to, ceiling(row + ROWS, SIDE) * SIDE), from = std::min(from, to - SIDE);
      products<D>(weights, queries + row * DV, keys, from, to);
      for (int i = 0; i < std::min(ROWS, Q - row); i++) {
        Vector *score = weights + i * PITCH, most = filled(-INFINITY), sum = {};
        const float factor = scale, *added = BIAS ? at(bias, row + i) : nullptr;
        int end = CAUSAL ? std::min(K, row + i + 1) : K, j = from;
        auto biased = [&]() INLINED {
          return unless_replaced(score[j / LANES] * factor, row + i, j) + (BIAS ? part(added, j) : Vector{});
        };
        for (; j + LANES <= std::min(to, end); j += LANES) most = at_least(most, score[j / LANES] = biased());
        for (; j < to; j += LANES)
          most = at_least(most, score[j / LANES] = counting() + j < end ? biased() : filled(-INFINITY));
        float top = lane_maximum(most);
        if (SAFE && top == -INFINITY) top = 0;
        for (j = from / LANES; j < to / LANES; j++) sum += score[j] = exponential(score[j] - top);
        float total = lane_sum(sum);
        shares[i] = SAFE && total == 0 ? 0 : 1 / total;
      }
      return {from, to};
    }

    INLINE Vector unless_replaced(Vector value, int row, int j) const {
      return REPLACED ? (part(at(replaced, row), j) != 0 ? Vector{} : value) : value;
    }

    INLINE const float* at(const float* matrix, long row) const { return matrix + offset + BIAS_ROWS * row * K; }

    static INLINE Vector part(const float* row, int j) {
      return j + LANES <= K ? load(row + j, LANES) : j < K ? load(row + j, K % LANES) : Vector{};
    }

    Span seen(int row) const {
      int from = K - 1, to = 1;
      for (int i = row; i < (BIAS_ROWS ? std::min(Q, row + ROWS) : row + 1); i++) {
        const float* own = at(bias, i);
        Vector most = filled(own[K - 1]);
        for (int j = 0; j + LANES <= K; j += LANES) most = at_least(most, load(own + j, LANES));
        // With CAUSAL the best key may not be seen.
        float limit = CAUSAL ? -INFINITY : lane_maximum(most) - FAR;
        auto is_masked = [&](int j, int count) INLINED {
          int all = 1;
          for (int lane = 0; lane < count; lane++) all &= own[j + lane] < limit;
          return all;
        };
        int first = 0, end = K;
        while (first + LANES <= from && is_masked(first, LANES)) first += LANES;
        while (first < from && is_masked(first, 1)) first++;
        while (end - LANES >= to && is_masked(end - LANES, LANES)) end -= LANES;
        while (end > to && is_masked(end - 1, 1)) end--;
        from = first, to = end;
      }
      return {from / SIDE * SIDE, ceiling(to, SIDE) * SIDE};
    }
  };

  // ROWS rows of size C times the keys from `from` to `to`, which `turned` has laid out.
  template <int C> static INLINE void products(Vector* out, const Vector* rows, const Vector* keys, int from, int to) {
    for (int j = from; j < to; j += SIDE)
      Block<PITCH, ceiling(C, LANES) * LANES, 1, SIDE / LANES>::template multiply<ROWS, SIDE / LANES>(
          out + j / LANES, (const float*)rows, keys + j / LANES * C, C);
  }

  // The sums of the rows from `from` to `to`, with a weight for each of ROWS results.
  template <int V> static INLINE void mix(Vector* out, const Vector* weights, const Vector* rows, int from, int to) {
    constexpr int PART = 4 * SIDE;
    for (int j = from; j < to; j += PART)
      Block<V, PITCH * LANES, 1, V>::template multiply<ROWS, V>(out, (const float*)weights + j, rows + j * V,
                                                                std::min(PART, to - j), j > from);
  }

  // A bound on the length of each of N rows of size C. It is NaN or infinite if a value is.
  template <int N, int C> static INLINE float longest(const float* x) {
    Vector most = {}, spoiled = {};
    for (int i = 0; i < N; i++) {
      Vector squares = {};
      tiles<C, LANES>([&](int c, auto count) INLINED {
        Vector part = load(x + i * C + c, SIZE(count));
        squares += part * part;
      });
      most = at_least(most, squares), spoiled += squares * 0;
    }
    return std::sqrt(lane_sum(most + spoiled));
  }

  // N rows as whole vectors, and zeros up to PADDED rows. It returns `longest`.
  template <int N, int PADDED, int C> static APART float copy(Vector* to, const float* x) {
    for (int i = 0; i < N; i++)
      tiles<C, LANES>([&](int c, auto count) INLINED { *to++ = load(x + i * C + c, SIZE(count)); });
    std::fill_n(to, (PADDED - N) * ceiling(C, LANES), Vector{});
    return longest<N, C>(x);
  }

  // The transpose of each block of keys. It returns `longest`.
  template <int C> static APART float turned(Vector* to, const float* x) {
    for (int j = 0; j < KEYS; j += LANES) for (int c = 0; c < C; c += LANES)
      transpose(to + (j / SIDE * C + c) * (SIDE / LANES) + j % SIDE / LANES, SIDE / LANES,
                x + j * C + c, C, K - j, C - c);
    return longest<K, C>(x);
  }

  template <int C> static INLINE void put(float* to, const Vector* row, float factor) {
    tiles<C, LANES>([&](int c, auto count) INLINED { store(to + c, row[c / LANES] * factor, SIZE(count)); });
  }
};
