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
  APART Schedule(Axis rows, Axis columns, bool backward, int blocks, int channels, int together) {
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
    auto flush = [&](std::vector<Pixel>& list, int count) {
      for (int first = 0; first < int(list.size()); first += count)
        groups.push_back({int(pixels.size()) + first, count});
      for (Pixel pixel : list) pixels.push_back(pixel);
      list.clear();
    };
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
        if (int(waiting[kind].size()) == together) flush(waiting[kind], together);
      }
      if (line + 1 == blocks * height || (line + 1) % band == 0)
        for (auto& list : waiting) flush(list, 1);
    }
  }
};

// What is done to each sum before it is stored, in this order. A null pointer leaves its part out.
struct Ending {
  const float* bias;
  const Vector* addend;
  bool relu;
  // The output of a ReLU, for the gradient to go on through.
  const Vector* activation;
};

// C channels of J pixels, from channel `first` of `total`. Each weight is one broadcast for J products.
template <int C, int J>
APART void gather(Vector* result, int first, int total, const Vector* source, int channels, const float* weights,
                  const Schedule::Pixel* pixels, const std::vector<Schedule::Run>& runs, const Ending& ending) {
  Vector sum[C][J];
  const Vector* bases[J];
  UNROLLED(c, C) UNROLLED(j, J) sum[c][j] = Vector{};
  UNROLLED(j, J) bases[j] = source + long(pixels[j].source) * channels;
  long places[J];
  UNROLLED(j, J) places[j] = long(pixels[j].result) * total + first;
  int fetched = 0;
  for (const Schedule::Run& run : runs) {
    // What the ending touches arrives while the sums are taken.
    for (int end = std::min(J, fetched + ceiling(J, 3)); fetched < end; fetched++)
      for (const Vector* tensor : {(const Vector*)result, ending.addend, ending.activation})
        if (tensor) UNROLLED(c, C) __builtin_prefetch(tensor + long(pixels[fetched].result) * total + first + c);
    const float* w = weights + run.weight * C;
    long k = run.source, end = k + run.length;
    ROLLED do {
      Vector x[J];
      UNROLLED(j, J) x[j] = bases[j][k];
      UNROLLED(c, C) UNROLLED(j, J) sum[c][j] += w[c] * x[j];
      w += C;
    } while (++k < end);
  }
#define EACH UNROLLED(j, J) UNROLLED(c, C)
  if (const float* bias = ending.bias) EACH sum[c][j] += bias[first + c];
  if (const Vector* addend = ending.addend) EACH sum[c][j] += addend[places[j] + c];
  if (ending.relu) EACH sum[c][j] = relu(sum[c][j]);
  if (const Vector* output = ending.activation) EACH sum[c][j] = relu_gradient(sum[c][j], output[places[j] + c]);
  EACH result[places[j] + c] = sum[c][j];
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
  static void run(Vector* result, const Vector* source, const float* w, Ending ending) {
    constexpr int TAPS = KH * KW, STEP = tile_size(TO, REGISTERS / 4);
    constexpr int J = std::min(6, (REGISTERS - 1) / (STEP + 1));
    static const Schedule schedule({H, KH, SH, PH}, {W, KW, SW, PW}, BACKWARD, ceiling(N, LANES), FROM, J);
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
        kernel(result, to, TO, source, FROM, packed + to * TAPS * FROM, pixels, schedule.kinds[pixels->kind], ending);
      });
    }
  }
};
