#include "compiler/report/Reports.h"
#include "compiler/report/Wording.h"

#include <chrono>

namespace fusec {

std::string traceOf(const Program &program, std::span<const Tensor> inputs) {
  using Clock = std::chrono::steady_clock;
  constexpr int kCalls = 5;
  // Of each call. A long loop would make a file that no viewer opens.
  constexpr int64_t kMostLaunches = 20'000;
  struct Span {
    const Launch *launch;
    double start;
    double length;
    int64_t bytes = 0;
    int64_t operations = 0;
  };
  std::shared_ptr<const Compilation> compilation = program.compilationThatRuns(inputs);
  bool isOnDevice = compilation->options().target != DeviceKind::Cpu;

  // A device's own clock times its launches, and they are laid end to end: the host's would mostly
  // show the copies that an observer gets.
  std::vector<Span> spans;
  int64_t launchesInCall = 0;
  double deviceTime = 0;
  auto now = [&, origin = Clock::now()] {
    return isOnDevice ? deviceTime
                      : std::chrono::duration<double, std::micro>(Clock::now() - origin).count();
  };
  LaunchObserver observer = [&](const LaunchEvent &event, const std::function<void()> &run) {
    double start = now();
    if (event.cost)
      event.cost->emplace();
    run();
    deviceTime += event.cost ? (*event.cost)->seconds * 1e6 : 0;
    if (++launchesInCall <= kMostLaunches)
      spans.push_back({&event.launch, start, now() - start, event.sizes[event.launch.bytesMoved],
                       event.sizes[event.launch.operations]});
  };
  // The first call loads code and prepares weights.
  program.observe(*compilation, inputs, observer);
  spans.clear();
  for (int call = 0; call < kCalls; ++call) {
    launchesInCall = 0;
    double start = now();
    program.observe(*compilation, inputs, observer);
    spans.push_back({nullptr, start, now() - start});
  }

  llvm::json::Array events;
  for (const auto &[launch, start, length, bytes, operations] : spans) {
    llvm::json::Object event{
        {"name", jsonText(launch ? launch->name : program.name())},
        {"cat", launch ? std::string(kindOf(compilation->kernelOf(*launch))) : "call"},
        {"ph", "X"},
        {"pid", 1},
        {"tid", 1},
        {"ts", start},
        {"dur", length}};
    if (launch)
      event["args"] = llvm::json::Object{{"nodes", jsonTexts(launch->nodes)},
                                         {"ops", jsonTexts(launch->ops)},
                                         {"bytes", bytes},
                                         {"operations", operations}};
    events.push_back(std::move(event));
  }
  return printJson(llvm::json::Object{{"traceEvents", std::move(events)}});
}

} // namespace fusec
