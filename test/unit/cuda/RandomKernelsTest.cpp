// Random graphs as GPU kernels: simulated, run as PTX by the stand-in driver, and assembled.
#include "test/unit/cuda/StandIn.h"
#include "test/unit/random/Trial.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

#include <gtest/gtest.h>

namespace fusec::fuzz {
namespace {

template <DeviceKind Target>
Options optionsFor(uint64_t seed) {
  return {.target = Target, .fuse = seed % 11 != 0, .verifySteps = true};
}

TEST(RandomGpuKernels, MatchTheInterpreterInTheSimulator) {
  tryGraphs({generateGraph, optionsFor<DeviceKind::CudaSim>, 60, 1000});
}

TEST(RandomGpuKernels, MatchTheInterpreterWithControlFlow) {
  tryGraphs({generateControlGraph, optionsFor<DeviceKind::CudaSim>, 8, 300});
}

TEST(RandomGpuKernels, MatchTheInterpreterAsPtx) {
  loadStandInDriver();
  tryGraphs({generateGraph, optionsFor<DeviceKind::Cuda>, 30, 300});
}

// Only on request, since a process has either the real driver or the stand-in.
TEST(RandomGpuKernels, MatchTheInterpreterOnAGpu) {
  if (!setting("FUSEC_GPU", 0))
    GTEST_SKIP() << "FUSEC_GPU=1 runs it";
  tryGraphs({generateGraph, optionsFor<DeviceKind::Cuda>, 60, 1000});
}

TEST(RandomGpuKernels, AssembleWithoutSpills) {
  llvm::ErrorOr<std::string> ptxas = llvm::sys::findProgramByName("ptxas");
  if (!ptxas)
    GTEST_SKIP() << "there is no ptxas";
  llvm::SmallString<128> file;
  ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("random", "ptx", file));
  llvm::FileRemover remover(file);
  for (uint64_t seed : seeds(4, 1000)) {
    for (const char *arch : {"sm_80", "sm_90"}) {
      Options options = optionsFor<DeviceKind::Cuda>(seed);
      options.arch = arch;
      Program program(modelOf(generateGraph(seed)), "random", options);
      std::error_code error;
      llvm::raw_fd_ostream(file, error) << program.general().list(Compilation::Listing::Assembly);
      EXPECT_EQ(llvm::sys::ExecuteAndWait(*ptxas, {"ptxas", "-arch", arch, "--warn-on-spills",
                                                   "--warning-as-error", file, "-o", "/dev/null"}),
                0)
          << "FUSEC_RANDOM_SEED=" << seed << " for " << arch;
    }
  }
}

} // namespace
} // namespace fusec::fuzz
