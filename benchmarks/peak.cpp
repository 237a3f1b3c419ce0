// Prints the GFLOP/s of float32 multiply-adds that one core reaches with all operands in registers.
#include <algorithm>
#include <chrono>
#include <cstdio>

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif
typedef float Vector __attribute__((vector_size(4 * kLanes)));

// Volatile, so that the compiler can neither fold the loop nor move it past the clock.
volatile float input = 1e-3f, output;

int main() {
  constexpr int kTurns = 1000000;
  double best = 0;
  for (int trial = 0; trial < 100; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    const Vector small = Vector{} + input;
    Vector chains[kChains];
    for (Vector& chain : chains) chain = Vector{} + input;
    for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 24
      for (Vector& chain : chains) chain = chain * small + small;
    }
    for (const Vector& chain : chains)
      for (int lane = 0; lane < kLanes; ++lane) output = chain[lane];
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kLanes * kChains * kTurns / seconds.count());
  }
  std::printf("%f\n", best);
}
