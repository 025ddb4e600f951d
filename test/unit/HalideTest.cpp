// Every elementwise op through Halide, on NaN, infinities and the ends of each range. Halide and
// its LLVM rewrite what they are given, and random graphs meet a given op too seldom to catch them.
#include "compiler/interpreter/Numbers.h"
#include "compiler/verify/Verify.h"
#include "passes/schedule/common/Variants.h"
#include "passes/schedule/stencil/Stencil.h"
#include "test/unit/random/Trial.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

namespace fusec {
namespace {

constexpr int64_t kCount = 1000;

std::string tensorOf(std::string_view element) {
  return fmt::format("tensor<{}x{}>", kCount, element);
}

Tensor wildValues(DType type) {
  fuzz::Dice dice(0);
  Tensor tensor = Tensor::allocate(type, {kCount + 1});
  for (int64_t i = 0; i <= kCount; ++i)
    reference::storeInteger(tensor, i, fuzz::randomElement(dice, type, fuzz::Domain::Kind::Wild));
  return tensor;
}

/// One kernel with many results. Its operands `%x` and `%y` are shifts of one value, which makes it
/// a stencil.
class Sweep {
public:
  explicit Sweep(DType type) : type(type), element(toString(type)) {}

  void unary(std::initializer_list<const char *> ops) {
    for (const char *op : ops)
      keep(add(fmt::format("{} %x : {}", op, tensorOf(element)), element));
  }

  void binary(std::initializer_list<const char *> ops) {
    for (const char *op : ops)
      keep(add(fmt::format("{} %x, %y : {}", op, tensorOf(element)), element));
  }

  void compare(const char *op, std::initializer_list<const char *> predicates) {
    for (const char *predicate : predicates)
      keep(add(fmt::format("{} {}, %x, %y : {}", op, predicate, tensorOf(element)), "i1"));
  }

  /// Casts in a row, each an op and the type that it gives.
  void casts(std::initializer_list<std::pair<const char *, const char *>> steps) {
    Result value{"%x", element};
    for (auto [op, to] : steps)
      value = add(fmt::format("arith.{} {} : {} to {}", op, value.name, tensorOf(value.element),
                              tensorOf(to)),
                  to);
    keep(value);
  }

  void check(const Options &options) const {
    Program program(fuzz::modelOf({text()}), "sweep", options);
    EXPECT_EQ(isStencil(*program.general().fused().getOps<KernelOp>().begin()),
              options.target == DeviceKind::Cpu);
    VerifyReport report = verify(program, std::array{wildValues(type), wildValues(DType::Bool)});
    for (auto [output, name] : llvm::zip_equal(report.outputs, names)) {
      EXPECT_TRUE(output.passed) << name << " is " << output.actual << ", not " << output.expected
                                 << ", in\n"
                                 << body;
      EXPECT_LT(output.unjudged, kCount / 10) << name;
    }
  }

private:
  struct Result {
    std::string name;
    std::string element;
  };

  Result add(const std::string &op, const std::string &result) {
    body += fmt::format("%v{} = {}\n", count, op);
    return {fmt::format("%v{}", count++), result};
  }

  void keep(const Result &result) {
    names.push_back(result.name);
    types.push_back(tensorOf(result.element));
  }

  std::string text() const {
    auto results = llvm::map_to_vector(names, [](const std::string &name) { return name + "_"; });
    return fmt::format(R"(
      func.func @main(%in: {0}, %c: tensor<{1}xi1>) -> ({3}) {{
        {4} = fuse.kernel "sweep_0"(%in, %c) : ({0}, tensor<{1}xi1>) -> ({3}) {{
        ^bb0(%a: {0}, %flips: tensor<{1}xi1>):
          %flipped = fuse.view %a (i) -> ({1} - 1 - i) : {0} -> {0}
          %b = arith.select %flips, %flipped, %a : tensor<{1}xi1>, {0}
          %x = fuse.view %b (i) -> (i) : {0} -> {2}
          %y = fuse.view %b (i) -> (i + 1) : {0} -> {2}
          {5}
          fuse.yield {6} : {3}
        }}
        return {4} : {3}
      }})",
                       fmt::format("tensor<{}x{}>", kCount + 1, element), kCount + 1,
                       tensorOf(element), fmt::join(types, ", "), fmt::join(results, ", "), body,
                       fmt::join(names, ", "));
  }

