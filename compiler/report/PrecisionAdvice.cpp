#include "compiler/report/PrecisionAdvice.h"

#include "compiler/report/Wording.h"
#include "passes/precision/Bf16.h"

namespace fusec {
namespace {

/// The slowest bf16 instructions double a matmul's speed. With a smaller share than this, what they
/// save is not worth the rounding.
constexpr double kLeastShare = 0.25;

double shareOfF32Matmuls(llvm::ArrayRef<KernelTime> times) {
  double total = 0;
  double inMatmuls = 0;
  for (auto [kernel, seconds] : times) {
    total += seconds;
    for (ContractOp contract : kernel.getBody()->getOps<ContractOp>())
      inMatmuls += elementTypeOf(contract.getLhs()).isF32() ? seconds : 0;
  }
  return total > 0 ? inMatmuls / total : 0;
}

} // namespace

void addPrecisionAdvice(Report &report, const Compilation &compilation,
                        llvm::ArrayRef<KernelTime> times) {
  bool hasInstructions = compilation.backend().multipliesBf16();
  std::string advice;
  bool pays = false;
  if (compilation.options().precision == Options::Precision::Bf16) {
    if (hasInstructions)
      return;
    advice = "--precision=bf16 speeds up no arithmetic here: this target has no bf16 instructions";
  } else {
    // A model that is quantised, or in bf16 already, has nothing to round.
    bool wouldRound = false;
    compilation.unfused().walk([&](ContractOp matmul) {
      wouldRound =
          wouldRound || (!mlir::isa<KernelOp>(matmul->getParentOp()) && wouldRoundOperands(matmul));
    });
    if (!wouldRound)
      return;
    double share = shareOfF32Matmuls(times);
    pays = hasInstructions && share >= kLeastShare;
    advice = fmt::format("f32 matmuls take {:.0f}% of the time", 100 * share);
    if (pays)
      advice += ", so --precision=bf16 should pay, if the model bears the rounding";
    else if (hasInstructions)
      advice += ", so --precision=bf16 would gain little";
    else
      advice += "; this target has no bf16 instructions, so --precision=bf16 would not pay, unless "
                "reading the weights is what takes that time";
    report.json["f32_matmul_share"] = share;
  }
  addLine(report.text, "\n{}", advice);
  report.json["bf16_pays"] = pays;
}

} // namespace fusec
