// Pooling over regions of interest, each of which is cut into a fixed number of bins.
#include "dialects/fuse/ControlOps.h"
#include "passes/composites/Sampling.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

enum Operand : uint8_t { Image, Boxes, Batch };
/// The height and the width.
constexpr size_t kRank = 2;

/// A run of regions, and how many taps each has along an axis.
struct Run {
  Expr first;
  Expr regions;
  Expr taps;
};

class Regions {
public:
  explicit Regions(Expansion &b)
      : b(b), image(sizesOf(b.operand(Image))), bins(b.sizePerAxis("sizes", kRank)) {
    if (image.size() != 2 + kRank || !isa<FloatType>(elementTypeOf(b.operand(Image))))
      fail("needs floats of the sizes [batch, channels, height, width] in operand 0");
    if (sizesOf(b.operand(Batch)).size() != 1 || !elementTypeOf(b.operand(Batch)).isInteger(64))
      fail("needs an i64 for each region in operand 2");
    count = sizesOf(b.operand(Batch)).front();
    b.checkHasSizes(Boxes, {count, 2 * kRank});
    boxes = b.scale(b.widened(Boxes), b.number("scale", 1));
  }

  const Expr &length(size_t axis) const { return image[2 + axis]; }
  /// Where each region starts or ends, with the sizes `[regions, bins]`. A box lists x before y.
  Value edge(size_t axis, bool isEnd) {
    auto column = static_cast<int64_t>((isEnd ? kRank : 0) + kRank - 1 - axis);
    return b.view(boxes, {count, bins[axis]}, {Expr::variable(0), column});
  }
  /// Such a tensor as `[taps, regions, bins]`.
  Value perTap(Value perBin, const Run &run) {
    return b.view(perBin, {run.taps, run.regions, sizesOf(perBin).back()},
                  {run.first + Expr::variable(1), Expr::variable(2)});
  }

  using TapsAlong = function_ref<Taps(size_t axis, const Run &)>;

  /// All regions at once.
  Value pool(const Expr &taps, Combiner combiner, TapsAlong tapsAlong) {
    Sampler sampler(b, image[1], binsPerImage() * taps * taps);
    return sampler.finish(read(sampler, 0, count, {taps, taps}, combiner, tapsAlong));
  }

  /// One region at a time, since each would otherwise cost as much as the largest. Along each axis,
  /// a bin `needs` a number of samples from 1 to `most`, and a sample has so many taps.
  Value poolEach(ArrayRef<Value> needs, ArrayRef<Expr> most, int64_t tapsPerSample,
                 Combiner combiner, TapsAlong tapsAlong) {
    constexpr int64_t kUsualTaps = 16;
    Sampler sampler(b, image[1], binsPerImage() * kUsualTaps);
    Values columns;
    for (Value perBin : needs) {
      Value widest = b.convert(b.reduce(Combiner::Max, perBin, 1), b.getI64Type());
      columns.push_back(
          b.reshape(b.make<arith::MaxSIOp>(widest, b.constantLike(widest, 1)), {count, 1}));
    }
    Value samples = b.concat(1, columns);
    LoopOp loop = createLoop(b, count, {}, [&](const Expr &region, ValueRange) {
      SmallVector<mlir::Attribute> names;
      Exprs taps;
      for (const Expr &bound : most) {
        Expr symbol = declareSymbol(b, {.name = "samples", .lower = 1, .limit = bound + 2});
        names.push_back(b.getStringAttr(*symbol.asSymbol()));
        taps.push_back(symbol * tapsPerSample);
      }
      ReadSizesOp::create(b, b.getArrayAttr(names),
                          b.view(samples, Expr(kRank), {region, Expr::variable(0)}));
      Value pooled = read(sampler, region, 1, taps, combiner, tapsAlong);
      return SmallVector<Value>{b.reshape(pooled, {bins[0], bins[1], image[1]})};
    });
    return sampler.finish(loop.getResult(0));
  }

private:
  /// A symbolic batch is often 1.
  Expr binsPerImage() const {
    return ceilDiv(count * product(bins), std::max<int64_t>(image[0].asConstant().value_or(1), 1));
  }

  Value read(Sampler &sampler, const Expr &first, const Expr &regions, ArrayRef<Expr> counts,
             Combiner combiner, TapsAlong tapsAlong) {
    Sampler::Request request{.sizes = {regions, bins[0], bins[1], image[1]},
                             .channel = Expr::variable(1 + kRank),
                             .terms = product(counts),
                             .combiner = combiner,
                             .batch = b.slice(b.operand(Batch), 0, first, regions)};
    return sampler.read(request, [&](size_t axis) {
      Taps taps = tapsAlong(axis, {first, regions, counts[axis]});
      taps.map = {Expr::variable(0), Expr::variable(1 + axis)};
      return taps;
    });
  }

  Expansion &b;
  Exprs image;
  Exprs bins;
  Expr count;
  /// In pixels of the image.
  Value boxes;
};

/// Each bin has a grid of samples, which are interpolated.
class RoiAlign {
public:
  explicit RoiAlign(Expansion &b)
      : b(b), regions(b), isAligned(b.flag("aligned")),
        combiner(b.choice("mode", {"average", "max"}) == "max" ? Combiner::Max : Combiner::Sum),
        fixedSamples(b.hasOption("samples") ? b.count("samples") : 0) {}

