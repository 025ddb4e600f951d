#ifndef FUSE_DIALECT
#define FUSE_DIALECT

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
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    ::mlir::Attribute parseAttribute(::mlir::DialectAsmParser &parser,
                                     ::mlir::Type type) const override;
    void printAttribute(::mlir::Attribute attribute,
                        ::mlir::DialectAsmPrinter &printer) const override;

    /// While this is set, the parser reads each schedule as `unit`, whatever its name and fields.
    /// A model is read in this way, so no change to a schedule can make saved IR unreadable.
    bool skipsSchedules = false;

  private:
    void registerAttributes();
    void registerSchedules();
    void registerBytecodeVersion();
  }];
}

#endif // FUSE_DIALECT
