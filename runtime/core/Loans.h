// Sharded matrices, each lent whole to one rank for its step.

#ifndef FUSESTEP_RUNTIME_CORE_LOANS_H
#define FUSESTEP_RUNTIME_CORE_LOANS_H

#include "runtime/core/Job.h"

#include <deque>

namespace fusestep::runtime {

/// The ranks that divide a matrix each work out the same owner for it. Owners
/// take their matrices in turns, which bounds the room for them.
class Loans {
public:
  /// Takes the jobs that need whole matrices. Those of other owners become
  /// idle, and this rank's own get stand-ins for their tensors.
  void assign(std::span<Job> jobs);

  [[nodiscard]] bool empty() const { return loans.empty(); }
  [[nodiscard]] size_t countTurns() const { return turns; }
  [[nodiscard]] size_t countBytes() const { return bytes; }
  /// Points the stand-ins into `memory`.
  void place(std::byte *memory);

  /// Brings what this segment of the jobs reads to their owners.
  void fetch(size_t segment, const fusestep_collectives &host);
  /// Hands back what it has written.
  void send(size_t segment, const fusestep_collectives &host);

private:
  struct Loan {
    Job *job;
    /// The cuts that are undone, and the holders that they have made.
    Cuts joined;
    std::vector<size_t> lenders;
    size_t owner;
    /// This rank's own tensors, and those that an owner works on.
    std::span<const Tensor *const> parts;
    std::vector<const Tensor *> wholes;

    [[nodiscard]] Spread getSpread(size_t buffer) const;
  };

  void share(std::span<Loan *> team);
  void borrow(Loan &loan);
  void move(size_t segment, bool back, const fusestep_collectives &host);
  void addMessages(const Loan &loan, size_t buffer, bool back);

  std::vector<Loan> loans;
  size_t turns = 1;
  size_t bytes = 0;
  /// Each with its offset.
  std::deque<std::pair<Tensor, size_t>> standIns;
  /// The room that each turn has taken so far.
  std::vector<size_t> taken;

  /// For one delivery.
  std::deque<Tensor> pieces;
  std::vector<fusestep_message> messages;
};

} // namespace fusestep::runtime

#endif // FUSESTEP_RUNTIME_CORE_LOANS_H
