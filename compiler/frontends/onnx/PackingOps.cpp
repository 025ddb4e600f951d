// ONNX ops between small codes and the words that store them, bit after bit.
#include "compiler/frontends/onnx/Gguf.h"
#include "compiler/frontends/onnx/Ops.h"

#include <numeric>

using namespace mlir;

namespace fusec::onnx {
namespace {

/// `count` codes make one number of `width` bits, whose digits they are, the lowest first.
struct Groups {
  explicit Groups(NodeImporter &n) {
    std::optional<int64_t> bits = n.attribute<int64_t>("bits");
    std::optional<int64_t> base = n.attribute<int64_t>("radix");
    std::optional<int64_t> size = n.attribute<int64_t>("group_size");
    if (bits ? base || size : !base || !size)
      invalid("it needs either bits, or both radix and group_size");
    if (bits && (*bits < 1 || *bits > 8))
      invalid("its bits are {}, but must be from 1 to 8", *bits);
    radix = bits ? int64_t{1} << *bits : *base;
    count = size.value_or(1);
    if (radix < 2 || radix > 256 || count < 1)
      invalid("it needs a radix from 2 to 256 and a positive group_size, but has {} and {}", radix,
              count);
    int64_t power = 1;
    while (std::ssize(powers) < count) {
      powers.push_back(power);
      if (llvm::MulOverflow(powers.back(), radix, power) != 0)
        invalid("its radix {} to the power of its group_size {} exceeds 2^63 - 1", radix, count);
    }
    width = llvm::Log2_64_Ceil(power);
    type = n.getIntegerType(width < 32 ? 32 : 64);
  }

