// Features are named as LLVM does: "avx2". Known are those of x86-64 up to level v4, VNNI, BF16 and
// AMX; and on AArch64 "neon", "dotprod", "i8mm", "bf16", "sve" and "sve2". Other names give false.
#pragma once

#include <string_view>

namespace fusec {

/// Whether both this CPU and the operating system have a feature. Changes nothing in the process.
bool hostHas(std::string_view feature);

/// Whether code that uses a feature may run in this process. For AMX this asks Linux's permission,
/// which makes every signal frame larger for good, so ask only about what code needs.
bool hostSupports(std::string_view feature);

} // namespace fusec
