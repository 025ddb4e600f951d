#ifndef FUSE_OPS
#define FUSE_OPS

include "FuseAttrs.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Fuse_Op<string mnemonic, list<Trait> traits = []> : Op<Fuse_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

// MLIR's bytecode lists an op's attributes by position, so one more would make older files
// unreadable. An op of this class stores them by name. Any other that is to gain or lose one must
// join it, with a new version in Bytecode.cpp and a reader for its old list, as in Version0.cpp.
class Fuse_OpStoredByName<string mnemonic, list<Trait> traits> : Fuse_Op<mnemonic, traits> {
  let useCustomPropertiesEncoding = 1;
}

def Fuse_IndexTensor : RankedTensorOf<[I64]>;

def Fuse_ViewOp : Fuse_Op<"view", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Read a tensor through an index map";
  let description = [{
    Element `index` of the result is element `map(index)` of the source. Broadcast, transpose,
    reshape, slice and flip are all views, so they compose and cost nothing.

    ```mlir
    %t = fuse.view %x (i, j) -> (j, i) : tensor<2x3xf32> -> tensor<3x2xf32>
    %r = fuse.view %x (k) -> (k floordiv 3, k mod 3) : tensor<2x3xf32> -> tensor<6xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$source, Fuse_IndexMapAttr:$map);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source custom<IndexMap>($map) attr-dict `:` type($source) `->` type($result)";
}

def Fuse_IotaOp : Fuse_Op<"iota", [Pure]> {
  let summary = "An index or a size as data";
  let description = [{
    Each element is the map's one expression at that element's index.

    ```mlir
    %columns = fuse.iota (i, j) -> (j) : tensor<2x3xi64>
    %length = fuse.iota () -> (n) : tensor<i64>
    ```
  }];
  let arguments = (ins Fuse_IndexMapAttr:$map);
  let results = (outs Fuse_IndexTensor:$result);
  let assemblyFormat = "custom<IndexMap>($map) attr-dict `:` type($result)";
  let extraClassDeclaration = [{
    const Expr &getExpr() { return getMap().getResults().front(); }
  }];
}

def Fuse_ReduceOp : Fuse_Op<"reduce", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Combine the elements along some axes";
  let description = [{
    The axes are listed in increasing order, and the result lacks them. `max` and `min` are signed
    on integers; on floats they pass on NaN and order -0 before +0. On `i1`, `umax` is "any" and
    `umin` is "all". Reducing nothing gives the combiner's identity. Floats may be combined in any
    order, and f16 and bf16 are combined in f32 and rounded once.

    ```mlir
    %s = fuse.reduce sum %x [1] : tensor<2x3xf32> -> tensor<2xf32>
    ```
  }];
  let arguments = (ins Fuse_CombinerAttr:$combiner, AnyRankedTensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$combiner $input $axes attr-dict `:` type($input) `->` type($result)";
}

def Fuse_ScanOp : Fuse_Op<"scan", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Combine each element with all before it along an axis";
  let description = [{
    The combiners are those of `fuse.reduce`. Floats are summed and multiplied in f64, and each
    result is rounded once.

    ```mlir
    %totals = fuse.scan sum %x [1] : tensor<2x3xf32>
    ```
  }];
  let arguments = (ins Fuse_CombinerAttr:$combiner, AnyRankedTensor:$input, I64Attr:$axis);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$combiner $input ` ` `[` $axis `]` attr-dict `:` type($input)";
}

def Fuse_SortOp : Fuse_Op<"sort", [Pure]> {
  let summary = "The positions of the elements along an axis, in order of their values";
  let description = [{
    Equal elements keep their order, also with `descending`. -0 equals +0, and every NaN is equal,
    and greater than any number. A result that is shorter along the axis has the first positions;
    it must not be longer. A gather gives the sorted values.

    ```mlir
    %best = fuse.sort descending %x [1] : tensor<2x900xf32> -> tensor<2x5xi64>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input, I64Attr:$axis, UnitAttr:$descending,
                       UnitAttr:$isUnsigned);
  let results = (outs Fuse_IndexTensor:$result);
  let assemblyFormat = [{
    (`descending` $descending^)? (`unsigned` $isUnsigned^)? $input ` ` `[` $axis `]` attr-dict `:`
    type($input) `->` type($result)
  }];
}

