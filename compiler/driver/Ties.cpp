#include "compiler/driver/Ties.h"

#include "compiler/frontends/FixedValues.h"
#include "dialects/fuse/Extends.h"
#include "dialects/fuse/GraphBuilder.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace fusec {
namespace {

/// If `name` fits `pattern`, gives `other` with each `*` replaced by what the pattern's stood for.
std::optional<std::string> translate(StringRef name, StringRef pattern, StringRef other) {
  if (!pattern.contains('*'))
    return name == pattern ? std::optional(other.str()) : std::nullopt;
  auto [head, tail] = pattern.split('*');
  auto [otherHead, otherTail] = other.split('*');
  if (!name.consume_front(head))
    return std::nullopt;
  // Between two stars, the first place that fits is as good as any later one.
  size_t length = tail.contains('*') ? name.find(tail.split('*').first)
                                     : name.size() - std::min(name.size(), tail.size());
  if (length == StringRef::npos)
    return std::nullopt;
  std::optional<std::string> rest = translate(name.drop_front(length), tail, otherTail);
  return rest ? std::optional((otherHead + name.take_front(length) + *rest).str()) : std::nullopt;
}

std::vector<std::string> namesOf(ArrayAttr attributes, unsigned count, StringRef fallback) {
  std::vector<std::string> names;
  for (unsigned index = 0; index < count; ++index) {
    auto name =
        attributes ? cast<DictionaryAttr>(attributes[index]).getAs<StringAttr>(kNameAttr) : nullptr;
    names.push_back(name ? name.str() : fmt::format("{}{}", fallback.str(), index));
  }
  return names;
}

std::string listSome(ArrayRef<std::string> names) {
  constexpr size_t kMost = 6;
  return fmt::format("'{}'{}", fmt::join(names.take_front(kMost), "', '"),
                     names.size() > kMost ? ", ..." : "");
}

void markNamed(func::FuncOp function, const std::string &present, const std::string &past) {
  auto inputs = namesOf(function.getArgAttrsAttr(), function.getNumArguments(), "arg");
  auto outputs = namesOf(function.getResAttrsAttr(), function.getNumResults(), "result");
  if (llvm::count(present, '*') != llvm::count(past, '*'))
    fail("cannot tie '{}' to '{}'; give both the same number of stars", present, past);
  bool anyFits = false;
  for (auto [result, output] : llvm::enumerate(outputs)) {
    std::optional<std::string> input = translate(output, present, past);
    if (!input)
      continue;
    anyFits = true;
    unsigned argument = llvm::find(inputs, *input) - inputs.begin();
    if (argument == inputs.size())
      fail("cannot tie output '{}': the model has no input '{}'; name one of {}", output, *input,
           listSome(inputs));
    if (extendedArgument(function, result) == argument)
      continue;
    if (extendedArgument(function, result) || isExtended(function, argument))
      fail("cannot tie output '{}' to input '{}': one of them is tied already; name each once",
           output, *input);
    if (function.getArgAttr(argument, kShapeAttr) || function.getResultAttr(result, kShapeAttr))
      fail("cannot tie output '{}' to input '{}': the graph was saved with their layouts built in; "
           "compile the model that it came from",
           output, *input);
    function.setResultAttr(result, kExtendsAttr, Builder(function).getI64IntegerAttr(argument));
  }
  if (!anyFits)
    fail("cannot tie '{}': the model has no such output; name one of {}", present,
         listSome(outputs));
}

/// Untied, an `append` clears the rest of the cache, which would take a pass over all of it.
void keepRest(Value present) {
  auto append = present.getDefiningOp<CompositeOp>();
  if (!append || append.getCallee() != "append")
    return;
  NamedAttrList options(append.getOptionsAttr());
  options.set("keep_rest", UnitAttr::get(present.getContext()));
  append.setOptionsAttr(options.getDictionary(present.getContext()));
}

/// The ONNX importer joins an f16 cache and its new rows in f32, and rounds the output. A tied
/// cache is all that there is to read, so the new rows are rounded first.
void joinNarrow(OpOperand &result, Value past) {
  auto rounding = result.get().getDefiningOp<arith::TruncFOp>();
  auto wide = rounding ? rounding.getIn().getDefiningOp<ConcatOp>() : nullptr;
  auto start = wide ? wide.getInputs().front().getDefiningOp<arith::ExtFOp>() : nullptr;
  if (!start || start.getIn() != past || elementTypeOf(past) != elementTypeOf(rounding))
    return;
  GraphBuilder builder(wide);
  SmallVector<Value> parts = {past};
  for (Value part : wide.getInputs().drop_front())
    parts.push_back(builder.convert(part, elementTypeOf(past)));
  Value narrow = builder.concat(static_cast<int64_t>(wide.getAxis()), parts);
  rounding.replaceAllUsesWith(narrow);
  wide.replaceAllUsesWith(builder.convert(narrow, elementTypeOf(wide)));
}

} // namespace

void markTies(func::FuncOp function, const Options &options, bool hasExample) {
  for (const auto &[present, past] : options.ties)
    markNamed(function, present, past);
  Operation *terminator = function.front().getTerminator();
  for (OpOperand &result : terminator->getOpOperands()) {
    std::optional<unsigned> argument = extendedArgument(function, result.getOperandNumber());
    if (!argument)
      continue;
    if (options.target != DeviceKind::Cpu)
      fail(
          "outputs can be tied to inputs only on the CPU; compile for the target '{}' without ties",
          toString(options.target));
    BlockArgument past = function.getArgument(*argument);
    if (function->hasAttr(kNeedsValuesAttr)) {
      // A mere signature has no ops, and shows the tie so.
      result.set(past);
    } else if (hasExample && past.use_empty()) {
      // The branch that a decoder takes for its first step does not look at the past.
      function.removeResultAttr(result.getOperandNumber(),
                                StringAttr::get(function.getContext(), kExtendsAttr));
    } else {
      keepRest(result.get());
      joinNarrow(result, past);
    }
  }
  function.setType(FunctionType::get(function.getContext(), function.getArgumentTypes(),
                                     terminator->getOperandTypes()));
}

} // namespace fusec
