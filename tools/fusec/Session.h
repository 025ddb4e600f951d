#pragma once

#include "include/fusec/fusec.h"
#include "runtime/memory/DLPack.h"
#include "tools/fusec/Commands.h"

#include <memory>
#include <string>
#include <vector>

namespace fusec {

/// Throws the C API's latest error, unless `status` is FUSEC_OK.
void check(fusec_status status);
/// Copies and frees text from the C API, which may be null.
std::string takeText(char *text);

/// A compiled model with the inputs that the command line asks for. Members throw Error.
class Session {
public:
  enum class Need : uint8_t {
    Values, ///< Every input, with its data.
    Sizes   ///< No data, and no inputs at all unless some input or size was given.
  };
  Session(const Arguments &arguments, Need need);

  const fusec_program *handle() const { return program.get(); }
  const fusec_port &output(size_t index) const { return *fusec_output(program.get(), index); }
  std::vector<Tensor> run() const;
  /// `text` is set with FUSEC_WRONG_RESULT too.
  fusec_status report(const std::string &kind, const std::map<std::string, std::string> &options,
                      std::string &text) const;
  void exportTo(const std::string &path, const std::string &kind,
                const std::map<std::string, std::string> &options) const;

private:
  std::unique_ptr<fusec_program, decltype(&fusec_destroy)> program{nullptr, fusec_destroy};
  std::vector<ManagedTensor> owners;
  std::vector<DLTensor> inputs;
};

} // namespace fusec
