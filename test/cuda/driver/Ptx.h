// PTX text as the stand-in driver reads it. It shares nothing with the compiler.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace standin {

/// As PTX spells it: `s32` is {'s', 32}. A predicate is {'p', 1}.
struct Type {
  char kind = 0;
  unsigned bits = 0;
};

struct Operand {
  /// The registers of a vector, or the one of a scalar. Register 0 is always zero.
  std::vector<uint32_t> registers;
  /// Added to each. A label, a parameter and shared memory are plain numbers.
  std::vector<uint64_t> constants;
};

struct Instruction {
  std::string name;
  std::vector<std::string> modifiers;
  std::vector<Type> types;
  std::vector<Operand> operands;
  /// Register 0 for none.
  uint32_t guard = 0;
  bool isGuardNegated = true;

  bool has(std::string_view modifier) const;
};

constexpr uint32_t kThreadIdRegister = 1;
constexpr uint32_t kBlockIdRegister = 2;

struct Entry {
  /// Every parameter has 8 bytes.
  std::vector<bool> isPointer;
  unsigned requiredThreads = 0;
  uint32_t registerCount = 0;
  std::vector<Instruction> code;
};

struct Module {
  /// Both times ten.
  unsigned version = 0;
  unsigned target = 0;
  std::map<std::string, Entry> entries;
};

/// Throws std::runtime_error.
Module parse(const std::string &text);

} // namespace standin
