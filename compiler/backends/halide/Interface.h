// All that passes between libfusec and libfusec-halide. The second links Halide and its LLVM, and
// is loaded on demand; it sees no type of our LLVM or MLIR, and throws nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace fusec::halide {

/// Raise it with any change to this file.
constexpr int kInterfaceVersion = 2;

/// All data is unsigned, floats too. So Halide's simplifier, which takes signed integers never to
/// wrap and -0 to equal 0, has nothing to go wrong on.
enum class Type : uint8_t {
  Bool,
  U8,
  U16,
  U32,
  U64,
  Index, ///< Signed, 64 bits: sizes and offsets.
  Local  ///< Signed, 32 bits: Halide's coordinates, which only count within a tile or a loop.
};

enum class Op : uint8_t {
  Constant,    ///< `value`.
  Size,        ///< Size argument `value`.
  Task,        ///< On the CPU the number of the tile, and on OpenCL how many groups there are.
  Coordinate,  ///< Coordinate `value` of the function that is being defined.
  Step,        ///< The step of its reduction.
  Accumulated, ///< Its value `value` after the steps before.
  Call,        ///< Value `part` of function `value`, at the operands.
  Load,        ///< An element of buffer `value`. A second operand is a distance to prefetch at.
  Fault,       ///< False; but if its first operand holds, it reports fault `value` with the second.
  After,       ///< Its second operand, once the first has been evaluated.
  Select,
  Cast,
  SignExtend,
  // On integers. The two divisions without a suffix round down.
  Add,
  Subtract,
  Multiply,
  Divide,
  Modulo,
  DivideSigned,
  Min,
  Max,
  Less,
  Equal,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  ShiftRightSigned,
  // On the bits of an f32 or an f64. Each is correctly rounded, and a comparison with NaN is false.
  FloatAdd,
  FloatSubtract,
  FloatMultiply,
  FloatDivide,
  FloatFma,
  FloatSqrt,
  FloatLess,
  FloatLessOrEqual,
  FloatEqual,
  FloatResize, ///< On a CPU from level 3, also between f16 and f32.
  FloatFromSigned,
  FloatFromUnsigned,
  FloatToSigned,
  FloatToUnsigned
};

/// An index into Pipeline::terms.
using TermId = uint32_t;

struct Term {
  Op op;
  Type type;
  std::vector<TermId> operands;
  int64_t value = 0;
  unsigned part = 0;

  auto operator<=>(const Term &) const = default;
};

/// A Halide `Func`.
struct Function {
  enum class Place : uint8_t {
    Lines,   ///< On the CPU: a few lines of it slide through the tile, in scratch.
    Inline,  ///< On OpenCL: where it is called.
    Private, ///< Once for each work-item.
    Shared   ///< Once for each work-group, in local memory.
  };
  Place place;
  unsigned rank;
  std::vector<TermId> values;
  /// For a reduction, its number of steps, and what each makes of the values.
  std::optional<TermId> steps;
  std::vector<TermId> updates;
  /// For `Lines`: as StencilLayout::storage.
  std::vector<int64_t> storage;
};

/// What happens at each point of the pipeline's domain, after all values of that point are known.
struct Write {
  unsigned buffer;
  TermId offset;
  TermId value;
  TermId condition;
  std::optional<TermId> prefetchDistance;
};

struct Pipeline {
  enum class Output : uint8_t { Object, Llvm, Assembly, OpenCl };

  std::string name;
  Output output = Output::Object;
  /// Operands come before their users, and so do functions.
  std::vector<Term> terms;
  std::vector<Function> functions;
  std::vector<Write> writes;
  /// On the CPU, those of a tile, innermost first. On OpenCL, the work-items of a group, the
  /// groups, and the points that each work-item takes.
  std::vector<TermId> extents;
  /// The elements of each buffer. On the CPU, a load beyond them gives any value.
  std::vector<TermId> bufferLengths;
  unsigned sizeCount = 0;

  /// For the CPU: the level of x86-64 from 1 to 4, the points of one step, and the scratch that
  /// there is.
  unsigned cpuLevel = 1;
  unsigned lanes = 1;
  int64_t scratchBytes = 0;

  bool computesInF64() const {
    return std::ranges::any_of(terms, [&](const Term &term) {
      if (term.op < Op::FloatAdd)
        return false;
      bool givesFloat = term.op == Op::FloatFromSigned || term.op == Op::FloatFromUnsigned;
      return term.op == Op::FloatResize ||
             (givesFloat ? term.type : terms[term.operands.front()].type) == Type::U64;
    });
  }
};

/// The library exports `int fusec_halide_interface()`, and this under the name `fusec_halide`.
struct Backend {
  /// Such as "21.0.0": that which the library was built against.
  const char *halideVersion;
  /// That of the Halide which the loader has found for it.
  std::string (*loadedVersion)();
  /// Gives false and a message, or true and the output. An object defines a KernelFunction, and
  /// OpenCL C a kernel as runtime/device/opencl/ launches it. Threads may call it at once.
  bool (*compile)(const Pipeline &pipeline, std::string &result);
};

} // namespace fusec::halide
