#include "tools/fusec/InputFiles.h"

#include "compiler/support/FileContents.h"
#include "tools/fusec/Convert.h"
#include "tools/fusec/Files.h"
#include "tools/fusec/Npy.h"
#include "tools/fusec/Npz.h"
#include "tools/fusec/Print.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

/// The path may be a pipe.
std::unique_ptr<llvm::MemoryBuffer> openInput(const std::string &path) {
  auto file = readFile(path);
  if (!file)
    fail(Place(path), "cannot read the input: {}; check the path", file.getError().message());
  return std::move(*file);
}

std::string quotedList(const std::vector<std::string> &names) {
  constexpr size_t kMostListed = 20;
  if (names.empty())
    return "none";
  return fmt::format("'{}'{}", fmt::join(llvm::ArrayRef(names).take_front(kMostListed), "', '"),
                     names.size() > kMostListed ? ", ..." : "");
}

std::string listArrays(const Npz &archive) {
  std::vector<std::string> names;
  for (const Npz::Array &array : archive.arrays())
    names.push_back(array.name);
  return quotedList(names);
}

class InputReader {
public:
  InputReader(const std::string &model, const fusec_program *program)
      : model(model), program(program), inputs(fusec_input_count(program)) {
    while (const fusec_port *port = fusec_input(program, names.size()))
      names.emplace_back(port->name);
  }

  /// A name and a path may both hold `=`, so the longest of the model's names that fits is taken.
  /// Failing that it is a position, or the whole is the path of an archive.
  void add(llvm::StringRef argument) {
    for (size_t at = argument.rfind('='); at != llvm::StringRef::npos; at = argument.rfind('=', at))
      if (std::optional<size_t> index = findName(argument.take_front(at)))
        return addFile(*index, argument.drop_front(at + 1).str());
    auto [name, file] = argument.split('=');
    if (std::optional<size_t> index = findPosition(name))
      return addFile(*index, file.str());
    if (file.empty() || llvm::sys::fs::exists(argument))
      return addArchive(argument.str());
    fail(Place(model), "there is no input '{}'; the model takes {}, and weights are no inputs",
         name.str(), quotedList(names));
  }

  std::vector<ManagedTensor> finish() && { return std::move(inputs); }

private:
  std::optional<size_t> findName(llvm::StringRef name) const {
    auto found = llvm::find(names, name);
    return found == names.end() ? std::nullopt : std::optional<size_t>(found - names.begin());
  }

  std::optional<size_t> findPosition(llvm::StringRef text) const {
    size_t position = 0;
    bool isValid = !text.getAsInteger(10, position) && position < names.size();
    return isValid ? std::optional(position) : std::nullopt;
  }

  /// numpy.savez numbers the arrays that it is given without a name.
  std::optional<size_t> inputFor(const Npz::Array &array) const {
    llvm::StringRef name = array.name;
    std::optional<size_t> index = findName(name);
    return !index && name.consume_front("arr_") ? findPosition(name) : index;
  }

  void addFile(size_t index, const std::string &path) {
    std::unique_ptr<llvm::MemoryBuffer> file = openInput(path);
    if (!isZip(file->getBuffer()))
      return set(index, parseNpy(file->getBuffer(), path), path);
    Npz archive(file->getBuffer(), path);
    for (const Npz::Array &array : archive.arrays()) {
      if (archive.arrays().size() != 1 && inputFor(array) != index)
        continue;
      if (findName(array.name).value_or(index) != index)
        tell(fmt::format("{}: note: the array '{}' goes to input '{}'\n", path, array.name,
                         names[index]));
      return set(index, archive.read(array), path);
    }
    fail(Place(path), "there is no array '{}'; the archive holds {}", names[index],
         listArrays(archive));
  }

  void addArchive(const std::string &path) {
    std::unique_ptr<llvm::MemoryBuffer> file = openInput(path);
    if (!isZip(file->getBuffer()))
      fail(Place(path), "this is not a .npz archive; name its input, as in --input NAME=FILE");
    Npz archive(file->getBuffer(), path);
    std::vector<std::string> unused;
    for (const Npz::Array &array : archive.arrays()) {
      if (std::optional<size_t> index = inputFor(array))
        set(*index, archive.read(array), path);
      else
        unused.push_back(array.name);
    }
    if (unused.size() == archive.arrays().size())
      fail(Place(path), "the archive holds {}, but {} takes {}; save the arrays under those names",
           quotedList(unused), model, quotedList(names));
    if (!unused.empty())
      tell(fmt::format("{}: note: the model has no input for {}\n", path, quotedList(unused)));
  }

  void set(size_t index, const Tensor &tensor, const std::string &path) {
    if (inputs[index])
      fail<UsageError>(Place("fusec"), "input '{}' is given twice", names[index]);
    inputs[index] = toDLPack(withTypeOf(index, tensor, path));
  }

  /// A .npy file has no name for a storage type.
  Tensor asBitsOf(DType type, size_t index, Tensor tensor, const std::string &path) const {
    if (tensor.type != DType::U8)
      fail(Place(path),
           "the array is {}, but input '{}' of {} takes the bits of {} as u8; save it with "
           "astype({}).view(numpy.uint8)",
           toString(tensor.type), names[index], model, toString(type), numpyName(type));
    tensor.type = type;
    return tensor;
  }

  Tensor withTypeOf(size_t index, const Tensor &tensor, const std::string &path) const {
    DType wanted = fromDLPack(fusec_input(program, index)->dtype).value_or(tensor.type);
    if (tensor.type == wanted)
      return tensor;
    if (isStorageType(wanted))
      return asBitsOf(wanted, index, tensor, path);
    std::variant<Converted, int64_t> result = convert(tensor, wanted);
    if (const auto *misfit = std::get_if<int64_t>(&result))
      fail(Place(path),
           "the array is {} and holds {}, but input '{}' of {} takes {}; convert it "
           "with astype({}) if that change is meant",
           toString(tensor.type), formatElement(tensor, *misfit), names[index], model,
           toString(wanted), numpyName(wanted));
    const Converted &converted = std::get<Converted>(result);
    tell(fmt::format("{}: note: the array for input '{}' is {} from {} to {}\n", path, names[index],
                     converted.isRounded ? "rounded" : "converted", toString(tensor.type),
                     toString(wanted)));
    return converted.tensor;
  }

  const std::string &model;
  const fusec_program *program;
  std::vector<std::string> names;
  std::vector<ManagedTensor> inputs;
};

} // namespace

std::vector<ManagedTensor> readInputs(const Arguments &arguments, const fusec_program *program) {
  InputReader reader(arguments.model, program);
  for (const std::string &argument : arguments.inputs)
    reader.add(argument);
  return std::move(reader).finish();
}

} // namespace fusec
