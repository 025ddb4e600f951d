// Keeps JSON valid where llvm::json would not. Header-only, as the command uses it too.
#pragma once

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

#include <cmath>
#include <string>

namespace fusec {

/// Names come from models and paths, and may hold any bytes.
inline llvm::json::Value jsonText(llvm::StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

template <typename Range>
llvm::json::Array jsonTexts(const Range &texts) {
  llvm::json::Array array;
  for (const auto &text : texts)
    array.push_back(jsonText(text));
  return array;
}

/// JSON has no infinity and no NaN.
inline llvm::json::Value jsonNumber(double number) {
  return std::isfinite(number) ? llvm::json::Value(number) : nullptr;
}

inline std::string printJson(const llvm::json::Value &value) {
  return llvm::formatv("{0:2}\n", value);
}

} // namespace fusec
