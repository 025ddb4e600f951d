// The ops that move elements: view, iota, concat, gather and scatter.

#include "compiler/interpreter/Ops.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>

namespace fusec::reference {
namespace {

/// One number for each element of a Batch.
using Column = std::vector<int64_t>;
constexpr std::array<int64_t, 1> kOnlyElement = {0};

int64_t floorQuotient(int64_t a, int64_t b) {
  if (b <= 0)
    return 0;
  return (a / b) - (a % b < 0 ? 1 : 0);
}

int64_t applyAtom(Atom::Kind kind, int64_t a, int64_t b) {
  switch (kind) {
  case Atom::Kind::FloorDiv:
    return floorQuotient(a, b);
  case Atom::Kind::Mod:
    return b <= 0 ? 0 : a - (floorQuotient(a, b) * b);
  case Atom::Kind::Min:
    return std::min(a, b);
  default:
    return std::max(a, b);
  }
}

/// Consecutive elements of a tensor. An expression is walked once for them all.
struct Batch {
  int64_t first = 0;
  size_t count = 1;
  /// One for each axis.
  std::vector<Column> index;

  Column evaluate(const Expr &expr, const Symbols &symbols) const {
    Column sum(count, expr.constantTerm());
    for (const Term &term : expr.terms()) {
      std::vector<uint64_t> product(count, term.coefficient);
      for (const AtomRef &factor : term.factors)
        std::ranges::transform(product, evaluate(*factor, symbols), product.begin(),
                               std::multiplies<uint64_t>());
      std::ranges::transform(sum, product, sum.begin(), std::plus<uint64_t>());
    }
    return sum;
  }

