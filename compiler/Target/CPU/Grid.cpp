#include "compiler/Target/CPU/Grid.h"

#include "compiler/Passes.h"
#include "compiler/Target/CPU/VectorBuilder.h"

using namespace mlir;

namespace fusestep::cpu {
namespace {

constexpr int64_t minLongRow = 32;
constexpr int64_t side = 3;
constexpr int64_t area = side * side;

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

SmallVector<Grid::Line> Grid::choose(bool totals) const {
  return llvm::filter_to_vector(
      lines, [=](const Line &line) { return line.isTotal == totals; });
}

Value Grid::isSquareOf(int64_t count, ArrayRef<Line> chosen) {
  const Value wide = b.equals(columns, count);
  // Without columns, it does not matter where one matrix ends.
  if (llvm::all_of(chosen, std::mem_fn(&Line::perRow)))
    return wide;
  return arith::AndIOp::create(b, wide, b.equals(rows, count));
}

Value Grid::findVector(const Line &line, Value start) {
  const Value direct = isSquareOf(1, choose(line.isTotal));
  return LLVM::SelectOp::create(b, direct, at(line.base, b.add(first, start)),
                                line.tile);
}

void Grid::visit(Value start, Value length, ArrayRef<Line> chosen,
                 Visitor forRun, Visitor forSquare) {
  if (chosen.empty())
    return;
  const Value item = b.add(first, start);
  const Value zero = b.index(0);
  const auto visitRuns = [&](Value begin, Value end) {
    b.unless(b.equals(b.subtract(end, begin), 0), [&] {
      forEachRun(b.add(start, begin), b.subtract(end, begin), [&](Run run) {
        run.offset = b.add(run.offset, begin);
        (this->*forRun)(chosen, run);
      });
    });
  };
  const auto visitSquare = [&](Value offset, ValueRange line) {
    (this->*forSquare)(chosen, {offset, b.index(area), line[0], line[0]});
    return Values{b.add(line[0], b.index(side))};
  };

  b.unless(isSquareOf(1, chosen), [&] {
    // Whole squares lie between `head` and `tail`, and runs on either side.
    const auto excess = [&](Value count) -> Value {
      return arith::RemUIOp::create(b, count, b.index(area));
    };
    const Value lead = arith::MinSIOp::create(
        b, length, excess(b.subtract(b.index(area), excess(item))));
    const Value head =
        arith::SelectOp::create(b, isSquareOf(side, chosen), lead, length);
    const Value tail = b.subtract(length, excess(b.subtract(length, head)));
    const Value line =
        arith::DivUIOp::create(b, b.add(item, head), b.index(side));
    // A loop of two trips, so that the code for runs is there only once.
    b.loop(zero, b.index(2), 1, {zero, head, tail}, [&](Value, ValueRange at) {
      visitRuns(at[0], at[1]);
      b.loop(at[1], at[2], area, line, visitSquare);
      return Values{tail, length, length};
    });
  });
}

void Grid::spread(Value start, Value length) {
  visit(start, length, choose(/*totals=*/false), &Grid::spreadRun,
        &Grid::spreadSquare);
}

void Grid::collect(Value start, Value length) {
  visit(start, length, choose(/*totals=*/true), &Grid::collectRun,
        &Grid::collectSquare);
}

/// Stores run on past a short row, and the next row's overwrite the excess.
void Grid::spreadRun(ArrayRef<Line> chosen, const Run &run) {
  const Type f32 = b.getF32Type();
  b.loop(b.index(0), run.length, slack, [&](Value i) {
    VectorBuilder whole(b, isa, slack);
    VectorBuilder part(b, isa, slack,
                       whole.maskFirst(b.subtract(run.length, i)));
    for (const Line &line : chosen) {
      const Value source = locate(line, run);
      const Value values =
          line.perRow
              ? whole.broadcast(VectorBuilder(b, isa, 1).load(source, f32))
              : part.load(at(source, i), f32);
      whole.store(values, at(line.tile, b.add(run.offset, i)), f32);
    }
  });
}

void Grid::spreadSquare(ArrayRef<Line> chosen, const Run &square) {
  const Type f32 = b.getF32Type();
  for (const Line &line : chosen) {
    const Value values =
        VectorBuilder(b, isa, side).load(locate(line, square), f32);
    const auto order = llvm::map_to_vector(llvm::seq(area), [&](int64_t i) {
      return line.perRow ? i / side : i % side;
    });
    VectorBuilder(b, isa, area)
        .store(vector::ShuffleOp::create(b, values, values, order),
               at(line.tile, square.offset), f32);
  }
}

/// What is left of a row goes one by one, since a load cannot take its values
/// from a masked store that is still under way.
void Grid::collectRun(ArrayRef<Line> chosen, const Run &run) {
  const Type f32 = b.getF32Type();
  const auto emitTrip = [&](unsigned lanes, Value i, ValueRange partials) {
    VectorBuilder vectors(b, isa, lanes);
    Values results;
    for (const Line &line : chosen) {
      Value next = vectors.load(at(line.tile, b.add(run.offset, i)), f32);
      if (!line.perRow) {
        const Value total = at(locate(line, run), i);
        vectors.store(b.combine(line.kind, vectors.load(total, f32), next),
                      total, f32);
        continue;
      }
      next = b.finish(line.kind, next);
      results.push_back(b.combine(line.kind, partials[results.size()], next));
    }
    return results;
  };

  VectorBuilder scalars(b, isa, 1);
  const auto folded =
      llvm::filter_to_vector(chosen, std::mem_fn(&Line::perRow));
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
}

/// Nothing else adds to a whole square's totals, so they are only written.
void Grid::collectSquare(ArrayRef<Line> chosen, const Run &square) {
  const Type f32 = b.getF32Type();
  VectorBuilder vectors(b, isa, side);
  for (const Line &line : chosen) {
    const Value items =
        VectorBuilder(b, isa, area).load(at(line.tile, square.offset), f32);
    Value total;
    for (int64_t term = 0; term < side; ++term) {
      const auto order = llvm::map_to_vector(llvm::seq(side), [&](int64_t i) {
        return line.perRow ? (i * side) + term : (term * side) + i;
      });
      const Value next = vector::ShuffleOp::create(b, items, items, order);
      total = total ? b.combine(line.kind, total, next) : next;
    }
    vectors.store(total, locate(line, square), f32);
  }
}

} // namespace fusestep::cpu
