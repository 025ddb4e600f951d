#include "compiler/report/PrecisionAdvice.h"
#include "compiler/report/Reports.h"
#include "compiler/report/SampleInputs.h"
#include "compiler/report/Traffic.h"
#include "compiler/report/Wording.h"
#include "passes/common/Regions.h"
#include "runtime/device/cuda/Cuda.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLFunctionalExtras.h"

#include <algorithm>
#include <chrono>

namespace fusec {
namespace {

/// Enough for a median however slow a run is, and a cap on the samples kept however fast.
constexpr size_t kFewestRuns = 5;
constexpr size_t kMostRuns = 100'000;
/// The part of a measurement's time that first goes to warming up.
constexpr double kWarmUpShare = 0.2;

class Stopwatch {
public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start).count(); }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};

void repeat(size_t fewest, double seconds, llvm::function_ref<void()> body) {
  Stopwatch watch;
  for (size_t runs = 0; runs < fewest || (runs < kMostRuns && watch.seconds() < seconds); ++runs)
    body();
}

double median(std::vector<double> samples) {
  auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle);
  return *middle;
}

/// The time of each whole call, with the allocation and release of its outputs.
std::vector<double> timeRuns(const Program &program, std::span<const Tensor> inputs,
                             double seconds) {
  program.run(inputs);
  repeat(1, seconds * kWarmUpShare, [&] { program.run(inputs); });
  std::vector<double> samples;
  repeat(kFewestRuns, seconds, [&] {
    Stopwatch watch;
    program.run(inputs);
    samples.push_back(watch.seconds());
  });
  return samples;
}

/// "12.3 us".
std::string duration(double seconds) {
  if (seconds >= 1)
    return fmt::format("{:.2f} s", seconds);
  return seconds >= 1e-3 ? fmt::format("{:.2f} ms", seconds * 1e3)
                         : fmt::format("{:.2f} us", seconds * 1e6);
}

std::string nameOf(Compilation::Warmth warmth) {
  if (warmth == Compilation::Warmth::Partial)
    return "partial";
  return warmth == Compilation::Warmth::Warm ? "warm" : "cold";
}

/// Of one kernel, over all its launches in a call.
struct Totals {
  int64_t runs = 0;
  double seconds = 0;
  int64_t bytes = 0;
  int64_t operations = 0;

  void add(const LaunchEvent &event, double time) {
    ++runs;
    seconds += time;
    bytes += event.sizes[event.launch.bytesMoved];
    operations += event.sizes[event.launch.operations];
  }

  llvm::json::Object toJson(const Launch &launch, const std::string &kind) const {
    return llvm::json::Object{{"name", jsonText(launch.name)},
                              {"kind", kind},
                              {"seconds", seconds},
                              {"runs", runs},
                              {"bytes", bytes},
                              {"operations", operations}};
  }

  std::string label(const Launch &launch) const {
    return runs == 1 ? launch.name : fmt::format("{}, {} runs", launch.name, runs);
  }
};

/// Names the kernels of the branches that were not taken, and of the loops that took no step.
void addIdleKernels(Report &report, const Compilation &compilation,
                    llvm::function_ref<bool(const Launch *)> hasRun) {
  std::vector<std::string> names;
  if (hasControl(compilation.fused()))
    for (const Launch *launch : launchesOf(compilation.executable().plan(), mainBlock))
      if (!hasRun(launch))
        names.push_back(launch->name);
  for (const std::string &name : names)
    addLine(report.text, "kernel {} did not run on these inputs", name);
  report.json["not_run"] = jsonTexts(names);
}

