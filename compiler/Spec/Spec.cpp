#include "compiler/Spec/Spec.h"

#include "compiler/Passes.h"
#include "compiler/Spec/Diagnostics.h"
#include "compiler/Spec/Library.h"
#include "compiler/Spec/Sources.h"
#include "dialect/IR/ExprSyntax.h"
#include "support/Suggest.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
namespace json = llvm::json;

namespace fusestep {
namespace {

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> openRule(StringRef rule) {
  if (rule.contains("optim.rule @"))
    return llvm::MemoryBuffer::getMemBufferCopy(rule, namelessSource);
  if (auto shipped = openShipped(rule.lower() + ".mlir"))
    return shipped;
  if (rule.ends_with(".py") || rule.contains(".py:"))
    return llvm::createStringError(
        "'" + rule +
        "' is Python; give it to `python -m fusestep`, or import it");
  auto file = openSource(rule);
  if (!file)
    return llvm::createStringError(
        "cannot read '" + rule + "': " + file.getError().message() +
        "; the shipped rules are " + llvm::join(getShippedRules(), ", ") +
        suggest(rule, getShippedRules()));
  return std::move(*file);
}

LogicalResult verifyOneRule(ModuleOp module, StringRef file) {
  const auto rules = llvm::to_vector(module.getOps<optim::RuleOp>());
  if (rules.size() != 1)
    return emitError(rules.empty() ? Location(FileLineColLoc::get(
                                         module.getContext(), file, 1, 1))
                                   : rules[1]->getLoc(),
                     "expected one 'optim.rule' in the file, found ")
           << rules.size();
  for (Operation &op : *module.getBody())
    if (!isa<optim::RuleOp, optim::FuncOp, optim::FormatOp, optim::ImportOp>(
            op))
      return op.emitOpError("is not allowed in a spec");
  return success();
}

/// Any rule may be compiled with these.
struct ImportStoragePass
    : PassWrapper<ImportStoragePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ImportStoragePass)

  StringRef getName() const override { return "ImportStoragePass"; }
  StringRef getArgument() const override { return "optim-import-storage"; }

  void runOnOperation() override {
    auto builder = OpBuilder::atBlockEnd(getOperation().getBody());
    for (const LibraryFile &file : getLibrary())
      if (file.path.starts_with("formats/") ||
          file.path.starts_with("transforms/"))
        optim::ImportOp::create(builder, builder.getUnknownLoc(),
                                openShipped(file.path)->getBufferIdentifier());
  }
};

/// JSON has no infinity or NaN, so numbers travel as text.
json::Value describe(optim::HyperOp hyper) {
  return json::Object{
      {"name", hyper.getName()},
      {"defaults",
       json::Array(llvm::map_range(hyper.getDefaults(), optim::formatNumber))},
      {"low", optim::formatNumber(hyper.getLow().convertToDouble())},
      {"high", optim::formatNumber(hyper.getHigh().convertToDouble())},
      {"low_open", hyper.getLowOpen()},
      {"high_open", hyper.getHighOpen()}};
}

json::Value describe(optim::OptionOp option) {
  const int64_t number = option.getDefaultNumber();
  return json::Object{
      {"name", option.getName()},
      {"default", option.isSwitch() ? json::Value(number != 0) : number}};
}

json::Value describe(optim::StateOp state) {
  return json::Object{{"name", state.getName()},
                      {"nonnegative", state.getNonnegative()},
                      {"precise", !state.takesFormat()},
                      {"extent", stringifyExtent(state.getExtent())},
                      {"window", state.getWindow() != nullptr}};
}

json::Value describe(optim::TraitOp trait) { return trait.getTrait(); }

json::Value describe(optim::FormatOp format) {
  return json::Object{
      {"name", format.getSymName()},
      {"quantized", format.getCodeType().isInteger()},
      {"packed", format.getCodeType().isInteger(4)},
      {"scales",
       json::Array(format.getScales().getAsValueRange<StringAttr>())}};
}

bool callsLibrary(ModuleOp module) {
  bool found = false;
  module.walk([&](optim::ExprOpInterface op) {
    op.getExprs().walk([&](optim::ExprAttr expr) {
      found |= expr.getOp() == optim::Operator::Matmul ||
               expr.getOp() == optim::Operator::Leading;
    });
  });
  return found;
}

template <typename Op> json::Array describeAll(Region &region) {
  return json::Array(
      llvm::map_range(region.getOps<Op>(), [](Op op) { return describe(op); }));
}

} // namespace

void buildImportPipeline(OpPassManager &passes) {
  passes.addPass(std::make_unique<ImportStoragePass>());
  passes.addPass(createResolveImportsPass());
}

llvm::Expected<std::string> listFunctions() {
  json::Object functions;
  for (const optim::OperatorInfo &info : optim::getOperators())
    if (info.precedence == optim::Precedence::Atom && !info.spelling.empty())
      functions[StringRef(info.spelling)] = "";
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<optim::OptimDialect>();
  DiagnosticLog log(context);
  for (const LibraryFile &file : getLibrary()) {
    if (!file.path.starts_with("common/"))
      continue;
    OwningOpRef<ModuleOp> module =
        parseSource(*openShipped(file.path), context);
    if (!module)
      return log.takeError();
    for (optim::FuncOp function : module->getOps<optim::FuncOp>())
      functions.try_emplace(function.getSymName(), StringRef(file.path));
  }
  return llvm::formatv("{0}", json::Value(std::move(functions))).str();
}

Spec::Spec() : context(MLIRContext::Threading::DISABLED) {
  context.loadDialect<optim::OptimDialect>();
}

llvm::Expected<std::unique_ptr<Spec>> Spec::load(StringRef rule) {
  auto source = openRule(rule);
  if (!source)
    return source.takeError();

  std::unique_ptr<Spec> spec(new Spec);
  DiagnosticLog log(spec->context);
  spec->module = parseSource(**source, spec->context);
  if (!spec->module ||
      failed(verifyOneRule(*spec->module, (*source)->getBufferIdentifier())))
    return log.takeError();

  PassManager passes(&spec->context);
  buildImportPipeline(passes);
  if (failed(passes.run(*spec->module)))
    return log.takeError();
  return spec;
}

optim::RuleOp Spec::getRule() const {
  return *getModule().getOps<optim::RuleOp>().begin();
}

std::string Spec::getSignature() const {
  optim::RuleOp rule = getRule();
  return llvm::formatv(
      "{0}",
      json::Value(json::Object{
          {"name", rule.getSymName()},
          {"title", rule.getTitle().value_or("")},
          {"hypers", describeAll<optim::HyperOp>(rule.getBody())},
          {"options", describeAll<optim::OptionOp>(rule.getBody())},
          {"calls", callsLibrary(getModule())},
          {"traits", describeAll<optim::TraitOp>(rule.getBody())},
          {"states", describeAll<optim::StateOp>(rule.getBody())},
          {"formats", describeAll<optim::FormatOp>(getModule().getRegion())}}));
}

} // namespace fusestep
