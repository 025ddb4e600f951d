// A kernel as stages over one iteration domain. Every back end starts from this form, and only
// maps it to lanes and threads.
//
// The domain has outer axes, whose points are independent "rows", and inner axes, which are
// reduced. A softmax over [m, n] has outer axis d0 and inner axis d1:
//
//   stage 0:  top   = max over d1 of x[d0*n + d1]
//   stage 1:  total = sum over d1 of exp(x[d0*n + d1] - top)
//   stage 2:  y[d0*n + d1] = exp(x[d0*n + d1] - top) / total
#pragma once

#include "dialects/fuse/Fuse.h"

#include <optional>
#include <string>
#include <vector>

namespace fusec {

using NodeId = unsigned;
/// Bit `i` stands for axis `i` of the domain.
using AxisSet = uint64_t;
constexpr unsigned kMaxAxes = 64;

/// How a reduction is made in the same sweep as the `origin` that its terms depend on. Its node
/// then has `x` as its first operand, and the origin enters only after the sweep. See JoinStages.h.
struct Join {
  enum class Kind : uint8_t {
    ArgExtreme,  ///< The second operand, combined over where `x` is NaN or equals `origin`.
    Moments,     ///< The sum of `scale * (x - origin)^2`.
    ScaledExpSum ///< The sum of `exp(x - origin)`.
  };
  Kind kind;
  /// For ArgExtreme it is the greatest or least `x`. The state finds that by itself, so the node
  /// need not be in any stage.
  NodeId origin;
  double scale = 1;
};

/// One scalar of the body. Each (value, index) pair of the graph gives one node.
struct Node {
  enum class Kind : uint8_t {
    Constant, ///< `constant`.
    Index,    ///< `expr`, as an i64.
    Load,     ///< Element `expr` of buffer `slot`.

    Compute,      ///< Result `slot` of the elementwise `op`, on `operands`.
    Combine,      ///< Its two operands, joined by `combiner`.
    Convert,      ///< Its operand as another float type, or as a wider integer.
    Choose,       ///< The first operand where `expr >= 0`, else the second.
    CheckedIndex, ///< Its operand, which must lie in [0, `expr`). It is variable `slot`.
    Gathered,     ///< Its operand, once the checks in `after` have passed.
    Scanned,      ///< Its operand, combined by `combiner` with all before it in the row.
    Reduced,      ///< Its operand, combined over the inner axes by `combiner`.
    Contracted    ///< The sum over the inner axes of the product of its two operands.
  };
  Kind kind;
  mlir::Type type;
  llvm::SmallVector<NodeId, 3> operands;
  /// The checked indices that must come first: those that its expressions mention, at least.
  llvm::SmallVector<NodeId, 1> after;
  Expr expr;
  /// Where one of these is negative, a load does not happen and a check does not apply.
  Exprs predicate;
  mlir::Operation *op = nullptr;
  /// For a reduction, what to start from in place of the usual identity.
  mlir::TypedAttr constant;
  unsigned slot = 0;
  Combiner combiner = Combiner::Sum;
  /// Whether a negative checked index counts from the end.
  bool wraps = false;
  /// Whether a converted integer is unsigned.
  bool zeroExtends = false;
  std::optional<Join> join;

  /// The axes along which the value changes.
  AxisSet axes = 0;
  /// How many stages must finish before it can be computed.
  unsigned level = 0;

  bool variesAlong(unsigned axis) const { return (axes >> axis & 1) != 0; }
  bool isReduction() const { return kind == Kind::Reduced || kind == Kind::Contracted; }
  /// A checked index, or an integer division whose divisor may be zero.
  bool mayFault() const;
  /// Rough cycles per element, in units of one vector addition.
  double cost() const;
};

struct Store {
  unsigned buffer;
  Expr offset;
  NodeId value;
  /// With one, the value joins what is there.
  std::optional<Combiner> combiner;
};

/// A result to whose elements any row may contribute, through stores with a combiner: a column
/// reduction beside row reductions, or a scatter-add. Threads then need a copy each.
struct Accumulation {
  unsigned buffer;
  Combiner combiner;
  /// That of the stored values, which is wider than the result's for narrow floats.
  mlir::Type type;
};

/// Before the kernel runs, buffer `result` must get the contents of buffer `base`.
struct Scatter {
  unsigned base;
  unsigned result;
};

/// One sweep over the inner axes of a row.
struct Stage {
  /// A joined one follows those that its origin needs.
  llvm::SmallVector<NodeId> reductions;
  llvm::SmallVector<Store> stores;
};

struct Stencil;

struct StagedKernel {
  /// The first variables are the axes, outer then inner. The rest are checked indices.
  Ranges ranges;
  unsigned outerCount = 0;
  unsigned axisCount = 0;
  /// The tensors read, then those written.
  llvm::SmallVector<mlir::Value> buffers;
  /// Operands come before their users.
  std::vector<Node> nodes;
  llvm::SmallVector<Stage> stages;
  /// Once per row, after the stages.
  llvm::SmallVector<Store> rowStores;
  /// The `Contracted` node. In a normalised domain the axes are then those of `MatmulAxis`.
  std::optional<NodeId> contraction;
  /// Unless it is an accumulation, the one stage makes the updates in the order of the inner axes,
  /// and rows update distinct elements.
  std::optional<Scatter> scatter;
  /// All have the same number of elements.
  llvm::SmallVector<Accumulation> accumulations;
  /// A stencil kernel has several domains. It has this, in place of all the above.
  std::shared_ptr<const Stencil> stencil;

  const Expr &extent(unsigned axis) const { return ranges.extent(axis); }
  Exprs extents(unsigned begin, unsigned end) const;
  Expr rowLength() const { return product(extents(outerCount, axisCount)); }
  AxisSet innerAxes() const;
  llvm::SmallVector<const Store *> allStores() const;
  /// The offset of each load and store.
  Exprs accesses() const;
  llvm::SmallVector<NodeId> scans() const;
  /// Whether the points of a row must be visited in the order of the inner axes.
  bool runsInOrder() const { return scatter ? accumulations.empty() : !scans().empty(); }
  /// Visits each index expression, predicates included.
  void forEachExpr(llvm::function_ref<void(Expr &)> visit);
  /// Fills in `axes` and `level` of the latest node, or of any whose inputs are up to date.
  void analyze(Node &node) const;

  /// The size symbols that its code reads, sorted.
  std::vector<std::string> symbols() const;
  /// The nodes for which `mayFault` holds. A kernel reports one by its position here, plus 1.
  llvm::SmallVector<NodeId> faults() const;
};

/// The nodes that `roots` need, up to reductions, operands first.
llvm::SmallVector<NodeId> nodesBelow(const StagedKernel &kernel, llvm::ArrayRef<NodeId> roots);

/// The first operand of the contraction does not vary along N, nor the second along M.
enum MatmulAxis : uint8_t { BatchAxis, MAxis, NAxis, KAxis };

/// Splits axes to remove divisions, merges those that every access crosses as one, and unrolls tiny
/// ones. There is then at least one outer axis, and at least one inner axis if there is a stage.
void normalizeDomain(StagedKernel &kernel);

/// Replaces `variable` by `high * factor + low`, which removes a division.
struct Split {
  unsigned variable;
  Expr factor;
};
/// A split that helps `expr`, of one of the variables that `isAxis` accepts.
std::optional<Split> findSplit(const Expr &expr, const Ranges &ranges,
                               llvm::function_ref<bool(unsigned)> isAxis);

} // namespace fusec
