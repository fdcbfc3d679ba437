// The shape of the matrices that a value of element extent fills.

#ifndef FUSESTEP_DIALECT_IR_SPACE_H
#define FUSESTEP_DIALECT_IR_SPACE_H

#include "mlir/IR/OpImplementation.h"

#include <string>

namespace fusestep::optim {

/// Each length is a number, or stands for one of the weight's. There are as
/// many matrices as the weight has.
struct Space {
  static constexpr int64_t weightRows = -1;
  static constexpr int64_t weightColumns = -2;

  /// Null stands for the weight's space.
  static Space of(mlir::DenseI64ArrayAttr attr) {
    return attr ? Space{attr[0], attr[1]} : Space();
  }
  [[nodiscard]] mlir::DenseI64ArrayAttr
  toAttr(mlir::MLIRContext *context) const {
    return *this == Space()
               ? nullptr
               : mlir::DenseI64ArrayAttr::get(context, {rows, columns});
  }

  bool operator==(const Space &) const = default;
  [[nodiscard]] Space transposed() const { return {columns, rows}; }
  /// Such as "rows, 128".
  [[nodiscard]] std::string str() const;

  int64_t rows = weightRows;
  int64_t columns = weightColumns;
};

/// `(rows, 128)`
mlir::ParseResult parseSpace(mlir::OpAsmParser &parser,
                             mlir::DenseI64ArrayAttr &space);
void printSpace(mlir::OpAsmPrinter &printer, mlir::Operation *op,
                mlir::DenseI64ArrayAttr space);

} // namespace fusestep::optim

#endif // FUSESTEP_DIALECT_IR_SPACE_H
