#include "test/cuda/driver/Arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

namespace standin {
namespace {

using Wide = __int128;

[[noreturn]] void reject(const Instruction &instruction) {
  std::string text = instruction.name;
  for (const std::string &modifier : instruction.modifiers)
    text += "." + modifier;
  for (Type type : instruction.types)
    text += "." + (type.kind + std::to_string(type.bits));
  throw std::runtime_error("unexpected instruction " + text);
}

Wide integerOf(uint64_t bits, Type type) {
  bits = extend(bits, type);
  return type.kind == 's' ? Wide{static_cast<int64_t>(bits)} : Wide{bits};
}

double realOf(uint64_t bits, Type type) {
  if (type.bits == 16)
    return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return type.bits == 32 ? std::bit_cast<float>(static_cast<uint32_t>(bits))
                         : std::bit_cast<double>(bits);
}

/// Rounds once. Below 64 bits, every NaN that a GPU computes has all its payload set.
template <typename Number>
uint64_t bitsOf(Number value, Type type) {
  if (type.bits == 64)
    return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (std::isnan(static_cast<double>(value)))
    return (uint64_t{1} << (type.bits - 1)) - 1;
  return type.bits == 32 ? std::bit_cast<uint32_t>(static_cast<float>(value))
                         : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

double extremum(double a, double b, bool isMax, bool keepsNaN) {
  if (std::isnan(a) || std::isnan(b))
    return keepsNaN ? NAN : (std::isnan(a) ? b : a);
  return (a == b ? std::signbit(b) : a > b) == isMax ? a : b;
}

Formula realFormula(const Instruction &instruction, Type type) {
  const std::string &name = instruction.name;
  // A double has enough digits that rounding these again to a float does no harm.
  auto of = [type](auto function) -> Formula {
    return [=](const Sources &s) {
      return bitsOf(function(realOf(s[0], type), realOf(s[1], type)), type);
    };
  };
  uint64_t sign = uint64_t{1} << (type.bits - 1);
  if (name == "abs")
    return [=](const Sources &s) { return s[0] & ~sign; };
  if (name == "neg")
    return [=](const Sources &s) { return s[0] ^ sign; };
  if (name == "copysign")
    return [=](const Sources &s) { return (s[0] & sign) | (s[1] & ~sign); };
  if (name == "min" || name == "max")
    return of([isMax = name == "max", keepsNaN = instruction.has("NaN")](double a, double b) {
      return extremum(a, b, isMax, keepsNaN);
    });
  if (!instruction.has("rn"))
    reject(instruction);
  if (name == "add")
    return of(std::plus());
  if (name == "sub")
    return of(std::minus());
  if (name == "mul")
    return of(std::multiplies());
  if (name == "div")
    return of(std::divides());
  if (name == "rcp")
    return of([](double a, double) { return 1 / a; });
  if (name == "sqrt")
    return of([](double a, double) { return std::sqrt(a); });
  if (name != "fma" || type.bits == 16)
    reject(instruction);
  return [type](const Sources &s) {
    double a = realOf(s[0], type);
    double b = realOf(s[1], type);
    double c = realOf(s[2], type);
    return type.bits == 32 ? bitsOf(std::fmaf(a, b, c), type) : bitsOf(std::fma(a, b, c), type);
  };
}

Formula comparison(const Instruction &instruction, Type type) {
  // The outcomes for less, equal, greater and unordered.
  static const std::map<std::string, std::string_view> kOutcomes = {
      {"eq", "0100"},  {"ne", "1010"},  {"lt", "1000"},  {"le", "1100"},  {"gt", "0010"},
      {"ge", "0110"},  {"equ", "0101"}, {"neu", "1011"}, {"ltu", "1001"}, {"leu", "1101"},
      {"gtu", "0011"}, {"geu", "0111"}, {"num", "1110"}, {"nan", "0001"}};
  if (instruction.modifiers.size() != (instruction.has("x2") ? 2 : 1) ||
      !kOutcomes.contains(instruction.modifiers.front()))
    reject(instruction);
  return [type, outcomes = kOutcomes.at(instruction.modifiers.front())](const Sources &s) {
    auto order = [](auto a, auto b) { return a < b ? 0 : a == b ? 1 : a > b ? 2 : 3; };
    return outcomes[type.kind == 'f' ? order(realOf(s[0], type), realOf(s[1], type))
                                     : order(integerOf(s[0], type), integerOf(s[1], type))] == '1';
  };
}

Formula conversion(const Instruction &instruction, Type to, Type from) {
  if (from.kind != 'f' && to.kind != 'f')
    return [=](const Sources &s) { return extend(extend(s[0], from), to); };
  if (from.kind != 'f')
    return [=](const Sources &s) { return bitsOf(integerOf(s[0], from), to); };
  auto round = +[](double x) { return x; };
  if (instruction.has("rni"))
    round = std::nearbyint;
  else if (instruction.has("rzi"))
    round = std::trunc;
  else if (instruction.has("rmi"))
    round = std::floor;
  else if (instruction.has("rpi"))
    round = std::ceil;
  if (instruction.has("x2"))
    return [=](const Sources &s) {
      return bitsOf(realOf(s[0], from), to) << 16 | bitsOf(realOf(s[1], from), to);
    };
  if (to.kind == 'f')
    return [=](const Sources &s) { return bitsOf(round(realOf(s[0], from)), to); };
  Wide end = Wide{1} << (to.kind == 's' ? to.bits - 1 : to.bits);
  return [=](const Sources &s) -> uint64_t {
    double real = round(realOf(s[0], from));
    Wide whole = std::isnan(real) ? 0 : static_cast<Wide>(std::clamp(real, -0x1p70, 0x1p70));
    return std::clamp<Wide>(whole, to.kind == 's' ? -end : 0, end - 1);
  };
}

uint64_t permuteBytes(const Sources &s) {
  uint64_t bytes = s[1] << 32 | static_cast<uint32_t>(s[0]);
  uint64_t result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    uint64_t selector = s[2] >> (4 * i);
    auto byte = static_cast<int8_t>(bytes >> (8 * (selector & 7)));
    result |= uint64_t{static_cast<uint8_t>((selector & 8) != 0 ? byte >> 7 : byte)} << (8 * i);
  }
  return result;
}

Formula bitFormula(const Instruction &instruction, Type type) {
  const std::string &name = instruction.name;
  auto amount = [type](uint64_t bits) { return std::min<uint32_t>(bits, type.bits); };
  if (name == "shl")
    return [=](const Sources &s) -> uint64_t { return Wide{s[0]} << amount(s[1]); };
  if (name == "shr")
    return [=](const Sources &s) -> uint64_t { return integerOf(s[0], type) >> amount(s[1]); };
  if (name == "shf")
    return
        [left = instruction.has("l"), wraps = instruction.has("wrap"), amount](const Sources &s) {
          uint64_t both = s[1] << 32 | static_cast<uint32_t>(s[0]);
          uint32_t count = wraps ? s[2] % 32 : amount(s[2]);
          return left ? both << count >> 32 : both >> count;
        };
  if (name == "bfe")
    return [=](const Sources &s) -> uint64_t {
      Type field{type.kind, amount(s[2] & 0xff)};
      return field.bits == 0 ? 0 : extend(integerOf(s[0], type) >> amount(s[1] & 0xff), field);
    };
  if (name == "bfi")
    return [=](const Sources &s) -> uint64_t {
      Wide mask = ((Wide{1} << amount(s[3] & 0xff)) - 1) << amount(s[2] & 0xff);
      return (s[1] & ~mask) | (Wide{s[0]} << amount(s[2] & 0xff) & mask);
    };
  if (name == "prmt" && instruction.modifiers.empty())
    return permuteBytes;
  if (name == "popc")
    return [=](const Sources &s) { return std::popcount(extend(s[0], type)); };
  if (name == "clz")
    return [=](const Sources &s) { return type.bits - std::bit_width(extend(s[0], type)); };
  if (name == "brev")
    return [=](const Sources &s) { return __builtin_bitreverse64(s[0]) >> (64 - type.bits); };
  reject(instruction);
}

Formula integerFormula(const Instruction &instruction, Type type) {
  static const std::map<std::string, Wide (*)(Wide, Wide)> kPlain = {
      {"add", [](Wide a, Wide b) { return a + b; }},
      {"sub", [](Wide a, Wide b) { return a - b; }},
      {"and", [](Wide a, Wide b) { return a & b; }},
      {"or", [](Wide a, Wide b) { return a | b; }},
      {"xor", [](Wide a, Wide b) { return a ^ b; }},
      {"not", [](Wide a, Wide) { return ~a; }},
      {"neg", [](Wide a, Wide) { return -a; }},
      {"abs", [](Wide a, Wide) { return a < 0 ? -a : a; }},
      {"min", [](Wide a, Wide b) { return std::min(a, b); }},
      {"max", [](Wide a, Wide b) { return std::max(a, b); }},
      {"div", [](Wide a, Wide b) { return b == 0 ? -1 : a / b; }},
      {"rem", [](Wide a, Wide b) { return b == 0 ? -1 : a % b; }}};
  if (instruction.name == "mul" || instruction.name == "mad")
    return [type, shift = instruction.has("hi") ? type.bits : 0](const Sources &s) -> uint64_t {
      auto product = static_cast<unsigned __int128>(integerOf(s[0], type)) * integerOf(s[1], type);
      return (product >> shift) + s[2];
    };
  auto plain = kPlain.find(instruction.name);
  if (plain == kPlain.end())
    return bitFormula(instruction, type);
  if (instruction.modifiers.size() != (instruction.has("x2") ? 1 : 0))
    reject(instruction);
  return [type, function = plain->second](const Sources &s) {
    return extend(function(integerOf(s[0], type), integerOf(s[1], type)), type);
  };
}

} // namespace

uint64_t extend(uint64_t bits, Type type) {
  unsigned unused = 64 - type.bits;
  return type.kind == 's' ? static_cast<int64_t>(bits << unused) >> unused
                          : bits << unused >> unused;
}

Formula formulaOf(const Instruction &instruction) {
  if (instruction.types.empty() || instruction.has("ftz") || instruction.has("approx") ||
      instruction.has("sat"))
    reject(instruction);
  Type type = instruction.types.front();
  if (instruction.name == "selp")
    return [](const Sources &s) { return (s[2] & 1) != 0 ? s[0] : s[1]; };
  if (instruction.name == "cvt" && instruction.types.size() == 2)
    return conversion(instruction, type, instruction.types.back());
  auto make = type.kind == 'f' ? realFormula : integerFormula;
  Formula formula = (instruction.name == "setp" ? comparison : make)(instruction, type);
  if (!instruction.has("x2"))
    return formula;
  return [=](const Sources &s) {
    return formula({s[0] >> 16, s[1] >> 16}) << 16 | (formula(s) & 0xffff);
  };
}

} // namespace standin
