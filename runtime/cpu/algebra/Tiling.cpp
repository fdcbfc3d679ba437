#include "runtime/cpu/algebra/Tiling.h"

#include <algorithm>

namespace fusestep::runtime::cpu {
namespace {

/// Long enough that copying the operands costs little beside multiplying them.
constexpr int64_t longestSide = 768;
/// In multiplications; about as long as it takes to wake a thread.
constexpr int64_t leastWork = 1 << 19;

} // namespace

Tiling::Tiling(const Product &call, int32_t threads)
    : rows(call.result.rows), columns(call.result.columns),
      symmetric(call.symmetric), down(divideUp(rows, longestSide)),
      across(divideUp(columns, longestSide)) {
  // Libraries' kernels are fastest on whole multiples of this.
  const int64_t quantum = call.result.dtype == FUSESTEP_F64 ? 96 : 64;
  const auto cut = [&](int64_t length, int64_t pieces) {
    return std::min(length, divideUp(length, pieces * quantum) * quantum);
  };

  // Strips cover half of the result and half a strip more for each.
  // Each reads all of the left operand below it, so where that must be turned
  // first, fewer are better.
  if (symmetric)
    across = std::max(across, std::min<int64_t>(divideUp(columns, quantum),
                                                call.left.transposed ? 8 : 12));

  const int64_t depth = call.left.getWidth();
  const auto isBalanced = [&] {
    const int64_t tiles = call.result.count * countTiles();
    return tiles / threads >= 3 || (!symmetric && tiles % threads == 0);
  };
  for (;; ++(height > width ? down : across)) {
    height = cut(rows, down);
    width = cut(columns, across);
    if (isBalanced() || std::max(height, width) <= quantum ||
        height * width * depth < 2 * leastWork)
      break;
  }
  down = divideUp(rows, height);
  across = divideUp(columns, width);
  // A call costs something, however small.
  tilesPerTask = divideUp(leastWork, height * width * depth + leastWork / 128);
}

Tile Tiling::getTile(int64_t index) const {
  const int64_t left = index % across * width;
  const int64_t top = index / across * height + (symmetric ? left : 0);
  return {top, left, std::clamp<int64_t>(rows - top, 0, height),
          std::min(columns - left, width)};
}

} // namespace fusestep::runtime::cpu
