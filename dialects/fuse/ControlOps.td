// Ops that give size symbols their values while the model runs. A symbol has one such op, and only
// the ops after it, or within it, may use the symbol. Since a symbol is no operand, none of these
// ops is pure: generic rewrites must neither move nor drop them.
#ifndef FUSE_CONTROL_OPS
#define FUSE_CONTROL_OPS

include "FuseAttrs.td"

def Fuse_Flag : Type<0DTensorOf<[I1]>.predicate, "tensor<i1>", "::mlir::RankedTensorType">,
                BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getI1Type())">;
def Fuse_SymbolNames : DefaultValuedAttr<StrArrayAttr, "{}">;

def Fuse_ReadSizesOp : Op<Fuse_Dialect, "read_sizes"> {
  let summary = "Take sizes from data";
  let description = [{
    Each symbol gets one element, in row-major order. A value that is negative, or outside the
    bounds that `fuse.symbols` declares, is an error at run time.

    ```mlir
    fuse.read_sizes ["k"] = %count : tensor<i64>
    %kept = fuse.view %x (i) -> (i) : tensor<8xf32> -> tensor<?xf32, #fuse.sizes<k>>
    ```
  }];
  let arguments = (ins StrArrayAttr:$symbols, StaticShapeTensorOf<[I64]>:$values);
  let assemblyFormat = "$symbols `=` $values attr-dict `:` type($values)";
  let hasVerifier = 1;
}

def Fuse_IfOp : Op<Fuse_Dialect, "if", [SingleBlock, NoRegionArguments]> {
  let summary = "Run one of two branches";
  let description = [{
    A branch may use any earlier value. Where the sizes of a result depend on the branch, its type
    has a symbol of `binds`, which gets the size that was yielded there.

    ```mlir
    %y = fuse.if %flag binds ["m"] -> tensor<?xf32, #fuse.sizes<m>> {
      fuse.yield %a : tensor<2xf32>
    } else {
      fuse.yield %b : tensor<3xf32>
    }
    ```
  }];
  let arguments = (ins Fuse_Flag:$condition, Fuse_SymbolNames:$binds);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$thenRegion, SizedRegion<1>:$elseRegion);
  let assemblyFormat = [{
    $condition (`binds` $binds^)? `->` type($results) attr-dict-with-keyword $thenRegion `else`
    $elseRegion
  }];
  let hasRegionVerifier = 1;
}

def Fuse_LoopOp : Op<Fuse_Dialect, "loop", [SingleBlock, AttrSizedOperandSegments]> {
  let summary = "Run a body again and again";
  let description = [{
    The counter is a symbol that starts at 0. The loop goes on while that is below `to`, and while
    the condition is true. It has at least one of the two.

    The body takes the carried values, and may use any earlier value. It yields the next condition
    if the loop has one, then the next carried values, and then any values to stack. The results are
    the last carried values, and for each value to stack, those of all steps along a new first axis.

    A size that changes from step to step is a symbol of `binds` in the type of the body's argument,
    and another one in that of the result. With a condition, so is the number of steps in the type of
    a stacked result. The other sizes of a stacked value are the same in every step.

    ```mlir
    %last, %all = fuse.loop "t" to n (%start : !row) -> !row, !rows {
    ^bb0(%sum: !row):
      %x = fuse.view %xs (i) -> (t, i) : !rows -> !row
      %next = arith.addf %sum, %x : !row
      fuse.yield %next, %next : !row, !row
    }
    ```
  }];
  let arguments = (ins StrAttr:$counter, OptionalAttr<Fuse_SizesAttr>:$to,
    Optional<Fuse_Flag>:$condition, Variadic<AnyRankedTensor>:$initial, Fuse_SymbolNames:$binds);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $counter (`to` custom<Size>($to)^)? (`while` $condition^)? (` ` `(` $initial^ `:` type($initial) `)`)?
    (`binds` $binds^)? `->` type($results) attr-dict-with-keyword $region
  }];
  let extraClassDeclaration = [{
    std::optional<Expr> getLimit();
    mlir::ResultRange getCarriedResults() { return getResults().take_front(getInitial().size()); }
    mlir::ResultRange getStackedResults() { return getResults().drop_front(getInitial().size()); }
    /// What the body yields. The first is null if the loop has no condition.
    mlir::Value getNextCondition();
    mlir::OperandRange getNextCarried();
    mlir::OperandRange getNextStacked();
  }];
  let hasRegionVerifier = 1;
}

#endif // FUSE_CONTROL_OPS
