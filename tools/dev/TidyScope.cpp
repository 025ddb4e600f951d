// A plugin for clang-tidy that hides system headers from the checks which walk a whole translation
// unit by themselves. Nothing found there is reported anyway, and with MLIR's headers that walk
// takes six of the seven seconds of each file.
#include "clang/AST/ASTConsumer.h"
#include "clang/AST/ASTContext.h"
#include "clang/Basic/SourceManager.h"
#include "clang/Frontend/FrontendPluginRegistry.h"

namespace {

class LimitScope : public clang::ASTConsumer {
  void HandleTranslationUnit(clang::ASTContext &context) override {
    std::vector<clang::Decl *> ours;
    for (clang::Decl *declaration : context.getTranslationUnitDecl()->decls())
      if (!context.getSourceManager().isInSystemHeader(declaration->getLocation()))
        ours.push_back(declaration);
    context.setTraversalScope(ours);
  }
};

class Plugin : public clang::PluginASTAction {
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance &,
                                                        llvm::StringRef) override {
    return std::make_unique<LimitScope>();
  }
  bool ParseArgs(const clang::CompilerInstance &, const std::vector<std::string> &) override {
    return true;
  }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const clang::FrontendPluginRegistry::Add<Plugin> kPlugin("fusec-scope", "Skips system headers");

} // namespace
