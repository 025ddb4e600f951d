#pragma once

#include "compiler/backends/common/CodeBuilder.h"
#include "passes/schedule/cpu/Layout.h"
#include "passes/schedule/cpu/Target.h"
#include "passes/stages/Stages.h"

#include "llvm/ADT/StringMap.h"

namespace fusec {

/// What a kernel's function is given, loaded once at its entry.
struct KernelArguments {
  KernelArguments(CodeBuilder &builder, const StagedKernel &kernel, const Target &target);
  /// For another kernel in the same function.
  KernelArguments(const KernelArguments &other, const StagedKernel &kernel);

  /// An address in the memory that the phases share.
  mlir::Value inPartials(mlir::Value byteOffset) const;

  CodeBuilder &builder;
  const StagedKernel &kernel;
  const Target &target;
  Values buffers;
  mlir::Value partials;
  llvm::StringMap<mlir::Value> symbols;
};

/// A place in the loop nest: the variables bound so far, of which one may run across lanes. It
/// turns index expressions into code, and picks the cheapest form of each memory access.
class Position {
public:
  explicit Position(const KernelArguments &arguments);

  /// Sets an axis or a checked index.
  void bind(unsigned variable, mlir::Value value);
  /// `count` lanes from `start`, a multiple of `count`. With `remaining`, only that many are in
  /// range.
  void bindLanes(unsigned axis, mlir::Value start, unsigned count, mlir::Value remaining);

  AxisSet boundAxes() const { return bound; }
  unsigned laneCount() const { return lanes.count; }
  /// 1 for a node that does not change across the lanes.
  unsigned lanesOf(const Node &node) const {
    return node.variesAlong(lanes.axis) ? lanes.count : 1;
  }
  /// How many lanes are in range, or null for all.
  mlir::Value remainingLanes() const { return lanes.remaining; }
  /// The lanes that are in range, or null for all.
  mlir::Value laneMask() const;

  /// A scalar, unless it varies across the lanes.
  mlir::Value emit(const Expr &expr) const;
  /// The value in lane 0. It must use no checked index that varies across the lanes.
  mlir::Value emitFirst(const Expr &expr) const;
  /// Where no margin is negative; null if there is none.
  mlir::Value holds(llvm::ArrayRef<Expr> margins) const;

  /// Whether a margin is known to have one sign in all the lanes.
  bool isUniform(const Expr &margin) const;
  /// Whether a margin steps by 1 or -1 from lane to lane, as `holdsInSomeLane` needs.
  bool changesSignOnce(const Expr &margin) const;
  mlir::Value holdsInSomeLane(const Expr &margin) const;

  mlir::Value load(const Node &node) const;
  /// Fetches what a contiguous load will read `distance` further along `axis`, if that exists.
  void prefetch(const Node &load, unsigned axis, int64_t distance) const;
  /// The same for each load that is contiguous across the lanes and moves along `axis`.
  void prefetchLines(unsigned axis, int64_t distance) const;
  void store(const Store &store, mlir::Value value, bool stream) const;
  /// How many of `stores`, from the first on, fill each other's gaps; 1 if none do.
  size_t countInterleaved(llvm::ArrayRef<Store> stores) const;
  void storeInterleaved(const Store &first, const Values &values) const;

private:
  struct Lanes {
    unsigned axis = 0;
    unsigned count = 1;
    mlir::Value remaining;
  };

  mlir::Value emitSum(const Expr &expr, bool allLanes) const;
  mlir::Value emitAtom(const Atom &atom, bool allLanes) const;
  /// Whether the atom divides neighbouring numbers by a symbolic size, as a reshape does.
  bool dividesLanesBySize(const Atom &atom) const;
  mlir::Value emitLaneDivision(const Atom &atom) const;
  mlir::Value holds(const Expr &margin) const;
  bool usesVaryingIndex(const Expr &expr) const;
  std::optional<Expr> laneStride(const Expr &expr, unsigned count) const;
  /// The widest part of the lanes in which `offset` has a stride, or all of them.
  unsigned partWidth(const Expr &offset) const;
  Position part(unsigned first, unsigned count) const;
  mlir::Value loadWithGaps(const Node &node, int64_t stride) const;
  void updateLanes(const Store &store, mlir::Value value) const;

  CodeBuilder *builder;
  const KernelArguments *arguments;
  Values variables;
  AxisSet bound = 0;
  Lanes lanes;
};

/// Whether this is a load that is contiguous along `axis`, at an address that no data decides.
bool isLine(const Node &node, unsigned axis);

} // namespace fusec
