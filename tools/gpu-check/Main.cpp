// Checks and times compiled workloads on a GPU. It lies in a bundle beside `workloads.txt`, whose
// lines have a name, and for each input the range of its values. NAME.cuda.o must give what
// NAME.cpu.o does. Exit status: 0 all right, 1 a wrong result or an error, 2 bad usage.
#include "runtime/artifact/ArtifactFile.h"
#include "runtime/artifact/LoadedModel.h"
#include "runtime/device/cuda/Cuda.h"
#include "runtime/support/Error.h"
#include "tools/gpu-check/Elements.h"

#include <CLI/CLI.hpp>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace fusec {
namespace {

namespace fs = std::filesystem;

class Checker {
public:
  Checker(fs::path folder, int32_t index, int runs)
      : folder(std::move(folder)), device(openCuda(index)), runs(runs) {}

  bool check(const std::string &name, std::istream &ranges) const {
    LoadedModel reference(readArtifactFile(folder / (name + ".cpu.o")), 0);
    LoadedModel model(readArtifactFile(folder / (name + ".cuda.o")), 0, device->id().index);
    std::vector<Tensor> inputs = makeInputs(reference.executable().plan(), ranges);
    std::vector<Tensor> onDevice;
    onDevice.reserve(inputs.size());
    size_t bytes = 0;
    for (const Tensor &input : inputs) {
      onDevice.push_back(moveTo(device->id(), input));
      bytes += input.elementCount() * byteWidth(input.type);
    }

    std::vector<Tensor> expected = reference.run(inputs);
    std::vector<Tensor> actual = model.run(onDevice);
    int64_t wrong = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      wrong += countDifferences(moveTo({}, actual[i]), expected[i]);
      bytes += expected[i].elementCount() * byteWidth(expected[i].type);
    }
    actual.clear();

    fmt::print("{:32} {:>14}", name, wrong == 0 ? "right" : fmt::format("{} WRONG", wrong));
    if (runs > 0) {
      double seconds = time([&] { model.run(onDevice); });
      double copySeconds = timeCopy(bytes / 2);
      auto speed = [&](double taken) { return static_cast<double>(bytes) / taken / 1e9; };
      fmt::print(" {:10.1f} {:9.1f} {:9.1f} {:7.0f}%", seconds * 1e6, speed(seconds),
                 speed(copySeconds), 100 * copySeconds / seconds);
    }
    fmt::print("\n");
    return wrong == 0;
  }

private:
  static std::vector<Tensor> makeInputs(const Plan &plan, std::istream &ranges) {
    std::mt19937_64 random;
    std::vector<Tensor> inputs;
    for (const Port &port : plan.inputs) {
      std::vector<int64_t> sizes;
      for (SizeId id : port.sizes) {
        if (plan.sizes[id].kind != SizeOp::Kind::Constant)
          fail("input '{}' has a symbolic size; a workload needs fixed ones", port.name);
        sizes.push_back(plan.sizes[id].a);
      }
      double low = 0;
      double high = 0;
      if (!(ranges >> low >> high))
        fail("workloads.txt has no range for input '{}'; make the bundle again", port.name);
      fillRandomly(inputs.emplace_back(Tensor::allocate(port.type, sizes)), low, high, random);
    }
    return inputs;
  }

  /// The best of a few batches, each of which keeps the device's queue full.
  double time(const std::function<void()> &work) const {
    constexpr int kBatches = 5;
    CallerStream defaultStream(nullptr);
    double best = std::numeric_limits<double>::infinity();
    for (int batch = 0; batch < kBatches; ++batch) {
      auto start = std::chrono::steady_clock::now();
      for (int run = 0; run < runs; ++run)
        work();
      openQueue(*device)->finish();
      best = std::min(
          best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return best / runs;
  }

  double timeCopy(size_t bytes) const {
    std::unique_ptr<Queue> queue = openQueue(*device);
    DeviceMemory from = queue->allocate(bytes);
    DeviceMemory to = queue->allocate(bytes);
    return time([&] { queue->copy(to.get(), from.get(), bytes); });
  }

  fs::path folder;
  std::shared_ptr<Device> device;
  int runs;
};

bool checkAll(const fs::path &folder, int32_t device, int runs) {
  std::ifstream list(folder / "workloads.txt");
  if (!list)
    fail("there is no workloads.txt in {}; run the checker where the bundle has it",
         folder.string());
  fmt::print("{}\n{:32} {:>14} {:>10} {:>9} {:>9} {:>8}\n", describeCuda(device), "workload",
             "result", "us", "GB/s", "copy GB/s", "of copy");
  Checker checker(folder, device, runs);
  int passed = 0;
  int failed = 0;
  for (std::string line, name; std::getline(list, line);) {
    std::istringstream fields(line);
    fields >> name;
    try {
      ++(checker.check(name, fields) ? passed : failed);
    } catch (const Error &error) {
      fmt::print("{:32} error: {}\n", name, error.what());
      ++failed;
    }
    std::fflush(stdout);
  }
  fmt::print("{} passed, {} failed\n", passed, failed);
  return failed == 0;
}

} // namespace
} // namespace fusec

int main(int argc, char **argv) try {
  int32_t device = 0;
  int runs = 20;
  CLI::App app("Checks fusec's kernels on a GPU, and times them beside a copy.", "fusec-gpu-check");
  app.add_option("--device", device, "Which CUDA device (0)");
  app.add_option("--runs", runs, "Calls in each timed batch (20); 0 times nothing");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return fusec::checkAll(folder, device, runs) ? 0 : 1;
} catch (const std::exception &error) {
  fmt::print(stderr, "fusec-gpu-check: error: {}\n", error.what());
  return 1;
}