  Value expand() {
    Values needs;
    Exprs most;
    for (size_t axis = 0; axis < kRank; ++axis) {
      Bins &bins = axes[axis] = cut(axis);
      // Samples are over half a pixel apart, so a longer run has one on each side of the image.
      most.push_back(2 * regions.length(axis) + 8);
      needs.push_back(clamped(b, bins.samples, 1.0, iotaLike(b, bins.samples, most.back())));
      Value outside = b.divide(b.subtract(-1.0, bins.start), b.divide(bins.size, bins.samples));
      bins.skipped = clamped(b, b.subtract(b.make<math::FloorOp>(outside), 2.0), 0.0,
                             b.subtract(bins.samples, needs.back()));
    }
    auto taps = [&](size_t axis, const Run &run) { return tapsAlong(axis, run); };
    return fixedSamples > 0 ? regions.pool(2 * fixedSamples, combiner, taps)
                            : regions.poolEach(needs, most, 2, combiner, taps);
  }

private:
  /// All are `[regions, bins]`.
  struct Bins {
    Value start;
    Value size;
    Value samples;
    /// How many samples before the image need not be read.
    Value skipped;
  };

  Bins cut(size_t axis) {
    double shift = isAligned ? 0.5 : 0;
    Value start = b.subtract(regions.edge(axis, false), shift);
    Value length = b.subtract(b.subtract(regions.edge(axis, true), shift), start);
    if (!isAligned)
      length = b.maximum(length, 1.0);
    Value size = b.divide(length, iotaLike(b, length, sizesOf(length).back()));
    return {b.add(start, b.multiply(iotaLike(b, size, Expr::variable(1)), size)), size,
            fixedSamples > 0 ? b.constantLike(size, static_cast<double>(fixedSamples))
                             : b.make<math::CeilOp>(size)};
  }

  Taps tapsAlong(size_t axis, const Run &run) {
    const Bins &bins = axes[axis];
    Value samples = regions.perTap(bins.samples, run);
    Value sample = b.add(iotaLike(b, samples, floorDiv(Expr::variable(0), 2)), 0.5);
    if (fixedSamples == 0)
      sample = b.add(sample, regions.perTap(bins.skipped, run));
    Value offset = b.divide(b.multiply(sample, regions.perTap(bins.size, run)), samples);
    Value position = b.add(regions.perTap(bins.start, run), offset);

    // Up to a pixel beyond the image, a sample is moved to its border.
    Value length = iotaLike(b, position, regions.length(axis));
    Value isNear = b.equal(position, clamped(b, position, -1.0, length));
    Value counts = b.make<arith::AndIOp>(isNear, b.less(0.0, samples));
    position = b.select(counts, clamped(b, position, 0.0, b.subtract(length, 1.0)), -2.0);
    Taps taps = linearTaps(b, position, regions.length(axis));
    if (combiner == Combiner::Sum)
      taps.weights = b.divide(taps.weights, b.binary<arith::MaxNumFOp>(samples, 1.0));
    return taps;
  }

  Expansion &b;
  Regions regions;
  bool isAligned;
  Combiner combiner;
  /// Along each axis of a bin, or 0 for one in each pixel.
  int64_t fixedSamples;
  std::array<Bins, kRank> axes;
};

/// Each bin has whole pixels.
Values roiPool(Expansion &b) {
  Regions regions(b);
  Values starts;
  Values ends;
  Values needs;
  Exprs most;
  for (size_t axis = 0; axis < kRank; ++axis) {
    Value first = b.make<math::RoundOp>(regions.edge(axis, false));
    Value last = b.make<math::RoundOp>(regions.edge(axis, true));
    Value length = b.maximum(b.add(b.subtract(last, first), 1.0), 1.0);
    Value size = b.divide(length, iotaLike(b, length, sizesOf(length).back()));
    auto border = [&]<typename Rounding>(const Expr &bin) {
      Value offset = b.make<Rounding>(b.multiply(iotaLike(b, size, bin), size));
      return clamped(b, b.add(first, offset), 0.0, iotaLike(b, size, regions.length(axis)));
    };
    starts.push_back(border.operator()<math::FloorOp>(Expr::variable(1)));
    ends.push_back(border.operator()<math::CeilOp>(Expr::variable(1) + 1));
    needs.push_back(b.subtract(ends.back(), starts.back()));
    most.push_back(regions.length(axis));
  }
  return {regions.poolEach(needs, most, 1, Combiner::Max, [&](size_t axis, const Run &run) {
    Value start = regions.perTap(starts[axis], run);
    Value end = regions.perTap(ends[axis], run);
    // A bin that is narrower than the widest reads its last pixel again.
    Value place = b.add(start, iotaLike(b, start, Expr::variable(0)));
    place = b.minimum(place, b.subtract(end, 1.0));
    return tapsAt(b, b.select(b.less(start, end), place, -1.0), regions.length(axis));
  })};
}

constexpr Composite kComposites[] = {
    {"roi_align", 3, 3, [](Expansion &b) -> Values { return {RoiAlign(b).expand()}; }},
    {"roi_pool", 3, 3, roiPool}};

} // namespace

ArrayRef<Composite> regionComposites() { return kComposites; }

} // namespace fusec::composites
