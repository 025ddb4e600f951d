// Resize and its forerunner Upsample, one axis at a time. Coordinates are computed in f32, in the
// order in which ONNX Runtime does it, since the last bit can decide which element is the nearest.
#include "compiler/frontends/onnx/Ops.h"

#include <cmath>

using namespace mlir;

namespace fusec::onnx {
namespace {

/// An f32 tensor with arithmetic operators.
struct Real {
  NodeImporter *n;
  Value value;

  Real like(double number) const { return {n, n->constantLike(value, number)}; }
  Real like(const Real &other) const { return other; }
  template <typename Op, typename... Args>
  Real apply(Args... args) const {
    return {n, n->make<Op>(value, args...)};
  }
  Real operator+(const auto &other) const { return apply<arith::AddFOp>(like(other).value); }
  Real operator-(const auto &other) const { return apply<arith::SubFOp>(like(other).value); }
  Real operator*(const auto &other) const { return apply<arith::MulFOp>(like(other).value); }
  Real operator/(const auto &other) const { return apply<arith::DivFOp>(like(other).value); }
  Real atLeast(const auto &other) const { return apply<arith::MaximumFOp>(like(other).value); }
  Real atMost(const auto &other) const { return apply<arith::MinimumFOp>(like(other).value); }
  Real floor() const { return apply<math::FloorOp>(); }
  Real ceil() const { return apply<math::CeilOp>(); }
  Value operator<(const auto &other) const {
    return n->make<arith::CmpFOp>(arith::CmpFPredicate::OLT, value, like(other).value);
  }
  Value equals(const auto &other) const {
    return n->make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, value, like(other).value);
  }
  Real unless(Value condition, const auto &other) const {
    return {n, n->make<arith::SelectOp>(condition, like(other).value, value)};
  }
};

/// What happens to one axis.
struct Stretch {
  int64_t axis;
  Expr from;
  Expr to;
  /// Without one, it is `to / from`.
  std::optional<float> scale;
  /// The region of interest.
  float start = 0;
  float end = 1;

