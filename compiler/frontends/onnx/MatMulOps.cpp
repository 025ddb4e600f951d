// MatMul, Gemm and Einsum, all as sums of products over labelled axes.
#include "compiler/frontends/onnx/Ops.h"

#include <cmath>
#include <map>

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr llvm::StringLiteral kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// A tensor with a letter for each axis.
struct Factor {
  Operand tensor;
  std::string letters;
};

/// The size that each letter stands for. An axis of size 1 repeats.
std::map<char, Expr> letterSizes(NodeImporter &n, ArrayRef<Factor> factors) {
  std::vector<std::string> shapes;
  for (const Factor &factor : factors)
    shapes.push_back(toString(factor.tensor.sizes()));
  std::string problem = fmt::format("cannot multiply the sizes {}", llvm::join(shapes, " and "));
  std::map<char, Expr> sizes;
  for (const Factor &factor : factors)
    for (auto [letter, size] : llvm::zip_equal(factor.letters, factor.tensor.sizes()))
      if (auto [entry, isNew] = sizes.try_emplace(letter, size); !isNew)
        entry->second = n.sizes().broadcast(entry->second, size, problem);
  for (Expr &size : llvm::make_second_range(sizes))
    size = n.sizes().simplify(size);
  return sizes;
}

/// Views `factor` with the axes `letters`. It repeats along those that it lacks, and those whose
/// size from data turns out to be 1.
Factor arrange(NodeImporter &n, const Factor &factor, const std::string &letters,
               const std::map<char, Expr> &sizes) {
  Exprs shape;
  for (char letter : letters)
    shape.push_back(sizes.at(letter));
  Exprs map;
  for (auto [letter, size] : llvm::zip_equal(factor.letters, factor.tensor.sizes()))
    map.push_back(
        StringRef(letters).contains(letter)
            ? Expr::variable(letters.find(letter)) *
                  n.sizes().broadcastStep(size, sizes.at(letter), "its sizes do not broadcast")
            : 0);
  return {factor.tensor.with(n.view(factor.tensor, shape, map)), letters};
}

/// The distinct letters of `letters` for which `keep` holds.
std::string lettersWhere(StringRef letters, llvm::function_ref<bool(char)> keep) {
  std::string kept;
  for (char letter : letters)
    if (!StringRef(kept).contains(letter) && keep(letter))
      kept += letter;
  return kept;
}

/// Takes diagonals, and drops the axes that repeat, so that no weight is ever broadcast.
Factor normalize(NodeImporter &n, const Factor &factor, const std::map<char, Expr> &sizes) {
  std::string letters = factor.letters;
  for (auto [letter, size] : llvm::zip(letters, factor.tensor.sizes()))
    if (n.sizes().known(equal(size, 1)) == true && sizes.at(letter) != 1)
      letter = ' ';
  return arrange(n, {factor.tensor, letters}, lettersWhere(letters, llvm::isAlpha), sizes);
}

Factor sumAllBut(NodeImporter &n, const Factor &factor, StringRef needed) {
  Integers axes;
  for (auto [axis, letter] : llvm::enumerate(factor.letters))
    if (!needed.contains(letter))
      axes.push_back(static_cast<int64_t>(axis));
  return {factor.tensor.with(n.reduce(Combiner::Sum, factor.tensor, axes)),
          lettersWhere(factor.letters, [&](char letter) { return needed.contains(letter); })};
}

/// The letters of the result, and of all factors but two.
std::string lettersBeyond(ArrayRef<Factor> factors, size_t left, size_t right,
                          const std::string &result) {
  std::string letters = result;
  for (auto [index, factor] : llvm::enumerate(factors))
    if (index != left && index != right)
      letters += factor.letters;
  return letters;
}

