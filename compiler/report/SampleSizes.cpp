// Chooses a value for each size symbol: as asked, as the given inputs imply, or a default.
#include "compiler/report/SampleInputs.h"
#include "compiler/report/Wording.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/CheckedArithmetic.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

namespace fusec {
namespace {

using Values = std::map<std::string, int64_t>;

/// Tried in turn until the model's guards hold. The first fills a vector and is still quick.
constexpr std::array<int64_t, 6> kDefaults = {16, 64, 256, 4, 2, 1};

Expr substitute(const Expr &expr, const Values &values) {
  return expr.substitute([&](const Atom &atom) -> std::optional<Expr> {
    auto found = values.find(atom.name);
    return found == values.end() ? std::nullopt : std::optional<Expr>(found->second);
  });
}

class SizeChooser {
public:
  SizeChooser(const std::string &name, const Executable &executable, mlir::func::FuncOp graph,
              const SampleRequest &request)
      : model(name), executable(executable), request(request), ports(executable.plan().inputs),
        ranges(rangesAround(graph)) {
    for (mlir::Value argument : graph.getArguments())
      for (const Expr &size : declared.emplace_back(sizesOf(argument)))
        size.walk([&](const Atom &atom) {
          if (atom.kind == Atom::Kind::Symbol)
            symbols.insert(atom.name);
        });
    for (RequireOp require : graph.getOps<RequireOp>()) {
      Condition condition = require.getCondition().getValue();
      if (condition.relation == Condition::Relation::Equal)
        assumedZero.push_back(condition.lhs - condition.rhs);
    }
  }

  Sample run() {
    checkRequestedSymbols();
    Values fixed = request.symbols;
    solve(equationsOfGivenInputs(), fixed);
    Values values = chooseDefaults(fixed);

    Sample sample{.inputs = inputsFor(values)};
    std::vector<std::string> chosen;
    for (const std::string &symbol : symbols)
      if (!fixed.contains(symbol))
        chosen.push_back(fmt::format("{} = {}", symbol, values[symbol]));
    if (!chosen.empty())
      addLine(sample.notes, "{}: note: no size was given, so {}", model, fmt::join(chosen, ", "));
    return sample;
  }

private:
  void checkRequestedSymbols() const {
    for (const auto &[name, value] : request.symbols) {
      if (symbols.empty())
        fail("there is no size '{}' to set: all the model's sizes are fixed", name);
      if (!symbols.contains(name))
        fail("there is no size '{}' to set; the model has '{}'", name, fmt::join(symbols, "', '"));
    }
  }

  /// Expressions that must be zero. Faults of the inputs alone are left for the program to report.
  std::vector<Expr> equationsOfGivenInputs() const {
    std::vector<Expr> equations;
    for (auto [given, sizes, port] : llvm::zip_equal(request.given, declared, ports)) {
      if (!given || given->sizes.size() != sizes.size())
        continue;
      for (auto [axis, size, actual] : llvm::enumerate(sizes, given->sizes)) {
        std::optional<int64_t> asked = substitute(size, request.symbols).asConstant();
        if (!size.asConstant() && asked && *asked != actual)
          fail("{} was set to {}, but it is axis {} of input '{}', which is {}; leave the size out",
               size.str(), *asked, axis, port.name, describe(*given));
        equations.push_back(size - actual);
      }
    }
    return equations;
  }

  /// Binds each symbol that is the one unknown of a linear equation, until none is.
  static void solve(llvm::ArrayRef<Expr> equations, Values &values) {
    for (bool progress = true; progress;) {
      progress = false;
      for (const Expr &equation : equations) {
        Expr rest = substitute(equation, values);
        if (rest.terms().size() != 1 || rest.terms().front().factors.size() != 1)
          continue;
        const Term &term = rest.terms().front();
        std::optional<Expr> root = exactQuotient(-Expr(rest.constantTerm()), term.coefficient);
        int64_t value = root ? root->asConstant().value_or(-1) : -1;
        if (term.factors.front()->kind == Atom::Kind::Symbol && value >= 0)
          progress |= values.emplace(term.factors.front()->name, value).second;
      }
    }
  }

  Values withDefault(Values values, int64_t fallback) const {
    for (const std::string &symbol : symbols) {
      if (values.contains(symbol))
        continue;
      solve(assumedZero, values);
      SymbolBounds bounds = ranges.bounds(symbol);
      values.emplace(symbol,
                     std::max(bounds.lower, std::min(fallback, bounds.upper.value_or(fallback))));
    }
    return values;
  }

  Values chooseDefaults(const Values &fixed) const {
    for (int64_t fallback : kDefaults) {
      Values values = withDefault(fixed, fallback);
      std::optional<Mismatch> mismatch = executable.check(inputsFor(values));
      if (!mismatch || mismatch->kind == Mismatch::Kind::Strides)
        return values;
    }
    return withDefault(fixed, kDefaults.front());
  }

  std::vector<Tensor> inputsFor(const Values &values) const {
    std::vector<Tensor> inputs;
    for (auto [given, sizes, port] : llvm::zip_equal(request.given, declared, ports))
      inputs.push_back(given ? *given : withoutData(port, sizes, values));
    return inputs;
  }

  static Tensor withoutData(const Port &port, llvm::ArrayRef<Expr> sizes, const Values &values) {
    Tensor tensor{.type = port.type};
    std::optional<int64_t> bytes = byteWidth(port.type);
    for (const Expr &size : sizes) {
      std::optional<int64_t> value = substitute(size, values).asConstant();
      bytes = value ? llvm::checkedMul<int64_t>(*bytes, std::max<int64_t>(*value, 1)) : value;
      if (!value || !bytes)
        fail("the size of input '{}' overflows 64 bits; choose smaller sizes", port.name);
      if (*value < 0)
        fail("the size {} of input '{}' would be {}; choose other sizes", size.str(), port.name,
             *value);
      tensor.sizes.push_back(*value);
    }
    tensor.strides = rowMajorStrides(tensor.sizes);
    return tensor;
  }

  const std::string &model;
  const Executable &executable;
  const SampleRequest &request;
  const std::vector<Port> &ports;
  Ranges ranges;
  /// The sizes of each input.
  std::vector<Exprs> declared;
  llvm::SetVector<std::string, std::vector<std::string>, std::set<std::string>> symbols;
  std::vector<Expr> assumedZero;
};

} // namespace

Sample sampleSizes(const std::string &name, const Executable &executable, mlir::func::FuncOp graph,
                   const SampleRequest &request) {
  return SizeChooser(name, executable, graph, request).run();
}

} // namespace fusec
