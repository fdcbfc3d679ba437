// How a kernel's items meet the buffers of their rows and columns.

#ifndef FUSESTEP_COMPILER_TARGET_CPU_GRID_H
#define FUSESTEP_COMPILER_TARGET_CPU_GRID_H

#include "compiler/Target/CPU/Isa.h"
#include "compiler/Target/CPU/Loops.h"

namespace fusestep::cpu {

/// A kernel takes long rows one at a time: a row's value is then a scalar, and
/// the columns' are a vector. Short rows would leave most lanes idle, and a
/// block may straddle rows. There the values are first spread into a tile, one
/// for each item, and what goes into totals is collected from one afterwards.
class Grid {
public:
  /// An f32 buffer with a value for each row or column.
  struct Line {
    mlir::Value buffer;
    bool perRow;
    mlir::Value base;
    mlir::Value tile;
    bool isTotal = false;
    optim::Reduction kind = optim::Reduction::Sum;
  };

  /// Items that lie in one row.
  struct Run {
    /// The first of them, from the start of the stretch that was cut up.
    mlir::Value offset;
    mlir::Value length;
    /// The first's places in the lines.
    mlir::Value row, column;
  };

  /// Values that a tile must have room for beyond its items.
  static constexpr int64_t slack = 8;

  /// `first`, `rows` and `columns` are those of the call's fusestep_place.
  Grid(LoopBuilder &builder, const Isa &isa, mlir::Value first,
       mlir::Value rows, mlir::Value columns)
      : b(builder), isa(isa), first(first), rows(rows), columns(columns) {}

  /// Whether to take a row at a time, if a run may begin only at a multiple of
  /// `granule`.
  mlir::Value hasLongRows(int64_t granule);

  // These work on `length` of the call's items from `start`.
  void forEachRun(mlir::Value start, mlir::Value length,
                  llvm::function_ref<void(const Run &)> body);
  void spread(mlir::Value start, mlir::Value length);
  void collect(mlir::Value start, mlir::Value length);

  mlir::Value locate(const Line &line, const Run &run);
  /// The line's value for each item from `start`: its tile, or the line itself
  /// where each item is a row and a column of its own.
  mlir::Value findVector(const Line &line, mlir::Value start);

  llvm::SmallVector<Line> lines;

private:
  using Visitor = void (Grid::*)(llvm::ArrayRef<Line>, const Run &);

  [[nodiscard]] llvm::SmallVector<Line> choose(bool totals) const;
  mlir::Value isSquareOf(int64_t count, llvm::ArrayRef<Line> chosen);
  /// Cuts a tile into runs, and whole squares of 3 by 3. Convolutions have so
  /// many of those that it pays to know their shape.
  void visit(mlir::Value start, mlir::Value length, llvm::ArrayRef<Line> chosen,
             Visitor forRun, Visitor forSquare);
  void spreadRun(llvm::ArrayRef<Line> chosen, const Run &run);
  void spreadSquare(llvm::ArrayRef<Line> chosen, const Run &square);
  void collectRun(llvm::ArrayRef<Line> chosen, const Run &run);
  void collectSquare(llvm::ArrayRef<Line> chosen, const Run &square);
  mlir::Value at(mlir::Value base, mlir::Value index);

  LoopBuilder &b;
  const Isa &isa;
  mlir::Value first, rows, columns;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_GRID_H
