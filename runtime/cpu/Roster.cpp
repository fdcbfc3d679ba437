#include "runtime/cpu/Roster.h"

#include <algorithm>

namespace fusestep::runtime::cpu {

void Roster::reserve(size_t mostSeats, size_t turns) {
  seats.resize(mostSeats);
  counts.resize(std::max(counts.size(), mostSeats * turns));
}

void Roster::open(size_t wanted, size_t turns) {
  present = wanted;
  std::fill_n(counts.begin(), present * turns, Count());
  for (Seat &seat : seats)
    seat.taken = false;
}

std::optional<size_t> Roster::takeSeat() {
  const std::thread::id self = std::this_thread::get_id();
  for (const bool any : {false, true})
    for (size_t i = 0; i < present; ++i) {
      const std::atomic_ref last(seats[i].last);
      if ((any || last.load() == self) &&
          !std::atomic_ref(seats[i].taken).exchange(true)) {
        last = self;
        return i;
      }
    }
  return std::nullopt;
}

} // namespace fusestep::runtime::cpu