  /// Whether the axis stays as it is if it keeps its size.
  bool followsSizes() const { return scale.value_or(1) == 1 && start == 0 && end == 1; }
};

class Resize {
public:
  Resize(NodeImporter &n, bool isOld)
      : n(n), isOld(isOld), mode(n.choice("mode", {"nearest", "linear", "cubic"})),
        x(n.input(0, mode == "nearest" ? AnyKind : Floats)) {
    if (isOld)
      return;
    transform =
        n.choice("coordinate_transformation_mode",
                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding =
        n.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    antialias = n.flag("antialias");
    excludeOutside = n.flag("exclude_outside");
    cubicCoefficient = n.real("cubic_coeff_a", -0.75);
    extrapolation = n.real("extrapolation_value", 0);
  }

  void run() {
    SmallVector<Stretch> stretches = readStretches();
    llvm::erase_if(stretches, [&](const Stretch &s) {
      return s.followsSizes() && n.sizes().known(equal(s.from, s.to)) == true;
    });
    // The last axis has the costliest reads, so it goes while the tensor is smallest.
    llvm::sort(stretches, [](const Stretch &a, const Stretch &b) { return a.axis > b.axis; });
    Operand y = x;
    for (const Stretch &stretch : stretches) {
      if (n.sizes().decide(less(0, stretch.to), true))
        n.sizes().demand(less(0, stretch.from), "an empty axis cannot grow");
      y = mode == "nearest" ? pickNearest(y, stretch) : interpolate(y, stretch);
    }
    if (isCropping())
      for (const Stretch &stretch : stretches)
        y = extrapolate(y, stretch);
    n.output(y);
  }

private:
  bool isCropping() const { return transform == "tf_crop_and_resize"; }
  /// Before opset 13 an input that is not used is there, but empty.
  bool isGiven(size_t index) { return n.hasInput(index) && product(n.input(index).sizes()) != 0; }

  SmallVector<float> realsInput(size_t index) {
    return llvm::to_vector_of<float>(n.realsInput(index));
  }

  SmallVector<Stretch> readStretches() {
    auto axes = n.attribute<std::vector<int64_t>>("axes");
    SmallVector<Stretch> stretches;
    for (int64_t axis : axes ? n.axesIn(*axes, x.rank()) : axesBetween(0, x.rank()))
      stretches.push_back({axis, x.size(axis)});
    size_t count = stretches.size();
    auto checked = [&](auto list, size_t perAxis, std::string_view what) {
      if (list.size() != perAxis * count)
        invalid("it has {} {} for {} axes", list.size(), what, count);
      return list;
    };

    std::string policy =
        n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (!isOld && isGiven(2) == isGiven(3))
      invalid("it needs either scales or sizes");
    if (!isOld && isGiven(3)) {
      for (auto [stretch, size] : llvm::zip(stretches, checked(n.shapeInput(3), 1, "sizes")))
        stretch.to = size;
      if (policy != "stretch")
        keepAspectRatio(stretches, policy == "not_larger");
    } else {
      SmallVector<float> scales =
          n.opset() < 9 ? llvm::to_vector(n.requiredAttribute<std::vector<float>>("scales"))
                        : realsInput(isOld ? 1 : 2);
      for (auto [stretch, scale] : llvm::zip(stretches, checked(scales, 1, "scales")))
        applyScale(stretch, scale);
    }

    n.ignoreInput(1);
    if (isCropping()) {
      SmallVector<float> region = checked(realsInput(1), 2, "bounds in its roi");
      for (auto [index, stretch] : llvm::enumerate(stretches)) {
        stretch.start = region[index];
        stretch.end = region[count + index];
      }
    }
    Exprs sizes = x.sizes();
    for (const Stretch &stretch : stretches)
      sizes[stretch.axis] = stretch.to;
    checkSizes(sizes);
    return stretches;
  }

  void applyScale(Stretch &stretch, float scale) {
    // A scale with a finer fraction rounds when it multiplies a size, so the size must be fixed.
    constexpr int64_t kSteps = 16;
    constexpr float kLimit = 0x1p20;
    if (!(scale >= 1 / kLimit && scale <= kLimit))
      invalid("its scale {} is not between 2^-20 and 2^20", scale);
    stretch.scale = scale;
    bool isWhole = true;
    if (float steps = scale * kSteps; steps == std::floor(steps)) {
      Expr scaled = stretch.from * static_cast<int64_t>(steps);
      stretch.to = n.sizes().simplify(floorDiv(scaled, kSteps));
      isWhole = !needsWholeLength() || n.sizes().decide(equal(mod(scaled, kSteps), 0), true);
    } else {
      float length = scale * static_cast<float>(n.sizes().fix(stretch.from));
      if (length >= 0x1p62F)
        invalid("the sizes of a tensor are too large");
      stretch.to = static_cast<int64_t>(length);
      isWhole = length == std::floor(length);
    }
    if (needsWholeLength() && !isWhole)
      fail("the scale {} makes no whole number of {}, which is not supported with {}, since ONNX "
           "and ONNX Runtime then differ; give sizes in place of scales",
           scale, stretch.from.str(), transform);
  }
  bool needsWholeLength() const { return transform == "align_corners" || isCropping(); }

  void keepAspectRatio(MutableArrayRef<Stretch> stretches, bool takeLeast) {
    auto fixed = [&](const Expr &size) { return static_cast<float>(n.sizes().fix(size)); };
    std::optional<float> common;
    for (const Stretch &stretch : stretches) {
      n.sizes().demand(less(0, min(stretch.from, stretch.to)), "an empty axis has no aspect ratio");
      float scale = fixed(stretch.to) / fixed(stretch.from);
      if (!common || (scale < *common) == takeLeast)
        common = scale;
    }
    for (Stretch &stretch : stretches) {
      stretch.scale = common;
      stretch.to = std::llround(common.value_or(1) * fixed(stretch.from));
    }
  }

  Real real(ArrayRef<Expr> sizes, const Expr &expr) {
    return {&n, n.convert(n.iota(sizes, expr), n.getF32Type())};
  }

  Real scaleOf(const Stretch &s, ArrayRef<Expr> sizes) {
    return s.scale ? Real{&n, n.constant(n.getF32FloatAttr(*s.scale), sizes)}
                   : real(sizes, s.to) / real(sizes, s.from);
  }

  /// For each index of the result, where it lies in the input.
  Real positions(const Stretch &s) {
    Real index = real(s.to, Expr::variable(0));
    Real place = transformed(s, index);
    if (!s.followsSizes() || n.sizes().known(equal(s.from, s.to)) == false)
      return place;
    // The formulas need not give back the very index of an axis that turns out to keep its size.
    return place.unless(real(s.to, s.to - s.from).equals(0), index);
  }

  Real transformed(const Stretch &s, const Real &index) {
    Real scale = scaleOf(s, s.to);
    Real from = real(s.to, s.from);
    Real to = real(s.to, s.to);
    if (transform == "asymmetric")
      return index / scale;
    if (transform == "tf_half_pixel_for_nn")
      return (index + 0.5) / scale;
    if (transform == "align_corners")
      return (index * (from - 1) / (to - 1)).unless(to < 2, 0);
    if (isCropping())
      return ((from - 1) * s.start + index * (s.end - s.start) * (from - 1) / (to - 1))
          .unless(to < 2, (from - 1) * (0.5 * (s.start + s.end)));
    if (transform == "half_pixel_symmetric")
      return from / 2 * (to.like(1) - to / (scale * from)) + (index + 0.5) / scale - 0.5;
    Real centered = (index + 0.5) / scale - 0.5;
    return transform == "pytorch_half_pixel" ? centered.unless(to < 2, 0) : centered;
  }

  /// Reads at whole `places`, of which those outside the axis take its nearest end.
  Operand read(const Operand &y, const Stretch &s, const Real &places) {
    Exprs sizes = sizesOf(places.value);
    Value indices = n.convert(places.atLeast(0).value, n.getI64Type());
    return take(n, y, s.axis,
                {n.make<arith::MinSIOp>(indices, n.iota(sizes, s.from - 1)), DType::I64});
  }

  /// How often each element is repeated, if that is all that happens.
  std::optional<int64_t> repeats(const Stretch &s) {
    bool isCentered = transform == "half_pixel" || transform == "pytorch_half_pixel";
    if (isCentered ? !rounding.starts_with("round")
                   : transform != "asymmetric" || rounding != "floor")
      return std::nullopt;
    std::optional<Expr> ratio = s.from == 0 ? std::nullopt : exactQuotient(s.to, s.from);
    std::optional<int64_t> times = ratio ? ratio->asConstant() : std::nullopt;
    bool isExact = times && *times > 0 && (!s.scale || *s.scale == static_cast<float>(*times));
    return isExact ? times : std::nullopt;
  }

  Operand pickNearest(const Operand &y, const Stretch &s) {
    if (std::optional<int64_t> times = repeats(s))
      return take(n, y, s.axis, {n.iota(s.to, floorDiv(Expr::variable(0), *times)), DType::I64});
    Real place = positions(s);
    if (rounding == "ceil" || (isOld && s.scale < 1))
      return read(y, s, place.ceil());
    Real below = place.floor();
    if (rounding == "floor")
      return read(y, s, below);
    Real rest = place - below;
    return read(y, s,
                rounding == "round_prefer_floor" ? below.unless(rest.like(0.5) < rest, below + 1)
                                                 : (below + 1).unless(rest < 0.5, below));
  }

  Real weightAt(const Real &distance) const {
    if (mode == "linear")
      return (distance.like(1) - distance).atLeast(0);
    double a = cubicCoefficient;
    Real near = (distance * (a + 2) - (a + 3)) * distance * distance + 1;
    Real far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
    // At 1 the polynomials give 0 only up to a rounding.
    return distance.like(0)
        .unless(distance < 2, far.unless(distance.equals(1), 0))
        .unless(distance < 1, near);
  }

  /// How many elements on each side of a position have a weight.
  Expr reachOf(const Stretch &s) {
    int64_t support = mode == "linear" ? 1 : 2;
    if (!antialias)
      return support;
    if (s.scale)
      return static_cast<int64_t>(
          std::ceil(static_cast<double>(support) / std::min(*s.scale, 1.0F)));
    return n.sizes().simplify(max(support, ceilDiv(s.from * support, max(s.to, 1))));
  }

  Operand interpolate(const Operand &y, const Stretch &s) {
    Expr reach = reachOf(s);
    Exprs taps = {s.to, 2 * reach};
    auto perTap = [&](Value value) { return Real{&n, n.view(value, taps, Expr::variable(0))}; };
    Real center = perTap(positions(s).value);
    Real places = center.floor() + real(taps, Expr::variable(1) + 1 - reach);
    Real distance = (places - center).apply<math::AbsFOp>();
    Real weights = weightAt(antialias ? distance * scaleOf(s, taps).atMost(1) : distance);
    if (excludeOutside)
      weights = weights.unless(places < 0, 0).unless(real(taps, s.from - 1) < places, 0);
    if (excludeOutside || antialias)
      weights = weights / perTap(n.reduce(Combiner::Sum, weights.value, 1));

    Operand terms = read(y, s, places);
    Value factors = n.view(n.convert(weights.value, elementTypeOf(y)), terms.sizes(),
                           {Expr::variable(s.axis), Expr::variable(s.axis + 1)});
    // An element without weight may be NaN or infinite.
    Value zero = n.constantLike(terms, 0);
    Value isUnused = n.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, factors, zero);
    Value used = n.make<arith::SelectOp>(isUnused, zero, terms.value);
    return y.with(n.reduce(Combiner::Sum, n.make<arith::MulFOp>(used, factors), s.axis + 1));
  }

  Operand extrapolate(const Operand &y, const Stretch &s) {
    Real place = positions(s);
    Value isOutside = n.make<arith::OrIOp>(place < 0, real(s.to, s.from - 1) < place);
    Operand fill = n.cast({n.constant(n.getF64FloatAttr(extrapolation)), DType::F64}, y.type);
    return y.with(n.make<arith::SelectOp>(n.view(isOutside, y.sizes(), Expr::variable(s.axis)),
                                          n.broadcast(fill, y.sizes()), y.value));
  }

  NodeImporter &n;
  /// Upsample, or Resize of opset 10, which have nothing but scales and a mode.
  bool isOld;
  std::string mode;
  Operand x;
  std::string transform = "asymmetric";
  std::string rounding = "floor";
  bool antialias = false;
  bool excludeOutside = false;
  double cubicCoefficient = -0.75;
  double extrapolation = 0;
};

constexpr OpImporter kOps[] = {{"Resize", [](NodeImporter &n) { Resize(n, n.opset() < 11).run(); }},
                               {"Upsample", [](NodeImporter &n) { Resize(n, true).run(); }}};

} // namespace

ArrayRef<OpImporter> resizeOps() { return kOps; }

} // namespace fusec::onnx
