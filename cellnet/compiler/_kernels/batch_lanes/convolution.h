// A convolution in the lanes layout, and its input's gradient. No product with the padding is computed.
#pragma once
#include "vector.h"

// One direction of a convolution: the input's size, the window, the stride and the padding on each side.
struct Axis {
  int in, window, stride, padding;
  constexpr int out() const { return (in + 2 * padding - window) / stride + 1; }
};

// Both kernels give each pixel of their result a sum over taps, the cells of the window that meet a pixel of their
// source. Pixels with the same taps are computed together.
struct Schedule {
  // Taps that follow each other in the source and in the weights, in units of channels.
  struct Run { int source, weight, length; };
  struct Pixel { int result, source, kind; };
  struct Group { int first, count; };
  std::vector<std::vector<Run>> kinds;
  std::vector<Pixel> pixels;
  std::vector<Group> groups;

  // The gradient reads the window backwards, which makes its taps follow each other too.
  // If the last block is `half_empty`, twice as many of its pixels go together.
  APART Schedule(Axis rows, Axis columns, bool backward, int blocks, int channels, int together, bool half_empty) {
    auto size = [&](Axis axis, bool result) { return result != backward ? axis.out() : axis.in; };
    // The source's first place for a result's place, and the first tap and the number of taps.
    struct Reach { int source, tap, count; };
    auto reach = [&](Axis axis, int place) {
      Reach found = {};
      for (int tap = 0; tap < axis.window; tap++) {
        int source = backward ? place + axis.padding - (axis.window - 1 - tap)
                              : place * axis.stride - axis.padding + tap;
        if (backward) source = source % axis.stride ? -1 : source / axis.stride;
        if (source >= 0 && source < size(axis, false) && !found.count++) found.source = source, found.tap = tap;
      }
      return found;
    };
    int height = size(rows, true), width = size(columns, true), pitch = size(columns, false);
    // Edges are gathered from a band of rows whose source stays in the second cache.
    int band = std::max(together, int(131072 / (pitch * channels * sizeof(Vector))));
    std::vector<long> keys;
    std::vector<std::vector<Pixel>> waiting;
    auto flush = [&](std::vector<Pixel>& list) {
      for (int first = 0, count, left; (left = list.size() - first); first += count) {
        count = left == 2 * together ? left : left >= together ? together : 1;
        groups.push_back({int(pixels.size()) + first, count});
      }
      for (Pixel pixel : list) pixels.push_back(pixel);
      list.clear();
    };
    int halves = (blocks - half_empty) * height;
    for (int line = 0; line < blocks * height; line++) {
      for (int column = 0; column < width; column++) {
        Reach r = reach(rows, line % height), c = reach(columns, column);
        long key = long(r.tap) << 48 | long(r.count) << 32 | c.tap << 16 | c.count;
        int kind = std::find(keys.begin(), keys.end(), key) - keys.begin();
        if (kind == int(keys.size())) {
          keys.push_back(key), waiting.emplace_back(), kinds.emplace_back();
          int down = backward ? rows.stride : 1, across = backward ? columns.stride : 1;
          int length = across > 1 ? 1 : c.count;
          for (int i = 0; i < r.count; i++) for (int j = 0; j < c.count; j += length)
            kinds[kind].push_back({(i * pitch + j) * channels,
                                   ((r.tap + i * down) * columns.window + c.tap + j * across) * channels,
                                   length * channels});
        }
        int source = (line / height * size(rows, false) + r.source) * pitch + c.source;
        waiting[kind].push_back({line * width + column, source, kind});
        if (int(waiting[kind].size()) == together << (line >= halves)) flush(waiting[kind]);
      }
      if (line + 1 == blocks * height || line + 1 == halves || (line + 1) % (band << (line >= halves)) == 0)
        for (auto& list : waiting) flush(list);
    }
  }
};

// What is done to each sum before it is stored, in this order. A null pointer leaves its part out.
struct Epilogue {
  const float* bias;
  const Vector* addend;
  bool relu;
  // The output of a ReLU, for the gradient to go on through.
  const Vector* activation;
};

