#include "passes/stages/JoinStages.h"

#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec {
namespace {

/// Finds how a reduction of stage `level + 1` could be made in stage `level`.
class Matcher {
public:
  Matcher(const StagedKernel &kernel, unsigned level)
      : kernel(kernel), nodes(kernel.nodes), level(level) {}

  /// The node that takes the place of `reduction`.
  std::optional<Node> join(Node reduction) const {
    if (reduction.kind != Node::Kind::Reduced || reduction.join || reduction.constant)
      return std::nullopt;
    std::optional<Match> match = reduction.combiner == Combiner::Sum
                                     ? matchSum(reduction.operands.front())
                                     : matchArgExtreme(reduction);
    if (!match || (nodes[match->join.origin].axes & kernel.innerAxes()) != 0 ||
        llvm::any_of(match->terms, [&](NodeId term) { return nodes[term].level > level; }))
      return std::nullopt;
    reduction.operands = match->terms;
    reduction.join = match->join;
    return reduction;
  }

private:
  struct Match {
    Join join;
    SmallVector<NodeId, 3> terms;
  };
  using Pair = std::pair<NodeId, NodeId>;

  template <typename... Ops>
  bool is(NodeId id) const {
    return nodes[id].kind == Node::Kind::Compute && isa<Ops...>(nodes[id].op);
  }

  NodeId operand(NodeId id, unsigned position) const { return nodes[id].operands[position]; }

  /// The operands of an op that commutes.
  std::array<Pair, 2> bothOrders(NodeId id) const {
    return {Pair(operand(id, 0), operand(id, 1)), Pair(operand(id, 1), operand(id, 0))};
  }

  std::optional<APFloat> floatConstant(NodeId id) const {
    if (nodes[id].kind != Node::Kind::Constant || !isa<FloatType>(nodes[id].type))
      return std::nullopt;
    return cast<FloatAttr>(nodes[id].constant).getValue();
  }

  bool isInfinity(NodeId id) const {
    std::optional<APFloat> value = floatConstant(id);
    return value && value->isInfinity();
  }

  bool isTwo(NodeId id) const {
    if (std::optional<APFloat> value = floatConstant(id))
      return value->isExactlyValue(2);
    return nodes[id].kind == Node::Kind::Constant &&
           cast<IntegerAttr>(nodes[id].constant).getValue() == 2;
  }

  /// A narrow float is widened on its way into a reduction, and narrowed on its way out.
  NodeId unconverted(NodeId id) const {
    return nodes[id].kind == Node::Kind::Convert ? operand(id, 0) : id;
  }

  bool isPlainReduction(NodeId id) const {
    return nodes[id].kind == Node::Kind::Reduced && !nodes[id].join && !nodes[id].constant;
  }

  /// Terms that the graph rounds to a narrow type end in a Convert, and so match nothing.
  std::optional<Match> matchSum(NodeId term) const {
    if (is<math::ExpOp>(term) && is<arith::SubFOp>(operand(term, 0))) {
      auto [x, origin] = bothOrders(operand(term, 0)).front();
      if (isPeakOf(origin, x))
        return Match{{Join::Kind::ScaledExpSum, origin}, {x}};
    }
    if (is<math::PowFOp, math::FPowIOp>(term) && isTwo(operand(term, 1)))
      return matchSquare(operand(term, 0), 1);
    if (is<arith::MulFOp>(term))
      for (auto [deviation, other] : bothOrders(term))
        if (std::optional<double> scale = scaleOf(other, deviation))
          return matchSquare(deviation, *scale);
    return std::nullopt;
  }

  std::optional<Match> matchSquare(NodeId deviation, double scale) const {
    if (!is<arith::SubFOp>(deviation))
      return std::nullopt;
    return Match{{Join::Kind::Moments, operand(deviation, 1), scale}, {operand(deviation, 0)}};
  }

  /// Whether `origin` is the maximum of `x`, at least where that is finite. Far from the maximum,
  /// the rounding of `x - origin` would show in the sum.
  bool isPeakOf(NodeId origin, NodeId x) const {
    if (is<arith::SelectOp>(origin) && testsForInfinity(operand(origin, 0)))
      return (floatConstant(operand(origin, 1)) && isPeakOf(operand(origin, 2), x)) ||
             (floatConstant(operand(origin, 2)) && isPeakOf(operand(origin, 1), x));
    if (is<arith::MaximumFOp>(origin))
      return llvm::any_of(bothOrders(origin), [&](Pair pair) {
        return isInfinity(pair.first) && isPeakOf(pair.second, x);
      });
    return isPlainReduction(origin) && nodes[origin].combiner == Combiner::Max &&
           operand(origin, 0) == x;
  }

  bool testsForInfinity(NodeId id) const {
    return is<math::IsInfOp, math::IsFiniteOp>(id) ||
           (is<arith::CmpFOp>(id) && (isInfinity(operand(id, 0)) || isInfinity(operand(id, 1))));
  }