def Fuse_ContractOp : Fuse_OpStoredByName<"contract", [Pure]> {
  let summary = "A sum of products: matmul and einsum";
  let description = [{
    A letter names an axis, at most once in each tensor and in at least two of the three. Axes that
    the result lacks are summed, in any order; f16 and bf16 in f32, rounded once.

    The operands have one element type. The result has it too, or is the wider type that they are
    summed in: i32 for i8, and f32 for f16 and bf16. An i8 that is widened is signed, unless its
    operand is marked `unsigned`. Integer sums wrap.

    ```mlir
    %c = fuse.contract "mk,kn->mn" %a, %b : tensor<2x3xf32>, tensor<3x4xf32> -> tensor<2x4xf32>
    %s = fuse.contract "mk,kn->mn" unsigned %x, %w : tensor<8x64xi8>, tensor<64x32xi8> -> tensor<8x32xi32>
    ```
  }];
  let arguments = (ins StrAttr:$equation, AnyRankedTensor:$lhs, AnyRankedTensor:$rhs,
                       UnitAttr:$lhsUnsigned, UnitAttr:$rhsUnsigned);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $equation (`unsigned` $lhsUnsigned^)? $lhs `,` (`unsigned` $rhsUnsigned^)? $rhs attr-dict `:`
    type($lhs) `,` type($rhs) `->` type($result)
  }];
  let extraClassDeclaration = [{
    Equation getLetters() { return Equation::split(getEquation()); }
  }];
}

def Fuse_ConcatOp : Fuse_Op<"concat", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Join tensors along an axis";
  let description = [{
    Padding is a concat with a broadcast constant.

    ```mlir
    %c = fuse.concat 1 %a, %b : tensor<2x3xf32>, tensor<2x1xf32> -> tensor<2x4xf32>
    ```
  }];
  let arguments = (ins I64Attr:$axis, Variadic<AnyRankedTensor>:$inputs);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$axis $inputs attr-dict `:` type($inputs) `->` type($result)";
}

def Fuse_GatherOp : Fuse_Op<"gather", [Pure, AllElementTypesMatch<["source", "result"]>]> {
  let summary = "Read at indices that are data";
  let description = [{
    There is one index tensor per axis of the source, each with the sizes of the result:
    `result[p] = source[indices[0][p], indices[1][p], ...]`. An axis that is passed through takes an
    iota, and is still read in whole vectors. With `wrap`, an index in `[-size, 0)` counts from the
    end. Any other index out of range is an error at run time.

    ```mlir
    %e = fuse.gather wrap %table[%ids, %columns]
        : tensor<100x8xf32>[tensor<5x8xi64>, tensor<5x8xi64>] -> tensor<5x8xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$source, Variadic<Fuse_IndexTensor>:$indices, UnitAttr:$wrap);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    (`wrap` $wrap^)? $source `[` $indices `]` attr-dict `:` type($source) `[` type($indices) `]`
    `->` type($result)
  }];
}

def Fuse_ScatterOp : Fuse_Op<"scatter", [Pure, AllTypesMatch<["dest", "result"]>,
                                         AllElementTypesMatch<["dest", "updates"]>]> {
  let summary = "Write at indices that are data";
  let description = [{
    The result is `dest` after, for each `p` in row-major order, the element at
    `[indices[0][p], indices[1][p], ...]` is replaced by `updates[p]` or combined with it. Indices are
    as for `fuse.gather`. A sum of f32 or f64 may take an element's updates in any order.

    ```mlir
    %counts = fuse.scatter sum %zeros[%bins], %ones : tensor<10xf32>[tensor<99xi64>], tensor<99xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$dest, Variadic<Fuse_IndexTensor>:$indices,
    AnyRankedTensor:$updates, UnitAttr:$wrap, OptionalAttr<Fuse_CombinerAttr>:$combiner);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    (`wrap` $wrap^)? `` custom<Combiner>($combiner) $dest `[` $indices `]` `,` $updates attr-dict `:`
    type($dest) `[` type($indices) `]` `,` type($updates)
  }];
}

def Fuse_CompositeOp : Fuse_Op<"composite", [Pure]> {
  let summary = "A named op that one pass expands into primitives";
  let description = [{
    Front ends share these, so each formula lives once. No kernel is chosen by the name.

    ```mlir
    %p = fuse.composite "softmax"(%x) {axes = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
    ```
  }];
  let arguments = (ins StrAttr:$callee, Variadic<AnyRankedTensor>:$inputs, OptionalAttr<DictionaryAttr>:$options);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let assemblyFormat = "$callee `(` $inputs `)` ($options^)? attr-dict-with-keyword `:` functional-type($inputs, $results)";
  let hasVerifier = 0;
}

