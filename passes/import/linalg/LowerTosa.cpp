// Lowers TOSA to linalg with upstream's patterns.
//
//   Before:  %y = tosa.exp %x
//   After:   %y = linalg.generic ins(%x) { math.exp }
//
// Upstream's own pipeline will not do. It fails on an op that it cannot lower, where we leave a
// barrier, and it folds `x * 0` and the like.
#include "passes/common/Passes.h"
#include "passes/import/linalg/UnsignedTosa.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace fusec {
namespace {

bool isTosa(Operation *op) { return op->getName().getDialectNamespace() == "tosa"; }

/// The patterns take ranks and plain numbers for granted.
bool hasPlainTypes(Operation *op) {
  return llvm::all_of(
      llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()), [](Type type) {
        auto tensor = dyn_cast<TensorType>(type);
        return !tensor || (tensor.hasRank() && tensor.getElementType().isIntOrIndexOrFloat());
      });
}

LogicalResult convert(func::FuncOp function, RewritePatternSet patterns,
                      const std::function<bool(Operation *)> &isForLater) {
  ConversionTarget target(*function.getContext());
  // An op that is neither legal nor illegal is converted if it can be.
  target.markUnknownOpDynamicallyLegal([&](Operation *op) -> std::optional<bool> {
    bool stays = !isTosa(op) || !hasPlainTypes(op) || needsUnsignedArithmetic(op) || isForLater(op);
    return stays ? std::optional(true) : std::nullopt;
  });
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyPartialConversion(function, target, std::move(patterns), config);
}

bool findsExtreme(Operation *op) {
  return isa<tosa::ArgMaxOp, tosa::MaxPool2dOp, tosa::ReduceMaxOp, tosa::ReduceMinOp>(op);
}

/// The patterns start an extreme from the last finite float, where TOSA starts from the infinity.
void startFromInfinity(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  auto start = constant ? dyn_cast<FloatAttr>(constant.getValue()) : nullptr;
  if (start && start.getValue().isLargest())
    constant.setValueAttr(
        FloatAttr::get(start.getType(), APFloat::getInf(start.getValue().getSemantics(),
                                                        start.getValue().isNegative())));
}

/// In a bilinear resize, where a product's second operand is the weight of a pixel.
void skipZeroWeight(Operation *op) {
  auto product = dyn_cast<arith::MulFOp>(op);
  if (!product)
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(product.getType()));
  Value isZero = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, product.getRhs(), zero);
  product.getLhsMutable().set(arith::SelectOp::create(b, isZero, zero, product.getLhs()));
}

/// Converts the chosen ops, and calls `mend` on each op that this makes.
LogicalResult convertAndMend(func::FuncOp function, RewritePatternSet patterns,
                             const std::function<bool(Operation *)> &isChosen,
                             void (*mend)(Operation *)) {
  // Those that are converted are freed, and a new op may get the address.
  DenseSet<Operation *> kept;
  function.walk([&](Operation *op) {
    if (!isChosen(op))
      kept.insert(op);
  });
  if (failed(convert(function, std::move(patterns), std::not_fn(isChosen))))
    return failure();
  function.walk([&](Operation *op) {
    if (!kept.contains(op))
      mend(op);
  });
  return success();
}

