#ifndef FUSE_ATTRS
#define FUSE_ATTRS

include "FuseDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class Fuse_Attr<string name, string attrMnemonic> : AttrDef<Fuse_Dialect, name> {
  let mnemonic = attrMnemonic;
  let hasCustomAssemblyFormat = 1;
}

class Fuse_OwnedArray<string element>
    : AttrOrTypeParameter<"::fusec::OwnedArray<" # element # ">", "", "::llvm::ArrayRef<" # element # ">">;

def Fuse_SizesAttr : Fuse_Attr<"Sizes", "sizes"> {
  let summary = "A list of size expressions";
  let description = [{
    As a tensor's encoding it gives each `?` its size, so equal types mean equal sizes:
    `tensor<?x4x?xf32, #fuse.sizes<batch, past + 1>>`.
  }];
  let parameters = (ins Fuse_OwnedArray<"::fusec::Expr">:$sizes);
}

def Fuse_IndexMapAttr : Fuse_Attr<"IndexMap", "map"> {
  let summary = "Expressions of an index: `(i, j) -> (j, i * n + 1)`";
  let parameters = (ins "unsigned":$rank, Fuse_OwnedArray<"::fusec::Expr">:$results);
}

def Fuse_ConditionAttr : Fuse_Attr<"Condition", "condition"> {
  let summary = "A comparison of two sizes by `eq`, `ne`, `lt` or `le`: `n le 512`";
  let parameters = (ins "::fusec::Condition":$value);
}

def Fuse_SymbolsAttr : Fuse_Attr<"Symbols", "symbols"> {
  let summary = "Size symbols with their bounds: `#fuse.symbols<n, seq from 1 to 512, t below n>`";
  let parameters = (ins Fuse_OwnedArray<"::fusec::SymbolBounds">:$symbols);
}

def Fuse_Combiner : I32Enum<"Combiner", "how two elements become one", [
    I32EnumCase<"Sum", 0, "sum">, I32EnumCase<"Product", 1, "product">,
    I32EnumCase<"Max", 2, "max">, I32EnumCase<"Min", 3, "min">,
    I32EnumCase<"UnsignedMax", 4, "umax">, I32EnumCase<"UnsignedMin", 5, "umin">]> {
  let cppNamespace = "::fusec";
}
def Fuse_CombinerAttr : EnumAttr<Fuse_Dialect, Fuse_Combiner, "combiner">;

// Where two hold, the earlier is the one to remedy. `remedyFor` has the advice for each.
// Saved IR holds these names, so none may be changed or removed.
def Fuse_Reason : I32Enum<"Reason", "why ops do not share a kernel", [
  I32EnumCase<"FusionOff", 0, "fusion_off">,
  I32EnumCase<"SwitchedOff", 1, "switched_off">,
  I32EnumCase<"RunsOnce", 2, "runs_once">,
  I32EnumCase<"NoHalide", 3, "no_halide">,
  I32EnumCase<"AlreadyKernel", 4, "already_kernel">,
  I32EnumCase<"SecondMatmul", 5, "second_matmul">,
  I32EnumCase<"MatmulWithReduction", 6, "matmul_with_reduction">,
  I32EnumCase<"OpBetween", 7, "op_between">,
  I32EnumCase<"CostlyToRecompute", 8, "costly_to_recompute">,
  I32EnumCase<"TooManyIndices", 9, "too_many_indices">,
  I32EnumCase<"ComplexIndices", 10, "complex_indices">,
  I32EnumCase<"ReadElsewhere", 11, "read_elsewhere">,
  I32EnumCase<"OtherReductionAxes", 12, "other_reduction_axes">,
  I32EnumCase<"OtherScanAxis", 13, "other_scan_axis">,
  I32EnumCase<"OtherSizes", 14, "other_sizes">,
  I32EnumCase<"SharedScan", 15, "shared_scan">,
  I32EnumCase<"SharedScatter", 16, "shared_scatter">,
  I32EnumCase<"FewRows", 17, "few_rows">,
  I32EnumCase<"TooManyOps", 18, "too_many_ops">,
  I32EnumCase<"UnknownOp", 19, "unknown_op">,
  I32EnumCase<"StoreInsideMatmul", 20, "store_inside_matmul">,
  I32EnumCase<"StencilGainsLittle", 21, "stencil_gains_little">,
  I32EnumCase<"Unknown", 22, "unknown">,
  I32EnumCase<"SharedSort", 23, "shared_sort">,
  I32EnumCase<"SizeFromData", 24, "size_from_data">,
  I32EnumCase<"ControlFlow", 25, "control_flow">
]> {
  let cppNamespace = "::fusec";
}

def Fuse_ReasonAttr : EnumAttr<Fuse_Dialect, Fuse_Reason, "reason"> {
  let assemblyFormat = "`<` $value `>`";
}

#endif // FUSE_ATTRS
