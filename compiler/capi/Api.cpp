// The functions of fusec.h: argument checks, conversions, and the edge where exceptions stop.
#include "include/fusec/fusec.h"

#include "compiler/Model.h"
#include "compiler/Program.h"
#include "compiler/capi/CacheActions.h"
#include "compiler/capi/OptionList.h"
#include "compiler/reference/Bounded.h"
#include "compiler/report/Reports.h"
#include "compiler/report/SampleInputs.h"
#include "passes/schedule/Target.h"
#include "runtime/DLPack.h"
#include "runtime/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <cstring>

namespace fusec {
namespace {

/// Ports in their C form, which points into the plan.
class Signature {
public:
  Signature(const Plan &plan, std::span<const Port> source, bool sizesAreKnown = true) {
    for (const Port &port : source) {
      std::vector<int64_t> &shape = shapes.emplace_back();
      std::vector<const char *> &names = sizeNames.emplace_back();
      for (auto [id, name] : llvm::zip_equal(port.sizes, port.sizeNames)) {
        const SizeOp &size = plan.sizes[id];
        shape.push_back(sizesAreKnown && size.kind == SizeOp::Kind::Constant ? size.a : -1);
        names.push_back(sizesAreKnown ? name.c_str() : "?");
      }
      std::optional<size_t> updated =
          source.data() == plan.outputs.data() ? updatedInput(plan, port) : std::nullopt;
      ports.push_back({port.name.c_str(), toDLPack(port.type), static_cast<int32_t>(shape.size()),
                       shape.data(), names.data(), updated ? static_cast<int32_t>(*updated) : -1});
    }
  }

  size_t size() const { return ports.size(); }
  const fusec_port *find(size_t index) const { return index < size() ? &ports[index] : nullptr; }

private:
  std::vector<fusec_port> ports;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<std::vector<const char *>> sizeNames;
};

} // namespace
} // namespace fusec

using namespace fusec;

struct fusec_program {
  explicit fusec_program(Source given)
      : source(std::move(given)), program(source.compile()),
        plan(program->signature().executable().plan()), inputs(plan, plan.inputs),
        outputs(plan, plan.outputs, !program->needsValues()) {}

  Source source;
  std::unique_ptr<Program> program;
  const Plan &plan;
  Signature inputs;
  Signature outputs;
};

