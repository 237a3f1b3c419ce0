// The product of two matrices that are already in a cache, for kernels that lay out their own operands.
#pragma once
#include "vector.h"

// Calls body(start, Size<n>) for the fewest tiles of at most LIMIT that cover 0..TOTAL. They differ by 1 at most.
template <int TOTAL, int LIMIT, class Body> INLINE void even_tiles(Body body) {
  constexpr int COUNT = ceiling(TOTAL, LIMIT), SMALL = TOTAL / COUNT, LARGE = TOTAL % COUNT * (SMALL + 1);
  if constexpr (LARGE > 0) ROLLED for (int start = 0; start < LARGE; start += SMALL + 1) body(start, Size<SMALL + 1>());
  ROLLED for (int start = LARGE; start < TOTAL; start += SMALL) body(start, Size<SMALL>());
}

// The most vectors side by side whose sums, for enough rows, fit the registers.
constexpr int PANEL = REGISTERS >= 32 ? 4 : 3;

// Memory that is asked for while a product runs: `step` more bytes for each product of a tile.
struct Stream {
  const char* next;
  long step;
};

// Rows of results are OUT vectors apart. Scalar k of row r is s[r * ACROSS + k * DOWN], and row k of v is PITCH vectors
// after the last.
template <int OUT, int ACROSS, int DOWN, int PITCH> struct Block {
  // Sets ROWS x VECTORS results to sums of `depth` products, or adds those to them.
  template <int ROWS, int VECTORS>
  static INLINE void multiply(Vector* out, const float* s, const Vector* v, int depth, bool adding = false) {
    each_tile<ROWS, VECTORS, false>(out, s, v, depth, adding, {}, {});
  }

  // The same, while two stretches of floats that are needed next come into the cache.
  template <int ROWS, int VECTORS>
  static INLINE void multiply(Vector* out, const float* s, const Vector* v, int depth, bool adding, const void* first,
                              int first_length, const void* second, int second_length) {
    constexpr int TILES = ceiling(VECTORS, PANEL) * ceiling(ROWS, height(tile_size(VECTORS, PANEL)));
    each_tile<ROWS, VECTORS, true>(out, s, v, depth, adding,
                                   {(const char*)first, ceiling(4 * first_length, TILES * depth)},
                                   {(const char*)second, ceiling(4 * second_length, TILES * depth)});
  }

 private:
  static constexpr int height(int width) { return std::min(12, (REGISTERS - 1 - width) / width); }

  template <int ROWS, int VECTORS, bool FETCH>
  static INLINE void each_tile(Vector* out, const float* s, const Vector* v, int depth, bool adding,
                               Stream a, Stream b) {
    even_tiles<VECTORS, PANEL>([&](int column, auto width) INLINED {
      constexpr int V = SIZE(width);
      even_tiles<ROWS, height(V)>([&](long row, auto rows) INLINED {
        tile<SIZE(rows), V, FETCH>(out + row * OUT + column, s + row * ACROSS, v + column, depth, adding, a, b);
        a.next += a.step * depth, b.next += b.step * depth;
      });
    });
  }

  template <int R, int V, bool FETCH>
  static APART void tile(Vector* out, const float* s, const Vector* v, int depth, bool adding, Stream a, Stream b) {
    Vector sum[R][V];
    UNROLLED(r, R) UNROLLED(j, V) sum[r][j] = Vector{}, __builtin_prefetch(out + r * OUT + j, 1);
    const Vector* end = v + long(depth) * PITCH;
    do {
      Vector row[V];
      UNROLLED(j, V) row[j] = v[j];
      UNROLLED(r, R) UNROLLED(j, V) sum[r][j] += s[r * ACROSS] * row[j];
      if (FETCH) __builtin_prefetch(a.next += a.step, 0, 2), __builtin_prefetch(b.next += b.step, 0, 2);
      s += DOWN;
    } while ((v += PITCH) < end);
    if (adding) UNROLLED(r, R) UNROLLED(j, V) sum[r][j] += out[r * OUT + j];
    UNROLLED(r, R) UNROLLED(j, V) out[r * OUT + j] = sum[r][j];
  }
};

// At least so many vectors, and an odd number of cache lines: rows that far apart spread over a cache's sets.
constexpr int spread(int vectors) { return (ceiling(vectors * LANES, LINE) | 1) * LINE / LANES; }
