#include "passes/schedule/cpu/PackedMatmul.h"

#include "dialects/fuse/KeepPacked.h"
#include "dialects/fuse/SkipZeros.h"
#include "passes/schedule/cpu/Layout.h"

using namespace mlir;

namespace fusec {
namespace {

/// A block's sum of products of bytes is exact in f32 up to here.
constexpr int64_t kLongestBlock = 256;

class Finder {
public:
  explicit Finder(const StagedKernel &kernel) : kernel(kernel), nodes(kernel.nodes) {}

  std::optional<PackedMatmul> run() {
    const Node &contraction = nodes[*kernel.contraction];
    std::tie(found.steps, found.scale) = splitScale(contraction.operands[1]);
    if (found.scale)
      found.tables.push_back(*found.scale);
    if (!followToLevel() || !findWords())
      return std::nullopt;
    found.block = kLongestBlock;
    for (NodeId table : found.tables)
      found.block = std::min(found.block, *blockOf(table));
    if (found.block < found.layout.depth() ||
        !llvm::all_of(nodesBelow(kernel, found.tables), [&](NodeId id) { return hasPanels(id); }))
      return std::nullopt;
    findIntegers(contraction.operands[0]);
    return found;
  }

private:
  template <typename... Ops>
  bool is(NodeId id) const {
    return nodes[id].kind == Node::Kind::Compute && isa<Ops...>(nodes[id].op);
  }
  NodeId operand(NodeId id, unsigned number) const { return nodes[id].operands[number]; }

  std::optional<int64_t> blockOf(NodeId root) const {
    Exprs exprs;
    for (NodeId id : nodesBelow(kernel, root)) {
      exprs.push_back(nodes[id].expr);
      exprs.append(nodes[id].predicate);
    }
    return blockAlong(exprs, KAxis, kernel.ranges);
  }

  std::pair<NodeId, std::optional<NodeId>> splitScale(NodeId id) const {
    if (is<arith::MulFOp>(id))
      for (unsigned side : {0, 1})
        if (blockOf(operand(id, 1 - side)))
          return {operand(id, side), operand(id, 1 - side)};
    return {id, std::nullopt};
  }

  bool followToLevel() {
    std::optional<NodeId> looked;
    NodeId id = found.steps;
    while (!is<arith::AndIOp>(id)) {
      if (nodes[id].kind != Node::Kind::Compute || nodes[id].mayFault())
        return false;
      if (!looked && nodes[id].type.isF32())
        looked = id;
      std::optional<NodeId> next;
      for (NodeId input : nodes[id].operands) {
        if (nodes[input].kind == Node::Kind::Constant)
          continue;
        if (blockOf(input)) {
          found.tables.push_back(input);
          looked.reset();
        } else if (std::exchange(next, input)) {
          return false;
        }
      }
      if (!next)
        return false;
      id = *next;
    }
    found.level = id;
    found.looked = looked.value_or(id);
    return looked.has_value();
  }

  bool findWords() {
    NodeId shifted = operand(found.level, 0);
    auto mask = dyn_cast_if_present<IntegerAttr>(nodes[operand(found.level, 1)].constant);
    if (!mask || !mask.getType().isInteger(32) || !mask.getValue().isMask() ||
        !is<arith::ShRUIOp>(shifted) || !is<arith::TruncIOp>(operand(shifted, 1)))
      return false;
    found.words = operand(shifted, 0);
    const Node &words = nodes[found.words];
    const Node &shift = nodes[operand(operand(shifted, 1), 0)];
    if (!isPlainLoad(words) || shift.kind != Node::Kind::Index)
      return false;
    Exprs sizes = sizesOf(kernel.buffers[words.slot]);
    WordLayout &layout = found.layout;
    layout = {mask.getValue().countr_one(), sizes.empty() ? 0 : sizes.back().constantTerm()};
    if (!llvm::is_contained({2U, 4U, 8U}, layout.bits) || !llvm::isPowerOf2_64(layout.width))
      return false;
    Expr k = Expr::variable(KAxis);
    Expr n = Expr::variable(NAxis);
    Exprs panels = {ceilDiv(kernel.extent(NAxis), layout.width),
                    layout.linesFor(kernel.extent(KAxis).constantTerm()), layout.width};
    Expr offset = linearize(
        {floorDiv(n, layout.width), floorDiv(k, layout.depth()), mod(n, layout.width)}, panels);
    const Ranges &ranges = kernel.ranges;
    found.start = ranges.simplify(words.expr - ranges.simplify(offset));
    return ranges.simplify(shift.expr - ranges.simplify(layout.shiftOf(k))) == 0 &&
           !found.start.uses(NAxis) && !found.start.uses(KAxis) &&
           ranges.provesWithin(found.start, product(sizes) - product(panels) + 1);
  }