namespace {

thread_local std::string lastError;

/// Records a failure, as coming from `file` unless the message already says where.
fusec_status record(fusec_status status, std::string_view file, std::string_view message) noexcept {
  try {
    bool located = message.find(": error: ") != std::string_view::npos;
    lastError = located ? std::string(message) : fmt::format("{}: error: {}", file, message);
    return status;
  } catch (const std::bad_alloc &) {
    lastError = "out of memory"; // Fits the string's own storage.
    return FUSEC_OUT_OF_MEMORY;
  }
}

/// Runs `body`, turning an Error into the status `blame`, and any other exception into its own.
template <typename Body>
fusec_status guarded(std::string_view file, fusec_status blame, Body body) {
  try {
    return body();
  } catch (const BadArgument &error) {
    return record(FUSEC_BAD_ARGUMENT, "fusec", error.what());
  } catch (const Error &error) {
    return record(blame, file, error.what());
  } catch (const std::bad_alloc &) {
    return record(FUSEC_OUT_OF_MEMORY, file, "out of memory");
  } catch (const std::exception &error) {
    return record(FUSEC_INTERNAL_ERROR, file, error.what());
  }
}

template <typename Body>
fusec_status guarded(const fusec_program *handle, Body body) {
  if (!handle)
    return record(FUSEC_BAD_ARGUMENT, "fusec", "'program' must not be null");
  return guarded(handle->program->name(), FUSEC_BAD_INPUT, body);
}

void requirePointer(const auto *pointer, std::string_view name) {
  if (!pointer)
    throw BadArgument(fmt::format("'{}' must not be null", name));
}

void requireArray(const auto *array, size_t count, const Signature &ports, std::string_view name) {
  if (count != ports.size())
    throw BadArgument(fmt::format("'{}' must have one entry for each of the model's {}, got {}",
                                  name, ports.size(), count));
  if (count > 0)
    requirePointer(array, name);
}

struct FreeText {
  void operator()(char *text) const { fusec_free_text(text); }
};

std::unique_ptr<char, FreeText> copyText(const std::string &text) {
  std::unique_ptr<char, FreeText> copy(strdup(text.c_str()));
  if (!copy)
    throw std::bad_alloc();
  return copy;
}

char *takeText(Report &report, bool json) {
  return copyText(json ? printJson(std::exchange(report.json, {})) : report.text).release();
}

Options parseCompileOptions(const fusec_option *given) {
  OptionList list(given);
  Options options;
  std::string target = list.takeText("target", "cpu");
  options.cpu = list.takeText("cpu", options.cpu);
  options.threads = list.takeCount("threads", options.threads, std::numeric_limits<int>::max());
  options.openMp = list.takeFlag("openmp", options.openMp);
  options.fuse = list.takeFlag("fuse", options.fuse);
  options.saveGraphs = list.takeText("save_graphs", options.saveGraphs);
  options.progress = list.takeFlag("progress", options.progress);
  if (list.takeFlag("cache", true))
    options.cache = cacheFromEnvironment();
  list.finish();

  if (options.cpu != "native" && !findTarget(options.cpu))
    throw BadArgument(fmt::format(
        "unknown CPU '{}'; use native, {}", options.cpu,
        fmt::join(
            llvm::map_to_vector(cpuTargets(), [](const Target &level) { return level.name.str(); }),
            ", ")));
  if (llvm::is_contained({"cuda", "cuda-sim", "opencl"}, target))
    fail("this version of fusec cannot compile for the target '{}'; use the target 'cpu'", target);
  if (target != "cpu")
    throw BadArgument(fmt::format("unknown target '{}'; use the target 'cpu'", target));
  return options;
}

enum class Data : uint8_t { Needed, Ignored };

void borrowInput(const DLTensor &source, const Port &port, Data data, Tensor &view) {
  try {
    borrowDLPack(source, view);
    if (data == Data::Needed && !view.data && view.elementCount() > 0)
      fail("has no data");
  } catch (const Error &error) {
    fail("input '{}' {}", port.name, error.what());
  }
}

std::vector<Tensor> borrowInputs(const fusec_program &handle, const DLTensor *inputs, size_t count,
                                 Data data) {
  requireArray(inputs, count, handle.inputs, "inputs");
  std::vector<Tensor> views(count);
  for (size_t i = 0; i < count; ++i)
    borrowInput(inputs[i], handle.plan.inputs[i], data, views[i]);
  return views;
}

/// A report must not change an input, as a run may. And it asks a compilation about the inputs,
/// which knows no negative stride. So both kinds become row-major copies.
std::vector<Tensor> inputsToReport(const fusec_program &handle, const DLTensor *inputs,
                                   size_t count, Data data) {
  std::vector<Tensor> views = borrowInputs(handle, inputs, count, data);
  std::vector<bool> updated(count);
  for (const Port &output : handle.plan.outputs)
    if (std::optional<size_t> input = updatedInput(handle.plan, output))
      updated[*input] = true;
  for (auto [index, view] : llvm::enumerate(views)) {
    if (!updated[index] && llvm::all_of(view.strides, [](int64_t stride) { return stride >= 0; }))
      continue;
    if (data == Data::Needed)
      view = reference::copyOf(view);
    else
      view.data = nullptr;
    view.strides = rowMajorStrides(view.sizes);
  }
  return views;
}

Report makeReport(const fusec_program &handle, llvm::StringRef kind, const DLTensor *inputs,
                  size_t count, double seconds) {
  if (kind == "bench")
    return benchReport(handle.source, inputsToReport(handle, inputs, count, Data::Needed), seconds);
  if (kind == "verify")
    return verifyReport(
        handle.program->name(),
        verify(*handle.program, inputsToReport(handle, inputs, count, Data::Needed)));

  const Program &program = *handle.program;
  std::optional<std::vector<Tensor>> views;
  if (inputs)
    views = inputsToReport(handle, inputs, count, Data::Ignored);
  if (kind == "explain")
    return explainReport(program, views);

  auto listing = llvm::StringSwitch<std::optional<Compilation::Listing>>(kind)
                     .Case("fused", Compilation::Listing::Fused)
                     .Case("llvm", Compilation::Listing::Llvm)
                     .Case("asm", Compilation::Listing::Assembly)
                     .Default(std::nullopt);
  if (!listing)
    throw BadArgument(fmt::format(
        "unknown report '{}'; the kinds are explain, bench, verify, fused, llvm, asm", kind.str()));
  return {.text = views ? program.compilationFor(*views)->list(*listing)
                        : program.general().list(*listing)};
}

} // namespace

const char *fusec_version() { return FUSEC_VERSION; }

const char *fusec_last_error() { return lastError.c_str(); }

fusec_status fusec_compile_file(const char *path, const fusec_option *options,
                                fusec_program **program) {
  return guarded(path ? path : "", FUSEC_BAD_MODEL, [&] {
    requirePointer(path, "path");
    requirePointer(program, "program");
    Options parsed = parseCompileOptions(options);
    *program = new fusec_program({openFile(path), std::move(parsed)});
    return FUSEC_OK;
  });
}

