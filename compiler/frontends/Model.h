#pragma once

#include "runtime/execution/Executable.h"
#include "runtime/memory/Tensor.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/MemoryBuffer.h"

#include <memory>
#include <optional>
#include <span>
#include <string>

namespace fusec {

/// A module with one function in the fuse dialect, and the weights that it names.
struct Graph {
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Parameters parameters;
};

/// A model file in some format. Its errors name the file.
class Model {
public:
  virtual ~Model() = default;

  /// Where the meaning of an op depends on a symbolic size, the importer assumes what is usual and
  /// records a `fuse.require`. Given `example` inputs (whose data may be null), it assumes what
  /// holds for them instead. It may also assume the values of small inputs: see FixedValues. Throws
  /// Error.
  virtual Graph import(mlir::MLIRContext &context,
                       std::optional<std::span<const Tensor>> example) const = 0;
  /// The same, for outputs that will be tied to inputs. No tie passes through a branch, so one that
  /// follows from flags among the inputs is chosen at import, as for FixedValues.
  virtual Graph importForTies(mlir::MLIRContext &context,
                              std::optional<std::span<const Tensor>> example) const {
    return import(context, example);
  }
  /// Whether an import might take `inputs`, although sizes of one name differ among them.
  virtual bool mayTake(std::span<const Tensor> inputs) const { return false; }
  /// The paths of the other files that hold its weights.
  virtual std::vector<std::string> dataFiles() const { return {}; }
};

/// A dry run skips them: a weight then has no data, and its external file may be absent.
enum class Weights : uint8_t { Read, Skipped };

/// Both take the file's name from the buffer, and keep the buffer for as long as a weight needs it.
std::unique_ptr<Model> readOnnxModel(std::shared_ptr<const llvm::MemoryBuffer> file,
                                     Weights weights = Weights::Read);
std::unique_ptr<Model> readMlirModel(std::shared_ptr<const llvm::MemoryBuffer> file);

/// Tells the format by content. Throws Error, with a remedy, for a file that is neither.
std::unique_ptr<Model> readModel(std::shared_ptr<const llvm::MemoryBuffer> file,
                                 Weights weights = Weights::Read);
/// The path may be a pipe.
std::shared_ptr<const llvm::MemoryBuffer> openFile(const std::string &path,
                                                   Weights weights = Weights::Read);

} // namespace fusec
