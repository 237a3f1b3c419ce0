// What all kernels share. The compiler is given LANES (floats in a vector), REGISTERS and THREADS.
//
// Sizes are template arguments, so the inner loops unroll and keep their sums in registers. Every sum has a fixed
// order, so the same sizes, CPU and number of threads give the same bits.
#pragma once
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int Mask __attribute__((vector_size(4 * LANES)));
typedef double Wide __attribute__((vector_size(8 * LANES), aligned(4), may_alias));

#define WIDENED(value) __builtin_convertvector(value, Wide)
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(i, n) PRAGMA(GCC unroll 32) for (int i = 0; i < (n); i++)
#define ROLLED PRAGMA(GCC unroll 1)
#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define APART __attribute__((noinline))
#if THREADS > 1
#define PARALLEL PRAGMA(omp parallel for schedule(static) num_threads(THREADS))
#else
#define PARALLEL
#endif

template <int N> struct Size { static constexpr int value = N; };
#define SIZE(size) decltype(size)::value

constexpr int ceiling(int total, int size) { return (total + size - 1) / size; }

// The size of the tiles that cover `total` most evenly with at most `limit` each.
constexpr int tile_size(int total, int limit) { return ceiling(total, ceiling(total, limit)); }

// Calls body(start, Size<n>) for each tile of 0..TOTAL. All but the last have STEP.
template <int TOTAL, int STEP, class Body> INLINE void tiles(Body body) {
  for (int start = 0; start + STEP <= TOTAL; start += STEP) body(start, Size<STEP>());
  if constexpr (TOTAL % STEP != 0) body(TOTAL - TOTAL % STEP, Size<TOTAL % STEP>());
}

// Calls body(thread, first, end) with each thread's share of 0..total.
template <class Body> INLINE void shares(long total, Body body) {
  PARALLEL for (int thread = 0; thread < THREADS; thread++)
    body(thread, int(total * thread / THREADS), int(total * (thread + 1) / THREADS));
}

// Calls body(i) for i in 0..count, on all threads if SHARED.
template <bool SHARED, class Body> INLINE void each(int count, Body body) {
  if constexpr (SHARED) {
    PARALLEL for (int i = 0; i < count; i++) body(i);
  } else
    for (int i = 0; i < count; i++) body(i);
}

// Memory that the calling thread keeps until it next asks for this SLOT.
template <int SLOT> APART Vector* scratch(long vectors) {
  struct alignas(64) Line { char bytes[64]; };
  static thread_local std::vector<Line> lines;
  if (long(lines.size() * sizeof(Line) / sizeof(Vector)) < vectors)
    lines = std::vector<Line>(vectors * sizeof(Vector) / sizeof(Line) + 1);
  return (Vector*)lines.data();
}

// The floats that a cache moves at once.
constexpr int LINE = 16;

// Memory that will be read soon: `rows` stretches of `length` floats that are `pitch` apart.
struct Ahead {
  const float* start;
  long pitch;
  int length, rows, done = 0;

  INLINE void fetch(int lines) {
    for (; lines > 0 && rows > 0; lines--) {
      __builtin_prefetch(start + done, 0, 2);
      if ((done += LINE) >= length + LINE - 1) start += pitch, done = 0, rows--;
    }
  }
};

INLINE Vector filled(float value) { return value - Vector{}; }

// As in torch, NaN passes through ReLU, and so does the gradient at a NaN.
INLINE Vector relu(Vector x) { return x < 0 ? Vector{} : x; }
INLINE Vector relu_gradient(Vector gradient, Vector output) { return output <= 0 ? Vector{} : gradient; }

template <int... I> INLINE Mask counting(std::integer_sequence<int, I...>) { return Mask{I...}; }
INLINE Mask counting() { return counting(std::make_integer_sequence<int, LANES>()); }

// The first `count` lanes, and zeros. These touch no memory past them.
INLINE Vector load(const float* from, int count) {
  if (count >= LANES) return *(const Vector*)from;
#if LANES == 16
  return __builtin_ia32_loadups512_mask(from, Vector{}, (1 << count) - 1);
#elif LANES == 8
  return __builtin_ia32_maskloadps256((const Vector*)from, counting() < count);
#else
  Vector value = {};
  std::memcpy(&value, from, 4 * count);
  return value;
#endif
}

INLINE void store(float* to, Vector value, int count) {
  if (count >= LANES) *(Vector*)to = value;
  else {
#if LANES == 16
    __builtin_ia32_storeups512_mask(to, value, (1 << count) - 1);
#else
    // With memcpy, the compiler would keep the sum that gave `value` in memory throughout its loop.
    UNROLLED(i, LANES - 1) if (i < count) to[i] = value[i];
#endif
  }
}

INLINE Vector first_lanes(Vector value, int count) { return counting() < count ? value : Vector{}; }

// Lane i of the result is lane Pick::lane(i) of a and b, laid end to end.
template <class Pick, int... I> INLINE Vector picked(Vector a, Vector b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pick::lane(I)...);
#else
  return __builtin_shuffle(a, b, Mask{Pick::lane(I)...});
#endif
}
template <class Pick> INLINE Vector picked(Vector a, Vector b) {
  return picked<Pick>(a, b, std::make_integer_sequence<int, LANES>());
}

// Cells of CELL lanes from a and from b in turn, from lane FROM of each on.
template <int FROM, int CELL> struct InTurn {
  static constexpr int lane(int i) { return FROM + i / (2 * CELL) * CELL + i % CELL + i / CELL % 2 * LANES; }
};

// Transposes a square matrix of cells.
template <int CELL> INLINE void turn(Vector (&v)[LANES / CELL]) {
  constexpr int SIDE = LANES / CELL;
  Vector next[SIDE];
  UNROLLED(round, __builtin_ctz(SIDE)) {
    UNROLLED(i, SIDE / 2) {
      next[2 * i] = picked<InTurn<0, CELL>>(v[i], v[i + SIDE / 2]);
      next[2 * i + 1] = picked<InTurn<LANES / 2, CELL>>(v[i], v[i + SIDE / 2]);
    }
    UNROLLED(i, SIDE) v[i] = next[i];
  }
}

// Writes the columns of a matrix of at most LANES x LANES, whose rows are `pitch` apart, as vectors `step` apart.
APART inline void transpose(Vector* to, long step, const float* from, long pitch, int rows, int columns) {
  Vector v[LANES];
  float square[LANES][LANES];
  if (rows < LANES || columns < LANES) {
    for (int i = 0; i < LANES; i++) *(Vector*)square[i] = i < rows ? load(from + i * pitch, columns) : Vector{};
    from = square[0], pitch = LANES;
  }
  UNROLLED(i, LANES) v[i] = *(const Vector*)(from + i * pitch);
  turn<1>(v);
  UNROLLED(i, LANES) if (i < columns) to[i * step] = v[i];
}

// Python calls a kernel through this pointer, with the addresses of its results and of as many inputs as it uses.
#define EXPORT(name, ...) extern "C" { __attribute__((visibility("default"))) auto name = &__VA_ARGS__; }
