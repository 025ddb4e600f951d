#include "test/cuda/driver/Ptx.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace standin {
namespace {

std::string trim(const std::string &text, const char *blanks = " \t\n") {
  size_t first = text.find_first_not_of(blanks);
  return first == std::string::npos ? ""
                                    : text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

/// Not within braces.
std::vector<std::string> split(const std::string &text, char separator) {
  std::vector<std::string> parts(1);
  int depth = 0;
  for (char c : text) {
    depth += (c == '{' ? 1 : 0) - (c == '}' ? 1 : 0);
    if (c == separator && depth == 0)
      parts.emplace_back();
    else
      parts.back() += c;
  }
  for (std::string &part : parts)
    part = trim(part);
  std::erase(parts, "");
  return parts;
}

std::string after(const std::string &text, const std::string &directive) {
  size_t at = text.find(directive);
  if (at == std::string::npos)
    throw std::runtime_error("there is no " + directive);
  return text.substr(at + directive.size(), 20);
}

class EntryParser {
public:
  Entry run(const std::string &parameters, const std::string &directives, const std::string &body) {
    for (const std::string &parameter : split(parameters, ',')) {
      if (!parameter.starts_with(".param .u64 "))
        throw std::runtime_error("unknown parameter: " + parameter);
      numbers[parameter.substr(parameter.rfind(' ') + 1)] = 8 * entry.isPointer.size();
      entry.isPointer.push_back(parameter.find(".ptr") != std::string::npos);
    }
    entry.requiredThreads = std::stoul(after(directives, ".reqntid "));

    std::vector<std::string> statements;
    std::istringstream stream(body);
    for (std::string statement; std::getline(stream, statement, ';');) {
      statement.erase(0, statement.find_first_not_of(" \t\n{}"));
      while (statement.starts_with('$')) {
        numbers[statement.substr(0, statement.find(':'))] = statements.size();
        statement.erase(0, statement.find_first_not_of(" \t\n{}", statement.find(':') + 1));
      }
      if (!statement.empty() && !statement.starts_with('.'))
        statements.push_back(statement);
    }
    for (const std::string &statement : statements)
      entry.code.push_back(parseInstruction(statement));
    entry.registerCount = registers.size();
    return std::move(entry);
  }

private:
  uint32_t registerOf(const std::string &name) {
    return registers.try_emplace(name, registers.size()).first->second;
  }

  Operand parseOperand(const std::string &text) {
    if (bool isPair = text.find('|') != std::string::npos; isPair || text.starts_with('{')) {
      Operand vector;
      for (const std::string &name : split(trim(text, "{}"), isPair ? '|' : ',')) {
        Operand lane = parseOperand(name);
        vector.registers.push_back(lane.registers.front());
        vector.constants.push_back(lane.constants.front());
      }
      return vector;
    }
    if (text.starts_with('[')) {
      std::vector<std::string> parts = split(trim(text, "[]"), '+');
      Operand address = parseOperand(parts.front());
      address.constants.front() += parts.size() > 1 ? std::stoll(parts.back()) : 0;
      return address;
    }
    if (auto number = numbers.find(text); number != numbers.end())
      return {{0}, {number->second}};
    if (text.starts_with("0f") || text.starts_with("0d") || text.starts_with("0x"))
      return {{0}, {std::stoull(text.substr(2), nullptr, 16)}};
    if (text.starts_with('-') || std::isdigit(text.front()) != 0)
      return {{0}, {std::stoull(text)}};
    return {{registerOf(text)}, {0}};
  }

  Instruction parseInstruction(std::string text) {
    Instruction instruction;
    auto takeWord = [&] {
      std::string word = text.substr(0, text.find_first_of(" \t\n"));
      text = trim(text.substr(word.size()));
      return word;
    };
    if (text.starts_with('@')) {
      instruction.isGuardNegated = text.starts_with("@!");
      instruction.guard = registerOf(trim(takeWord(), "@!"));
    }
    std::vector<std::string> words = split(takeWord(), '.');
    instruction.name = words.front();
    for (const std::string &word : std::vector(words.begin() + 1, words.end())) {
      bool isType = word.size() > 1 &&
                    std::string_view("bsuf").find(word[0]) != std::string::npos &&
                    std::isdigit(word[1]) != 0;
      if (word == "pred")
        instruction.types.push_back({'p', 1});
      else if (isType)
        instruction.types.push_back({word[0], static_cast<unsigned>(std::stoul(word.substr(1)))});
      else
        instruction.modifiers.push_back(word);
      if (isType && word.ends_with("x2"))
        instruction.modifiers.emplace_back("x2");
    }
    for (const std::string &operand : split(text, ','))
      instruction.operands.push_back(parseOperand(operand));
    return instruction;
  }

  Entry entry;
  std::map<std::string, uint32_t> registers = {
      {"", 0}, {"%tid.x", kThreadIdRegister}, {"%ctaid.x", kBlockIdRegister}};
  std::map<std::string, uint64_t> numbers = {{"shared_memory", 0}};
};

} // namespace

bool Instruction::has(std::string_view modifier) const {
  return std::ranges::find(modifiers, modifier) != modifiers.end();
}

Module parse(const std::string &text) {
  std::string source;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    source += line.substr(0, line.find("//")) + '\n';

  Module module;
  std::string version = after(source, ".version ");
  module.version = 10 * std::stoul(version) + std::stoul(after(version, "."));
  module.target = std::stoul(after(source, ".target sm_"));
  const std::string keyword = ".entry ";
  for (size_t at = source.find(keyword); at != std::string::npos; at = source.find(keyword, at)) {
    auto takeUntil = [&](const char *end) {
      size_t begin = at;
      at = source.find(end, at);
      if (at == std::string::npos)
        throw std::runtime_error("an entry does not end");
      ++at;
      return source.substr(begin, at - 1 - begin);
    };
    std::string name = takeUntil("(").substr(keyword.size());
    std::string parameters = takeUntil(")");
    std::string directives = takeUntil("{");
    module.entries[name] = EntryParser().run(parameters, directives, takeUntil("\n}\n"));
  }
  return module;
}

} // namespace standin
