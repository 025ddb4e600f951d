// What the import of one node works with: checked inputs and attributes, sizes, and a builder.
#pragma once

#include "compiler/frontends/onnx/Assumptions.h"
#include "compiler/frontends/onnx/Evaluator.h"
#include "compiler/frontends/onnx/FlatGraph.h"
#include "compiler/frontends/onnx/InputValues.h"
#include "compiler/frontends/onnx/ModelValue.h"
#include "runtime/execution/Executable.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/StringSet.h"

namespace fusec::onnx {

using Integers = llvm::SmallVector<int64_t, 4>;

/// A set of element types.
enum Kinds : uint8_t {
  Bools = 1,
  SignedIntegers = 2,
  UnsignedIntegers = 4,
  Floats = 8,
  /// Of under 8 bits.
  SmallIntegers = 16,
  /// Of 8 bits or fewer.
  Minifloats = 32,
  AnyIntegers = SignedIntegers | UnsignedIntegers,
  SignedNumbers = SignedIntegers | Floats,
  Numbers = AnyIntegers | Floats,
  /// An op that only moves elements takes the storage types too.
  AnyKind = Numbers | Bools,
  StorageTypes = SmallIntegers | Minifloats,
  AnyType = AnyKind | StorageTypes
};

mlir::Type typeFor(DType type, mlir::Builder &builder);
/// With the very elements that its type can hold.
Operand rounded(GraphBuilder &builder, const Operand &operand);

/// What an op does with the elements of its inputs.
enum class Role : uint8_t {
  /// It gets f16 and bf16 as f32.
  Computes,
  /// It gets them as they are held, so that a Gather does not widen its whole table.
  Moves
};

/// `first, first + 1, ..., end - 1`.
inline Integers axesBetween(int64_t first, int64_t end) {
  return llvm::to_vector<4>(llvm::seq(first, end));
}

constexpr size_t kMaxRank = 32;
/// Throws Error on a rank or a count of bytes that no tensor can have.
void checkSizes(llvm::ArrayRef<Expr> sizes);

struct LoopState;

/// What the nodes of one import share.
struct ImportState {
  ImportState(const FlatGraph &graph, mlir::Location location, mlir::Block *block)
      : graph(graph), builder(location, block, block->end()), values(graph.valueNames.size()) {}

  const FlatGraph &graph;
  GraphBuilder builder;
  Assumptions assumptions{builder};
  Parameters parameters;
  Evaluator evaluator{builder, assumptions, parameters};
  /// By ValueId.
  std::vector<ModelValue> values;
  /// The names of the inputs whose values are taken as constants.
  std::vector<std::string> fixedInputs;
  /// Whether a branch whose condition follows from flags among the inputs is chosen at import.
  bool fixesFlags = false;
  /// Counts a node each time that it is imported.
  size_t nodesOfBodies = 0;
  /// What the last import of each loop found out about its state.
  llvm::DenseMap<const Node *, std::shared_ptr<const LoopState>> loopStates;
  /// How many random ops there are so far.
  uint32_t draws = 0;
};

/// Every member throws Error on a node that is invalid or unsupported.
class NodeImporter : public GraphBuilder {
public:
  NodeImporter(ImportState &state, const Node &node, Role role);

  /// 0 for an op outside the default domain.
  int64_t opset() const { return standIns.empty() ? node.opset : kNewestOpset; }

  size_t inputCount() const { return standIns.empty() ? node.inputs.size() : standIns.size(); }
  bool hasInput(size_t index) const;
  /// For messages: "input 1 ('scale')".
  std::string describeInput(size_t index) const;
  const ModelValue &inputValue(size_t index);
  Operand input(size_t index, Kinds allowed = AnyKind);
  /// An input that must have the element type of `like`.
  Operand inputLike(size_t index, const Operand &like);
  /// The same, for an input of one element. It comes with rank 0.
  Operand scalarInput(size_t index, const Operand &like);
  /// All inputs, which must have one element type.
  Operands inputs(Kinds allowed);
  /// The elements of an input that decides axes or ranks, and so must be known at import.
  Elements knownInput(size_t index, Kinds allowed);
  /// The same as numbers, for which any size among them is fixed.
  llvm::SmallVector<double> realsInput(size_t index);
  /// An input that is one of the model's weights, unless its elements were not read.
  std::optional<Tensor> weightInput(size_t index);
  /// For a value that cannot be evaluated. Asks for the inputs that it depends on if all are small.
  /// Otherwise the error is `problem` with the cause.
  [[noreturn]] void insistOnKnowing(mlir::Value value, const std::string &problem) const;
  Exprs sizesInput(size_t index);
  /// Sizes, none of which may be negative. Those that are data are read when the model runs.
  Exprs shapeInput(size_t index);
  Integers integersInput(size_t index);
  /// A list that was an attribute until opset `since` made it an input.
  std::optional<Exprs> movedList(llvm::StringRef name, size_t index, int64_t since);
  Exprs requiredList(llvm::StringRef name, size_t index, int64_t since);
  /// Fixes any size among them.
  Integers numbersOf(llvm::ArrayRef<Expr> list);

