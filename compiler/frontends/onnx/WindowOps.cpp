// ONNX ops that slide a window over the axes after the batch and the channels.
#include "compiler/frontends/onnx/Ops.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr int64_t kLeadingAxes = 2;

Operand imageInput(NodeImporter &n, Kinds allowed) {
  Operand x = n.input(0, allowed);
  if (x.rank() <= kLeadingAxes)
    invalid("its input has rank {}, and needs at least 3", x.rank());
  return x;
}

Exprs spatial(ArrayRef<Expr> sizes) { return Exprs(sizes.drop_front(kLeadingAxes)); }

/// An attribute of `count` numbers, none below `least`, which is also their default.
Integers listOf(NodeImporter &n, StringRef name, size_t count, int64_t least) {
  std::vector<int64_t> list =
      n.attribute<std::vector<int64_t>>(name).value_or(std::vector<int64_t>());
  if (list.empty())
    return Integers(count, least);
  if (list.size() != count || *llvm::min_element(list) < least ||
      !llvm::isInt<32>(*llvm::max_element(list)))
    invalid("its {} are [{}], but must be {} numbers from {} to 2^31 - 1", name.str(),
            fmt::join(list, ", "), count, least);
  return {list.begin(), list.end()};
}

/// The attributes that these ops share. Every list has an entry for each spatial axis.
struct Window {
  Window(NodeImporter &n, const Operand &x, Exprs given)
      : n(n), input(spatial(x.sizes())), kernel(std::move(given)),
        strides(listOf(n, "strides", rank(), 1)), dilations(listOf(n, "dilations", rank(), 1)),
        padding(n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})) {
    Integers pads = listOf(n, "pads", 2 * rank(), 0);
    if (padding != "NOTSET" && *llvm::max_element(pads) > 0)
      invalid("it has both pads and auto_pad");
    before.assign(pads.begin(), pads.begin() + rank());
    after.assign(pads.begin() + rank(), pads.end());
  }

  size_t rank() const { return input.size(); }
  bool keepsSizes() const { return padding.starts_with("SAME"); }
  Expr span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }

  /// Shares out `total`, or nothing if it is negative.
  void share(size_t axis, const Expr &total) {
    Expr amount = n.sizes().simplify(max(total, 0));
    before[axis] = padding == "SAME_UPPER" ? floorDiv(amount, 2) : ceilDiv(amount, 2);
    after[axis] = amount - before[axis];
  }

  void applyAutoPad() {
    for (size_t axis = 0; keepsSizes() && axis < rank(); ++axis)
      share(axis,
            (ceilDiv(input[axis], strides[axis]) - 1) * strides[axis] + span(axis) - input[axis]);
  }

  Exprs resultSizes(const Expr &batch, const Expr &channels) const {
    Exprs sizes = {batch, channels};
    for (size_t axis = 0; axis < rank(); ++axis) {
      Expr room = input[axis] + before[axis] + after[axis] - span(axis);
      n.sizes().demand(atMost(0, room),
                       fmt::format("its window of {} does not fit the sizes {} with their padding",
                                   toString(kernel), toString(input)));
      sizes.push_back(floorDiv(room, strides[axis]) + 1);
    }
    checkSizes(sizes);
    return sizes;
  }

  NamedAttrList options() const {
    NamedAttrList list;
    list.append(n.option("strides", strides));
    list.append(n.option("dilations", dilations));
    list.append(n.option("before", before));
    list.append(n.option("after", after));
    return list;
  }

  NodeImporter &n;
  Exprs input;
  Exprs kernel;
  Integers strides;
  Integers dilations;
  std::string padding;
  Exprs before;
  Exprs after;
};

class Convolution {
public:
  explicit Convolution(NodeImporter &n)
      : n(n), x(imageInput(n, Floats)), weights(checkedWeights()), groups(n.integer("group", 1)),
        window(n, x, spatial(weights.sizes())) {}

  void direct() {
    demandChannels(weights.size(1) * groups);
    window.applyAutoPad();
    finish("conv", window.resultSizes(x.size(0), weights.size(0)));
  }

