// Registers the dialect and holds its generated definitions.

#include "dialect/IR/Optim.h"

#include "dialect/IR/ExprSyntax.h"
#include "dialect/IR/SpecSyntax.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include "dialect/IR/OptimDialect.cpp.inc"
#include "dialect/IR/OptimEnums.cpp.inc"
#include "dialect/IR/OptimInterfaces.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "dialect/IR/OptimTypes.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dialect/IR/OptimAttrs.cpp.inc"

#define GET_OP_CLASSES
#include "dialect/IR/OptimOps.cpp.inc"

using namespace mlir;

namespace fusestep::optim {

void OptimDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "dialect/IR/OptimTypes.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/IR/OptimAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dialect/IR/OptimOps.cpp.inc"
      >();
}

ExprAttr ExprAttr::getNumber(MLIRContext *context, double value) {
  return get(context, Operator::Number, {},
             Builder(context).getF64FloatAttr(value));
}

ExprAttr ExprAttr::getInput(MLIRContext *context, unsigned index) {
  return get(context, Operator::Input, {},
             Builder(context).getI64IntegerAttr(index));
}

double ExprAttr::getValue() const {
  return llvm::cast<FloatAttr>(getDetail()).getValueAsDouble();
}

unsigned ExprAttr::getIndex() const {
  return llvm::cast<IntegerAttr>(getDetail()).getInt();
}

FlatSymbolRefAttr ExprAttr::getCallee() const {
  return llvm::cast<FlatSymbolRefAttr>(getDetail());
}

Extent ExprAttr::getExtent() const {
  return llvm::cast<ExtentAttr>(getDetail()).getValue();
}

} // namespace fusestep::optim