/// The two factors whose product takes the fewest multiplications, and then is the smallest.
std::pair<size_t, size_t> cheapestPair(ArrayRef<Factor> factors, const std::string &result,
                                       const std::map<char, Expr> &sizes) {
  // The search takes quadratic time.
  constexpr size_t kMostConsidered = 8;
  auto count = [&](StringRef letters) {
    double total = 1;
    for (char letter : letters)
      total *= Ranges().typical(sizes.at(letter));
    return total;
  };
  std::pair<size_t, size_t> best = {0, 1};
  std::pair<double, double> least = {HUGE_VAL, HUGE_VAL};
  for (size_t right = 1; right < std::min(factors.size(), kMostConsidered); ++right) {
    for (size_t left = 0; left < right; ++left) {
      std::string needed = lettersBeyond(factors, left, right, result);
      std::string both = factors[left].letters + factors[right].letters;
      auto isKept = [&](char c) { return StringRef(needed).contains(c); };
      auto isMultiplied = [&](char c) { return isKept(c) || StringRef(both).count(c) > 1; };
      std::pair cost = {count(lettersWhere(both, isMultiplied)), count(lettersWhere(both, isKept))};
      if (cost < least) {
        least = cost;
        best = {left, right};
      }
    }
  }
  return best;
}

/// Multiplies the cheapest pair first. A letter is summed as soon as nothing else needs it.
Operand einsum(NodeImporter &n, std::vector<Factor> factors, const std::string &result) {
  std::map<char, Expr> sizes = letterSizes(n, factors);
  for (Factor &factor : factors)
    factor = normalize(n, factor, sizes);
  while (factors.size() > 1) {
    auto [first, second] = cheapestPair(factors, result, sizes);
    std::string needed = lettersBeyond(factors, first, second, result);
    Factor right = sumAllBut(n, factors[second], needed + factors[first].letters);
    Factor left = sumAllBut(n, factors[first], needed + right.letters);
    std::string both = left.letters + right.letters;
    std::string kept = lettersWhere(needed, [&](char c) { return StringRef(both).contains(c); });
    Value product;
    if (StringRef(both).find_first_not_of(kept) != StringRef::npos)
      product = n.contract(fmt::format("{},{}->{}", left.letters, right.letters, kept), left.tensor,
                           right.tensor);
    else
      product = createCombine(n, Combiner::Product, arrange(n, left, kept, sizes).tensor,
                              arrange(n, right, kept, sizes).tensor);
    factors[first] = {left.tensor.with(product), kept};
    factors.erase(factors.begin() + static_cast<ptrdiff_t>(second));
  }
  return arrange(n, sumAllBut(n, factors.front(), result), result, sizes).tensor;
}

/// Unlike Einsum, a matrix product does not broadcast along the summed axis.
void demandSameDepth(NodeImporter &n, const Factor &a, const Factor &b) {
  n.sizes().demand(equal(a.tensor.size(static_cast<int64_t>(a.letters.find('K'))),
                         b.tensor.size(static_cast<int64_t>(b.letters.find('K')))),
                   fmt::format("cannot multiply the sizes {} and {}", toString(a.tensor.sizes()),
                               toString(b.tensor.sizes())));
}

/// NumPy's matmul, after swapping the last two axes of an operand that has two.
Operand multiply(NodeImporter &n, const Operand &a, const Operand &b, bool swapsA = false,
                 bool swapsB = false) {
  static_assert(std::string_view(kLetters).find('K') >= kMaxRank,
                "batch axes would run into M, N and K");
  if (a.rank() == 0 || b.rank() == 0)
    invalid("it cannot multiply a tensor of rank 0");
  StringRef batch = kLetters.take_front(std::max<int64_t>({a.rank(), b.rank(), 2}) - 2);
  Factor left{a,
              a.rank() == 1 ? "K" : batch.take_back(a.rank() - 2).str() + (swapsA ? "KM" : "MK")};
  Factor right{b,
               b.rank() == 1 ? "K" : batch.take_back(b.rank() - 2).str() + (swapsB ? "NK" : "KN")};
  demandSameDepth(n, left, right);
  return einsum(n, {left, right},
                batch.str() + (a.rank() > 1 ? "M" : "") + (b.rank() > 1 ? "N" : ""));
}

void matMul(NodeImporter &n) {
  Operand a = n.input(0, Numbers);
  n.output(multiply(n, a, n.inputLike(1, a)));
}

Operand scaled(NodeImporter &n, const Operand &x, double factor) {
  if (factor == 1)
    return x;
  Operand real = isFloat(x.type) ? x : n.widened(x);
  return n.cast(real.with(n.make<arith::MulFOp>(real.value, n.constantLike(real, factor))), x.type);
}

