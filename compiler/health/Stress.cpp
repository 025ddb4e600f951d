#include "compiler/health/Health.h"
#include "compiler/interpreter/Interpreter.h"
#include "compiler/report/Wording.h"
#include "runtime/capi/OptionList.h"
#include "runtime/hooks/Hooks.h"
#include "runtime/support/Error.h"
#include "runtime/support/Interrupt.h"
#include "runtime/threads/Cores.h"

#include <fmt/ranges.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>

namespace fusec {
namespace {

using Clock = std::chrono::steady_clock;

/// A graph of which every bit of the answer is known.
struct Load {
  std::string name;
  std::string text;
  /// Two, so that what the last run left in memory is never the answer.
  std::array<std::vector<Tensor>, 2> inputs;
  std::array<Tensor, 2> answers;
};

std::string graphOf(std::string_view type, std::string_view body) {
  return fmt::format(
      "!t = tensor<{}>\nfunc.func @main(%x0: !t, %y: !t) -> !t {{\n{}return %z : !t\n}}", type,
      body);
}

/// `step` takes %x{0} to %x{1}.
std::string repeated(std::string_view step, std::string_view last) {
  constexpr int kSteps = 16;
  std::string body;
  for (int i = 0; i < kSteps; ++i)
    body += fmt::format(fmt::runtime(step), i, i + 1);
  return body + fmt::format("%z = {} %x{}, %y : !t\n", last, kSteps);
}

/// Floats are whole numbers so small that a matmul is exact in any order.
Tensor randomTensor(mlir::Type type, std::mt19937_64 &engine) {
  Tensor tensor = Tensor::allocate(reference::dtypeOf(type), reference::sizesOf(type, {}));
  for (int64_t position = 0, count = tensor.elementCount(); position < count; ++position) {
    if (isFloat(tensor.type))
      reference::storeFloat(tensor, position, static_cast<double>(1 + engine() % 255));
    else
      reference::storeInteger(tensor, position, engine());
  }
  return tensor;
}

std::vector<Load> makeLoads(DeviceKind target) {
  bool isSmall = target == DeviceKind::CudaSim;
  int side = isSmall ? 32 : 128;
  int length = isSmall ? 1 << 10 : 1 << 12;
  int words = isSmall ? 1 << 12 : 1 << 21;
  std::string floats = repeated("%a{0} = math.fma %x{0}, %x{0}, %y : !t\n"
                                "%b{0} = math.sqrt %a{0} : !t\n"
                                "%c{0} = arith.divf %y, %b{0} : !t\n"
                                "%x{1} = arith.addf %c{0}, %x{0} : !t\n",
                                "arith.mulf");
  std::string integers = repeated("%a{0} = arith.muli %x{0}, %y : !t\n"
                                  "%b{0} = arith.addi %a{0}, %y : !t\n"
                                  "%x{1} = arith.xori %b{0}, %x0 : !t\n",
                                  "arith.subi");
  std::vector<Load> loads = {
      {"matmul", graphOf(fmt::format("{0}x{0}xf32", side),
                         "%z = fuse.contract \"mk,kn->mn\" %x0, %y : !t, !t -> !t\n")},
      {"f32 arithmetic", graphOf(fmt::format("{}xf32", length), floats)},
      {"integer arithmetic", graphOf(fmt::format("{}xi32", length), integers)},
      {"memory", graphOf(fmt::format("{}xi64", words), "%z = arith.xori %x0, %y : !t\n")}};
  // An OpenCL device may lack it.
  if (target != DeviceKind::OpenCl)
    loads.push_back({"f64 arithmetic", graphOf(fmt::format("{}xf64", length), floats)});

  std::mt19937_64 engine;
  for (Load &load : loads) {
    std::unique_ptr<Program> program = Source::ofText(load.text, load.name, {}).compile();
    mlir::Block &graph = program->general().unfused().front();
    Tensor y = randomTensor(graph.getArgument(1).getType(), engine);
    for (auto [inputs, answer] : llvm::zip_equal(load.inputs, load.answers)) {
      inputs = {randomTensor(graph.getArgument(0).getType(), engine), y};
      answer = reference::interpret(graph, inputs, {}).front().values();
    }
  }
  return loads;
}

using Programs = std::vector<std::shared_ptr<const Program>>;

Programs compileLoads(std::span<const Load> loads, const Options &options) {
  Programs programs;
  for (const Load &load : loads) {
    programs.push_back(Source::ofText(load.text, load.name, options).compile());
    programs.back()->general().executable().prepare(load.inputs.front());
  }
  return programs;
}

/// A core or a device.
struct Unit {
  std::string name;
  std::optional<int> core;
  Programs programs;
  Health health = Health::Healthy;
  uint64_t runs = 0;
  std::string finding;

