// Puts the facts into Page.html, as data. Its script makes the page of them, with text nodes alone.
#include "compiler/report/Reports.h"
#include "compiler/report/Wording.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Fork.h"

#include "mlir/IR/AsmState.h"

namespace fusec {
namespace {

constexpr llvm::StringLiteral kPage =
#include "compiler/report/Page.inc"
    ;

void addListings(const Compilation &compilation, llvm::json::Object &explained) {
  ForkGuard guard;
  const Plan &plan = compilation.executable().plan();
  // Large constants may be weights, and a page gets passed around.
  mlir::AsmState names(
      compilation.fused(),
      mlir::OpPrintingFlags().assumeVerified().useLocalScope().elideLargeElementsAttrs());
  // By the entry of Plan::code, which equal kernels share.
  llvm::json::Object listings;
  for (auto [key, block] : {std::pair("kernels", mainBlock), std::pair("init", initBlock)}) {
    std::vector<const Launch *> launches = launchesOf(plan, block);
    for (auto [launch, value] : llvm::zip_equal(launches, *explained.getArray(key))) {
      llvm::json::Object &entry = *value.getAsObject();
      std::string ir;
      llvm::raw_string_ostream stream(ir);
      compilation.kernelOf(*launch)->print(stream, names);
      entry["ir"] = jsonText(ir);
      size_t chosen = entry.getInteger("variant").value_or(launch->variants.size() - 1);
      const Variant &variant = launch->variants[chosen];
      std::string code = std::to_string(variant.phases.front().code);
      if (!listings.get(code))
        listings[code] = jsonText(compilation.listVariant(variant));
      entry["listed_variant"] = chosen;
      entry["code"] = code;
    }
  }
  explained["listings"] = std::move(listings);
}

} // namespace

std::string pageOf(const Compilation &compilation, llvm::json::Object explained,
                   llvm::json::Value timed) {
  addListings(compilation, explained);
  explained["bench"] = std::move(timed);
  auto [head, tail] = kPage.split("{{facts}}");
  std::string page = head.str();
  // No name can then end the script element, or open a comment in it.
  for (char c : llvm::formatv("{0}", llvm::json::Value(std::move(explained))).str())
    page += c == '<' ? "\\u003c" : std::string_view(&c, 1);
  return page + tail.str();
}

} // namespace fusec
