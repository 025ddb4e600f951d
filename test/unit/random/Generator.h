// Grows a random graph, one move at a time. To cover a new kind of op, write a move and add it to
// the table of its file.
#pragma once

#include "dialects/fuse/GraphBuilder.h"
#include "passes/common/Symbols.h"
#include "test/unit/random/Dice.h"
#include "test/unit/random/RandomGraph.h"

#include <optional>
#include <vector>

namespace fusec::fuzz {

using mlir::Type;
using mlir::Value;

constexpr size_t kMostAxes = 5;

class Generator : public Dice, public GraphBuilder {
public:
  Generator(mlir::MLIRContext &context, uint64_t seed);
  RandomGraph generate(unsigned moveLimit, bool withControl = false);
  RandomGraph generateStencils(unsigned moveLimit);

  /// A size that is likely to be used elsewhere in the graph too.
  Expr anySize() { return among(palette); }
  /// Sizes that fit.
  Exprs anySizes();
  /// The least and the greatest value under the graph's bindings.
  int64_t least(const Expr &size) const;
  int64_t most(const Expr &size) const;
  /// Whether a tensor, or with more `slack` a loop nest, is small enough under every binding.
  bool fits(llvm::ArrayRef<Expr> sizes, int64_t slack = 1) const;
  /// Sorted, and not empty unless the rank is 0.
  std::vector<int64_t> someAxes(size_t rank);

  Type anyFloatType();
  Type anyIntegerType();
  Type anyType();

  /// A value of the graph, more likely a recent one.
  Value pick();
  /// The same, converted if it is of the other kind.
  Value pickFloat();
  Value pickInteger();
  /// Some value of this shape: one of the graph's, a new input, a constant or an iota.
  Value operand(llvm::ArrayRef<Expr> sizes, Type element, bool mustBeExact = false);
  Value operandLike(Value like, bool mustBeExact = false) {
    return operand(sizesOf(like), elementTypeOf(like), mustBeExact);
  }
  Value input(llvm::ArrayRef<Expr> sizes, Type element, const std::optional<Domain> &domain = {});
  /// A constant with random elements. The sizes are constant.
  Value literal(llvm::ArrayRef<Expr> sizes, Type element);

  /// Whether compiled code must give the interpreter's very bits. Only such a value may go to an op
  /// that jumps, since nothing could be said of the result otherwise.
  bool isExact(Value value);
  /// `value` if it is exact, else another of its shape.
  Value exact(Value value) { return isExact(value) ? value : operandLike(value, true); }
  /// Converts, with any signedness. An inexact float is replaced rather than made an integer.
  Value cast(Value value, Type element);
  /// Lets later moves use `value`.
  Value offer(Value value);
  /// Offers the values of so many moves.
  void play(int64_t moves);

  /// A new symbol for an op to bind, which gets `value` when the graph runs.
  Expr boundSymbol(const Expr &value, const std::optional<Expr> &limit = {});
  /// Builds the body of a branch or a loop. What is offered there is gone afterwards.
  void fill(mlir::Block &block, llvm::function_ref<llvm::SmallVector<Value>()> yielded);

private:
  void chooseSizes();
  void chooseHugeSizes();
  void chooseImageSizes();
  /// Points in space, matrices, or few long rows: each has schedules of its own.
  void chooseTypicalShape();
  /// Repeats and reorders `value` to get `sizes`, or gives null if it has other sizes.
  Value stretch(Value value, llvm::ArrayRef<Expr> sizes);
  Value reuse(llvm::ArrayRef<Expr> sizes, Type element, bool mustBeExact);
  Domain usualDomain() { return {isWild ? Domain::Kind::Wild : Domain::Kind::Tame}; }
  SizesAttr permutedStrides(llvm::ArrayRef<Expr> sizes);
  void storeIntoAnInput(unsigned result, Type type);
  void finish();

  mlir::OwningOpRef<mlir::func::FuncOp> function;
  RandomGraph graph;
  std::vector<SymbolBounds> symbols;
  /// The symbols that ops bind, and their values in terms of the others.
  std::vector<SymbolBounds> lateSymbols;
  SymbolValues lateValues;
  std::vector<Value (*)(Generator &)> deck;
  bool drawsControl = false;
  unsigned depth = 0;
  Exprs palette;
  /// Those of the first value, unless any will do.
  Exprs firstSizes;
  int64_t mostElements = 0;
  bool isWild = false;
  bool isHuge = false;
  Type mainType;
  std::vector<Value> pool;
};

inline bool isFloat(Value value) { return llvm::isa<mlir::FloatType>(elementTypeOf(value)); }
inline size_t rankOf(Value value) { return sizesOf(value).size(); }

struct Move {
  unsigned weight;
  /// Gives the new value, or null if the move does not suit what it picked.
  Value (*play)(Generator &);
};

llvm::ArrayRef<Move> controlMoves();
llvm::ArrayRef<Move> elementwiseMoves();
llvm::ArrayRef<Move> layoutMoves();
llvm::ArrayRef<Move> reductionMoves();

/// A few cheap elementwise ops on `value`, as before or after a reduction.
Value decorate(Generator &g, Value value);

} // namespace fusec::fuzz
