// Runs the 32 lanes of a warp on one CPU thread, each on a stack of its own, so that they can trade values.
#pragma once

#include <cstdint>
#include <functional>

namespace detrt::harness {

constexpr int kWarpSize = 32;

// Runs `body` once for each lane. Returns false unless all of them took part in every exchange.
[[nodiscard]] bool run_warp(const std::function<void()>& body);

// The rest are for `body` to call.

int current_lane();

// Offers `bits`, and returns what lane `source` offers in the same exchange.
uint32_t exchange(uint32_t bits, int source);

// Waits until every lane has come this far. It counts as an exchange.
void meet();

}  // namespace detrt::harness
