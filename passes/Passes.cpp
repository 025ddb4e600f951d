#include "passes/Passes.h"

namespace fusec {

void registerPasses() {}

} // namespace fusec
