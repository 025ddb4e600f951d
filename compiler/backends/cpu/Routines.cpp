#include "compiler/backends/cpu/Routines.h"

#include "compiler/backends/cpu/Codegen.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

namespace fusec {
namespace {

/// The two differ only in what they store: bytes that they load, or one that they repeat.
enum class Routine : uint8_t { Copy, Fill };

/// Stores `step` bytes at a time from offset `begin` on, while as many remain. Gives the offset
/// that it reached.
llvm::Value *storeInSteps(llvm::IRBuilder<> &builder, Routine routine, llvm::Value *begin,
                          unsigned step) {
  llvm::BasicBlock *before = builder.GetInsertBlock();
  llvm::Function *function = before->getParent();
  auto addBlock = [&] { return llvm::BasicBlock::Create(builder.getContext(), "", function); };
  llvm::BasicBlock *header = addBlock();
  llvm::BasicBlock *body = addBlock();
  llvm::BasicBlock *after = addBlock();
  builder.CreateBr(header);

  builder.SetInsertPoint(header);
  llvm::PHINode *offset = builder.CreatePHI(builder.getInt64Ty(), 2);
  llvm::Value *next = builder.CreateAdd(offset, builder.getInt64(step));
  offset->addIncoming(begin, before);
  offset->addIncoming(next, body);
  builder.CreateCondBr(builder.CreateICmpULE(next, function->getArg(2)), body, after);

  builder.SetInsertPoint(body);
  llvm::Value *source = function->getArg(1);
  llvm::Value *bytes = nullptr;
  if (routine == Routine::Copy)
    bytes = builder.CreateAlignedLoad(llvm::FixedVectorType::get(builder.getInt8Ty(), step),
                                      builder.CreatePtrAdd(source, offset), llvm::Align(1));
  else
    bytes = builder.CreateVectorSplat(step, builder.CreateTrunc(source, builder.getInt8Ty()));
  builder.CreateAlignedStore(bytes, builder.CreatePtrAdd(function->getArg(0), offset),
                             llvm::Align(1));
  builder.CreateBr(header);

  builder.SetInsertPoint(after);
  return offset;
}

} // namespace

std::optional<Code> compileRoutine(llvm::StringRef name, const Target &target) {
  if (name != "memcpy" && name != "memset")
    return std::nullopt;
  Routine routine = name == "memcpy" ? Routine::Copy : Routine::Fill;
  llvm::LLVMContext context;
  llvm::Module module(name, context);
  llvm::IRBuilder<> builder(context);
  llvm::Type *pointer = builder.getPtrTy();
  llvm::Type *source = routine == Routine::Copy ? pointer : builder.getInt32Ty();
  llvm::Function *function = llvm::Function::Create(
      llvm::FunctionType::get(pointer, {pointer, source, builder.getInt64Ty()}, false),
      llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  builder.SetInsertPoint(llvm::BasicBlock::Create(context, "", function));
  llvm::Value *offset = builder.getInt64(0);
  for (unsigned step : {128, 16, 1})
    offset = storeInSteps(builder, routine, offset, step);
  builder.CreateRet(function->getArg(0));
  return compileModule(module, name, target);
}

} // namespace fusec
