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

  llvm::SmallVector<Line> lines;

private:
  /// What to do with each kind of piece of a tile.
  struct Visitor {
    /// The flag tells that each item is a row and a column of its own.
    llvm::function_ref<void(const Run &, bool)> run;
    /// A whole square of 3 by 3, which convolutions have so many of that it
    /// pays to know its shape.
    llvm::function_ref<void(const Run &)> square;
  };

  void visit(mlir::Value start, mlir::Value length, llvm::ArrayRef<Line> chosen,
             const Visitor &visitor);
  void spreadRun(llvm::ArrayRef<Line> chosen, const Run &run, bool single);
  void spreadSquare(llvm::ArrayRef<Line> chosen, const Run &square);
  void collectRun(llvm::ArrayRef<Line> chosen, const Run &run, bool single);
  void collectSquare(llvm::ArrayRef<Line> chosen, const Run &square);
  mlir::Value at(mlir::Value base, mlir::Value index);

  LoopBuilder &b;
  const Isa &isa;
  mlir::Value first, rows, columns;
};

} // namespace fusestep::cpu

#endif // FUSESTEP_COMPILER_TARGET_CPU_GRID_H