  void deformed() {
    demandChannels(weights.size(1) * groups);
    int64_t offsetGroups = n.integer("offset_group", 1);
    n.divideEvenly(x.size(1), offsetGroups, "its offset_group does not divide its channels");
    window.applyAutoPad();
    Exprs sizes = window.resultSizes(x.size(0), weights.size(0));
    Exprs masks = sizes;
    masks[1] = product(window.kernel) * offsetGroups;
    Exprs offsets = masks;
    offsets[1] = masks[1] * std::ssize(window.input);
    SmallVector<Value> operands{x, weights, n.withSizes(n.inputLike(2, x), offsets),
                                n.hasInput(4) ? n.withSizes(n.inputLike(4, x), masks).value
                                              : n.constant(n.getOneAttr(elementTypeOf(x)), masks)};
    if (n.hasInput(3))
      operands.push_back(n.withSizes(n.inputLike(3, x), sizes[1]));
    NamedAttrList options = window.options();
    options.erase("after");
    options.set("groups", n.getI64IntegerAttr(groups));
    options.set("offset_groups", n.getI64IntegerAttr(offsetGroups));
    n.output(
        x.with(n.composite("deform_conv", operands, tensorType(sizes, elementTypeOf(x)), options)));
  }

  void transposed() {
    demandChannels(weights.size(0));
    size_t rank = window.rank();
    Integers extra = listOf(n, "output_padding", rank, 0);
    auto wanted =
        n.attribute<std::vector<int64_t>>("output_shape").value_or(std::vector<int64_t>());
    if (wanted.size() == rank + kLeadingAxes)
      wanted.erase(wanted.begin(), wanted.begin() + kLeadingAxes);
    if (!wanted.empty() && wanted.size() != rank)
      invalid("its output_shape has {} entries for {} axes", wanted.size(), rank);

    Exprs sizes = {x.size(0), weights.size(1) * groups};
    for (size_t axis = 0; axis < rank; ++axis) {
      Expr full = (window.input[axis] - 1) * window.strides[axis] + window.span(axis);
      Expr size = full + extra[axis] - window.before[axis] - window.after[axis];
      if (!wanted.empty() || window.keepsSizes()) {
        size = wanted.empty() ? window.input[axis] * window.strides[axis] : wanted[axis];
        window.share(axis, full + extra[axis] - size);
      }
      window.after[axis] = full - window.before[axis] - size;
      for (const Expr &each : {window.input[axis], size})
        n.sizes().demand(less(0, each), "its input or its result is empty along a spatial axis");
      sizes.push_back(size);
    }
    checkSizes(sizes);
    finish("conv_transpose", sizes);
  }

private:
  Operand checkedWeights() {
    Operand given = n.inputLike(1, x);
    if (x.rank() > 8)
      fail("more than 6 spatial axes are not supported; merge some of them");
    if (given.rank() != x.rank())
      invalid("its weights have rank {}, but its input has rank {}", given.rank(), x.rank());
    Exprs sizes = given.sizes();
    for (Expr &size : llvm::drop_begin(sizes, kLeadingAxes))
      n.sizes().demand(less(0, size), "its kernel is empty");
    if (auto kernel = n.attribute<std::vector<int64_t>>("kernel_shape")) {
      sizes.resize(kLeadingAxes);
      llvm::append_range(sizes, *kernel);
    }
    return n.withSizes(given, sizes);
  }

  void demandChannels(const Expr &channels) {
    std::string problem =
        fmt::format("weights of the sizes {} in {} groups do not fit the input {}",
                    toString(weights.sizes()), groups, toString(x.sizes()));
    n.divideEvenly(weights.size(0), groups, problem);
    n.sizes().demand(equal(x.size(1), channels), problem);
    Exprs sizes = x.sizes();
    sizes[1] = channels;
    x = n.withSizes(x, sizes);
  }

  void finish(StringRef name, ArrayRef<Expr> sizes) {
    SmallVector<Value> operands{x, weights};
    if (n.hasInput(2))
      operands.push_back(n.withSizes(n.inputLike(2, x), sizes[1]));
    NamedAttrList options = window.options();
    options.set("groups", n.getI64IntegerAttr(groups));
    n.output(x.with(n.composite(name, operands, tensorType(sizes, elementTypeOf(x)), options)));
  }

  NodeImporter &n;
  Operand x;
  Operand weights;
  int64_t groups;
  Window window;
};

