// Resize and its forerunner Upsample, one axis at a time. Coordinates are computed in f32, in the
// order in which ONNX Runtime does it, since the last bit can decide which element is the nearest.
#include "compiler/frontends/onnx/Amounts.h"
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

  // These are for rank 0.
  Real over(ArrayRef<Expr> sizes) const { return {n, n->broadcast(value, sizes)}; }
  Amount truncated() const { return amountOf(*n, {value, DType::F32}); }
  std::optional<float> known() const {
    TypedAttr number = splatValue(value);
    return number ? std::optional(cast<FloatAttr>(number).getValue().convertToFloat())
                  : std::nullopt;
  }
};

/// What happens to one axis.
struct Stretch {
  int64_t axis;
  Expr from;
  Expr to;
  /// The region of interest.
  Real start;
  Real end;
  /// Without one, it is `to / from`.
  std::optional<Real> scale;

  /// The numbers at which the axis stays as it is, if it keeps its size.
  SmallVector<std::pair<Real, float>> neutralValues() const {
    SmallVector<std::pair<Real, float>> values = {{start, 0}, {end, 1}};
    if (scale)
      values.emplace_back(*scale, 1);
    return values;
  }
  bool followsSizes() const {
    return llvm::all_of(neutralValues(),
                        [](auto pair) { return pair.first.known() == pair.second; });
  }
  bool mayFollowSizes() const {
    return llvm::all_of(neutralValues(), [](auto pair) {
      return pair.first.known().value_or(pair.second) == pair.second;
    });
  }
};

class Resize {
public:
  Resize(NodeImporter &n, bool isOld)
      : n(n), isOld(isOld), mode(n.choice("mode", {"nearest", "linear", "cubic"})),
        x(n.input(0, mode == "nearest" ? AnyKind : Numbers)) {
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
    bool isRounded = mode != "nearest" && !isFloat(x.type);
    Operand y = isRounded ? n.cast(x, byteWidth(x.type) < 4 ? DType::F32 : DType::F64) : x;
    for (const Stretch &stretch : stretches) {
      if (std::optional<bool> isFilled = n.sizes().tryDecide(less(0, stretch.to), true);
          isFilled != false)
        n.sizes().demand(atMost(isFilled ? 1 : min(stretch.to, 1), stretch.from),
                         "an empty axis cannot grow");
      y = mode == "nearest" ? pickNearest(y, stretch) : interpolate(y, stretch);
    }
    if (isCropping())
      for (const Stretch &stretch : stretches)
        y = extrapolate(y, stretch);
    n.output(isRounded ? n.cast(y.with(n.make<math::RoundEvenOp>(y.value)), x.type) : y);
  }

private:
  bool isCropping() const { return transform == "tf_crop_and_resize"; }
  /// Before opset 13 an input that is not used is there, but empty.
  bool isGiven(size_t index) { return n.hasInput(index) && product(n.input(index).sizes()) != 0; }

  Real number(double value) { return {&n, n.constant(n.getF32FloatAttr(value))}; }

  /// A constant in place of a scalar that does not depend on data. Sizes in it are fixed.
  Real settled(const Real &scalar) {
    std::optional<Elements> elements = n.evaluator().evaluate(scalar.value);
    if (!elements)
      return scalar;
    const auto *fraction = std::get_if<Fraction>(&elements->front());
    if (!fraction)
      return number(std::get<double>(elements->front()));
    if (n.sizes().isFromData(fraction->numerator) || n.sizes().isFromData(fraction->denominator))
      return scalar;
    auto numerator = static_cast<double>(n.sizes().fix(fraction->numerator));
    return number(numerator / static_cast<double>(n.sizes().fix(fraction->denominator)));
  }

  SmallVector<Real> realsInput(size_t index) {
    Value list = n.convert(n.input(index, Floats), n.getF32Type());
    return llvm::map_to_vector(llvm::seq(listLength(n, index)), [&](int64_t position) {
      return settled({&n, elementAt(n, list, position)});
    });
  }

  SmallVector<Real> readScales() {
    if (n.opset() >= 9)
      return realsInput(isOld ? 1 : 2);
    return llvm::map_to_vector(n.requiredAttribute<std::vector<float>>("scales"),
                               [&](float scale) { return number(scale); });
  }

  SmallVector<Stretch> readStretches() {
    auto axes = n.attribute<std::vector<int64_t>>("axes");
    SmallVector<Stretch> stretches;
    for (int64_t axis : axes ? n.axesIn(*axes, x.rank()) : axesBetween(0, x.rank()))
      stretches.push_back({axis, x.size(axis), 0, number(0), number(1)});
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
      applyScales(stretches, checked(readScales(), 1, "scales"));
    }

