// Seeded numbers that are the same with every standard library, which those of <random>'s distributions are not.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace detrt::cases {

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}

  double uniform(double low, double high) { return low + (high - low) * (engine_() / 0x1p32); }
  int32_t integer(int32_t least, int32_t most) { return least + static_cast<int32_t>(engine_() % (most - least + 1)); }
  bool chance(double probability) { return uniform(0, 1) < probability; }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }

 private:
  std::mt19937 engine_;
};

}  // namespace detrt::cases
