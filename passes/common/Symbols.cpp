#include "passes/common/Symbols.h"

#include "passes/common/GraphUtils.h"

#include "mlir/IR/AttrTypeSubElements.h"

using namespace mlir;

namespace fusec {

void forEachSymbolIn(const Expr &expr, SymbolVisitor visit) {
  expr.walk([&](const Atom &atom) {
    if (atom.kind == Atom::Kind::Symbol)
      visit(atom.name);
  });
}

void forEachSymbolIn(Type type, SymbolVisitor visit) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    if (auto sizes = dyn_cast_if_present<SizesAttr>(tensor.getEncoding()))
      for (const Expr &size : sizes.getSizes())
        forEachSymbolIn(size, visit);
}

void forEachSymbolIn(Operation *op, SymbolVisitor visit) {
  op->walk([&](Operation *nested) {
    for (Type type : nested->getOperandTypes())
      forEachSymbolIn(type, visit);
    forEachExprIn(nested, [&](const Expr &expr) { forEachSymbolIn(expr, visit); });
  });
}

llvm::StringSet<> symbolsBoundWithin(Operation *op) {
  llvm::StringSet<> names;
  op->walk([&](Operation *nested) { names.insert_range(symbolsBoundBy(nested)); });
  return names;
}

Expr substitute(const Expr &expr, const SymbolValues &values) {
  return expr.substitute([&](const Atom &atom) {
    auto found = atom.kind == Atom::Kind::Symbol ? values.find(atom.name) : values.end();
    return found == values.end() ? std::nullopt : std::optional(found->second);
  });
}

void replaceSymbols(func::FuncOp function, const SymbolValues &values) {
  auto replace = [&](const Expr &expr) { return substitute(expr, values); };
  MLIRContext *context = function.getContext();
  AttrTypeReplacer replacer;
  replacer.addReplacement([&](RankedTensorType type) -> AttrTypeReplacer::ReplaceFnResult<Type> {
    if (hasSizes(type))
      type = tensorType(llvm::map_to_vector(sizesOf(type), replace), type.getElementType());
    return std::pair(type, WalkResult::skip());
  });
  replacer.addReplacement([&](SizesAttr sizes) -> Attribute {
    return SizesAttr::get(context, llvm::map_to_vector(sizes.getSizes(), replace));
  });
  replacer.addReplacement([&](IndexMapAttr map) -> Attribute {
    return IndexMapAttr::get(context, map.getRank(),
                             llvm::map_to_vector(map.getResults(), replace));
  });
  replacer.addReplacement([&](ConditionAttr attribute) -> Attribute {
    const Condition &old = attribute.getValue();
    return ConditionAttr::get(context, {replace(old.lhs), old.relation, replace(old.rhs)});
  });
  replacer.addReplacement([&](SymbolsAttr declared) -> Attribute {
    std::vector<SymbolBounds> symbols = declared.getSymbols();
    for (SymbolBounds &symbol : symbols)
      if (symbol.limit)
        symbol.limit = replace(*symbol.limit);
    return SymbolsAttr::get(context, symbols);
  });
  replacer.recursivelyReplaceElementsIn(function, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
}

llvm::StringSet<> findUnfitValues(func::FuncOp function, const SymbolValues &values) {
  llvm::StringSet<> unfit;
  auto demand = [&](const Expr &margin) {
    if (!usesAny(margin, values))
      return;
    if (Expr value = substitute(margin, values);
        value.overflowed() || value.asConstant().value_or(0) < 0)
      forEachSymbolIn(margin, [&](StringRef name) {
        if (values.contains(name))
          unfit.insert(name);
      });
  };
  DenseSet<Type> seen;
  function.walk([&](Operation *op) {
    if (auto require = dyn_cast<RequireOp>(op))
      demand(require.getCondition().getValue().margin());
    for (Type type : op->getResultTypes()) {
      if (!seen.insert(type).second || !hasSizes(type) || !usesAny(type, values))
        continue;
      llvm::for_each(sizesOf(type), demand);
      demand(product(sizesOf(type)) * byteWidthOf(getElementTypeOrSelf(type)));
    }
  });
  return unfit;
}

SmallVector<Condition> boundsOn(StringRef name, const Expr &value, const Ranges &ranges) {
  SymbolBounds bounds = ranges.bounds(name);
  SmallVector<Condition> conditions = {{bounds.lower, Condition::Relation::LessOrEqual, value}};
  if (bounds.upper)
    conditions.push_back({value, Condition::Relation::LessOrEqual, *bounds.upper});
  if (bounds.limit)
    conditions.push_back({value, Condition::Relation::Less, *bounds.limit});
  return conditions;
}

void requireDeclaredBounds(GraphBuilder &builder, StringRef name, const Expr &value,
                           const Ranges &ranges) {
  for (const Condition &bound : boundsOn(name, value, ranges))
    builder.require(bound, "the size '" + name + "' is out of range: it needs " + bound.str());
}

void forgetUnbound(func::FuncOp function, const llvm::StringSet<> &names) {
  auto declared = function->getAttrOfType<SymbolsAttr>(kSymbolsAttr);
  if (!declared)
    return;
  llvm::StringSet<> bound = symbolsBoundWithin(function);
  std::vector<SymbolBounds> symbols = declared.getSymbols();
  std::erase_if(symbols, [&](const SymbolBounds &symbol) {
    return names.contains(symbol.name) && !bound.contains(symbol.name);
  });
  if (symbols.empty())
    function->removeAttr(kSymbolsAttr);
  else
    function->setAttr(kSymbolsAttr, SymbolsAttr::get(function.getContext(), symbols));
}

} // namespace fusec