// C channels of J * PER pixels, from channel `first` of `total`. Each weight is one broadcast for J products.
// With PER = 2 the samples fill half a vector at most, and two pixels share one.
template <int C, int J, int PER = 1>
APART void gather(Vector* result, int first, int total, const Vector* source, int channels, const float* weights,
                  const Schedule::Pixel* pixels, const std::vector<Schedule::Run>& runs, const Epilogue& epilogue) {
  constexpr int PIXELS = J * PER;
  auto joined = [](int j, auto of_pixel) INLINED {
    return PER == 1 ? of_pixel(j) : picked<InTurn<0, LANES / 2>>(of_pixel(PER * j), of_pixel(PER * j + PER - 1));
  };
  Vector sum[C][J];
  const Vector* bases[PIXELS];
  long places[PIXELS];
  UNROLLED(c, C) UNROLLED(j, J) sum[c][j] = Vector{};
  UNROLLED(p, PIXELS) bases[p] = source + long(pixels[p].source) * channels;
  int fetched = 0;
  for (const Schedule::Run& run : runs) {
    // What the epilogue touches arrives while the sums are taken.
    for (int end = std::min(PIXELS, fetched + ceiling(PIXELS, 3)); fetched < end; fetched++)
      for (const Vector* tensor : {(const Vector*)result, epilogue.addend, epilogue.activation})
        if (tensor) UNROLLED(c, C) __builtin_prefetch(tensor + long(pixels[fetched].result) * total + first + c);
    const float* w = weights + run.weight * C;
    long k = run.source, end = k + run.length;
    ROLLED do {
      Vector x[J];
      UNROLLED(j, J) x[j] = joined(j, [&](int p) INLINED { return bases[p][k]; });
      UNROLLED(c, C) UNROLLED(j, J) sum[c][j] += w[c] * x[j];
      w += C;
    } while (++k < end);
  }
  UNROLLED(p, PIXELS) places[p] = long(pixels[p].result) * total + first;
  auto read = [&](const Vector* tensor, int j, int c) INLINED {
    return joined(j, [&](int p) INLINED { return tensor[places[p] + c]; });
  };
#define EACH UNROLLED(j, J) UNROLLED(c, C)
  if (const float* bias = epilogue.bias) EACH sum[c][j] += bias[first + c];
  if (const Vector* addend = epilogue.addend) EACH sum[c][j] += read(addend, j, c);
  if (epilogue.relu) EACH sum[c][j] = relu(sum[c][j]);
  if (const Vector* output = epilogue.activation) EACH sum[c][j] = relu_gradient(sum[c][j], read(output, j, c));
  EACH result[places[PER * j] + c] = sum[c][j];
  if constexpr (PER == 2)
    EACH result[places[2 * j + 1] + c] = picked<InTurn<LANES / 2, LANES / 2>>(sum[c][j], Vector{});
#undef EACH
}

// N samples of CI x H x W, and CO x CI x KH x KW weights.
template <int N, int CI, int H, int W, int CO, int KH, int KW, int SH, int SW, int PH, int PW> struct Convolution {
  template <bool BIAS, bool ADD, bool RELU>
  static void forward(Vector* y, const Vector* x, const float* w, const float* bias, const Vector* addend) {
    run<false, CI, CO>(y, x, w, {BIAS ? bias : nullptr, ADD ? addend : nullptr, RELU, nullptr});
  }

  template <bool ADD, bool RELU>
  static void input_gradient(Vector* dx, const Vector* dy, const float* w, const Vector* addend, const Vector* output) {
    run<true, CO, CI>(dx, dy, w, {nullptr, ADD ? addend : nullptr, false, RELU ? output : nullptr});
  }

 private:
  template <bool BACKWARD, int FROM, int TO>
  static void run(Vector* result, const Vector* source, const float* w, Epilogue epilogue) {
    constexpr int TAPS = KH * KW, STEP = tile_size(TO, REGISTERS / 4);
    constexpr int J = std::min(6, (REGISTERS - 1) / (STEP + 1));
    constexpr bool HALF_EMPTY = N % LANES > 0 && N % LANES <= LANES / 2;
    static const Schedule schedule({H, KH, SH, PH}, {W, KW, SW, PW}, BACKWARD, ceiling(N, LANES), FROM, J, HALF_EMPTY);
    float* packed = (float*)scratch<0>(ceiling(TO * TAPS * FROM, LANES));
    tiles<TO, STEP>([&](int to, auto count) {
      float* next = packed + to * TAPS * FROM;
      for (int tap = 0; tap < TAPS; tap++) for (int from = 0; from < FROM; from++) UNROLLED(c, SIZE(count))
        *next++ = BACKWARD ? w[(from * CI + to + c) * TAPS + TAPS - 1 - tap] : w[((to + c) * CI + from) * TAPS + tap];
    });
    PARALLEL for (size_t index = 0; index < schedule.groups.size(); index++) {
      Schedule::Group group = schedule.groups[index];
      const Schedule::Pixel* pixels = &schedule.pixels[group.first];
      tiles<TO, STEP>([&](int to, auto count) {
        auto kernel = group.count == J ? gather<SIZE(count), J> : gather<SIZE(count), 1>;
        if constexpr (HALF_EMPTY)
          if (group.count == 2 * J) kernel = gather<SIZE(count), J, 2>;
        kernel(result, to, TO, source, FROM, packed + to * TAPS * FROM, pixels, schedule.kinds[pixels->kind], epilogue);
      });
    }
  }
};