  /// `scaled / value`, if that is a power of two such as keeps a sum of squares from overflowing.
  /// With a smaller one, the distance of two terms could overflow where the sum does not.
  std::optional<double> scaleOf(NodeId scaled, NodeId value) const {
    constexpr int kLeastExponent = -64;
    if (scaled == value)
      return 1;
    if (!is<arith::MulFOp>(scaled))
      return std::nullopt;
    for (auto [first, second] : bothOrders(scaled))
      if (std::optional<APFloat> factor = floatConstant(second);
          factor && first == value && factor->getExactLog2() >= kLeastExponent &&
          factor->getExactLog2() <= 0)
        return factor->convertToDouble();
    return std::nullopt;
  }

  /// The least or greatest of `select(x is extreme, index, identity)`.
  std::optional<Match> matchArgExtreme(const Node &reduction) const {
    NodeId term = reduction.operands.front();
    if (!isa<IntegerType>(reduction.type) || !picksOne(reduction.combiner) ||
        !is<arith::SelectOp>(term) || nodes[operand(term, 2)].kind != Node::Kind::Constant ||
        nodes[operand(term, 2)].constant != identityOf(reduction.combiner, reduction.type))
      return std::nullopt;
    for (auto [x, limit] : comparedPairs(operand(term, 0))) {
      NodeId extreme = unconverted(limit);
      if (isPlainReduction(extreme) && picksOne(nodes[extreme].combiner) &&
          unconverted(operand(extreme, 0)) == x)
        return Match{{Join::Kind::ArgExtreme, extreme}, {operand(extreme, 0), operand(term, 1)}};
    }
    return std::nullopt;
  }

  static bool picksOne(Combiner combiner) {
    return combiner != Combiner::Sum && combiner != Combiner::Product;
  }

  /// Each (x, y) for which `condition` says "x is NaN or equals y".
  SmallVector<Pair, 2> comparedPairs(NodeId condition) const {
    if (is<arith::CmpIOp>(condition) &&
        cast<arith::CmpIOp>(nodes[condition].op).getPredicate() == arith::CmpIPredicate::eq)
      return llvm::to_vector<2>(bothOrders(condition));
    auto compares = [&](NodeId id, arith::CmpFPredicate predicate) {
      return is<arith::CmpFOp>(id) && cast<arith::CmpFOp>(nodes[id].op).getPredicate() == predicate;
    };
    if (!is<arith::OrIOp, arith::MaxUIOp>(condition))
      return {};
    for (auto [equal, isNan] : bothOrders(condition))
      if (compares(equal, arith::CmpFPredicate::OEQ) && compares(isNan, arith::CmpFPredicate::UNO))
        for (Pair pair : bothOrders(equal))
          if (operand(isNan, 0) == pair.first && operand(isNan, 1) == pair.first)
            return {pair};
    return {};
  }

  const StagedKernel &kernel;
  ArrayRef<Node> nodes;
  unsigned level;
};

/// Whether stage `level + 1` has gone into stage `level`.
bool joinNext(StagedKernel &kernel, unsigned level) {
  Stage &next = kernel.stages[level + 1];
  // Its stores wait for the stage after it. None leaves the last stage, which alone may overwrite
  // an operand.
  if (!next.stores.empty() && level + 2 == kernel.stages.size())
    return false;
  SmallVector<Node, 2> joined;
  for (NodeId id : next.reductions) {
    std::optional<Node> node = Matcher(kernel, level).join(kernel.nodes[id]);
    if (!node)
      return false;
    joined.push_back(std::move(*node));
  }
  for (auto [id, node] : llvm::zip_equal(next.reductions, joined))
    kernel.nodes[id] = std::move(node);
  kernel.stages[level].reductions.append(next.reductions);
  if (!next.stores.empty())
    kernel.stages[level + 2].stores.append(next.stores);
  kernel.stages.erase(&next);
  for (Node &node : kernel.nodes)
    if (node.level > level + 1)
      --node.level;
  return true;
}

/// The maximum of an argmax is often needed by nothing else.
void dropUnusedReductions(StagedKernel &kernel) {
  std::vector<bool> needed(kernel.nodes.size());
  for (const Store *store : kernel.allStores())
    needed[store->value] = true;
  for (NodeId id = kernel.nodes.size(); id-- > 0;) {
    const Node &node = kernel.nodes[id];
    if (!needed[id])
      continue;
    for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
      needed[input] = true;
    if (node.join && node.join->kind != Join::Kind::ArgExtreme)
      needed[node.join->origin] = true;
  }
  for (Stage &stage : kernel.stages)
    llvm::erase_if(stage.reductions, [&](NodeId id) { return !needed[id]; });
}

} // namespace

StagedKernel joinStages(StagedKernel kernel) {
  for (unsigned level = 0; level + 1 < kernel.stages.size();) {
    if (joinNext(kernel, level))
      dropUnusedReductions(kernel);
    else
      ++level;
  }
  return kernel;
}

bool canJoinStages(const StagedKernel &kernel) {
  return kernel.stages.size() > 1 && joinStages(kernel).stages.size() < kernel.stages.size();
}

} // namespace fusec
