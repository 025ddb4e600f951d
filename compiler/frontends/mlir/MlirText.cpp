#include "compiler/frontends/mlir/MlirText.h"

#include "runtime/support/Error.h"

namespace fusec {
namespace {

constexpr size_t kDeepestBrackets = 256;

bool isBytecode(llvm::StringRef contents) { return contents.starts_with("ML\xEFR"); }

/// The position of the quote that ends the string at `start`, or one past the text.
size_t endOfString(llvm::StringRef text, size_t start) {
  size_t at = start + 1;
  while (at < text.size() && text[at] != '"')
    at += text[at] == '\\' ? 2 : 1;
  return at;
}

} // namespace

void requireShallowNesting(llvm::StringRef contents, llvm::StringRef file) {
  if (isBytecode(contents))
    return;
  std::string open;
  for (size_t at = 0; at < contents.size(); ++at) {
    char c = contents[at];
    if (c == '"') {
      at = endOfString(contents, at);
    } else if (contents.substr(at).starts_with("//")) {
      at = std::min(contents.find_first_of("\r\n", at), contents.size());
    } else if (contents.substr(at).starts_with("->") || contents.substr(at).starts_with("<=")) {
      ++at;
    } else if (c == '(' || c == '[' || c == '{' || c == '<') {
      open.push_back(c);
    } else if (c == ')' || c == ']' || c == '}') {
      // An angle that is still open was a comparison.
      size_t partner = open.find_last_not_of('<');
      open.resize(partner == std::string::npos ? 0 : partner);
    } else if (c == '>' && open.ends_with('<')) {
      open.pop_back();
    }
    if (open.size() > kDeepestBrackets)
      fail(Place(fmt::format("{}:{}", file.str(), contents.take_front(at).count('\n') + 1)),
           "brackets nest more than {} deep; flatten what is written there", kDeepestBrackets);
  }
}

const char *adviceOnDialect(llvm::StringRef contents) {
  // Bytecode has the name of each dialect in its table of strings, and starts with its producer.
  bool isBinary = isBytecode(contents);
  if (isBinary && contents.substr(5).starts_with("StableHLO"))
    return "this is a portable StableHLO artifact; unpack it with `stablehlo-translate "
           "--deserialize`, and lower it with `stablehlo-opt --stablehlo-legalize-to-linalg`";
  if (isBinary ? contents.contains({"stablehlo\0", 10})
               : contents.contains("= stablehlo.") || contents.contains("= \"stablehlo."))
    return "this is StableHLO; lower it with `stablehlo-opt --stablehlo-legalize-to-linalg`";
  if (contents.contains("!torch.vtensor"))
    return "this is the torch dialect; have torch-mlir lower it to linalg-on-tensors or TOSA";
  return nullptr;
}

} // namespace fusec
