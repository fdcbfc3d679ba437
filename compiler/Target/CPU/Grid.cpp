#include "compiler/Target/CPU/Grid.h"

#include "compiler/Passes.h"
#include "compiler/Target/CPU/VectorBuilder.h"

using namespace mlir;

namespace fusestep::cpu {
namespace {

constexpr int64_t minLongRow = 32;

} // namespace

Value Grid::hasLongRows(int64_t granule) {
  const Value isLong = arith::CmpIOp::create(b, arith::CmpIPredicate::sge,
                                             columns, b.index(minLongRow));
  const Value rest = arith::AndIOp::create(b, columns, b.index(granule - 1));
  return arith::AndIOp::create(b, isLong, b.equals(rest, 0));
}

Value Grid::at(Value base, Value index) {
  return VectorBuilder(b, isa, 1).address(base, b.getF32Type(), index);
}

Value Grid::locate(const Line &line, const Run &run) {
  return at(line.base, line.perRow ? run.row : run.column);
}

void Grid::forEachRun(Value start, Value length,
                      function_ref<void(const Run &)> body) {
  const Value item = b.add(first, start);
  const Value firstRow = arith::DivUIOp::create(b, item, columns);
  const Value skipped = arith::RemUIOp::create(b, item, columns);
  const Value last = b.add(item, b.subtract(length, b.index(1)));
  const Value endRow =
      b.add(arith::DivUIOp::create(b, last, columns), b.index(1));
  const Value matrix = arith::DivUIOp::create(b, firstRow, rows);
  // Where the row begins, its number within its matrix, and the place of that
  // matrix's first column.
  const Values initial = {b.subtract(b.index(0), skipped),
                          arith::RemUIOp::create(b, firstRow, rows),
                          arith::MulIOp::create(b, matrix, columns)};
  b.loop(firstRow, endRow, 1, initial, [&](Value row, ValueRange at) {
    const Value next = b.add(at[0], columns);
    const Value begin = arith::MaxSIOp::create(b, at[0], b.index(0));
    const Value end = arith::MinSIOp::create(b, next, length);
    body({begin, b.subtract(end, begin), row,
          b.add(at[2], b.subtract(begin, at[0]))});

    const Value number = b.add(at[1], b.index(1));
    const Value wraps =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, number, rows);
    const Value zero = b.index(0);
    return Values{
        next, arith::SelectOp::create(b, wraps, zero, number),
        b.add(at[2], arith::SelectOp::create(b, wraps, columns, zero))};
  });
}

void Grid::forEachStretch(Value start, Value length, ArrayRef<Line> chosen,
                          function_ref<void(const Run &, bool)> body) {
  if (chosen.empty())
    return;
  const Value size = llvm::all_of(chosen, std::mem_fn(&Line::perRow))
                         ? columns
                         : arith::MulIOp::create(b, rows, columns);
  b.branch(
      b.equals(size, 1),
      [&] {
        const Value item = b.add(first, start);
        body({b.index(0), length, item, item}, true);
      },
      [&] {
        forEachRun(start, length, [&](const Run &run) { body(run, false); });
      });
}

/// Stores run on past a short row, and the next row's overwrite the excess.
void Grid::spread(Value start, Value length) {
  const auto loaded =
      llvm::filter_to_vector(lines, [](const Line &l) { return !l.kind; });
  const Type f32 = b.getF32Type();
  forEachStretch(start, length, loaded, [&](const Run &run, bool single) {
    b.loop(b.index(0), run.length, slack, [&](Value i) {
      VectorBuilder whole(b, isa, slack);
      VectorBuilder part(b, isa, slack,
                         whole.maskFirst(b.subtract(run.length, i)));
      for (const Line &line : loaded) {
        const Value source = locate(line, run);
        const Value values =
            line.perRow && !single
                ? whole.broadcast(VectorBuilder(b, isa, 1).load(source, f32))
                : part.load(at(source, i), f32);
        whole.store(values, at(line.tile, b.add(run.offset, i)), f32);
      }
    });
  });
}

/// What is left of a row goes one by one, since a load cannot take its values
/// from a masked store that is still under way.
void Grid::collect(Value start, Value length) {
  const auto totals = llvm::filter_to_vector(
      lines, [](const Line &l) { return l.kind.has_value(); });
  const Type f32 = b.getF32Type();
  forEachStretch(start, length, totals, [&](const Run &run, bool single) {
    VectorBuilder scalars(b, isa, 1);
    const auto folded = llvm::filter_to_vector(
        totals, [&](const Line &line) { return line.perRow && !single; });
    const auto emitTrip = [&](unsigned lanes, Value i, ValueRange partials) {
      VectorBuilder vectors(b, isa, lanes);
      Values results;
      for (const Line &line : totals) {
        const optim::Reduction kind = line.kind.value_or(optim::Reduction::Sum);
        Value next = vectors.load(at(line.tile, b.add(run.offset, i)), f32);
        if (line.perRow && !single) {
          if (kind != optim::Reduction::Sum)
            next = b.combine(kind, vectors.constant(b.getIdentity(kind)), next);
          results.push_back(
              b.combine(kind, partials[results.size()], b.finish(kind, next)));
        } else {
          const Value total = at(locate(line, run), i);
          vectors.store(b.combine(kind, vectors.load(total, f32), next), total,
                        f32);
        }
      }
      return results;
    };

    Values partials = llvm::map_to_vector(folded, [&](const Line &line) {
      return scalars.load(locate(line, run), f32);
    });
    const Value whole = b.roundDown(run.length, slack);
    partials = b.loop(b.index(0), whole, slack, partials,
                      std::bind_front(emitTrip, slack));
    partials =
        b.loop(whole, run.length, 1, partials, std::bind_front(emitTrip, 1));
    for (auto [line, partial] : llvm::zip_equal(folded, partials))
      scalars.store(partial, locate(line, run), f32);
  });
}

} // namespace fusestep::cpu