  template <typename Work>
  void attempt(Work work) try {
    work();
  } catch (const std::exception &error) {
    stopIfInterrupted();
    health = Health::DeviceFault;
    finding = error.what();
  }

  void check(const Load &load, const Tensor &result, const Tensor &answer) {
    size_t width = byteWidth(answer.type);
    std::string_view got(static_cast<const char *>(result.data), answer.elementCount() * width);
    std::string_view wanted(static_cast<const char *>(answer.data), got.size());
    if (got == wanted)
      return;
    health = Health::WrongResult;
    finding = fmt::format("the {} kernel gave wrong bits, first in element {}", load.name,
                          (std::ranges::mismatch(got, wanted).in1 - got.begin()) / width);
  }

  /// Each load gets the same time in each round, and runs at least once.
  void work(std::span<const Load> loads, double seconds, const std::stop_token &stop) {
    if (core && !keepToCores({&*core, 1}))
      fail("no thread can be kept to it");
    std::chrono::duration<double> total(seconds);
    auto slice = std::min<std::chrono::duration<double>>(total / loads.size(),
                                                         std::chrono::milliseconds(50));
    Clock::time_point start = Clock::now();
    do {
      for (auto [load, program] : llvm::zip_equal(loads, programs)) {
        Clock::time_point sliceStart = Clock::now();
        do {
          size_t side = runs++ % 2;
          check(load, program->run(load.inputs[side]).front(), load.answers[side]);
          if (health != Health::Healthy || stop.stop_requested())
            return;
        } while (Clock::now() - sliceStart < slice);
      }
    } while (Clock::now() - start < total);
  }
};

std::vector<Unit> findUnits(const StressRequest &request, std::span<const Load> loads) {
  bool isCpu = request.target == DeviceKind::Cpu;
  std::vector<int> numbers;
  Unit whole{std::string(toString(request.target))};
  whole.attempt([&] { numbers = listDevices(request.target); });
  if (numbers.empty())
    return {whole};
  if (request.device && !llvm::is_contained(numbers, *request.device))
    throw BadArgument(fmt::format("the target '{}' has no usable {} {}; choose among {}",
                                  whole.name, isCpu ? "core" : "device", *request.device,
                                  fmt::join(numbers, ", ")));
  Programs forCores = isCpu ? compileLoads(loads, {.threads = 1}) : Programs();
  std::vector<Unit> units;
  for (int number : request.device ? std::vector{*request.device} : numbers) {
    if (isCpu) {
      units.push_back({fmt::format("core {}", number), number, forCores});
      continue;
    }
    Unit &unit = units.emplace_back(Unit{toString(DeviceId{request.target, number})});
    unit.attempt(
        [&] { unit.programs = compileLoads(loads, {.target = request.target, .device = number}); });
  }
  return units;
}

void runUnits(std::vector<Unit> &units, std::span<const Load> loads, double seconds) {
  std::atomic<size_t> finished = 0;
  std::vector<std::jthread> threads;
  for (Unit &unit : units)
    if (unit.health == Health::Healthy)
      threads.emplace_back([&, hooks = innermostHook()](const std::stop_token &stop) {
        BorrowedHooks borrowed(hooks);
        unit.attempt([&] { unit.work(loads, seconds, stop); });
        ++finished;
      });
  while (finished < threads.size()) {
    stopIfInterrupted();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::string_view nameOf(Health health) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"healthy", "wrong result", "device fault"});
  return kNames[static_cast<size_t>(health)];
}

} // namespace

std::pair<Health, Report> stress(const StressRequest &request) {
  std::vector<Load> loads = makeLoads(request.target);
  std::vector<Unit> units = findUnits(request, loads);
  runUnits(units, loads, request.seconds);

  Report report;
  Health worst = Health::Healthy;
  llvm::json::Array entries;
  for (const Unit &unit : units) {
    worst = std::max(worst, unit.health);
    addLine(report.text, "{}: {} after {}{}{}", unit.name, nameOf(unit.health),
            counted(unit.runs, "run"), unit.finding.empty() ? "" : ": ", unit.finding);
    entries.push_back(llvm::json::Object{{"name", unit.name},
                                         {"verdict", std::string(nameOf(unit.health))},
                                         {"runs", unit.runs},
                                         {"finding", jsonText(unit.finding)}});
  }
  addLine(report.text, "verdict: {}", nameOf(worst));
  report.json = llvm::json::Object{{"verdict", std::string(nameOf(worst))},
                                   {"code", static_cast<int>(worst)},
                                   {"devices", std::move(entries)}};
  return {worst, std::move(report)};
}

} // namespace fusec