fusec_status fusec_compile_memory(const void *bytes, size_t size, const char *name,
                                  const fusec_option *options, fusec_program **program) {
  const char *file = name ? name : "<memory>";
  return guarded(file, FUSEC_BAD_MODEL, [&] {
    if (size > 0)
      requirePointer(bytes, "bytes");
    requirePointer(program, "program");
    Options parsed = parseCompileOptions(options);
    std::unique_ptr<llvm::MemoryBuffer> copy =
        llvm::MemoryBuffer::getMemBufferCopy({static_cast<const char *>(bytes), size}, file);
    if (!copy)
      throw std::bad_alloc();
    *program = new fusec_program({std::move(copy), std::move(parsed)});
    return FUSEC_OK;
  });
}

void fusec_destroy(fusec_program *program) { delete program; }

size_t fusec_input_count(const fusec_program *program) {
  return program ? program->inputs.size() : 0;
}

size_t fusec_output_count(const fusec_program *program) {
  return program ? program->outputs.size() : 0;
}

const fusec_port *fusec_input(const fusec_program *program, size_t index) {
  return program ? program->inputs.find(index) : nullptr;
}

const fusec_port *fusec_output(const fusec_program *program, size_t index) {
  return program ? program->outputs.find(index) : nullptr;
}

fusec_status fusec_run(const fusec_program *program, const DLTensor *inputs, size_t inputCount,
                       DLManagedTensor **outputs, size_t outputCount) {
  return guarded(program, [&] {
    requireArray(outputs, outputCount, program->outputs, "outputs");
    requireArray(inputs, inputCount, program->inputs, "inputs");
    // Kept between calls, since each new view costs two allocations.
    thread_local std::vector<Tensor> kept;
    kept.resize(std::max(kept.size(), inputCount));
    std::span views(kept.data(), inputCount);
    for (size_t i = 0; i < inputCount; ++i)
      borrowInput(inputs[i], program->plan.inputs[i], Data::Needed, views[i]);
    llvm::SmallVector<ManagedTensor> results;
    results.reserve(outputCount);
    for (Tensor &result : program->program->run(views))
      results.push_back(toDLPack(std::move(result)));
    for (size_t i = 0; i < outputCount; ++i)
      outputs[i] = results[i].release();
    return FUSEC_OK;
  });
}

fusec_status fusec_fill_inputs(const fusec_program *program, const fusec_option *options,
                               DLManagedTensor **inputs, size_t inputCount, char **notes) {
  return guarded(program, [&] {
    requireArray(inputs, inputCount, program->inputs, "inputs");
    OptionList list(options);
    SampleRequest request{.symbols = list.takeSizes("dim."),
                          .seed = list.takeCount("seed", 0),
                          .withValues = list.takeFlag("values", true)};
    list.finish();
    request.given.resize(inputCount);
    for (size_t i = 0; i < inputCount; ++i)
      if (inputs[i])
        borrowInput(inputs[i]->dl_tensor, program->plan.inputs[i], Data::Ignored,
                    request.given[i].emplace());

    Sample sample = sampleInputs(*program->program, request);
    std::vector<ManagedTensor> made;
    made.reserve(inputCount);
    for (Tensor &tensor : sample.inputs)
      made.push_back(toDLPack(std::move(tensor)));
    if (notes)
      *notes = copyText(sample.notes).release();
    for (size_t i = 0; i < inputCount; ++i)
      if (!inputs[i])
        inputs[i] = made[i].release();
    return FUSEC_OK;
  });
}

fusec_status fusec_report(const fusec_program *program, const char *kind, const DLTensor *inputs,
                          size_t inputCount, const fusec_option *options, char **text) {
  return guarded(program, [&] {
    requirePointer(kind, "kind");
    requirePointer(text, "text");
    OptionList list(options);
    bool json = list.takeFlag("json", false);
    double seconds = list.takeSeconds("seconds", 0.5);
    list.finish();

    Report report = makeReport(*program, kind, inputs, inputCount, seconds);
    if (json && report.json.empty())
      throw BadArgument(fmt::format("the listing '{}' has no JSON form", kind));
    *text = takeText(report, json);
    if (!report.passed)
      return record(FUSEC_WRONG_RESULT, program->program->name(),
                    "the compiled code disagrees with the reference interpreter; please report "
                    "this, with the model");
    return FUSEC_OK;
  });
}

fusec_status fusec_cache(const char *action, const fusec_option *options, char **text) {
  return guarded("fusec", FUSEC_FILE_ERROR, [&] {
    requirePointer(action, "action");
    requirePointer(text, "text");
    OptionList list(options);
    bool json = list.takeFlag("json", false);
    list.finish();

    llvm::StringRef name = action;
    if (name != "info" && name != "clear")
      throw BadArgument(fmt::format("unknown action '{}'; the actions are info, clear", action));
    Report report = (name == "info" ? describeCache : clearCache)(cacheFromEnvironment());
    *text = takeText(report, json);
    return FUSEC_OK;
  });
}

void fusec_free_text(char *text) { std::free(text); }