    n.ignoreInput(1);
    if (isCropping()) {
      SmallVector<Real> region = checked(realsInput(1), 2, "bounds in its roi");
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

  void applyScales(MutableArrayRef<Stretch> stretches, ArrayRef<Real> scales) {
    constexpr float kLimit = 0x1p20;
    Amounts lengths;
    Amount isInRange = 1;
    auto flag = [&](Value condition) { return amountOf(n, {condition, DType::Bool}); };
    for (auto [stretch, scale] : llvm::zip(stretches, scales)) {
      if (std::optional<float> known = scale.known(); !known)
        isInRange = isInRange * flag(scale.atLeast(1 / kLimit).atMost(kLimit).equals(scale));
      else if (!(*known >= 1 / kLimit && *known <= kLimit))
        invalid("its scale {} is not between 2^-20 and 2^20", *known);
      stretch.scale = scale;
      if (std::optional<Expr> exact = exactLength(stretch)) {
        lengths.emplace_back(*exact);
        continue;
      }
      lengths.push_back(settled(scale * real({}, stretch.from)).truncated());
    }
    demandPositive(n, isInRange, "a scale is not between 2^-20 and 2^20");
    for (auto [stretch, length] : llvm::zip(stretches, readSizes(n, lengths, "size")))
      stretch.to = length;
  }

  /// A scale with a finer fraction than this rounds when it multiplies a size.
  std::optional<Expr> exactLength(const Stretch &stretch) {
    constexpr int64_t kSteps = 16;
    std::optional<float> scale = stretch.scale->known();
    if (!scale || *scale * kSteps != std::floor(*scale * kSteps))
      return std::nullopt;
    return floorDiv(stretch.from * static_cast<int64_t>(*scale * kSteps), kSteps);
  }

  void keepAspectRatio(MutableArrayRef<Stretch> stretches, bool takeLeast) {
    std::optional<Real> common;
    for (const Stretch &stretch : stretches) {
      n.sizes().demand(less(0, min(stretch.from, stretch.to)), "an empty axis has no aspect ratio");
      Real scale = real({}, stretch.to) / real({}, stretch.from);
      if (common)
        scale = takeLeast ? scale.atMost(*common) : scale.atLeast(*common);
      common = settled(scale);
    }
    Amounts lengths;
    for (const Stretch &stretch : stretches)
      lengths.push_back((*common * real({}, stretch.from)).apply<math::RoundOp>().truncated());
    for (auto [stretch, length] : llvm::zip(stretches, readSizes(n, lengths, "size"))) {
      stretch.scale = common;
      stretch.to = length;
    }
  }

  Real real(ArrayRef<Expr> sizes, const Expr &expr) {
    return {&n, n.convert(n.iota(sizes, expr), n.getF32Type())};
  }

  Real scaleOf(const Stretch &s, ArrayRef<Expr> sizes) {
    return s.scale ? s.scale->over(sizes) : real(sizes, s.to) / real(sizes, s.from);
  }

  /// For each index of the result, where it lies in the input.
  Real positions(const Stretch &s) {
    Real index = real(s.to, Expr::variable(0));
    Real place = transformed(s, index);
    if (!s.mayFollowSizes() || n.sizes().known(equal(s.from, s.to)) == false)
      return place;
    // The formulas need not give back the very index of an axis that turns out to keep its size.
    Value stays = real(s.to, s.to - s.from).equals(0);
    for (auto [given, neutral] : s.neutralValues())
      if (!given.known())
        stays = n.make<arith::AndIOp>(stays, given.over(s.to).equals(neutral));
    return place.unless(stays, index);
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
      return ((from - 1) * s.start.over(s.to) +
              index * (s.end - s.start).over(s.to) * (from - 1) / (to - 1))
          .unless(to < 2, (from - 1) * ((s.start + s.end) * 0.5).over(s.to));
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
    bool isExact =
        times && *times > 0 && (!s.scale || s.scale->known() == static_cast<float>(*times));
    return isExact ? times : std::nullopt;
  }

  Operand pickNearest(const Operand &y, const Stretch &s) {
    if (std::optional<int64_t> times = repeats(s))
      return take(n, y, s.axis, {n.iota(s.to, floorDiv(Expr::variable(0), *times)), DType::I64});
    Real place = positions(s);
    if (rounding == "ceil")
      return read(y, s, place.ceil());
    Real below = place.floor();
    if (isOld)
      return read(y, s, below.unless(scaleOf(s, s.to) < 1, place.ceil()));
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
    if (s.scale) {
      Value scale = n.convert(s.scale->atMost(1).value, n.getF64Type());
      Value reach = n.make<arith::DivFOp>(n.constantLike(scale, support), scale);
      return readSizes(n, amountOf(n, {n.make<math::CeilOp>(reach), DType::F64}), "reach").front();
    }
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
