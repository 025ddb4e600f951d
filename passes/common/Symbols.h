// Where size symbols are used and bound. They are no operands, so MLIR knows neither.
#pragma once

#include "dialects/fuse/ControlOps.h"

#include "llvm/ADT/StringSet.h"

namespace fusec {

using SymbolValues = llvm::StringMap<Expr>;
using SymbolVisitor = llvm::function_ref<void(llvm::StringRef)>;

void forEachSymbolIn(const Expr &expr, SymbolVisitor visit);
void forEachSymbolIn(mlir::Type type, SymbolVisitor visit);
/// Those in the types and the attributes of `op`, and of the ops within it.
void forEachSymbolIn(mlir::Operation *op, SymbolVisitor visit);

/// Whether an expression, a type or an op uses a symbol that `names` contains.
template <typename User, typename Names>
bool usesAny(const User &user, const Names &names) {
  bool found = false;
  if (!names.empty())
    forEachSymbolIn(user, [&](llvm::StringRef name) { found |= names.contains(name); });
  return found;
}

/// The symbols that `op`, or an op within it, binds.
llvm::StringSet<> symbolsBoundWithin(mlir::Operation *op);

Expr substitute(const Expr &expr, const SymbolValues &values);
/// In every type and attribute. The ops that bind the symbols keep their names.
void replaceSymbols(mlir::func::FuncOp function, const SymbolValues &values);
/// Those of `values` with which a size would be negative or too large, or a requirement false. The
/// model then fails as it runs, and the code after that point must stay valid.
llvm::StringSet<> findUnfitValues(mlir::func::FuncOp function, const SymbolValues &values);

/// What the declared bounds of a symbol ask of its value.
llvm::SmallVector<Condition> boundsOn(llvm::StringRef name, const Expr &value,
                                      const Ranges &ranges);
/// Has them checked, for a symbol that `value` is about to replace.
void requireDeclaredBounds(GraphBuilder &builder, llvm::StringRef name, const Expr &value,
                           const Ranges &ranges);
/// Takes out of `fuse.symbols` those of `names` that no op binds any more.
void forgetUnbound(mlir::func::FuncOp function, const llvm::StringSet<> &names);

} // namespace fusec
