#include "runtime/core/Loans.h"

#include "runtime/core/Packs.h"

#include <algorithm>
#include <map>

namespace fusestep::runtime {
namespace {

/// In a turn, an owner takes matrices up to so many elements, or else one.
constexpr int64_t turnElements = int64_t{1} << 23;

constexpr size_t standInAlignment = 256;

Tensor getPiece(const Tensor &whole, const Box &box) {
  Tensor piece(whole.dtype, box.shape);
  piece.device = whole.device;
  piece.data = whole.data;
  piece.strides = whole.strides;
  piece.contiguous = false;
  for (size_t axis = 0; axis < box.offsets.size(); ++axis)
    piece.data +=
        box.offsets[axis] * whole.strides[axis] * getSize(whole.dtype);
  return piece;
}

} // namespace

Spread Loans::Loan::getSpread(size_t buffer) const {
  return job->outline->getSpread(*job->plan, job->plan->buffers[buffer]);
}

void Loans::assign(std::span<Job> jobs) {
  loans.clear();
  standIns.clear();
  turns = 1;
  for (Job &job : jobs) {
    if (job.idle || !job.plan->hasMatrices)
      continue;
    if (const Cuts joined =
            job.outline->findDivisions(Plan::rowAxis | Plan::columnAxis))
      loans.push_back({&job,
                       joined,
                       job.outline->shard->getNeighbours(joined),
                       0,
                       job.tensors,
                       {}});
  }

  std::map<std::vector<int32_t>, std::vector<Loan *>> teams;
  for (Loan &loan : loans) {
    std::vector<int32_t> peers;
    peers.reserve(loan.lenders.size());
    for (const size_t lender : loan.lenders)
      peers.push_back(loan.job->outline->shard->peers[lender]);
    teams[peers].push_back(&loan);
  }
  for (auto &[peers, team] : teams)
    share(team);

  taken.assign(turns, 0);
  for (Loan &loan : loans)
    borrow(loan);
  bytes = std::ranges::max(taken);
}

/// The costliest goes first, to the rank with the least to do in this turn.
/// Sizes are those of the first holder, so that teams that each have a part of
/// a stack of matrices choose alike, and their owners can combine totals.
void Loans::share(std::span<Loan *> team) {
  const auto getGrid = [](const Loan *loan) {
    const Outline &outline = *loan->job->outline;
    const Shard &shard = *outline.shard;
    return outline.getGrid(
        shard.getBox(outline.whole, shard.getAll() & ~loan->joined, 0).shape);
  };
  const auto getCost = [&](const Loan *loan) {
    const Grid grid = getGrid(loan);
    return static_cast<double>(grid.countItems()) *
           static_cast<double>(std::min(grid.rows, grid.columns));
  };
  std::ranges::sort(team, {}, [&](const Loan *loan) {
    return std::pair(-getCost(loan), loan);
  });

  struct Load {
    double cost = 0;
    int64_t elements = 0;
  };
  std::vector<Load> loads(team.front()->lenders.size());
  size_t turn = 0;
  for (Loan *loan : team) {
    const int64_t elements = getGrid(loan).countItems();
    auto least = std::ranges::min_element(loads, {}, &Load::cost);
    if (least->elements > 0 && least->elements + elements > turnElements) {
      ++turn;
      std::ranges::fill(loads, Load());
      least = loads.begin();
    }
    least->cost += getCost(loan);
    least->elements += elements;
    loan->owner = loan->lenders[least - loads.begin()];
    loan->job->turn = turn;
  }
  turns = std::max(turns, turn + 1);
}

void Loans::borrow(Loan &loan) {
  Job &job = *loan.job;
  const Shard &shard = *job.outline->shard;
  const auto getShape = [&](const Spread &spread) {
    return shard.getBox(spread.whole, spread.cuts & ~loan.joined, shard.self)
        .shape;
  };
  job.lent = true;
  job.idle = loan.owner != shard.self;
  job.shape =
      job.outline->getGrid(getShape({job.outline->whole, shard.getAll()}));
  job.elements = job.idle ? 0 : job.shape.countItems();
  if (job.idle)
    return;

  loan.wholes.assign(loan.parts.begin(), loan.parts.end());
  for (size_t i = 0; i < loan.parts.size(); ++i) {
    const Tensor *part = loan.parts[i];
    const Spread spread = part ? loan.getSpread(i) : Spread();
    if (!part || (spread.cuts & loan.joined) == 0)
      continue;
    size_t &offset = taken[job.turn];
    Tensor &whole =
        standIns.emplace_back(Tensor(part->dtype, getShape(spread)), offset)
            .first;
    whole.device = part->device;
    loan.wholes[i] = &whole;
    offset += (whole.countBytes() + standInAlignment - 1) / standInAlignment *
              standInAlignment;
  }
  job.tensors = loan.wholes;
  job.facts[FUSESTEP_FACT_ORIGIN] = shard.countBefore(
      shard.getBox(shard.whole, shard.getAll() & ~loan.joined, shard.self));
  job.flat = job.dense = true;
}

void Loans::place(std::byte *memory) {
  for (auto &[tensor, offset] : standIns)
    tensor.data = memory + offset;
}

void Loans::fetch(size_t segment, const fusestep_collectives &host) {
  move(segment, /*back=*/false, host);
}

void Loans::send(size_t segment, const fusestep_collectives &host) {
  move(segment, /*back=*/true, host);
}

void Loans::move(size_t segment, bool back, const fusestep_collectives &host) {
  pieces.clear();
  messages.clear();
  for (const Loan &loan : loans) {
    const std::vector<Plan::Buffer> &buffers = loan.job->plan->buffers;
    const auto phases = loan.job->getPhases(segment);
    for (size_t i = 0; i < buffers.size(); ++i)
      if (loan.parts[i] && buffers[i].extent >= Plan::Extent::Tensor &&
          std::ranges::any_of(phases, [&](const Plan::Phase &phase) {
            return std::ranges::count(back ? phase.stores : phase.loads, i) > 0;
          }))
        addMessages(loan, i, back);
  }
  if (!messages.empty())
    verifyCollective(
        host.deliver(host.context, messages.data(), messages.size()));
}

void Loans::addMessages(const Loan &loan, size_t buffer, bool back) {
  const Shard &shard = *loan.job->outline->shard;
  const Spread spread = loan.getSpread(buffer);
  const Cuts divided = spread.cuts & loan.joined;
  const auto add = [&](const Tensor &tensor, size_t holder, bool incoming) {
    if (tensor.elements > 0)
      messages.push_back(
          {tensor.describe(), shard.peers[holder], incoming ? 1 : 0});
  };
  // Of the lenders that repeat a part, all get it back but only one sends it.
  const auto takesPart = [&](size_t lender) {
    return (back || shard.agree(lender, loan.owner, loan.joined & ~divided)) &&
           (divided != 0 || lender != loan.owner);
  };

  if (takesPart(shard.self))
    add(*loan.parts[buffer], loan.owner, back);
  if (loan.owner != shard.self)
    return;
  const Tensor &whole = *loan.wholes[buffer];
  for (const size_t lender : loan.lenders)
    if (takesPart(lender))
      add(pieces.emplace_back(
              getPiece(whole, shard.getBox(whole.shape, divided, lender))),
          lender, !back);
}

} // namespace fusestep::runtime
