// The edge between a graph and the host's IR around it. A whole model has none of these.
#ifndef FUSE_HOST_OPS
#define FUSE_HOST_OPS

include "FuseAttrs.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

// Not speculatable, so that no pass lifts a kernel out of the loop that binds its symbols.
class Fuse_CastOp<string mnemonic> : Op<Fuse_Dialect, mnemonic, [NoMemoryEffect]> {
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Fuse_EnterOp : Fuse_CastOp<"enter"> {
  let summary = "A host's value as a tensor of the graph";
  let description = [{
    The result's type gives each size its expression. A scalar becomes a tensor of rank 0, and
    `index` becomes `i64`.

    ```mlir
    %y = fuse.enter %x : tensor<?x4xf32> -> tensor<?x4xf32, #fuse.sizes<n>>
    ```
  }];
  let arguments = (ins AnyType:$source);
  let results = (outs AnyRankedTensor:$result);
}

def Fuse_LeaveOp : Fuse_CastOp<"leave"> {
  let summary = "A tensor of the graph as a host's tensor";
  let description = [{
    ```mlir
    %x = fuse.leave %y : tensor<?x4xf32, #fuse.sizes<n>> -> tensor<?x4xf32>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$source);
  let results = (outs AnyRankedTensor:$result);
}

def Fuse_BindOp : Op<Fuse_Dialect, "bind"> {
  let summary = "Give a size symbol its value, for the ops that follow";
  let description = [{
    ```mlir
    %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
    fuse.bind "n" = %rows
    ```
  }];
  let arguments = (ins StrAttr:$symbol, Index:$size);
  let assemblyFormat = "$symbol `=` $size attr-dict";
}

#endif // FUSE_HOST_OPS