/// Reading the clock around each launch has a cost, so these runs do not count toward the total.
std::vector<KernelTime> addKernels(Report &report, const Program &program,
                                   std::span<const Tensor> inputs, double seconds) {
  const Compilation &compilation = *program.compilationThatRuns(inputs);
  // For each call in which the kernel ran.
  llvm::MapVector<const Launch *, std::vector<Totals>> samples;
  llvm::MapVector<const Launch *, Totals> inCall;
  LaunchObserver observer = [&](const LaunchEvent &event, const std::function<void()> &run) {
    if (event.cost)
      event.cost->emplace();
    Stopwatch watch;
    run();
    double elapsed = watch.seconds();
    inCall[&event.launch].add(event, event.cost ? (*event.cost)->seconds : elapsed);
  };
  repeat(kFewestRuns, seconds, [&] {
    inCall.clear();
    program.observe(compilation, inputs, observer);
    for (const auto &[launch, totals] : inCall)
      samples[launch].push_back(totals);
  });

  llvm::json::Array kernels;
  std::vector<KernelTime> medians;
  addLine(report.text, "\n{:>10} {:>8} {:>8}  {:11}  kernel", "time", "GB/s", "GFLOP/s", "kind");
  for (auto &[launch, calls] : samples) {
    auto middle = calls.begin() + std::ssize(calls) / 2;
    std::ranges::nth_element(calls, middle, {}, &Totals::seconds);
    double time = middle->seconds;
    medians.push_back({compilation.kernelOf(*launch), time});
    auto billionsPerSecond = [&](int64_t count) {
      return time > 0 ? static_cast<double>(count) / time / 1e9 : 0;
    };
    double bandwidth = billionsPerSecond(middle->bytes);
    double arithmetic = billionsPerSecond(middle->operations);
    std::string kind(kindOf(compilation.kernelOf(*launch)));
    addLine(report.text, "{:>10} {:8.1f} {:8.1f}  {:11}  {}", duration(time), bandwidth, arithmetic,
            kind, middle->label(*launch));
    llvm::json::Object entry = middle->toJson(*launch, kind);
    entry["gb_per_second"] = bandwidth;
    entry["gflop_per_second"] = arithmetic;
    kernels.push_back(std::move(entry));
  }
  report.json["kernels"] = std::move(kernels);
  addIdleKernels(report, compilation,
                 [&](const Launch *launch) { return samples.contains(launch); });
  return medians;
}

/// A simulator's time says nothing of a GPU's, so it runs once, and what it counts is shown.
void addSimulation(Report &report, const Program &program, std::span<const Tensor> inputs) {
  std::shared_ptr<const Compilation> compilation = program.compilationThatRuns(inputs);
  llvm::MapVector<const Launch *, std::pair<Totals, GlobalTraffic>> counts;
  program.observe(*compilation, inputs,
                  [&](const LaunchEvent &event, const std::function<void()> &run) {
                    const LaunchCost &cost = event.cost->emplace();
                    run();
                    auto &[totals, traffic] = counts[&event.launch];
                    totals.add(event, cost.seconds);
                    traffic.add(*compilation, event.launch, cost, event.sizes);
                  });

  llvm::json::Array kernels;
  int64_t total = 0;
  double seconds = 0;
  addLine(report.text, "\n{:>12} {:>12} {:>10} {:>6}  {:11}  kernel", "least bytes", "traffic",
          "sectors", "used", "kind");
  for (const auto &[launch, count] : counts) {
    const auto &[totals, traffic] = count;
    std::string kind(kindOf(compilation->kernelOf(*launch)));
    addLine(report.text, "{:12} {:12} {:10} {:5.0f}%  {:11}  {}", totals.bytes, traffic.bytes(),
            traffic.sectors, 100 * traffic.sectorUse(), kind, totals.label(*launch));
    llvm::json::Object entry = totals.toJson(*launch, kind);
    entry["traffic_bytes"] = traffic.bytes();
    entry["sectors"] = traffic.sectors;
    entry["sector_use"] = traffic.sectorUse();
    entry["requested_sectors"] = traffic.requestedSectors;
    kernels.push_back(std::move(entry));
    total += traffic.bytes();
    seconds += totals.seconds;
  }
  addIdleKernels(report, *compilation,
                 [&](const Launch *launch) { return counts.contains(launch); });
  addLine(report.text, "\nsimulated global traffic: {} bytes; a simulation gives no GPU time",
          total);
  report.json["kernels"] = std::move(kernels);
  report.json["traffic_bytes"] = total;
  report.json["seconds"] = seconds;
  report.json["simulated"] = true;
}

