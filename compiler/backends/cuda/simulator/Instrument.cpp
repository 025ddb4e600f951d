#include "compiler/backends/cuda/simulator/Instrument.h"

#include "compiler/backends/cuda/ThreadBuilder.h"
#include "runtime/support/Error.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ReplaceConstant.h"

using namespace llvm;

namespace fusec::simulator {
namespace {

class Instrumenter {
public:
  explicit Instrumenter(Function &kernel)
      : module(*kernel.getParent()), builder(kernel.getContext()) {
    function = Function::Create(FunctionType::get(builder.getVoidTy(), builder.getPtrTy(), false),
                                Function::ExternalLinkage, "", module);
    function->takeName(&kernel);
    function->setDoesNotThrow();
    function->splice(function->begin(), &kernel);
  }

  void run(Function &kernel) {
    SmallVector<Constant *> globals(make_pointer_range(module.globals()));
    convertUsersOfConstantsToInstructions(globals);
    for (Instruction *instruction : to_vector(make_pointer_range(instructions(function)))) {
      builder.SetInsertPoint(instruction);
      if (isa<LoadInst, StoreInst>(instruction))
        watchAccess(*instruction);
      else if (auto *call = dyn_cast<CallInst>(instruction))
        replaceIntrinsic(*call);
    }

    builder.SetInsertPointPastAllocas(function);
    Value *parameters = field(builder.getPtrTy(), offsetof(Thread, parameters));
    for (Argument &argument : kernel.args())
      argument.replaceAllUsesWith(builder.CreateLoad(
          argument.getType(),
          builder.CreateConstGEP1_32(builder.getInt64Ty(), parameters, argument.getArgNo())));
    kernel.eraseFromParent();
    for (GlobalVariable &shared : make_early_inc_range(module.globals())) {
      shared.removeDeadConstantUsers();
      shared.replaceAllUsesWith(field(shared.getType(), offsetof(Thread, sharedMemory)));
      shared.eraseFromParent();
    }
    for (Function &declared : make_early_inc_range(module))
      if (declared.isDeclaration() && declared.use_empty())
        declared.eraseFromParent();
  }

private:
  Value *field(Type *type, size_t offset) {
    return builder.CreateLoad(
        type, builder.CreateConstGEP1_32(builder.getInt8Ty(), function->getArg(0), offset));
  }

  Value *callHook(size_t offset, Type *result, ArrayRef<Value *> rest) {
    SmallVector<Value *> arguments = {function->getArg(0), builder.getInt32(sites++)};
    append_range(arguments, rest);
    return builder.CreateCall(
        FunctionType::get(result, map_to_vector(arguments, std::mem_fn(&Value::getType)), false),
        field(builder.getPtrTy(), offset), arguments);
  }

  void watchAccess(Instruction &access) {
    unsigned space = getLoadStoreAddressSpace(&access);
    if (space != gpu::kGlobalSpace && space != gpu::kSharedSpace)
      return;
    uint32_t flags = (isa<StoreInst>(access) ? uint32_t{Thread::Writes} : 0) |
                     (space == gpu::kSharedSpace ? uint32_t{Thread::Shared} : 0);
    callHook(offsetof(Thread, access), builder.getVoidTy(),
             {builder.CreatePtrToInt(getLoadStorePointerOperand(&access), builder.getInt64Ty()),
              builder.getInt32(module.getDataLayout().getTypeStoreSize(getLoadStoreType(&access))),
              builder.getInt32(getLoadStoreAlignment(&access).value()), builder.getInt32(flags)});
  }

  Value *shuffle(CallInst &call, Thread::Shuffle kind) {
    // The mask of lanes that take part, and the lane at which the source is clamped.
    auto is = [&](unsigned operand, uint32_t value) {
      return call.getArgOperand(operand) == builder.getInt32(value);
    };
    if (!is(0, ~0U) || !is(3, kind == Thread::Shuffle::Up ? 0 : 31))
      fail("internal error: cuda-sim has shuffles of whole warps only; please report this");
    return callHook(offsetof(Thread, shuffle), builder.getInt32Ty(),
                    {builder.getInt32(static_cast<uint32_t>(kind)), call.getArgOperand(1),
                     call.getArgOperand(2)});
  }

  void replaceIntrinsic(CallInst &call) {
    StringRef name = call.getCalledFunction()->getName();
    if (!name.consume_front("llvm.nvvm."))
      return;
    Value *result = nullptr;
    if (name == "read.ptx.sreg.tid.x")
      result = field(builder.getInt32Ty(), offsetof(Thread, threadId));
    else if (name == "read.ptx.sreg.ctaid.x")
      result = field(builder.getInt32Ty(), offsetof(Thread, blockId));
    else if (name == "barrier.cta.sync.aligned.all")
      result = callHook(offsetof(Thread, barrier), builder.getVoidTy(), {});
    else if (name == "shfl.sync.bfly.i32")
      result = shuffle(call, Thread::Shuffle::Xor);
    else if (name == "shfl.sync.up.i32")
      result = shuffle(call, Thread::Shuffle::Up);
    else if (name == "shfl.sync.idx.i32")
      result = shuffle(call, Thread::Shuffle::Index);
    else
      fail("internal error: cuda-sim lacks '{}'; please report this", name.str());
    call.replaceAllUsesWith(result);
    call.eraseFromParent();
  }

  Module &module;
  IRBuilder<> builder;
  Function *function;
  uint32_t sites = 0;
};

} // namespace

void instrument(Module &module, std::string_view entry) {
  Function &kernel = *module.getFunction(entry);
  Instrumenter(kernel).run(kernel);
}

} // namespace fusec::simulator
