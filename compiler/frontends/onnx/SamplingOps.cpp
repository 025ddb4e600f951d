// ONNX ops that read an image at places that are data.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Before opset 20 the modes have the names of their forms for two axes.
std::string samplingMode(NodeImporter &n) {
  if (n.opset() >= 20)
    return n.choice("mode", {"linear", "nearest", "cubic"});
  std::string mode = n.choice("mode", {"bilinear", "nearest", "bicubic"});
  return mode == "nearest" ? mode : mode.substr(2);
}

void gridSample(NodeImporter &n) {
  Operand given = n.input(0);
  Operand grid = n.input(1, Floats);
  if (given.rank() < 3 || grid.rank() != given.rank())
    invalid("its input has rank {} and its grid has rank {}, but they need the same, of 3 or more",
            given.rank(), grid.rank());
  Exprs sizes = grid.sizes();
  sizes.front() = given.size(0);
  sizes.back() = given.rank() - 2;
  grid = n.withSizes(grid, sizes);
  sizes.pop_back();
  sizes.insert(sizes.begin() + 1, given.size(1));
  checkSizes(sizes);

  std::string mode = samplingMode(n);
  Operand x = mode == "nearest" || isFloat(given.type) ? given : n.widened(given);
  Value y = n.composite(
      "grid_sample", {x, grid}, tensorType(sizes, elementTypeOf(x)),
      {n.option("mode", mode), n.flagOption("align_corners", n.flag("align_corners")),
       n.option("padding", n.choice("padding_mode", {"zeros", "border", "reflection"}))});
  n.output(n.cast(x.with(y), given.type));
}

void affineGrid(NodeImporter &n) {
  Operand matrices = n.input(0, Floats);
  Exprs image = n.shapeInput(1);
  if (image.size() != 4 && image.size() != 5)
    invalid("its size has {} entries, not 4 or 5", image.size());
  int64_t rank = std::ssize(image) - 2;
  // The batch is spelled as the matrices have it, since the size may come from data.
  matrices = n.withSizes(matrices, {matrices.rank() > 0 ? matrices.size(0) : 0, rank, rank + 1});
  n.sizes().demand(equal(image[0], matrices.size(0)), "its size has another batch than theta");
  Exprs places(image.begin() + 2, image.end());
  Exprs sizes = {matrices.size(0)};
  sizes.append(places);
  sizes.emplace_back(rank);
  checkSizes(sizes);
  n.output(matrices.with(n.composite(
      "affine_grid", matrices.value, tensorType(sizes, elementTypeOf(matrices)),
      {n.option("sizes", places), n.flagOption("align_corners", n.flag("align_corners"))})));
}

/// Input 1, with a row of so many columns for each region.
Operand regionsInput(NodeImporter &n, int64_t columns) {
  Operand regions = n.inputLike(1, n.input(0, Floats));
  if (regions.rank() != 2)
    invalid("its rois have rank {}, not 2", regions.rank());
  return n.withSizes(regions, {regions.size(0), columns});
}

void poolRegions(NodeImporter &n, StringRef name, Value boxes, Value batch, ArrayRef<int64_t> bins,
                 NamedAttrList options) {
  Operand x = n.input(0, Floats);
  if (x.rank() != 4)
    invalid("its input has rank {}, not 4", x.rank());
  Exprs places(bins.begin(), bins.end());
  if (bins.size() != 2 || std::min(bins[0], bins[1]) < 1)
    invalid("it pools to the sizes {}, but needs a positive height and width", toString(places));
  Exprs sizes = {sizesOf(boxes).front(), x.size(1), places[0], places[1]};
  checkSizes(sizes);
  options.append(n.option("sizes", places));
  options.append(n.option("scale", n.real("spatial_scale", 1)));
  n.output(
      x.with(n.composite(name, {x, boxes, batch}, tensorType(sizes, elementTypeOf(x)), options)));
}

void roiAlign(NodeImporter &n) {
  Operand boxes = regionsInput(n, 4);
  Operand batch = n.withSizes(n.cast(n.input(2, SignedIntegers), DType::I64), boxes.size(0));
  bool isAligned = n.opset() >= 16 && n.choice("coordinate_transformation_mode",
                                               {"half_pixel", "output_half_pixel"}) == "half_pixel";
  NamedAttrList options(
      {n.flagOption("aligned", isAligned),
       n.option("mode", n.choice("mode", {"avg", "max"}) == "max" ? "max" : "average")});
  int64_t samples = n.integer("sampling_ratio", 0);
  if (!llvm::isUInt<30>(samples))
    invalid("its sampling_ratio is {}, but must be from 0 to 2^30 - 1", samples);
  if (samples > 0)
    options.set("samples", n.getI64IntegerAttr(samples));
  poolRegions(n, "roi_align", boxes, batch,
              {n.integer("output_height", 1), n.integer("output_width", 1)}, options);
}

void maxRoiPool(NodeImporter &n) {
  Operand regions = regionsInput(n, 5);
  Operand batch = regions.with(n.view(regions, regions.size(0), {Expr::variable(0), 0}));
  poolRegions(n, "roi_pool", n.slice(regions, 1, 1, 4), n.cast(batch, DType::I64),
              n.requiredAttribute<std::vector<int64_t>>("pooled_shape"), {});
}

constexpr OpImporter kOps[] = {{"AffineGrid", affineGrid},
                               {"GridSample", gridSample},
                               {"MaxRoiPool", maxRoiPool},
                               {"RoiAlign", roiAlign},
                               {"com.microsoft.GridSample", gridSample}};

} // namespace

ArrayRef<OpImporter> samplingOps() { return kOps; }

} // namespace fusec::onnx
