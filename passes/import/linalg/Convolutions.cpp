// Finds a convolution by its indices, whatever the op's name and the order of its axes. The
// composite then picks the layouts that suit our matmuls.
#include "passes/import/linalg/Reduction.h"

using namespace mlir;

namespace fusec::importing {
namespace {

/// The part that each loop plays. One that is missing has extent 1.
struct Roles {
  std::optional<unsigned> batch;
  std::optional<unsigned> group;
  std::optional<unsigned> input;
  std::optional<unsigned> output;
  struct Slide {
    unsigned place;
    unsigned tap;
    /// That of the image.
    unsigned axis;
  };
  SmallVector<Slide, 3> slides;
  SmallVector<int64_t, 3> strides;
  SmallVector<int64_t, 3> dilations;
};

std::optional<Roles> findRoles(LoopSet reduced, ArrayRef<Expr> imageAt, ArrayRef<Expr> filterAt) {
  auto has = [](LoopSet set, unsigned loop) { return (set >> loop & 1) != 0; };
  LoopSet inFilter = Loops::loopsOf(filterAt);
  LoopSet inImage = Loops::loopsOf(imageAt);
  Roles roles;
  size_t count = 0;
  for (auto [axis, at] : llvm::enumerate(imageAt)) {
    SmallVector<unsigned> used = Loops::members(Loops::loopsOf(at));
    count += used.size();
    if (std::optional<unsigned> loop = at.asVariable()) {
      std::optional<unsigned> &shared = has(reduced, *loop) ? roles.input : roles.group;
      if (std::exchange(has(inFilter, *loop) ? shared : roles.batch, loop))
        return std::nullopt;
      continue;
    }
    if (used.size() != 2)
      return std::nullopt;
    auto [place, tap] =
        has(reduced, used[0]) ? std::pair(used[1], used[0]) : std::pair(used[0], used[1]);
    int64_t stride = at.strideAlong(place).value_or(0).asConstant().value_or(0);
    int64_t dilation = at.strideAlong(tap).value_or(0).asConstant().value_or(0);
    if (stride <= 0 || dilation <= 0 || has(inFilter, place) || !has(inFilter & reduced, tap) ||
        at != Expr::variable(place) * stride + Expr::variable(tap) * dilation)
      return std::nullopt;
    roles.slides.push_back({place, tap, static_cast<unsigned>(axis)});
    roles.strides.push_back(stride);
    roles.dilations.push_back(dilation);
  }
  LoopSet outputs = inFilter & ~inImage;
  if (outputs != 0)
    roles.output = llvm::countr_zero(outputs);
  bool isPlain = llvm::all_of(filterAt, [](const Expr &at) { return at.asVariable().has_value(); });
  if (!isPlain || roles.slides.empty() || roles.slides.size() > 3 || llvm::popcount(outputs) > 1 ||
      std::cmp_not_equal(count, llvm::popcount(inImage)) || (reduced & ~(inImage & inFilter)) != 0)
    return std::nullopt;
  return roles;
}

} // namespace

std::optional<Element> convolve(Loops &loops, LoopSet reduced, Value image, ArrayRef<Expr> imageAt,
                                Value filter, ArrayRef<Expr> filterAt) {
  std::optional<Roles> roles = findRoles(reduced, imageAt, filterAt);
  auto extent = [&](std::optional<unsigned> loop) { return loop ? loops.extents[*loop] : 1; };
  auto variable = [](std::optional<unsigned> loop) { return loop ? Expr::variable(*loop) : 0; };
  std::optional<int64_t> groups = roles ? extent(roles->group).asConstant() : std::nullopt;
  if (!groups || product(loops.extents) == 0)
    return std::nullopt;
  Importer &b = loops.b;
  Expr inputs = extent(roles->input);
  Expr outputs = extent(roles->output);
  Exprs imageSizes = {extent(roles->batch), inputs * *groups};
  Exprs filterSizes = {outputs * *groups, inputs};
  Exprs sizes = {imageSizes[0], filterSizes[0]};
  Exprs resultAt = {variable(roles->batch),
                    variable(roles->group) * outputs + variable(roles->output)};

  // Each loop as an index of the composite's image, or of its filter.
  Exprs inImage(loops.extents.size());
  Exprs inFilter(loops.extents.size());
  auto set = [](Exprs &index, std::optional<unsigned> loop, const Expr &value) {
    if (loop)
      index[*loop] = value;
  };
  set(inImage, roles->batch, Expr::variable(0));
  set(inImage, roles->group, floorDiv(Expr::variable(1), inputs));
  set(inImage, roles->input, mod(Expr::variable(1), inputs));
  set(inFilter, roles->group, floorDiv(Expr::variable(0), outputs));
  set(inFilter, roles->output, mod(Expr::variable(0), outputs));
  set(inFilter, roles->input, Expr::variable(1));
  Exprs imageMap =
      llvm::map_to_vector<4>(imageAt, [&](const Expr &at) { return at.compose(inImage); });
  for (auto [slide, stride, dilation] :
       llvm::zip_equal(roles->slides, roles->strides, roles->dilations)) {
    imageMap[slide.axis] = inFilter[slide.tap] = Expr::variable(sizes.size());
    imageSizes.push_back((extent(slide.place) - 1) * stride + (extent(slide.tap) - 1) * dilation +
                         1);
    filterSizes.push_back(extent(slide.tap));
    sizes.push_back(extent(slide.place));
    resultAt.push_back(Expr::variable(slide.place));
  }
  Exprs filterMap =
      llvm::map_to_vector<4>(filterAt, [&](const Expr &at) { return at.compose(inFilter); });

  std::array operands = {
      b.view(image, imageSizes, b.ranges().over(imageSizes).simplify(imageMap)),
      b.view(filter, filterSizes, b.ranges().over(filterSizes).simplify(filterMap))};
  auto noPadding = SizesAttr::get(b.getContext(), Exprs(roles->slides.size()));
  Value sums = b.composite("conv", operands, tensorType(sizes, elementTypeOf(image)),
                           {{"before", noPadding},
                            {"after", noPadding},
                            {"strides", b.getDenseI64ArrayAttr(roles->strides)},
                            {"dilations", b.getDenseI64ArrayAttr(roles->dilations)},
                            {"groups", b.getI64IntegerAttr(*groups)}});
  return loops.read(sums, resultAt);
}

} // namespace fusec::importing