void causalConvWithState(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Operand weights = n.inputLike(1, x);
  if (x.rank() != 3 || weights.rank() != 3)
    invalid("its input and its weights must have rank 3");
  int64_t channels = n.sizes().fix(weights.size(0));
  int64_t dilation = n.integer("dilation", 1);
  Expr taps = weights.size(2);
  n.sizes().demand(less(0, min(min(taps, dilation), channels)),
                   "its channels, its kernel and its dilation must be positive");
  Expr length = x.size(2);
  Exprs history = {x.size(0), channels, (taps - 1) * dilation};
  checkSizes(history);
  x = n.withSizes(x, {x.size(0), channels, length});
  Operand past = n.hasInput(3) ? n.withSizes(n.inputLike(3, x), history)
                               : x.with(n.constant(n.getZeroAttr(elementTypeOf(x)), history));
  Operand all = n.join(2, {past, x});

  Operands operands{all, n.withSizes(weights, {channels, 1, taps})};
  if (n.hasInput(2))
    operands.push_back(n.withSizes(n.inputLike(2, x), Expr(channels)));
  Operand y = x;
  if (n.sizes().decide(less(0, length), true))
    y = x.with(n.composite("conv", valuesOf(operands), x.value.getType(),
                           {n.option("before", Exprs{0}), n.option("after", Exprs{0}),
                            n.option("dilations", Integers{dilation}),
                            n.getNamedAttr("groups", n.getI64IntegerAttr(channels))}));
  n.output(n.choice("activation", {"none", "silu", "swish"}) == "none" ? y : n.apply("silu", y));
  n.output(x.with(n.slice(all, 2, length, history[2])));
}

Window declaredWindow(NodeImporter &n, const Operand &x) {
  n.requiredAttribute<std::vector<int64_t>>("kernel_shape");
  Integers kernel = listOf(n, "kernel_shape", x.rank() - kLeadingAxes, 1);
  return {n, x, Exprs(kernel.begin(), kernel.end())};
}

/// Makes room for one more window where elements are left over, unless it would start in padding.
void applyCeilMode(Window &window) {
  if (!window.n.flag("ceil_mode") || window.keepsSizes())
    return;
  for (size_t axis = 0; axis < window.rank(); ++axis)
    window.after[axis] = min(window.after[axis] + window.strides[axis] - 1, window.span(axis) - 1);
}

Window poolWindow(NodeImporter &n, const Operand &x) {
  Window window = declaredWindow(n, x);
  window.applyAutoPad();
  applyCeilMode(window);
  return window;
}

/// With `wantsIndices`, the composite has a second result.
ResultRange pool(StringRef name, const Operand &x, const Window &window, bool wantsIndices = false,
                 ArrayRef<NamedAttribute> ownOptions = {}) {
  NodeImporter &n = window.n;
  NamedAttrList options = window.options();
  options.append(ownOptions);
  options.append(n.option("window", n.numbersOf(window.kernel)));
  if (isUnsigned(x.type))
    options.set("unsigned", n.getUnitAttr());
  Exprs sizes = window.resultSizes(x.size(0), x.size(1));
  SmallVector<Type> types{tensorType(sizes, elementTypeOf(x))};
  if (wantsIndices)
    types.push_back(tensorType(sizes, n.getI64Type()));
  return n.compositeWithResults(name, x.value, types, options);
}

void maxPool(NodeImporter &n) {
  Operand x = imageInput(n, Numbers);
  Window window = poolWindow(n, x);
  bool isColumnMajor = n.flag("storage_order");
  ResultRange results = pool("max_pool", x, window, n.wantsOutput(1));
  n.output(x.with(results[0]));
  if (!n.wantsOutput(1))
    return;
  Value index = results[1];
  Expr area = product(window.input);
  if (isColumnMajor) {
    Exprs place = delinearize(Expr::variable(0), window.input);
    Expr turned = linearize(llvm::to_vector(llvm::reverse(place)),
                            llvm::to_vector(llvm::reverse(window.input)));
    index = n.gather(n.iota({area}, turned), index, /*wrap=*/false);
  }
  // ONNX counts through the whole tensor.
  Value plane = n.iota(sizesOf(index), (Expr::variable(0) * x.size(1) + Expr::variable(1)) * area);
  n.output(Operand{n.make<arith::AddIOp>(index, plane), DType::I64});
}

void averagePool(NodeImporter &n) {
  Operand x = imageInput(n, Floats);
  Window window = declaredWindow(n, x);
  window.applyAutoPad();
  Exprs pads = window.after;
  applyCeilMode(window);
  // The composite counts no padding. Nor does ONNX count the room that ceil_mode adds.
  if (n.flag("count_include_pad")) {
    for (auto [pad, after] : llvm::zip_equal(pads, window.after)) {
      pad = min(pad, after);
      after = after - pad;
    }
    pads.insert(pads.begin(), window.before.begin(), window.before.end());
    x = padded(n, x, axesBetween(kLeadingAxes, x.rank()), pads, "constant");
    window.input = spatial(x.sizes());
    llvm::fill(window.before, 0);
  }
  n.output(x.with(pool("average_pool", x, window)[0]));
}