void gemm(NodeImporter &n) {
  Operand a = n.input(0, Numbers);
  Operand b = n.inputLike(1, a);
  if ((a.rank() != 2 && n.opset() < 29) || b.rank() != 2)
    invalid("it needs two matrices, but has the sizes {} and {}", toString(a.sizes()),
            toString(b.sizes()));
  n.ignoreAttribute("broadcast");
  Operand y = scaled(n, multiply(n, a, b, n.flag("transA"), n.flag("transB")), n.real("alpha", 1));
  double beta = n.real("beta", 1);
  n.ignoreInput(2);
  if (n.hasInput(2) && beta != 0) {
    Value addend = n.broadcastTo(scaled(n, n.inputLike(2, a), beta), y.sizes());
    y = y.with(createCombine(n, Combiner::Sum, y, addend));
  }
  n.output(y);
}

void einsumOp(NodeImporter &n) {
  Operands operands = n.inputs(Numbers);
  auto equation = n.requiredAttribute<std::string>("equation");
  llvm::erase(equation, ' ');
  auto check = [&](bool isValid) {
    if (!isValid)
      invalid("its equation \"{}\" is malformed, or does not fit its inputs", equation);
  };
  auto [inputs, output] = StringRef(equation).split("->");
  SmallVector<StringRef> terms;
  inputs.split(terms, ',');
  check(terms.size() == operands.size());

  // "..." stands for the last few of the letters that the equation leaves free.
  std::string spare =
      lettersWhere(kLetters, [&](char c) { return !StringRef(equation).contains(c); });
  auto spell = [&](StringRef term, size_t count) {
    auto [head, tail] = term.split("...");
    check(count <= spare.size() && (count == 0 || term.contains("...")));
    std::string letters = (head + StringRef(spare).take_back(count) + tail).str();
    check(llvm::all_of(letters, llvm::isAlpha));
    return letters;
  };
  std::vector<Factor> factors;
  std::string all;
  size_t longest = 0;
  for (auto [term, operand] : llvm::zip(terms, operands)) {
    size_t count = operand.rank() - spell(term, 0).size();
    factors.push_back({operand, spell(term, count)});
    all += factors.back().letters;
    longest = std::max(longest, count);
  }

  std::string result;
  if (StringRef(equation).contains("->")) {
    result = spell(output, output.contains("...") ? longest : 0);
    check(result == lettersWhere(result, [&](char c) { return StringRef(all).contains(c); }));
  } else {
    result = lettersWhere(inputs, [&](char c) { return StringRef(all).count(c) == 1; });
    llvm::sort(result);
    result = spell("..." + result, longest);
  }
  n.output(einsum(n, factors, result));
}

void groupedMatMul(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Operand weights = n.inputLike(1, x);
  Operand choices = n.cast(n.input(2, SignedIntegers), DType::I64);
  if (x.rank() != 2 || weights.rank() != 3 || choices.rank() != 2)
    invalid("its inputs have the ranks {}, {} and {}, not 2, 3 and 2", x.rank(), weights.rank(),
            choices.rank());
  if (n.integer("transB", 0) != 0)
    weights.value = n.transpose(weights, {0, 2, 1});
  Expr groups = weights.size(0);
  Expr columns = weights.size(2);
  SmallVector<Value> operands{x, n.withSizes(weights, {groups, x.size(1), columns}),
                              n.withSizes(choices, {x.size(0), choices.size(1)})};
  if (n.hasInput(3))
    operands.push_back(n.withSizes(n.inputLike(3, x), {groups, columns}));
  Type type = tensorType({x.size(0), choices.size(1), columns}, elementTypeOf(x));
  n.output(x.with(n.composite("grouped_matmul", operands, type)));
}

constexpr OpImporter kOps[] = {
    {"GroupedMatMul", groupedMatMul}, {"Einsum", einsumOp}, {"Gemm", gemm}, {"MatMul", matMul}};

} // namespace

ArrayRef<OpImporter> matMulOps() { return kOps; }

} // namespace fusec::onnx
