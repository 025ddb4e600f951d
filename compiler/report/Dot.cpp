#include "compiler/report/Reports.h"
#include "compiler/report/Wording.h"

#include "llvm/ADT/StringMap.h"

namespace fusec {
namespace {

using llvm::json::Object;
using llvm::json::Value;

/// Graphviz reads both escapes and HTML's entities in a label.
std::string dotString(llvm::StringRef text) {
  std::string result = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\')
      result += {'\\', c};
    else if (c == '&')
      result += "&amp;";
    else if (c == '\n')
      result += "\\n";
    else
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return result + '"';
}

std::string textAt(const Value &object, llvm::StringRef key) {
  return object.getAsObject()->getString(key).value_or("").str();
}

const llvm::json::Array &listAt(const Value &object, llvm::StringRef key) {
  return *object.getAsObject()->getArray(key);
}

std::string labelOf(const Value &kernel) {
  constexpr size_t kMostLines = 6;
  const llvm::json::Array &nodes = listAt(kernel, "nodes");
  std::string label = fmt::format("{}: {}, {}", textAt(kernel, "name"), textAt(kernel, "kind"),
                                  counted(listAt(kernel, "ops").size(), "op"));
  for (size_t i = 0; i < std::min(nodes.size(), kMostLines); ++i)
    label += "\n" + nodes[i].getAsString()->str();
  if (nodes.size() > kMostLines)
    label += fmt::format("\nand {} more", nodes.size() - kMostLines);
  return label;
}

} // namespace

std::string dotOf(const Object &explained) {
  std::string dot = "digraph kernels {\n  node [shape=box, fontname=Helvetica, fontsize=10];\n"
                    "  edge [fontname=Helvetica, fontsize=9];\n";
  // Weights, and the kernels that prepare them, would only crowd the picture.
  llvm::StringMap<size_t> ids;
  size_t count = 0;
  auto addNode = [&](const std::string &label, std::string_view shape) {
    addLine(dot, "  n{} [label={}, shape={}];", count, dotString(label), shape);
    return count++;
  };
  // Graphviz joins the clusters that have one name.
  auto addWithin = [&](const Value &entry, const std::string &label, std::string_view shape) {
    const llvm::json::Array &path = listAt(entry, "within");
    for (const Value &region : path)
      addLine(dot, "  subgraph {} {{ label={};",
              dotString("cluster " + region.getAsString()->str()),
              dotString(*region.getAsString()));
    size_t id = ids[textAt(entry, "name")] = addNode(label, shape);
    if (!path.empty())
      addLine(dot, "  {}", std::string(path.size(), '}'));
    return id;
  };
  auto addEdge = [&](const Value &operand, size_t to, const std::string &reason) {
    if (auto from = ids.find(textAt(operand, "from")); from != ids.end())
      addLine(dot, "  n{} -> n{} [label={}, tooltip={}];", from->second, to,
              dotString(textAt(operand, "type")), dotString(reason));
  };
  for (const Value &input : *explained.getArray("inputs"))
    ids["input " + textAt(input, "name")] = addNode(textAt(input, "name"), "ellipse");
  for (const Value &control : *explained.getArray("control"))
    addWithin(control, textAt(control, "name") + "\n" + textAt(control, "summary"), "hexagon");
  for (const Value &kernel : *explained.getArray("kernels")) {
    size_t id = addWithin(kernel, labelOf(kernel), "box");
    for (const Value &operand : listAt(kernel, "operands")) {
      std::string reason;
      for (const Value &boundary : listAt(kernel, "boundaries"))
        if (textAt(boundary, "operand") == textAt(operand, "name"))
          reason = textAt(boundary, "reason");
      addEdge(operand, id, reason);
    }
  }
  for (const Value &control : *explained.getArray("control"))
    for (const Value &operand : listAt(control, "operands"))
      addEdge(operand, ids.at(textAt(control, "name")), "");
  for (const Value &output : *explained.getArray("outputs"))
    addEdge(output, addNode(textAt(output, "name"), "ellipse"), "");
  return dot + "}\n";
}

} // namespace fusec
