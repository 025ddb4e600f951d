#pragma once

#include "dialects/fuse/Fuse.h"
#include "passes/schedule/cpu/Target.h"

#include "mlir/Pass/Pass.h"

namespace fusec {

/// A function pass with a `cpu` option. `Derived` has `void runFor(const Target &)`.
template <typename Derived>
class TargetPass : public mlir::PassWrapper<Derived, mlir::OperationPass<mlir::func::FuncOp>> {
public:
  static std::unique_ptr<mlir::Pass> create(llvm::StringRef name) {
    auto pass = std::make_unique<Derived>();
    pass->cpu = name.str();
    return pass;
  }

  void runOnOperation() final {
    if (std::optional<Target> target = findTarget(cpu))
      return static_cast<Derived *>(this)->runFor(*target);
    this->getOperation().emitError("unknown cpu '") << cpu << "'; use x86-64 or x86-64-v2 to v4";
    this->signalPassFailure();
  }

private:
  friend Derived;
  TargetPass() = default;
  TargetPass(const TargetPass &other) : TargetPass::PassWrapper(other) {}

  mlir::Pass::Option<std::string> cpu{*this, "cpu", llvm::cl::desc("The level, and any extensions"),
                                      llvm::cl::init("x86-64-v3")};
};

} // namespace fusec