  Column evaluate(const Atom &atom, const Symbols &symbols) const {
    if (atom.kind == Atom::Kind::Variable)
      return index[atom.id];
    if (atom.kind == Atom::Kind::Symbol) {
      auto found = symbols.find(atom.name);
      if (found == symbols.end())
        fail("the size '{}' has no value", atom.name);
      Column repeated(count, found->second);
      return repeated;
    }
    if (!atom.isBinary())
      fail("a size does not fit in 64 bits");
    Column result = evaluate(atom.lhs, symbols);
    std::ranges::transform(result, evaluate(atom.rhs, symbols), result.begin(),
                           [&](int64_t a, int64_t b) { return applyAtom(atom.kind, a, b); });
    return result;
  }
};

void forEachBatch(const Bounded &tensor, llvm::function_ref<void(const Batch &)> visit) {
  constexpr int64_t batchSize = 1024;
  const Sizes &sizes = tensor.sizes();
  std::vector<int64_t> index(sizes.size());
  Batch batch{0, 0, std::vector<Column>(sizes.size())};
  for (int64_t total = tensor.count(); batch.first < total; batch.first += batchSize) {
    batch.count = std::min(batchSize, total - batch.first);
    for (Column &column : batch.index)
      column.resize(batch.count);
    for (size_t element = 0; element < batch.count; ++element) {
      for (size_t axis = 0; axis < sizes.size(); ++axis)
        batch.index[axis][element] = index[axis];
      for (size_t axis = sizes.size(); axis-- > 0; index[axis] = 0)
        if (++index[axis] < sizes[axis])
          break;
    }
    visit(batch);
  }
}

int64_t checkIndex(int64_t index, int64_t size) {
  if (index < 0 || index >= size)
    fail("index {} is out of range for an axis of size {}", index, size);
  return index;
}

/// The position in `source` that element `position` of the indices names.
Integer locate(const Bounded &source, llvm::ArrayRef<Bounded> indices, int64_t position,
               bool wrap) {
  int64_t from = 0;
  bool known = true;
  for (auto [tensor, size] : llvm::zip_equal(indices, source.sizes())) {
    auto [index, indexKnown] = tensor.integer(position);
    if (wrap && index < 0 && index >= -size)
      index += size;
    // Compiled code may have had another index, so an unknown one is no fault.
    if (!indexKnown && size > 0)
      index = std::clamp<int64_t>(index, 0, size - 1);
    from = (from * size) + checkIndex(index, size);
    known &= indexKnown;
  }
  return {from, known};
}

} // namespace

int64_t evaluate(const Expr &size, const Symbols &symbols) {
  return Batch().evaluate(size, symbols).front();
}

Bounded view(const Bounded &source, const Sizes &sizes, llvm::ArrayRef<Expr> map,
             const Symbols &symbols) {
  Bounded result(source.type(), sizes);
  forEachBatch(result, [&](const Batch &batch) {
    Column positions(batch.count);
    for (auto [expr, size] : llvm::zip_equal(map, source.sizes())) {
      Column indices = batch.evaluate(expr, symbols);
      for (size_t element = 0; element < batch.count; ++element)
        positions[element] = (positions[element] * size) + checkIndex(indices[element], size);
    }
    result.copyFrom(batch.first, source, positions);
  });
  return result;
}

Bounded transpose(const Bounded &source, llvm::ArrayRef<int64_t> order) {
  if (llvm::is_sorted(order))
    return source;
  Sizes sizes;
  Exprs map(order.size());
  for (int64_t axis : order) {
    map[axis] = Expr::variable(sizes.size());
    sizes.push_back(source.sizes()[axis]);
  }
  return view(source, sizes, map, {});
}

Bounded iota(const Sizes &sizes, const Expr &expr, const Symbols &symbols) {
  Bounded result(DType::I64, sizes);
  forEachBatch(result, [&](const Batch &batch) {
    int64_t position = batch.first;
    for (int64_t value : batch.evaluate(expr, symbols))
      result.set(position++, Integer{value});
  });
  return result;
}

Bounded concat(int64_t axis, llvm::ArrayRef<Bounded> inputs, const Sizes &sizes) {
  Bounded result(inputs.front().type(), sizes);
  if (result.count() == 0)
    return result;
  int64_t slabs =
      std::accumulate(sizes.begin(), sizes.begin() + axis, int64_t{1}, std::multiplies());
  int64_t next = 0;
  Column positions;
  for (int64_t slab = 0; slab < slabs; ++slab) {
    for (const Bounded &input : inputs) {
      int64_t length = input.count() / slabs;
      positions.resize(length);
      std::iota(positions.begin(), positions.end(), slab * length);
      result.copyFrom(next, input, positions);
      next += length;
    }
  }
  return result;
}

Bounded gather(const Bounded &source, llvm::ArrayRef<Bounded> indices, bool wrap,
               const Sizes &sizes) {
  Bounded result(source.type(), sizes);
  for (int64_t position = 0, count = result.count(); position < count; ++position) {
    auto [from, known] = locate(source, indices, position, wrap);
    result.copyFrom(position, source, {&from, 1});
    if (!known)
      result.forget(position);
  }
  return result;
}

Bounded scatter(const Bounded &dest, llvm::ArrayRef<Bounded> indices, const Bounded &updates,
                bool wrap, std::optional<Combiner> combiner, Freedom freedom) {
  Bounded result = dest.clone();
  bool allKnown = true;
  // By element, the updates of a sum that may take them in any order.
  bool anyOrder = combiner == Combiner::Sum && isFloat(dest.type()) && byteWidth(dest.type()) >= 4;
  std::map<int64_t, Column> terms;
  for (int64_t position = 0, count = updates.count(); position < count; ++position) {
    auto [to, known] = locate(dest, indices, position, wrap);
    allKnown &= known;
    if (anyOrder) {
      terms[to].push_back(position);
    } else if (combiner) {
      Bounded pair(dest.type(), {2});
      pair.copyFrom(0, result, {&to, 1});
      pair.copyFrom(1, updates, {&position, 1});
      result.copyFrom(to, reduce(*combiner, pair, {0}, freedom), kOnlyElement);
    } else {
      result.copyFrom(to, updates, {&position, 1});
    }
  }
  for (const auto &[to, positions] : terms) {
    Bounded row(dest.type(), {std::ssize(positions) + 1});
    row.copyFrom(0, dest, {&to, 1});
    row.copyFrom(1, updates, positions);
    result.copyFrom(to, sumInAnyOrder(row, freedom), kOnlyElement);
  }
  for (int64_t position = 0; !allKnown && position < result.count(); ++position)
    result.forget(position);
  return result;
}

} // namespace fusec::reference