  int64_t radix;
  int64_t count;
  int64_t width;
  /// What each digit counts.
  Integers powers;
  /// It holds a group, and also a word.
  Type type;
};

Value number(NodeImporter &n, Value like, int64_t value) {
  return n.constant(n.getIntegerAttr(elementTypeOf(like), value), sizesOf(like));
}

/// `x` at `index` along `axis`, which gets the `size`. Beyond its end, `x` holds zeros.
Value readOrZero(NodeImporter &n, Value x, int64_t axis, const Expr &size, const Expr &index) {
  Exprs sizes = sizesOf(x);
  Expr length = std::exchange(sizes[axis], size);
  Exprs map = identityIndex(sizes.size());
  map[axis] = min(index, length - 1);
  Value isInside =
      n.make<arith::CmpIOp>(arith::CmpIPredicate::slt, n.iota(sizes, index), n.iota(sizes, length));
  Value elements = n.view(x, sizes, map);
  return n.make<arith::SelectOp>(isInside, elements, number(n, elements, 0));
}

/// The bits of fields that are `from` wide, as `count` fields that are `to` wide.
Value regroup(NodeImporter &n, Value fields, int64_t axis, int64_t from, int64_t to,
              const Expr &count) {
  Expr start = Expr::variable(axis) * to;
  Value all;
  for (int64_t part = 0; part * from < to + from - std::gcd(from, to); ++part) {
    Value field = readOrZero(n, fields, axis, count, floorDiv(start, from) + part);
    Expr distance = part == 0 ? mod(start, from) : part * from - mod(start, from);
    Value shift = n.convert(n.iota(sizesOf(field), distance), elementTypeOf(field));
    all = all ? n.make<arith::OrIOp>(all, n.make<arith::ShLIOp>(field, shift))
              : n.make<arith::ShRUIOp>(field, shift);
  }
  if (to == elementTypeOf(all).getIntOrFloatBitWidth())
    return all;
  return n.make<arith::AndIOp>(
      all, number(n, all, static_cast<int64_t>(llvm::maskTrailingOnes<uint64_t>(to))));
}

int64_t bitsOfWord(DType type) {
  if (type != DType::U8 && type != DType::U32)
    invalid("its words have the element type {}, but must be u8 or u32", toString(type));
  return type == DType::U8 ? 8 : 32;
}

void pack(NodeImporter &n) {
  Operand x = n.inputLike(0, {nullptr, DType::U8});
  int64_t axis = n.axisIn(n.integer("axis", -1), x.rank());
  Groups groups(n);
  std::optional<int64_t> code = n.attribute<int64_t>("output_type");
  DType type = code ? elementTypeFor(*code, "its result") : DType::U8;
  int64_t word = bitsOfWord(type);

  Value codes = n.convert(x, groups.type, /*fromUnsigned=*/true);
  Expr count = ceilDiv(x.size(axis), groups.count);
  Value sums;
  for (int64_t digit = 0; digit < groups.count; ++digit) {
    Value term = readOrZero(n, codes, axis, count, Expr::variable(axis) * groups.count + digit);
    term = n.make<arith::MulIOp>(term, number(n, term, groups.powers[digit]));
    sums = sums ? n.make<arith::AddIOp>(sums, term) : term;
  }
  Value words = regroup(n, sums, axis, groups.width, word,
                        n.sizes().simplify(ceilDiv(count * groups.width, word)));
  n.output(Operand{n.convert(words, typeFor(type, n)), type});
}

void unpack(NodeImporter &n) {
  Operand x = n.input(0, UnsignedIntegers);
  int64_t word = bitsOfWord(x.type);
  int64_t axis = n.axisIn(n.integer("axis", -1), x.rank());
  Groups groups(n);
  n.scalarInput(1, {nullptr, DType::I64});
  Expr length = n.shapeInput(1).front();
  Exprs sizes = x.sizes();
  sizes[axis] = length;
  checkSizes(sizes);
  Expr count = ceilDiv(length, groups.count);
  n.sizes().demand(equal(ceilDiv(count * groups.width, word), x.size(axis)),
                   fmt::format("{} codes do not fill its {} words along axis {}", length.str(),
                               x.size(axis).str(), axis));

  Value words = n.convert(x, groups.type, /*fromUnsigned=*/true);
  Value numbers = regroup(n, words, axis, word, groups.width, count);
  if (groups.count > 1) {
    // Each digit apart, since only a division by a constant is fast.
    Value column = n.unsqueeze(x.with(numbers), axis + 1);
    auto digits = llvm::map_to_vector(groups.powers, [&](int64_t power) -> Value {
      Value above = n.make<arith::DivUIOp>(column, number(n, column, power));
      return n.make<arith::RemUIOp>(above, number(n, column, groups.radix));
    });
    Exprs map = identityIndex(sizes.size());
    map[axis] = mod(Expr::variable(axis), groups.count);
    map.insert(map.begin() + axis, floorDiv(Expr::variable(axis), groups.count));
    numbers = n.view(n.concat(axis + 1, digits), sizes, map);
  }
  n.output(Operand{n.convert(numbers, n.getI8Type()), DType::U8});
}

void dequantizePacked(NodeImporter &n) {
  Operand bytes = n.inputLike(0, {nullptr, DType::U8});
  const GgufFormat &format = findGgufFormat(n.requiredAttribute<std::string>("format"));
  auto shape = n.requiredAttribute<std::vector<int64_t>>("shape");
  Exprs sizes(shape.begin(), shape.end());
  if (shape.empty() || *llvm::min_element(shape) < 0 || shape.back() % format.elements != 0)
    invalid("its shape is {}, but must end in a multiple of {}, and have no negative entry",
            toString(sizes), format.elements);
  checkSizes(sizes);
  std::optional<int64_t> code = n.attribute<int64_t>("output_dtype");
  DType type = code ? elementTypeFor(*code, "its result") : DType::F32;
  if (!isFloat(type) || isStorageType(type))
    invalid("its output_dtype is {}, but must be f16, bf16, f32 or f64", toString(type));
  Expr blocks = floorDiv(product(sizes), format.elements);
  Value values = decodeGguf(n, format, n.withSizes(bytes, blocks * format.bytes));
  n.output(Operand{n.convert(n.reshape(values, sizes), typeFor(type, n)), type});
}

constexpr OpImporter kOps[] = {
    {"DequantizePacked", dequantizePacked}, {"Pack", pack}, {"Unpack", unpack}};

} // namespace

ArrayRef<OpImporter> packingOps() { return kOps; }

} // namespace fusec::onnx