/// The patterns would pad a window with zeros to a multiple of the stride, and those would spread
/// an infinity. So along such an axis the input gets zeros between its elements.
void spreadInput(tosa::TransposeConv2DOp conv) {
  auto type = dyn_cast<RankedTensorType>(conv.getInput().getType());
  ShapedType weights = conv.getWeight().getType();
  if (!type || !type.hasStaticShape() || !weights.hasStaticShape() ||
      !isa<FloatType>(type.getElementType()))
    return;
  SmallVector<int64_t> strides(conv.getStride());
  SmallVector<int64_t> sizes(type.getShape());
  SmallVector<int64_t> steps(sizes.size(), 1);
  for (int axis : {1, 2}) {
    if (weights.getDimSize(axis) % strides[axis - 1] != 0)
      std::swap(steps[axis], strides[axis - 1]);
    sizes[axis] = ((sizes[axis] - 1) * steps[axis]) + 1;
  }
  if (ArrayRef(strides) == conv.getStride())
    return;
  ImplicitLocOpBuilder b(conv.getLoc(), conv);
  auto indices = [&](ArrayRef<int64_t> values) {
    return getAsIndexOpFoldResult(b.getContext(), values);
  };
  Value zeros = arith::ConstantOp::create(b, b.getZeroAttr(type.clone(sizes)));
  conv.getInputMutable().assign(tensor::InsertSliceOp::create(
      b, conv.getInput(), zeros, indices({0, 0, 0, 0}), indices(type.getShape()), indices(steps)));
  conv.setStride(strides);
}

struct LowerTosaPass : PassWrapper<LowerTosaPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerTosaPass)

  StringRef getArgument() const override { return "fuse-lower-tosa"; }
  StringRef getDescription() const override { return "Lower what can be of TOSA to linalg"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, index::IndexDialect, linalg::LinalgDialect,
                    math::MathDialect, scf::SCFDialect, tensor::TensorDialect>();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (!holdsTosa(function))
      return;
    OpPassManager inference(func::FuncOp::getOperationName());
    inference.addPass(tosa::createTosaInferShapesPass());
    if (failed(runPipeline(inference, function)) || failed(lower(function)))
      return signalPassFailure();
    function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (isTosa(op) && isOpTriviallyDead(op))
        op->erase();
    });
  }

  static LogicalResult lower(func::FuncOp function) {
    MLIRContext *context = function.getContext();
    widenUnsignedTosa(function);
    function.walk(spreadInput);
    RewritePatternSet decompositions(context);
    tosa::populateTosaDecomposeTransposeConv(context, decompositions);
    walkAndApplyPatterns(function, std::move(decompositions));

    TypeConverter converter;
    tosa::populateTosaTypeConversion(converter);
    auto tensors = [&] {
      RewritePatternSet patterns(context);
      tosa::populateTosaToLinalgNamedConversionPatterns(converter, &patterns, {});
      tosa::populateTosaToLinalgConversionPatterns(converter, &patterns);
      tosa::populateTosaToTensorConversionPatterns(converter, &patterns);
      return patterns;
    };
    // The patterns above read constants, and make more of them.
    RewritePatternSet rest(context);
    tosa::populateTosaToArithConversionPatterns(&rest);
    tosa::populateTosaRescaleToArithConversionPatterns(&rest);
    tosa::populateTosaToSCFConversionPatterns(&rest);
    return failure(
        failed(convertAndMend(function, tensors(), findsExtreme, startFromInfinity)) ||
        failed(
            convertAndMend(function, tensors(), llvm::IsaPred<tosa::ResizeOp>, skipZeroWeight)) ||
        failed(convert(function, tensors(),
                       llvm::IsaPred<tosa::ConstOp, tosa::ConstShapeOp, tosa::ApplyScaleOp>)) ||
        failed(convert(function, std::move(rest),
                       llvm::IsaPred<tosa::ScatterOp, tosa::ConstShapeOp>)));
  }
};

} // namespace

bool holdsTosa(Operation *op) {
  return op->walk([](Operation *nested) { return WalkResult(failure(isTosa(nested))); })
      .wasInterrupted();
}

std::unique_ptr<Pass> createLowerTosaPass() { return std::make_unique<LowerTosaPass>(); }

void registerInputDialects(DialectRegistry &registry) {
  // torch-mlir declares a seed in ml_program, whether or not the model draws numbers.
  registry.insert<affine::AffineDialect, cf::ControlFlowDialect, index::IndexDialect,
                  linalg::LinalgDialect, memref::MemRefDialect, ml_program::MLProgramDialect,
                  scf::SCFDialect, tensor::TensorDialect, tosa::TosaDialect>();
}

} // namespace fusec
