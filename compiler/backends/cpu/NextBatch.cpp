#include "compiler/backends/cpu/NextBatch.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kShortLineBytes = 512;

/// An operand's part of one batch: a line along one axis for each index of the other.
struct Lines {
  MatmulAxis along;
  MatmulAxis across;
  int64_t bytes;
};

std::optional<Lines> findScatteredLines(const StagedKernel &kernel, const Node &load) {
  if (load.kind != Node::Kind::Load || !load.predicate.empty() || !load.expr.uses(BatchAxis) ||
      !load.expr.uses(KAxis))
    return std::nullopt;
  MatmulAxis own = load.expr.uses(MAxis) ? MAxis : NAxis;
  for (auto [along, across] : {std::pair(KAxis, own), std::pair(own, KAxis)}) {
    std::optional<int64_t> length = kernel.extent(along).asConstant();
    std::optional<Expr> stride = load.expr.strideAlong(across);
    if (length && isLine(load, along) && *length <= kShortLineBytes / byteWidthOf(load.type) &&
        stride && stride->asConstant().value_or(0) > 2 * *length)
      return Lines{along, across, *length * byteWidthOf(load.type)};
  }
  return std::nullopt;
}

} // namespace

void prefetchNextBatch(const KernelArguments &arguments, const Scope &batch, Span ms) {
  CodeBuilder &builder = arguments.builder;
  const StagedKernel &kernel = arguments.kernel;
  auto size = [&](const Expr &expr) { return batch.position().emitFirst(expr); };
  for (const Node &load : kernel.nodes) {
    std::optional<Lines> lines = findScatteredLines(kernel, load);
    if (!lines)
      continue;
    const Expr &count = kernel.extent(lines->across);
    Value share = size(lines->across == MAxis ? 1 : ceilDiv(count, max(kernel.extent(MAxis), 1)));
    Scope next =
        batch.at(BatchAxis, size(min(Expr::variable(BatchAxis) + 1, kernel.extent(BatchAxis) - 1)))
            .at(lines->along, builder.index(0));
    builder.loop(
        builder.mul(ms.begin, share), builder.min(builder.mul(ms.end, share), size(count)),
        builder.index(1), [&](Value index) {
          Value line =
              builder.address(arguments.buffers[load.slot], load.type,
                              next.at(lines->across, index).position().emitFirst(load.expr));
          for (int64_t byte = 0; byte < lines->bytes; byte += kCacheLine)
            builder.prefetch(builder.address(line, builder.getI8Type(), builder.index(byte)));
        });
  }
}

} // namespace fusec
