#include "dialects/fuse/FuseAttrs.h"

#include "dialects/expr/ExprSyntax.h"
#include "dialects/fuse/Schedules.h"
#include "dialects/fuse/Version0.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <array>

using namespace mlir;

#include "dialects/fuse/FuseEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/fuse/FuseAttrs.cpp.inc"

namespace fusec {
namespace {

// Words, because MLIR's lexer wants each `<` inside an attribute closed.
constexpr std::array<StringRef, 4> kRelations = {"eq", "ne", "lt", "le"};

} // namespace

void FuseDialect::registerAttributes() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialects/fuse/FuseAttrs.cpp.inc"
      >();
}

Attribute FuseDialect::parseAttribute(DialectAsmParser &parser, Type type) const {
  StringRef text = parser.getFullSymbolSpec();
  bool isSchedule = text.starts_with(kSchedulePrefix);
  // The caller has found the attribute's end already, so its body need not be consumed.
  if ((isSchedule && skipsSchedules) || version0::isSchedule(text))
    return parser.getBuilder().getUnitAttr();
  SMLoc location = parser.getCurrentLocation();
  StringRef name;
  Attribute attribute;
  OptionalParseResult found = isSchedule ? parseSchedule(parser, name, attribute)
                                         : generatedAttributeParser(parser, &name, type, attribute);
  if (!found.has_value())
    parser.emitError(location, "unknown attribute `") << name << "` in dialect `fuse`";
  return attribute;
}

void FuseDialect::printAttribute(Attribute attribute, DialectAsmPrinter &printer) const {
  if (failed(generatedAttributePrinter(attribute, printer)))
    printSchedule(printer, cast<ScheduleAttr>(attribute));
}

ParseResult parseIndexMap(AsmParser &parser, IndexMapAttr &map) {
  SmallVector<StringRef> variables;
  Exprs results;
  auto parseVariable = [&]() -> ParseResult {
    SMLoc location = parser.getCurrentLocation();
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    if (llvm::is_contained(variables, name))
      return parser.emitError(location, "the index '") << name << "' is named twice";
    variables.push_back(name);
    return success();
  };
  auto parseResult = [&] { return parseExpr(parser, results.emplace_back(), variables); };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseVariable) ||
      parser.parseArrow() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseResult))
    return failure();
  map = IndexMapAttr::get(parser.getContext(), variables.size(), results);
  return success();
}

void printIndexMap(AsmPrinter &printer, Operation *, IndexMapAttr map) {
  raw_ostream &os = printer.getStream();
  os << '(';
  llvm::interleaveComma(identityIndex(map.getRank()), os);
  os << ") -> (";
  llvm::interleaveComma(map.getResults(), os);
  os << ')';
}

ParseResult parseCondition(AsmParser &parser, ConditionAttr &condition) {
  Condition value;
  StringRef relation;
  if (parseExpr(parser, value.lhs))
    return failure();
  if (failed(parser.parseOptionalKeyword(&relation, kRelations)))
    return parser.emitError(parser.getCurrentLocation(), "expected 'eq', 'ne', 'lt' or 'le'");
  if (parseExpr(parser, value.rhs))
    return failure();
  value.relation =
      static_cast<Condition::Relation>(llvm::find(kRelations, relation) - kRelations.begin());
  condition = ConditionAttr::get(parser.getContext(), value);
  return success();
}

void printCondition(AsmPrinter &printer, Operation *, ConditionAttr condition) {
  Condition value = condition.getValue();
  printer.getStream() << value.lhs << ' ' << kRelations[static_cast<size_t>(value.relation)] << ' '
                      << value.rhs;
}

ParseResult parseCombiner(AsmParser &parser, CombinerAttr &combiner) {
  SMLoc location = parser.getCurrentLocation();
  StringRef name;
  if (failed(parser.parseOptionalKeyword(&name)))
    return success();
  std::optional<Combiner> value = symbolizeCombiner(name);
  if (!value)
    return parser.emitError(location, "expected sum, product, max, min, umax or umin");
  combiner = CombinerAttr::get(parser.getContext(), *value);
  return success();
}

void printCombiner(AsmPrinter &printer, Operation *, CombinerAttr combiner) {
  if (combiner)
    printer << ' ' << stringifyCombiner(combiner.getValue());
}

Attribute SizesAttr::parse(AsmParser &parser, Type) {
  Exprs sizes;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater,
                                     [&] { return parseExpr(parser, sizes.emplace_back()); }))
    return {};
  return get(parser.getContext(), sizes);
}

void SizesAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(getSizes(), printer.getStream());
  printer << '>';
}

Attribute IndexMapAttr::parse(AsmParser &parser, Type) {
  IndexMapAttr map;
  if (parser.parseLess() || parseIndexMap(parser, map) || parser.parseGreater())
    return {};
  return map;
}

void IndexMapAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printIndexMap(printer, nullptr, *this);
  printer << '>';
}

Attribute ConditionAttr::parse(AsmParser &parser, Type) {
  ConditionAttr condition;
  if (parser.parseLess() || parseCondition(parser, condition) || parser.parseGreater())
    return {};
  return condition;
}

void ConditionAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printCondition(printer, nullptr, *this);
  printer << '>';
}

Attribute SymbolsAttr::parse(AsmParser &parser, Type) {
  std::vector<SymbolBounds> symbols;
  auto parseSymbol = [&]() -> ParseResult {
    SMLoc location = parser.getCurrentLocation();
    SymbolBounds &symbol = symbols.emplace_back();
    if (parser.parseKeywordOrString(&symbol.name) ||
        (succeeded(parser.parseOptionalKeyword("from")) && parser.parseInteger(symbol.lower)) ||
        (succeeded(parser.parseOptionalKeyword("to")) &&
         parser.parseInteger(symbol.upper.emplace())) ||
        (succeeded(parser.parseOptionalKeyword("below")) &&
         parseExpr(parser, symbol.limit.emplace())))
      return failure();
    if (symbol.lower < 0 || symbol.upper.value_or(symbol.lower) < symbol.lower)
      return parser.emitError(location, "the bounds of '")
             << symbol.name << "' must satisfy 0 <= from <= to";
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseSymbol))
    return {};
  return get(parser.getContext(), symbols);
}

void SymbolsAttr::print(AsmPrinter &printer) const {
  raw_ostream &os = printer.getStream();
  os << '<';
  llvm::interleaveComma(getSymbols(), os, [&](const SymbolBounds &symbol) {
    printSymbolName(os, symbol.name);
    if (symbol.lower != 0)
      os << " from " << symbol.lower;
    if (symbol.upper)
      os << " to " << *symbol.upper;
    if (symbol.limit)
      os << " below " << *symbol.limit;
  });
  os << '>';
}

} // namespace fusec