  static bool isPlainLoad(const Node &node) {
    return node.kind == Node::Kind::Load && node.predicate.empty() && node.after.empty();
  }

  /// Whether a node can be computed for all the columns of the last panel.
  bool hasPanels(NodeId id) const {
    const Node &node = nodes[id];
    if (node.kind != Node::Kind::Load)
      return !node.mayFault();
    Ranges padded = kernel.ranges;
    Expr offset = node.expr;
    for (auto [axis, length] : {std::pair(NAxis, found.layout.width), {KAxis, found.block}}) {
      Expr run = Expr::variable(padded.addVariable(ceilDiv(kernel.extent(axis), length)));
      offset =
          offset.replaceVariable(axis, run * length + Expr::variable(padded.addVariable(length)));
    }
    return isPlainLoad(node) && padded.provesWithin(padded.simplify(offset),
                                                    product(sizesOf(kernel.buffers[node.slot])));
  }

  template <typename Conversion>
  bool convertsBytes(NodeId id) const {
    return is<Conversion>(id) && nodes[operand(id, 0)].type.isInteger(8);
  }

  void findIntegers(NodeId first) {
    auto [converted, scale] = splitScale(first);
    PackedMatmul::Integers integers{.rowScale = scale};
    if (is<arith::SubFOp>(converted) && convertsBytes<arith::SIToFPOp>(operand(converted, 1))) {
      integers.rowZero = operand(operand(converted, 1), 0);
      converted = operand(converted, 0);
    }
    int64_t block = found.block;
    for (std::optional<NodeId> table : {integers.rowZero, integers.rowScale})
      block = table ? std::min(block, blockOf(*table).value_or(0)) : block;
    if (!convertsBytes<arith::SIToFPOp>(converted) || block < found.layout.depth())
      return;
    integers.bytes = operand(converted, 0);
    NodeId level = found.steps;
    if (is<arith::SubFOp>(level)) {
      NodeId zero = operand(level, 1);
      level = operand(level, 0);
      auto constant = dyn_cast_if_present<FloatAttr>(nodes[zero].constant);
      if (convertsBytes<arith::UIToFPOp>(zero))
        integers.zero = zero;
      else if (constant && constant.getValue().isInteger() && constant.getValueAsDouble() >= 0 &&
               constant.getValueAsDouble() <= UINT8_MAX)
        integers.constantZero = static_cast<int32_t>(constant.getValueAsDouble());
      else
        return;
    }
    if (!is<arith::SIToFPOp>(level) || operand(level, 0) != found.level)
      return;
    found.integers = integers;
    found.block = block;
  }

  const StagedKernel &kernel;
  const std::vector<Node> &nodes;
  PackedMatmul found;
};

} // namespace

int64_t panelWidthFor(int64_t columns, bool meetsBytes, const Target &target) {
  int64_t lanes = target.vectorBytes() / 4;
  // Without a dot instruction a block's lines stay in registers, which have room for one vector
  // each.
  if (meetsBytes && target.vectorRegisters() <= 16 && !target.features.has(Feature::AvxVnni))
    return lanes;
  int64_t wide = lanes * target.tuning.tileVectors;
  int64_t narrow = lanes * 2;
  // Threads share narrow panels more evenly. But floats multiply a tenth faster in wide ones,
  // unless unused columns undo that.
  bool isWasteful = 10 * llvm::alignTo(columns, wide) > 11 * llvm::alignTo(columns, narrow);
  return meetsBytes || isWasteful ? narrow : wide;
}

std::optional<int64_t> blockAlong(ArrayRef<Expr> exprs, unsigned axis, const Ranges &ranges) {
  int64_t block = kWholeDepth;
  for (const Expr &expr : exprs) {
    if (!expr.uses(axis))
      continue;
    block = std::min(block, kLongestBlock);
    while (strideInLanes(expr, axis, block, ranges) != Expr(0))
      if (block /= 2; block < kDotDepth)
        return std::nullopt;
  }
  return block;
}

std::optional<PackedMatmul> findPackedMatmul(const StagedKernel &kernel) {
  if (!kernel.contraction)
    return std::nullopt;
  const Node &contraction = kernel.nodes[*kernel.contraction];
  if (packedOperandsOf(contraction.op).empty() || skipsZeros(contraction.op) ||
      !contraction.type.isF32() || kernel.extent(KAxis).asConstant().value_or(0) == 0)
    return std::nullopt;
  return Finder(kernel).run();
}

} // namespace fusec
