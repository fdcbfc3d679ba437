fusestep_tablegen(IR/Optim.td dialect/IR/OptimDialect.h.inc -gen-dialect-decls)
fusestep_tablegen(IR/Optim.td dialect/IR/OptimDialect.cpp.inc -gen-dialect-defs)
fusestep_tablegen(IR/Optim.td dialect/IR/OptimOps.h.inc -gen-op-decls)
fusestep_tablegen(IR/Optim.td dialect/IR/OptimOps.cpp.inc -gen-op-defs)
fusestep_tablegen(IR/OptimBase.td dialect/IR/OptimTypes.h.inc -gen-typedef-decls)
fusestep_tablegen(IR/OptimBase.td dialect/IR/OptimTypes.cpp.inc -gen-typedef-defs)
fusestep_tablegen(IR/OptimBase.td dialect/IR/OptimAttrs.h.inc -gen-attrdef-decls)
fusestep_tablegen(IR/OptimBase.td dialect/IR/OptimAttrs.cpp.inc -gen-attrdef-defs)
fusestep_tablegen(IR/OptimBase.td dialect/IR/OptimEnums.h.inc -gen-enum-decls)
fusestep_tablegen(IR/OptimBase.td dialect/IR/OptimEnums.cpp.inc -gen-enum-defs)
fusestep_tablegen(IR/SpecOps.td dialect/IR/OptimInterfaces.h.inc -gen-op-interface-decls)
fusestep_tablegen(IR/SpecOps.td dialect/IR/OptimInterfaces.cpp.inc -gen-op-interface-defs)
fusestep_tablegen(Transforms/Passes.td dialect/Transforms/Passes.h.inc -gen-pass-decls -name=Optim)

fusestep_layer(fusestep_dialect SOURCES
  IR/ExprParser.cpp
  IR/ExprPrinter.cpp
  IR/Extents.cpp
  IR/Operators.cpp
  IR/Optim.cpp
  IR/PlanOps.cpp
  IR/Space.cpp
  IR/SpecExtents.cpp
  IR/SpecOps.cpp
  IR/SpecSyntax.cpp
  Transforms/ApplyStorage.cpp
  Transforms/Epochs.cpp
  Transforms/Expand.cpp
  Transforms/FormCalls.cpp
  Transforms/FuseMultiplyAdd.cpp
  Transforms/Matrices.cpp
  Transforms/Random.cpp
  Transforms/RefineWeight.cpp
  Transforms/ScaleGradient.cpp
  Transforms/Simplify.cpp
  Transforms/Specialize.cpp
  Transforms/Terms.cpp
  Transforms/Windows.cpp)
