// A pipeline as one kernel of OpenCL C. Halide's host code is dropped, since our runtime keeps the
// buffers and makes the launch.
#include "compiler/backends/halide/module/Functions.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

using Halide::Expr;
using Halide::Target;
using namespace Halide::Internal;

namespace fusec::halide {
namespace {

/// Halide's kernel becomes a function that ours calls. Its buffers may alias.
constexpr const char *kPrelude = R"(#define __kernel
#define restrict
bool fusec_report(__global long *slot, bool isBad, ulong value) {
  if (isBad) {
    slot[0] = 1;
    slot[1] = as_long(value);
  }
  return false;
}
#define fusec_fault(isBad, number, value) fusec_report(_faults + 2 * (number - 1), isBad, value)
#define fusec_after(first, value) (value)
)";

void schedule(Functions &functions) {
  const Halide::Var &item = functions.coordinates[0];
  const Halide::Var &group = functions.coordinates[1];
  Halide::Func &output = functions.output;
  output.reorder(functions.coordinates[2], item, group).never_partition_all();
  output.gpu_blocks(group).gpu_threads(item);
  for (size_t i = 0; i < functions.funcs.size(); ++i) {
    const Function &function = functions.pipeline.functions[i];
    Function::Place place = function.place;
    // It is needed at one point at a time. Where Halide cannot prove that, it would ask the host
    // for a buffer.
    for (unsigned axis = 0; axis < function.rank && place != Function::Place::Shared; ++axis)
      functions.funcs[i].bound_storage(functions.coordinates[axis], 1);
    if (place == Function::Place::Private)
      functions.funcs[i].compute_at(output, item);
    else if (place == Function::Place::Shared)
      functions.funcs[i]
          .compute_at(output, group)
          .store_in(Halide::MemoryType::GPUShared)
          .gpu_threads(item);
  }
}

/// Finds the loop over work-groups, with the values that it takes from outside.
class KernelFinder : public IRVisitor {
public:
  Stmt kernel;
  int64_t localBytes = 0;

private:
  using IRVisitor::visit;

  void visit(const LetStmt *let) override {
    bool wasFound = kernel.defined();
    let->body.accept(this);
    if (!wasFound && kernel.defined() && stmt_uses_var(kernel, let->name))
      kernel = LetStmt::make(let->name, let->value, kernel);
  }

  void visit(const For *loop) override {
    if (loop->for_type == ForType::GPUBlock)
      // The launch decides its extent.
      kernel = For::make(loop->name, 0, 1, loop->for_type, loop->partition_policy, loop->device_api,
                         loop->body);
    IRVisitor::visit(loop);
  }

  void visit(const Allocate *allocation) override {
    if (allocation->memory_type == Halide::MemoryType::GPUShared)
      localBytes += int64_t{allocation->constant_allocation_size()} * allocation->type.bytes();
    IRVisitor::visit(allocation);
  }
};

class DeviceAccesses : public AccessLowering {
public:
  using AccessLowering::AccessLowering;

private:
  Expr load(const Term &term, Halide::Type type, const Expr &offset) override {
    return makeLoad(term.value, type, offset);
  }

  Stmt store(const Write &write, const Expr &condition, const Expr &offset,
             const Expr &value) override {
    return IfThenElse::make(condition, makeStore(write.buffer, value, offset));
  }
};

void forbidContraction(std::string &source) {
  constexpr std::string_view kOn = "FP_CONTRACT ON";
  size_t at = source.find(kOn);
  if (at == std::string::npos)
    throw std::logic_error("Halide's prelude has changed");
  source.replace(at, kOn.size(), "FP_CONTRACT OFF");
}

} // namespace

std::string compileForOpenCl(const Pipeline &pipeline) {
  Target target(Target::Linux, Target::X86, 64,
                {Target::OpenCL, Target::NoRuntime, Target::NoAsserts, Target::NoBoundsQuery,
                 Target::StrictFloat});
  target.set_feature(Target::CLDoubles, pipeline.computesInF64());
  Functions functions(pipeline);
  schedule(functions);
  KernelFinder finder;
  functions.lower(target).accept(&finder);
  if (!finder.kernel.defined())
    throw std::logic_error("there is no loop over work-groups");

  std::vector<DeviceArgument> arguments;
  std::string parameters;
  std::string passed;
  auto addArgument = [&](const std::string &name, const char *spelling, Halide::Type type,
                         bool isBuffer) {
    arguments.emplace_back(name, isBuffer, Halide::MemoryType::Auto, type, isBuffer ? 1 : 0);
    parameters += fmt::format("{}{}{}", parameters.empty() ? "" : ", ", spelling, name);
    passed += name + ", ";
  };
  for (size_t number = 0; number < pipeline.bufferLengths.size(); ++number)
    addArgument(bufferName(number), "__global uchar *", Halide::UInt(8), true);
  addArgument("faults", "__global long *", Halide::Int(64), true);
  for (size_t number = 0; number < pipeline.sizeCount; ++number)
    addArgument(sizeName(number), "long ", Halide::Int(64), false);

  std::unique_ptr<CodeGen_GPU_Dev> generator = new_CodeGen_OpenCL_Dev(target);
  generator->init_module();
  generator->add_kernel(DeviceAccesses(functions).mutate(finder.kernel), "halide_body", arguments);
  std::string source = generator->compile_to_src().data();
  forbidContraction(source);
  return fmt::format(R"(// {}
{}{}
kernel __attribute__((reqd_work_group_size({}, 1, 1))) void fusec_kernel({}) {{
  __local int16 memory[{}];
  halide_body({}memory);
}}
)",
                     pipeline.name, kPrelude, source, pipeline.terms[pipeline.extents[0]].value,
                     parameters, finder.localBytes / 64 + 1, passed);
}

} // namespace fusec::halide
