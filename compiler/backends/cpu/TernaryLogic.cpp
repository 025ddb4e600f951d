#include "compiler/backends/cpu/TernaryLogic.h"

#include "llvm/CodeGen/MachineFunctionPass.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetInstrInfo.h"
#include "llvm/CodeGen/TargetSubtargetInfo.h"
#include "llvm/IR/LegacyPassManager.h"

namespace fusec {
namespace {

/// The faulty patterns are among those with an operand in memory.
class FindSuspects : public llvm::MachineFunctionPass {
public:
  explicit FindSuspects(bool &found) : MachineFunctionPass(identity), found(found) {}

  void getAnalysisUsage(llvm::AnalysisUsage &usage) const override {
    usage.setPreservesAll();
    MachineFunctionPass::getAnalysisUsage(usage);
  }

  bool runOnMachineFunction(llvm::MachineFunction &function) override {
    const llvm::TargetInstrInfo &names = *function.getSubtarget().getInstrInfo();
    for (const llvm::MachineBasicBlock &block : function) {
      for (const llvm::MachineInstr &instruction : block) {
        llvm::StringRef name = names.getName(instruction.getOpcode());
        found |=
            name.starts_with("VPTERNLOG") && (name.ends_with("rmik") || name.ends_with("rmbik"));
      }
    }
    return false;
  }

private:
  static inline char identity = 0;
  bool &found;
};

/// Looks right after instruction selection, since later passes may move the operand to a register.
class WatchfulPasses : public llvm::legacy::PassManager {
public:
  void add(llvm::Pass *pass) override {
    bool endsSelection = pass->getPassID() == &llvm::FinalizeISelID;
    PassManager::add(pass);
    if (endsSelection)
      PassManager::add(new FindSuspects(found));
  }

  bool found = false;
};

} // namespace

std::optional<std::string> generateSoundObject(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  WatchfulPasses passes;
  machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile);
  passes.run(module);
  return passes.found ? std::nullopt : std::optional(std::string(output));
}

} // namespace fusec
