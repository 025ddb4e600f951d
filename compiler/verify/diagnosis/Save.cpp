// Writes a reproducer, with the command that runs it in its first line.
#include "compiler/support/WriteFile.h"
#include "compiler/verify/diagnosis/Reduce.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

/// For a row-major tensor that is not unsigned. bf16 is two raw bytes, as ml_dtypes saves it.
std::string toNpy(const Tensor &tensor) {
  char kind = isFloat(tensor.type) ? 'f' : 'i';
  if (tensor.type == DType::Bool || tensor.type == DType::BF16)
    kind = tensor.type == DType::Bool ? 'b' : 'V';
  std::string header = fmt::format("{{'descr': '<{}{}', 'fortran_order': False, 'shape': ({}{})}}",
                                   kind, byteWidth(tensor.type), fmt::join(tensor.sizes, ", "),
                                   tensor.sizes.size() == 1 ? "," : "");
  constexpr size_t kPrefixBytes = 10;
  size_t length = llvm::alignTo(kPrefixBytes + header.size() + 1, 64) - kPrefixBytes;
  header.resize(length - 1, ' ');
  return "\x93NUMPY" +
         std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)} + header +
         '\n' +
         std::string(static_cast<const char *>(tensor.data),
                     tensor.elementCount() * byteWidth(tensor.type));
}

std::string flagsFor(const Compilation &compilation) {
  const Options &options = compilation.options();
  std::string flags;
  if (options.target == DeviceKind::Cpu)
    flags = " --cpu " + compilation.backend().name();
  else
    flags = fmt::format(" --target {} --device {}", toString(options.target), options.device);
  if (options.target == DeviceKind::Cuda || options.target == DeviceKind::CudaSim)
    flags += " --arch " + compilation.backend().name();
  if (options.threads != 0)
    flags += fmt::format(" --threads {}", options.threads);
  if (!options.fuse)
    flags += " --no-fuse";
  if (options.stencils == Options::Stencils::None)
    flags += " --no-halide";
  // Only the types of ops mean anything here, and the other names are the model's.
  FusionSwitches switches{options.disabled.kinds, options.disabled.ops};
  std::erase_if(switches.ops, [&](const std::string &name) {
    return !compilation.fusions().usedSwitches.contains("op:" + name);
  });
  return switches.str().empty() ? flags : flags + " --disable " + switches.str();
}

std::string makeFolder(const std::string &given) {
  llvm::SmallString<64> made(given);
  std::error_code error = given.empty() ? llvm::sys::fs::createUniqueDirectory("fusec-repro", made)
                                        : llvm::sys::fs::create_directories(given);
  if (error)
    fail<FileError>(Place(made.str().str()), "cannot make the folder: {}; name another",
                    error.message());
  return made.str().str();
}

} // namespace

std::string save(const Reproducer &reproducer, const std::string &given) {
  std::string folder = makeFolder(given);
  std::unique_ptr<Program> program =
      Source::ofText(reproducer.text, "repro.mlir", reproducer.options).compile();
  std::string command = "fusec verify repro.mlir" + flagsFor(program->signature());
  for (size_t i = 0; reproducer.inputs && i < reproducer.inputs->size(); ++i) {
    writeWholeFile(fmt::format("{}/arg{}.npy", folder, i), toNpy((*reproducer.inputs)[i]));
    command += fmt::format(" --input arg{0}=arg{0}.npy", i);
  }
  std::string path = folder + "/repro.mlir";
  writeWholeFile(path, fmt::format("// {}\n{}\n", command, reproducer.text));
  return path;
}

} // namespace fusec
