// Choices that a seed fixes, with any standard library.

#ifndef FUSESTEP_TEST_RANDOM_DICE_H
#define FUSESTEP_TEST_RANDOM_DICE_H

#include <initializer_list>
#include <random>

namespace fusestep::test {

class Dice {
public:
  explicit Dice(uint64_t seed) : engine(seed) {}

  int64_t below(size_t count) { return static_cast<int64_t>(engine() % count); }
  bool oneIn(size_t count) { return below(count) == 0; }

  template <typename Range> auto among(const Range &range) {
    return *std::next(std::begin(range), below(std::size(range)));
  }
  template <typename T> T pick(std::initializer_list<T> list) {
    return among(list);
  }

private:
  std::mt19937_64 engine;
};

} // namespace fusestep::test

#endif // FUSESTEP_TEST_RANDOM_DICE_H
