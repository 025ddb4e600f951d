#ifndef FUSE_ATTRS
#define FUSE_ATTRS

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Fuse_Dialect : Dialect {
  let name = "fuse";
  let cppNamespace = "::fusec";
  let summary = "Tensor graphs: what `arith` and `math` on tensors lack";
  let description = [{
    A function carries its interface in attributes:

    - `fuse.symbols` on the function: bounds of its size symbols.
    - `fuse.name` on an argument or a result: the name that callers use.
    - `fuse.unsigned` on an integer argument or result. Types themselves are signless.
    - `fuse.strides` on an argument or a result: its layout, if not row-major.
    - `fuse.shape` beside it, from `fuse-apply-strides` on: the sizes that callers see.
    - `fuse.frozen` on an argument: it has the same contents in every call, as a weight does.
    - `fuse.into = N` on a result: it is stored in the memory of argument `N`, which must have the
      same type and strides.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    void registerAttributes();
  }];
}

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
  let summary = "Size symbols with inclusive bounds: `#fuse.symbols<n, seq from 1 to 512>`";
  let parameters = (ins Fuse_OwnedArray<"::fusec::SymbolBounds">:$symbols);
}

def Fuse_Combiner : I32Enum<"Combiner", "how two elements become one", [
    I32EnumCase<"Sum", 0, "sum">, I32EnumCase<"Product", 1, "product">,
    I32EnumCase<"Max", 2, "max">, I32EnumCase<"Min", 3, "min">,
    I32EnumCase<"UnsignedMax", 4, "umax">, I32EnumCase<"UnsignedMin", 5, "umin">]> {
  let cppNamespace = "::fusec";
}
def Fuse_CombinerAttr : EnumAttr<Fuse_Dialect, Fuse_Combiner, "combiner">;

def Fuse_Strategy : I32Enum<"Strategy", "how a kernel's domain maps to vector lanes", [
    I32EnumCase<"AlongRow", 0, "along_row">, I32EnumCase<"AcrossRows", 1, "across_rows">,
    I32EnumCase<"Tiled", 2, "tiled">]> {
  let cppNamespace = "::fusec";
}

def Fuse_ScheduleAttr : Fuse_Attr<"Schedule", "schedule"> {
  let summary = "One way to run a kernel";
  let description = [{
    - `strategy`: lanes run along a reduced axis, across a parallel one, or over matmul tiles.
    - `axis`: the axis of the kernel's domain that the lanes take.
    - `lanes` and `unroll`: one step covers `unroll` vectors of `lanes` elements.
    - `tile`: across rows, the length of a task along `axis`; then, where operands are transposed,
      the axis along which they are contiguous and, unless it is reduced, the length of a task along
      that. For a matmul, the rows of a register tile, then the most rows, columns and depth of a cache block.
    - `keep`: later passes read costly values from per-thread scratch, not computing them again.
    - `split`: the work on one result is cut into parts, whose partial results a later phase merges.
    - `stream`: results bypass the cache, and operands are prefetched.
    - `when`: the sizes for which this schedule applies; without it, all.

    On a GPU, neighbouring threads take neighbouring vectors along `axis`, and each takes `unroll`
    of them at once. With `keep` those are all its part of the row, which stays in registers. `tile`
    is the other axis and the side of a transposed square, or for a matmul the rows, columns and
    depth of a block. And:

    - `group`: how many threads share a row. It is 0 on a CPU.
    - `shared`: the row stays in shared memory.
    - `wide`: indices have 64 bits, not 32.
  }];
  let parameters = (ins
    EnumParameter<Fuse_Strategy>:$strategy, "unsigned":$axis, "unsigned":$lanes, "unsigned":$unroll,
    OptionalArrayRefParameter<"int64_t">:$tile,
    DefaultValuedParameter<"bool", "false">:$keep, DefaultValuedParameter<"bool", "false">:$split,
    DefaultValuedParameter<"bool", "false">:$stream,
    OptionalParameter<"ConditionAttr">:$when, DefaultValuedParameter<"unsigned", "0">:$group,
    DefaultValuedParameter<"bool", "false">:$shared, DefaultValuedParameter<"bool", "false">:$wide);
  let builders = [
    AttrBuilder<(ins "Strategy":$strategy, "unsigned":$axis, "unsigned":$lanes, "unsigned":$unroll,
      "::llvm::ArrayRef<int64_t>":$tile, "bool":$keep, "bool":$split, "bool":$stream,
      "ConditionAttr":$when), [{
      return $_get($_ctxt, strategy, axis, lanes, unroll, tile, keep, split, stream, when, 0, false,
                   false);
    }]>];
  let hasCustomAssemblyFormat = 0;
  let assemblyFormat = [{
    `<` $strategy `,` struct($axis, $lanes, $unroll, $group, $keep, $shared, $split, $stream, $wide,
                             $when) (`tile` `[` $tile^ `]`)? `>`
  }];
}

// Where two hold, the earlier is the one to remedy. `remedyFor` has the advice for each.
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
  I32EnumCase<"Unknown", 22, "unknown">
]> {
  let cppNamespace = "::fusec";
}

def Fuse_ReasonAttr : EnumAttr<Fuse_Dialect, Fuse_Reason, "reason"> {
  let assemblyFormat = "`<` $value `>`";
}

#endif // FUSE_ATTRS