  template <typename T>
  std::optional<T> attribute(llvm::StringRef name) {
    const Attribute *found = findAttribute(name);
    if (found && !std::holds_alternative<T>(found->value))
      invalid("its attribute '{}' is of the wrong kind", name.str());
    return found ? std::optional(std::get<T>(found->value)) : std::nullopt;
  }
  template <typename T>
  T requiredAttribute(llvm::StringRef name) {
    if (std::optional<T> value = attribute<T>(name))
      return *value;
    invalid("its attribute '{}' is missing", name.str());
  }
  int64_t integer(llvm::StringRef name, int64_t fallback);
  bool flag(llvm::StringRef name, bool fallback = false);
  double real(llvm::StringRef name, float fallback);
  /// One of `choices`, by default the first.
  std::string choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> choices);
  /// For an attribute or input that has no bearing on the result.
  void ignoreAttribute(llvm::StringRef name) { findAttribute(name); }
  void ignoreInput(size_t index);

  /// Runs the importer of another op with this node's attributes, and gives its first result. It
  /// gets `operands` as its inputs, whatever their kinds.
  Operand delegate(void (*import)(NodeImporter &), llvm::ArrayRef<Operand> operands);

  /// Counts a negative axis from the end.
  static int64_t axisIn(int64_t axis, int64_t rank);
  /// The same for several, which must be distinct. Their order stays.
  static Integers axesIn(llvm::ArrayRef<int64_t> axes, int64_t rank);
  /// The same, sorted, and each once however often it is named.
  static Integers setOfAxes(llvm::ArrayRef<int64_t> axes, int64_t rank);

  size_t outputCount() const { return node.outputs.size(); }
  bool wantsOutput(size_t index) const;
  /// Gives the next output.
  void output(ModelValue value) { results.push_back(std::move(value)); }
  /// Refuses an attribute or an input that was not read, and publishes the outputs.
  void finish();

  Assumptions &sizes() { return state.assumptions; }
  Evaluator &evaluator() { return state.evaluator; }
  /// For the ops that import graphs of their own.
  ImportState &shared() { return state; }
  const Node &source() const { return node; }
  uint32_t nextDraw() { return state.draws++; }

  /// A symbol with the value of `count`, an i64 of one element. A value that is negative, or
  /// over `most`, is an error at run time.
  Expr readSize(mlir::Value count, llvm::StringRef name,
                const std::optional<Expr> &most = std::nullopt);

  /// Leaves f16 and bf16 unrounded.
  Operand cast(const Operand &from, DType to);
  /// As f32, or f64 for f64 and for integers.
  Operand widened(const Operand &from);
  /// Holds all in f32 if one is unrounded, so that one primitive can take them.
  void holdAlike(llvm::MutableArrayRef<Operand> operands);
  Operand stored(const Tensor &tensor);
  /// The sizes to which NumPy would broadcast two shapes.
  Exprs broadcastSizes(llvm::ArrayRef<Expr> a, llvm::ArrayRef<Expr> b);
  /// Broadcasts all to their common sizes.
  void broadcastTogether(llvm::MutableArrayRef<Operand> operands);
  /// Broadcasts one way: `target` stays as it is.
  Operand broadcastTo(const Operand &operand, llvm::ArrayRef<Expr> target);
  /// Demands these sizes of `operand`, and gives it with their spelling.
  Operand withSizes(const Operand &operand, llvm::ArrayRef<Expr> target);
  /// Checks the other axes, and gives the result.
  Operand join(int64_t axis, llvm::ArrayRef<Operand> given);
  /// Adds axes of size 1, which have these positions in the result.
  Operand unsqueeze(const Operand &operand, llvm::ArrayRef<int64_t> axes);
  /// Drops axes whose size must be 1.
  Operand squeeze(const Operand &operand, llvm::ArrayRef<int64_t> axes);
  /// `total / parts`, which must leave nothing over.
  Expr divideEvenly(const Expr &total, const Expr &parts, const std::string &problem);

  /// A composite whose one result has the type of its first operand.
  Operand apply(llvm::StringRef name, llvm::ArrayRef<Operand> operands,
                llvm::ArrayRef<mlir::NamedAttribute> options = {});
  mlir::ResultRange compositeWithResults(llvm::StringRef name, mlir::ValueRange operands,
                                         mlir::TypeRange results,
                                         llvm::ArrayRef<mlir::NamedAttribute> options);
  mlir::NamedAttribute flagOption(llvm::StringRef name, bool isSet = true);
  mlir::NamedAttribute option(llvm::StringRef name, double number);
  mlir::NamedAttribute option(llvm::StringRef name, llvm::StringRef text);
  mlir::NamedAttribute option(llvm::StringRef name, llvm::ArrayRef<int64_t> axes);
  mlir::NamedAttribute option(llvm::StringRef name, llvm::ArrayRef<Expr> list);

private:
  const Attribute *findAttribute(llvm::StringRef name);
  Operand respell(const Operand &operand);
  Operand forComputing(const Operand &operand);
  Operand checkedResult(const Operand &result);

  ImportState &state;
  const Node &node;
  Role role;
  llvm::SmallBitVector readInputs;
  llvm::StringSet<> readAttributes;
  std::vector<ModelValue> results;
  /// What takes the place of the inputs during `delegate`.
  std::vector<ModelValue> standIns;
};

/// Adds the nodes where the builder inserts. Throws Error, which names the node at fault.
void importNodes(ImportState &state, llvm::ArrayRef<Node> nodes);

} // namespace fusec::onnx
