#include "compiler/backends/cpu/Codegen.h"
#include "compiler/backends/halide/Library.h"
#include "compiler/health/Health.h"
#include "compiler/report/SampleInputs.h"
#include "compiler/report/Wording.h"
#include "runtime/device/cuda/Cuda.h"
#include "runtime/device/opencl/OpenCl.h"
#include "runtime/support/Error.h"
#include "runtime/threads/CoreLimits.h"
#include "runtime/threads/Cores.h"

#include "llvm/Config/llvm-config.h"
#include "llvm/Support/Program.h"
#include "llvm/TargetParser/Host.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

/// Two stencils, so that it can serve Halide too.
constexpr llvm::StringLiteral kProbe = R"(
!x = tensor<34x32xf32>
!a = tensor<33x32xf32>
!b = tensor<32x32xf32>
func.func @main(%x: !x) -> !b {
  %a0 = fuse.view %x (i, j) -> (i, j) : !x -> !a
  %a1 = fuse.view %x (i, j) -> (i + 1, j) : !x -> !a
  %a = arith.mulf %a0, %a1 : !a
  %b0 = fuse.view %a (i, j) -> (i, j) : !a -> !b
  %b1 = fuse.view %a (i, j) -> (i + 1, j) : !a -> !b
  %b = arith.addf %b0, %b1 : !b
  return %b : !b
})";

class Doctor {
public:
  Report run(const llvm::json::Object &cache) && {
    addCpu();
    addCache(cache);
    examine("halide", [&] {
      probe("halide", "Halide " + halide::version(), {.stencils = Options::Stencils::All});
    });
    examine("cuda", [&] {
      for (int index : listDevices(DeviceKind::Cuda))
        probe(fmt::format("cuda:{}", index), describeCuda(index),
              {.target = DeviceKind::Cuda, .device = index});
    });
    probe("cuda-sim", "CUDA kernels on the CPU", {.target = DeviceKind::CudaSim});
    examine("opencl", [&] { addOpenCl(); });
    if (llvm::ErrorOr<std::string> linker = llvm::sys::findProgramByName("cc"))
      add("linker", "ok", *linker + ", for --emit=shared");
    else
      add("linker", "missing", "there is no `cc` on the PATH, which only --emit=shared needs",
          "install a C compiler, as with `apt install gcc`");
    report.json["checks"] = std::move(checks);
    report.json["passed"] = report.passed;
    return std::move(report);
  }

private:
  void add(const std::string &name, const std::string &state, llvm::StringRef detail,
           llvm::StringRef remedy = {}) {
    addLine(report.text, "{:7} {:11} {}", state, name, detail.str());
    llvm::json::Object entry{{"name", name}, {"state", state}, {"detail", jsonText(detail)}};
    if (!remedy.empty()) {
      addLine(report.text, "{:19} remedy: {}", "", remedy.str());
      entry["remedy"] = jsonText(remedy);
    }
    checks.push_back(std::move(entry));
    report.passed &= state != "broken";
  }

  void addProblem(const std::string &name, const std::string &state, const std::string &cause,
                  std::string_view remedy) {
    add(name, state, cause, remedy.empty() ? "please report this" : remedy);
  }

  template <typename Work>
  void examine(const std::string &name, Work work) try {
    work();
  } catch (const Error &error) {
    addProblem(name, "missing", std::string(error.cause()), error.remedy());
  }

  void probe(const std::string &name, const std::string &detail, const Options &options) try {
    std::unique_ptr<Program> program = Source::ofText(kProbe, name, options).compile();
    if (!verify(*program, sampleInputs(*program, {.given = {std::nullopt}}).inputs).passed)
      fail(Remedy("run `fusec stress`, and if that passes, please report this"),
           "a small kernel gives wrong numbers");
    add(name, "ok", detail + "; a small kernel runs");
  } catch (const Error &error) {
    addProblem(name, "broken", fmt::format("{}: {}", detail, error.cause()), error.remedy());
  }

  void addCpu() {
    probe("cpu",
          fmt::format("{} as {}, through LLVM {}", llvm::sys::getHostCPUName().str(),
                      hostTarget().name.str(), LLVM_VERSION_STRING),
          {.stencils = Options::Stencils::None});
    std::vector<std::string> features = Features::ofHost().names();
    add("features", "ok", fmt::format("{}", fmt::join(features, " ")));

    std::string limits = fmt::format("the affinity allows {}", affinityCores());
    if (std::optional<unsigned> quota = cgroupCores())
      limits += fmt::format(", the cgroup {}", *quota);
    if (std::optional<unsigned> threads = openMpThreads())
      limits += fmt::format(", OMP_NUM_THREADS {}", *threads);
    add("cores", "ok", fmt::format("{} usable: {}", usableCores(), limits));
    report.json["cpu"] = hostTarget().name.str();
    report.json["features"] = jsonTexts(features);
    report.json["cores"] = usableCores();
  }

  void addCache(const llvm::json::Object &cache) {
    auto text = [&](llvm::StringRef key) { return cache.getString(key).value_or("").str(); };
    if (text("state") == "on")
      return add("cache", "ok",
                 fmt::format("{}, with {}", text("folder"),
                             describeBytes(cache.getInteger("bytes").value_or(0))));
    add("cache", "missing",
        text("state") == "off" ? text("reason") : text("folder") + " is read-only",
        "set FUSEC_CACHE_DIR to a folder of your own, and FUSEC_CACHE_MB above 0");
  }

  void addOpenCl() {
    std::vector<OpenClTraits> devices = listOpenClDevices();
    if (std::optional<Error> obstacle = halide::findObstacle())
      fail(Remedy(obstacle->remedy()), "it needs Halide, but {}", obstacle->cause());
    for (int32_t index = 0; index < std::ssize(devices); ++index) {
      std::string name = fmt::format("opencl:{}", index);
      examine(name, [&] {
        OpenClTraits traits = requireOpenClDevice(devices, index);
        probe(name,
              fmt::format("'{}' of '{}', {} f64", traits.name, traits.platform,
                          traits.hasF64 ? "with" : "without"),
              {.target = DeviceKind::OpenCl, .device = index});
      });
    }
  }

  Report report;
  llvm::json::Array checks;
};

} // namespace

std::vector<int> listDevices(DeviceKind target) {
  std::vector<int> numbers;
  if (target == DeviceKind::Cpu) {
    numbers = allowedCores();
    if (numbers.empty())
      fail("the system does not say which cores may be used");
  } else if (target == DeviceKind::OpenCl) {
    std::vector<OpenClTraits> devices = listOpenClDevices();
    for (int index = 0; index < std::ssize(devices); ++index)
      if (devices[index].lacks.empty())
        numbers.push_back(index);
    requireOpenClDevice(devices, numbers.empty() ? 0 : numbers.front());
  } else {
    numbers.push_back(0);
    // This says why, if there is none.
    if (target == DeviceKind::Cuda)
      describeCuda(0);
    while (target == DeviceKind::Cuda && cudaCapability(numbers.back() + 1))
      numbers.push_back(numbers.back() + 1);
  }
  return numbers;
}

Report doctor(const llvm::json::Object &cache) { return Doctor().run(cache); }

} // namespace fusec