  DType type;
  std::string element;
  int count = 0;
  std::string body;
  std::vector<std::string> names;
  std::vector<std::string> types;
};

Sweep exactFloatOps(DType type) {
  Sweep sweep(type);
  sweep.unary({"math.absf", "math.sqrt", "math.floor", "math.ceil", "math.trunc", "math.round",
               "math.roundeven"});
  sweep.binary({"arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.maximumf",
                "arith.minimumf", "arith.maxnumf", "arith.minnumf", "math.copysign",
                "math.fma %y,"});
  sweep.compare("arith.cmpf", {"oeq", "ogt", "oge", "olt", "ole", "one", "ord", "ueq", "ugt", "uge",
                               "ult", "ule", "une", "uno"});
  for (const char *op : {"fptosi", "fptoui"}) {
    for (const char *whole : {"i8", "i16", "i32", "i64"})
      sweep.casts({{op, whole}});
    sweep.casts({{op, "i32"}, {"trunci", "i8"}});
    sweep.casts({{op, "i64"}, {"uitofp", "f32"}});
    sweep.casts({{op, "i64"}, {"sitofp", "f64"}, {"truncf", "f32"}});
  }
  if (type == DType::F64)
    sweep.casts({{"truncf", "f32"}, {"truncf", "f16"}});
  return sweep;
}

Sweep elementaryFunctions(DType type) {
  Sweep sweep(type);
  sweep.unary({"math.exp",   "math.exp2",  "math.expm1", "math.log",   "math.log2",
               "math.log10", "math.log1p", "math.cbrt",  "math.rsqrt", "math.asin",
               "math.acos",  "math.atan",  "math.sinh",  "math.cosh",  "math.tanh",
               "math.asinh", "math.acosh", "math.atanh", "math.erf",   "math.erfc"});
  sweep.binary({"math.powf", "math.atan2"});
  return sweep;
}

Sweep integerOps(DType type) {
  Sweep sweep(type);
  sweep.unary({"math.absi", "math.ctlz", "math.cttz", "math.ctpop"});
  sweep.binary({"arith.addi", "arith.subi", "arith.muli", "arith.shli", "arith.shrsi",
                "arith.shrui", "arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui"});
  sweep.compare("arith.cmpi", {"eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"});
  for (const char *op : {"sitofp", "uitofp"})
    for (const char *real : {"f16", "bf16", "f32", "f64"})
      sweep.casts({{op, real}});
  return sweep;
}

void checkOps(const Options &options) {
  exactFloatOps(DType::F32).check(options);
  if (!fuzz::setting("FUSEC_FULL", 0) && options.target == DeviceKind::OpenCl)
    return;
  elementaryFunctions(DType::F32).check(options);
  exactFloatOps(DType::F16).check(options);
  if (!fuzz::setting("FUSEC_FULL", 0))
    return;
  elementaryFunctions(DType::F64).check(options);
  for (DType type : {DType::F64, DType::BF16})
    exactFloatOps(type).check(options);
  for (DType type : {DType::I8, DType::I16, DType::I32, DType::I64})
    integerOps(type).check(options);
}

TEST(Halide, EachOpMatchesTheInterpreterOnTheCpu) {
  checkOps({.stencils = Options::Stencils::All});
  if (fuzz::setting("FUSEC_FULL", 0))
    for (const char *cpu : {"x86-64", "x86-64-v3"})
      checkOps({.cpu = cpu, .stencils = Options::Stencils::All});
}

TEST(Halide, EachOpMatchesTheInterpreterOnOpenCl) { checkOps({.target = DeviceKind::OpenCl}); }

} // namespace
} // namespace fusec
