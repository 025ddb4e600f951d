// The functions of runtime.h that load an artifact.
#include "runtime/capi/LoadedProgram.h"

#include "runtime/artifact/ArtifactFile.h"
#include "runtime/threads/OpenMp.h"

#include <limits>

namespace fusec {
namespace {

/// Without a `path`, messages use the artifact's own name.
template <typename Read>
fusec_program *load(const char *path, const fusec_option *options, Read read) {
  OptionList list(options);
  auto threads = list.takeCount("threads", 0, std::numeric_limits<int>::max());
  auto device = list.takeCount("device", 0, std::numeric_limits<int32_t>::max());
  bool openMp = list.takeFlag("openmp", false);
  std::optional<uint64_t> seed = list.takeOptionalCount("seed");
  list.finish();
  if (openMp && threads == 0)
    threads = openMpTeamSize();
  Artifact artifact = read();
  std::string name = path ? path : artifact.name;
  return new LoadedProgram(
      std::move(name), std::make_unique<LoadedModel>(std::move(artifact), threads, device, seed),
      openMp ? findOpenMp() : nullptr);
}

} // namespace

std::vector<Tensor> LoadedProgram::run(std::span<const Tensor> given) const {
  std::optional<LentThreads> lent;
  if (openMp)
    lent.emplace(openMp);
  return model->run(given);
}

void LoadedProgram::warmUp() const {
  std::optional<LentThreads> lent;
  if (openMp)
    lent.emplace(openMp);
  model->executable().warmUp();
}

} // namespace fusec

using namespace fusec;

fusec_status fusec_load_file(const char *path, const fusec_option *options,
                             fusec_program **program) {
  return guarded(path ? path : "", FUSEC_BAD_MODEL, [&] {
    requirePointer(path, "path");
    requirePointer(program, "program");
    *program = load(path, options, [&] { return readArtifactFile(path); });
    return FUSEC_OK;
  });
}

fusec_status fusec_load_memory(const void *bytes, size_t size, const fusec_option *options,
                               fusec_program **program) {
  return guarded("fusec", FUSEC_BAD_MODEL, [&] {
    requirePointer(bytes, "bytes");
    requirePointer(program, "program");
    *program = load(nullptr, options, [&] {
      return readArtifact({static_cast<const uint8_t *>(bytes), size}, nullptr);
    });
    return FUSEC_OK;
  });
}