void addUnfused(Report &report, Source source, std::span<const Tensor> inputs, double seconds,
                double fusedTime) {
  source.options.fuse = false;
  try {
    std::unique_ptr<Program> program = source.compile();
    double time = median(timeRuns(*program, inputs, seconds));
    size_t kernels =
        countSteps<Launch>(program->compilationThatRuns(inputs)->executable().plan(), mainBlock);
    addLine(report.text, "unfused {:>10}  in {}; fusion is {:.2f}x as fast", duration(time),
            counted(kernels, "kernel"), time / fusedTime);
    report.json["unfused_seconds"] = time;
    report.json["unfused_kernels"] = kernels;
  } catch (const Error &error) {
    // Intermediate tensors may fit in memory only when they are fused away.
    addLine(report.text, "unfused cannot run: {}", error.what());
    report.json["unfused_seconds"] = nullptr;
  }
}

/// Copies to and from a GPU would take longer than its kernels.
std::vector<Tensor> placeInputs(std::span<const Tensor> given, const Options &options) {
  std::vector<Tensor> inputs(given.begin(), given.end());
  if (options.target == DeviceKind::Cuda)
    for (Tensor &input : inputs)
      input = moveTo({DeviceKind::Cuda, options.device}, input);
  return inputs;
}

/// The figure `key` of a graph's last kernel, which has the op and not the packing for it.
double measure(std::string_view type, std::string_view op, llvm::StringRef key,
               const Options &options, double seconds) {
  std::string text = fmt::format(
      "!t = tensor<{}>\nfunc.func @main(%x: !t) -> !t {{\n%y = {}\nreturn %y : !t\n}}", type, op);
  std::unique_ptr<Program> program = Source::ofText(text, "roof", options).compile();
  Report report;
  addKernels(report, *program,
             placeInputs(sampleInputs(*program, {.given = {std::nullopt}}).inputs, options),
             seconds);
  return report.json.getArray("kernels")->back().getAsObject()->getNumber(key).value_or(0);
}

} // namespace

void addRoof(Report &report, Options options, double seconds) {
  if (options.target == DeviceKind::CudaSim)
    return;
  options.saveGraphs.clear();
  options.precision = Options::Precision::F32;
  double bandwidth =
      measure("8388608xi64", "arith.addi %x, %x : !t", "gb_per_second", options, seconds);
  double arithmetic = measure("768x768xf32", R"(fuse.contract "mk,kn->mn" %x, %x : !t, !t -> !t)",
                              "gflop_per_second", options, seconds);
  addLine(report.text, "roof: {:.1f} GB/s over 64 MiB, {:.1f} GFLOP/s in an f32 matmul", bandwidth,
          arithmetic);
  report.json["roof"] =
      llvm::json::Object{{"gb_per_second", bandwidth}, {"gflop_per_second", arithmetic}};
}

Report benchReport(const Source &source, std::span<const Tensor> given, double seconds) {
  std::vector<Tensor> inputs = placeInputs(given, source.options);
  Source timed = source;
  timed.options.saveGraphs.clear();

  Stopwatch watch;
  std::unique_ptr<Program> program = timed.compile();
  const Compilation &compilation = *program->compilationThatRuns(inputs);
  compilation.executable().prepare(inputs);
  double compileTime = watch.seconds();
  std::string cache = nameOf(compilation.warmth());

  Report report = summarize(program->name(), compilation);
  addSymbols(report, compilation, compilation.executable().sizesFor(inputs));
  report.json["compile_seconds"] = compileTime;
  report.json["cache"] = cache;
  if (source.options.target == DeviceKind::CudaSim) {
    addSimulation(report, *program, inputs);
    return report;
  }

  std::vector<double> samples = timeRuns(*program, inputs, seconds);
  double time = median(samples);
  addPrecisionAdvice(report, compilation, addKernels(report, *program, inputs, seconds));
  program.reset();

  addLine(report.text, "\ncompile {:>10}  cache: {}", duration(compileTime), cache);
  addLine(report.text, "{:7} {:>10}  the median of {} runs",
          timed.options.fuse ? "fused" : "unfused", duration(time), samples.size());
  report.json["seconds"] = time;
  report.json["runs"] = samples.size();
  if (timed.options.fuse)
    addUnfused(report, timed, inputs, seconds, time);
  return report;
}

} // namespace fusec