def Fuse_ParameterOp : Fuse_Op<"parameter", [Pure]> {
  let summary = "A weight that is held outside the IR";
  let description = [{
    ```mlir
    %w = fuse.parameter "dense.weight" : tensor<384x1536xf32>
    ```
  }];
  let arguments = (ins StrAttr:$key);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$key attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Fuse_SeedOp : Fuse_Op<"seed", [Pure]> {
  let summary = "A number that is new in each call";
  let description = [{
    Random numbers are functions of it. It has one value throughout a call. The option `seed` makes
    its values repeatable.

    ```mlir
    %seed = fuse.seed : tensor<i64>
    ```
  }];
  let results = (outs 0DTensorOf<[I64]>:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 0;
}

def Fuse_RequireOp : Fuse_Op<"require"> {
  let summary = "Record an assumption about sizes";
  let description = [{
    It is checked as soon as it is sure to be reached and its sizes are known, which as a rule is
    before anything runs. Where it fails, a front end that made the assumption imports the model
    again for those sizes; otherwise the message is the error.

    ```mlir
    fuse.require n le 512, "the position table has 512 rows"
    ```
  }];
  let arguments = (ins Fuse_ConditionAttr:$condition, StrAttr:$message);
  let assemblyFormat = "custom<Condition>($condition) `,` $message attr-dict";
  let extraClassDeclaration = [{
    /// The message, after the node or line that asks for the condition.
    std::string locatedMessage();
  }];
  let hasVerifier = 0;
}

def Fuse_KernelOp : Fuse_OpStoredByName<"kernel", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Ops that run as one launch";
  let description = [{
    Operands and results are row-major buffers. `boundaries` says, for each operand that another
    kernel makes, why the two were not fused, and `reasons` gives the same as a code. `variants`
    lists the schedules of Schedules.td, of which the first that applies runs. One that the parser
    has skipped is `unit`, until a scheduling pass replaces the list.

    ```mlir
    %y = fuse.kernel "exp_0"(%x) : (tensor<8xf32>) -> tensor<8xf32> {
    ^bb0(%in: tensor<8xf32>):
      %e = math.exp %in : tensor<8xf32>
      fuse.yield %e : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins StrAttr:$label, Variadic<AnyRankedTensor>:$inputs,
    OptionalAttr<StrArrayAttr>:$boundaries,
    OptionalAttr<TypedArrayAttrBase<Fuse_ReasonAttr, "reasons">>:$reasons,
    OptionalAttr<ArrayAttr>:$variants);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$label `(` $inputs `)` attr-dict `:` functional-type($inputs, $results) $region";
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def Fuse_ChainOp : Fuse_Op<"chain", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Kernels that run together, a block of rows at a time";
  let description = [{
    It gives the values that its kernels would give without it. A kernel's result that is not
    yielded is a *link*: only one block of its rows exists at a time. Any number of later kernels
    may read a link, and any kernel's results may be yielded. `findChainObstacle` says which of
    these forms the runtime can run.

    The height of a block is no field of the chain. It follows from the schedules of its matmuls.

    ```mlir
    %o = fuse.chain(%q, %k, %v) : (!rows, !rows, !rows) -> !rows {
    ^bb0(%a: !rows, %b: !rows, %c: !rows):
      %s = fuse.kernel "matmul_0"(%a, %b) : (!rows, !rows) -> !scores {...}
      %p = fuse.kernel "reduce_1"(%s) : (!scores) -> !scores {...}
      %y = fuse.kernel "matmul_2"(%p, %c) : (!scores, !rows) -> !rows {...}
      fuse.yield %y : !rows
    }
    ```
  }];
  let arguments = (ins Variadic<AnyRankedTensor>:$inputs);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type($inputs, $results) $region";
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

def Fuse_YieldOp : Fuse_Op<"yield", [Pure, Terminator,
                                     ParentOneOf<["KernelOp", "ChainOp", "IfOp", "LoopOp"]>]> {
  let summary = "The results of a kernel, a chain, a branch or a step of a loop";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
  let hasVerifier = 0;
}

#endif // FUSE_OPS