int64_t orderOfNorm(NodeImporter &n) {
  int64_t p = n.integer("p", 2);
  if (p < 1)
    invalid("its p is {}, and must be positive", p);
  return p;
}

void lpPool(NodeImporter &n) {
  Operand x = imageInput(n, Floats);
  Window window = poolWindow(n, x);
  NamedAttribute p = n.option("p", static_cast<double>(orderOfNorm(n)));
  n.output(x.with(pool("norm_pool", x, window, /*wantsIndices=*/false, p)[0]));
}

void globalLpPool(NodeImporter &n) {
  Operand x = imageInput(n, Floats);
  Integers axes = axesBetween(kLeadingAxes, x.rank());
  n.output(n.unsqueeze(normAlong(n, x, axes, orderOfNorm(n)), axes));
}

void globalMaxPool(NodeImporter &n) {
  Operand x = imageInput(n, Floats);
  Integers axes = axesBetween(kLeadingAxes, x.rank());
  n.output(x.with(n.reduce(Combiner::Max, x, axes, /*keepAxes=*/true)));
}

void globalAveragePool(NodeImporter &n) {
  Operand x = imageInput(n, Floats);
  Integers axes = axesBetween(kLeadingAxes, x.rank());
  n.output(n.unsqueeze(statistic(n, "mean", x, axes), axes));
}

void maxUnpool(NodeImporter &n) {
  Operand x = imageInput(n, Floats);
  Operand indices = n.withSizes(n.inputLike(1, {nullptr, DType::I64}), x.sizes());
  Window window = declaredWindow(n, x);
  Exprs sizes = {x.size(0), x.size(1)};
  if (n.hasInput(2)) {
    sizes = n.shapeInput(2);
    if (std::ssize(sizes) != x.rank())
      invalid("its output_shape has {} entries for rank {}", sizes.size(), x.rank());
  } else {
    for (size_t axis = 0; axis < window.rank(); ++axis) {
      sizes.push_back((window.input[axis] - 1) * window.strides[axis] + window.span(axis) -
                      window.before[axis] - window.after[axis]);
      n.sizes().demand(less(0, sizes.back()), "its pads leave nothing");
    }
  }
  checkSizes(sizes);
  Value zeros = n.constant(n.getZeroAttr(elementTypeOf(x)), product(sizes));
  n.output(x.with(n.reshape(n.scatter(zeros, indices.value, x, /*wrap=*/false), sizes)));
}

void columnsToImage(NodeImporter &n) {
  Operand x = n.input(0);
  Exprs places = n.shapeInput(1);
  Exprs block = n.shapeInput(2);
  if (x.rank() != 3 || places.empty() || block.size() != places.size())
    invalid("it needs an input of rank 3, and an image_shape and a block_shape of one length");
  for (const Expr &size : block)
    n.sizes().demand(less(0, size), "its blocks are empty");
  Exprs image = {x.size(0), n.divideEvenly(x.size(1), product(block),
                                           "its block_shape does not divide its input's axis 1")};
  Exprs columns = image;
  image.append(places);
  checkSizes(image);
  Window window(n, x.with(n.constant(n.getZeroAttr(elementTypeOf(x)), image)), block);
  window.applyAutoPad();
  Exprs blocks = spatial(window.resultSizes(image[0], image[1]));
  x = n.withSizes(x, {x.size(0), image[1] * product(block), product(blocks)});
  columns.append(block);
  columns.append(blocks);
  checkSizes(columns);
  NamedAttrList options = window.options();
  options.erase("after");
  options.append(n.option("sizes", places));
  n.output(x.with(
      n.composite("col2im", n.reshape(x, columns), tensorType(image, elementTypeOf(x)), options)));
}

constexpr OpImporter kOps[] = {
    {"AveragePool", averagePool},
    {"CausalConvWithState", causalConvWithState},
    {"Col2Im", columnsToImage},
    {"Conv", [](NodeImporter &n) { Convolution(n).direct(); }},
    {"ConvTranspose", [](NodeImporter &n) { Convolution(n).transposed(); }},
    {"DeformConv", [](NodeImporter &n) { Convolution(n).deformed(); }},
    {"GlobalAveragePool", globalAveragePool},
    {"GlobalLpPool", globalLpPool},
    {"GlobalMaxPool", globalMaxPool},
    {"LpPool", lpPool},
    {"MaxPool", maxPool},
    {"MaxUnpool", maxUnpool},
};

} // namespace

ArrayRef<OpImporter> windowOps() { return kOps; }

} // namespace fusec::onnx
