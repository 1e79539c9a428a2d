#include "harness/warp.h"

#include <sanitizer/common_interface_defs.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <vector>

namespace detrt::harness {
namespace {

constexpr size_t kStackBytes = 128 * 1024;

// A stack, and the place where execution stopped on it.
struct Fiber {
  ucontext_t context;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
};

// A lane runs ahead until it needs a value that another has not offered yet, which takes far fewer switches than
// lockstep would. That is why it keeps all that it has offered.
struct Lane {
  Fiber fiber;
  std::vector<char> stack = std::vector<char>(kStackBytes);
  std::vector<uint32_t> offered;
  bool finished = false;
};

struct Warp {
  Fiber scheduler;
  std::array<Lane, kWarpSize> lanes;
  const std::function<void()>* body = nullptr;
  int current = 0;
  int next = 0;
};

thread_local Warp warp;

// AddressSanitizer has to be told of each change of stack. It also reports the stack that was left, which is the only
// way to learn the scheduler's.
void announce_departure([[maybe_unused]] void** saved, [[maybe_unused]] const Fiber& to) {
#ifdef DETRT_SANITIZED
  __sanitizer_start_switch_fiber(saved, to.stack, to.stack_bytes);
#endif
}

void announce_arrival([[maybe_unused]] void* saved, [[maybe_unused]] Fiber& from) {
#ifdef DETRT_SANITIZED
  __sanitizer_finish_switch_fiber(saved, &from.stack, &from.stack_bytes);
#endif
}

// Avoids swapcontext, at which AddressSanitizer drops the guards around the variables on a stack.
void switch_fiber(Fiber& from, Fiber& to) {
  void* saved = nullptr;
  volatile bool resumed = false;
  getcontext(&from.context);
  if (!resumed) {
    resumed = true;
    announce_departure(&saved, to);
    setcontext(&to.context);
  }
  announce_arrival(saved, to);
}

void run_lane() {
  announce_arrival(nullptr, warp.scheduler);
  (*warp.body)();
  warp.lanes[warp.current].finished = true;
  announce_departure(nullptr, warp.scheduler);
}

void prepare(Lane& lane) {
  lane.offered.clear();
  lane.finished = false;
  lane.fiber.stack = lane.stack.data();
  lane.fiber.stack_bytes = kStackBytes;
  ucontext_t& context = lane.fiber.context;
  getcontext(&context);
  context.uc_stack.ss_sp = lane.stack.data();
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = &warp.scheduler.context;
  makecontext(&context, run_lane, 0);
}

// Returns the number of the exchange.
size_t offer(uint32_t bits) {
  std::vector<uint32_t>& offered = warp.lanes[warp.current].offered;
  offered.push_back(bits);
  return offered.size() - 1;
}

uint32_t await(size_t step, int source) {
  Lane& self = warp.lanes[warp.current];
  const Lane& other = warp.lanes.at(source);
  while (other.offered.size() <= step) {
    if (other.finished) return 0;  // run_warp reports it.
    warp.next = source;
    switch_fiber(self.fiber, warp.scheduler);
  }
  return other.offered[step];
}

}  // namespace

bool run_warp(const std::function<void()>& body) {
  warp.body = &body;
  for (Lane& lane : warp.lanes) prepare(lane);
  for (int first = 0; first < kWarpSize; ++first) {
    while (!warp.lanes[first].finished) {
      warp.current = warp.lanes[warp.next].finished ? first : warp.next;
      switch_fiber(warp.scheduler, warp.lanes[warp.current].fiber);
    }
  }
  return std::all_of(warp.lanes.begin(), warp.lanes.end(),
                     [](const Lane& lane) { return lane.offered.size() == warp.lanes[0].offered.size(); });
}

int current_lane() {
  return warp.current;
}

uint32_t exchange(uint32_t bits, int source) {
  return await(offer(bits), source);
}

void meet() {
  const size_t step = offer(0);
  for (int source = 0; source < kWarpSize; ++source) await(step, source);
}

}  // namespace detrt::harness
