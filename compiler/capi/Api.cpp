// The functions of fusec.h that compile a model, make up its inputs, and tend the cache.
#include "include/fusec/fusec.h"

#include "compiler/capi/Assumed.h"
#include "compiler/capi/CacheActions.h"
#include "compiler/capi/CompiledProgram.h"
#include "compiler/report/SampleInputs.h"
#include "runtime/capi/LoadedProgram.h"
#include "runtime/memory/DLPack.h"

#include <cstdlib>

using namespace fusec;

fusec_status fusec_compile_file(const char *path, const fusec_option *options,
                                fusec_program **program) {
  return guarded(path ? path : "", FUSEC_BAD_MODEL, [&] {
    requirePointer(path, "path");
    requirePointer(program, "program");
    Options parsed = parseCompileOptions(options);
    Weights weights = parsed.dryRun ? Weights::Skipped : Weights::Read;
    *program = new CompiledProgram(Source::of(openFile(path, weights), std::move(parsed)));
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
    *program = new CompiledProgram(Source::of(std::move(copy), std::move(parsed)));
    return FUSEC_OK;
  });
}

const char *fusec_source_file(const fusec_program *program, size_t index) {
  const auto *handle = dynamic_cast<const CompiledProgram *>(program);
  return handle && index < handle->source.options.sourceFiles.size()
             ? handle->source.options.sourceFiles[index].c_str()
             : nullptr;
}

fusec_status fusec_fill_inputs(const fusec_program *program, const fusec_option *options,
                               DLManagedTensor **inputs, size_t inputCount, char **notes) {
  return guarded(program, [&] {
    requireArray(inputs, inputCount, program->inputs, "inputs");
    OptionList list(options);
    SampleRequest request{.symbols = list.takeSizes("dim."),
                          .seed = list.takeCount("seed", 0),
                          .withValues = list.takeFlag("values", true)};
    std::map<std::string, std::string> assumed = list.takeTexts("assume.");
    list.finish();
    request.given.resize(inputCount);
    for (size_t i = 0; i < inputCount; ++i)
      if (inputs[i])
        borrowInput(inputs[i]->dl_tensor, program->plan.inputs[i], Data::Ignored,
                    request.given[i].emplace());
    for (const auto &[name, values] : assumed)
      assumeInput(request, *program, name, values);

    const auto *loaded = dynamic_cast<const LoadedProgram *>(program);
    Sample sample = loaded ? sampleInputs(loaded->name, loaded->model->executable(),
                                          loaded->model->outline(), request)
                           : sampleInputs(*compiled(*program).program, request);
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
