// A plugin for clang-tidy that keeps it to this project's declarations.
//
// clang-tidy reports nothing in system headers, yet several checks walk all of
// them, as does the map of parents that most others ask for. With MLIR that is
// nearly all of its time. clangd narrows the walk in the same way.

#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

using namespace clang;

namespace {

struct Narrow final : ASTConsumer {
  void HandleTranslationUnit(ASTContext &context) override {
    std::vector<Decl *> ours;
    // Our precompiled headers hold only system headers, so they stay unread.
    for (Decl *decl : context.getTranslationUnitDecl()->noload_decls())
      if (decl->getLocation().isValid() &&
          !context.getSourceManager().isInSystemHeader(decl->getLocation()))
        ours.push_back(decl);
    context.setTraversalScope(ours);
  }
};

struct Plugin final : PluginASTAction {
  std::unique_ptr<ASTConsumer>
  CreateASTConsumer(CompilerInstance & /*compiler*/,
                    StringRef /*file*/) override {
    return std::make_unique<Narrow>();
  }
  bool ParseArgs(const CompilerInstance & /*compiler*/,
                 const std::vector<std::string> & /*arguments*/) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const FrontendPluginRegistry::Add<Plugin> plugin("fusestep-tidy-scope", "");

} // namespace
