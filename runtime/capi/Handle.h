// What stands behind a fusec_program, and the edge of the C API, where exceptions stop.
#pragma once

#include "include/fusec/runtime.h"
#include "runtime/capi/OptionList.h"
#include "runtime/memory/Memory.h"
#include "runtime/plan/Plan.h"
#include "runtime/support/Error.h"
#include "runtime/support/Interrupt.h"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusec {

/// Ports in their C form, which points into the plan.
class PortList {
public:
  PortList(const Plan &plan, std::span<const Port> source, bool sizesAreKnown);

  size_t size() const { return ports.size(); }
  const fusec_port *find(size_t index) const { return index < size() ? &ports[index] : nullptr; }

private:
  std::vector<fusec_port> ports;
  std::vector<std::vector<int64_t>> shapes;
  std::vector<std::vector<const char *>> sizeNames;
};

} // namespace fusec

struct fusec_program {
  fusec_program(std::string name, const fusec::Plan &plan, bool outputSizesAreKnown);
  virtual ~fusec_program() = default;
  fusec_program(const fusec_program &) = delete;
  fusec_program &operator=(const fusec_program &) = delete;

  /// Throws Error.
  virtual std::vector<fusec::Tensor> run(std::span<const fusec::Tensor> given) const = 0;
  virtual void warmUp() const = 0;
  virtual uint64_t compileCount() const { return 0; }

  std::string name;
  /// The derived object owns it.
  const fusec::Plan &plan;
  fusec::PortList inputs;
  fusec::PortList outputs;
  fusec::HostAllocator allocator;
  fusec_parallel_for parallelFor = nullptr;
  void *parallelForContext = nullptr;
};

namespace fusec {

/// Records a failure as this thread's last error, and gives its status.
fusec_status record(fusec_status status, std::string_view file, std::string_view message) noexcept;
/// The same, where `file` stands in only if the error has no place of its own.
fusec_status record(fusec_status status, std::string_view file, const Error &error) noexcept;

/// Runs `body`, turning an Error into the status `blame`, and any other exception into its own.
template <typename Body>
fusec_status guarded(std::string_view file, fusec_status blame, Body body) {
  try {
    return body();
  } catch (const BadArgument &error) {
    return record(FUSEC_BAD_ARGUMENT, "fusec", error.what());
  } catch (const OutOfMemory &error) {
    return record(FUSEC_OUT_OF_MEMORY, file, error);
  } catch (const Interrupted &error) {
    return record(FUSEC_STOPPED, file, error.what());
  } catch (const Error &error) {
    return record(blame, file, error);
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
  return guarded(handle->name, FUSEC_BAD_INPUT, body);
}

void requirePointer(const auto *pointer, std::string_view name) {
  if (!pointer)
    throw BadArgument(fmt::format("'{}' must not be null", name));
}

void requireArray(const auto *array, size_t count, const PortList &ports, std::string_view name) {
  if (count != ports.size())
    throw BadArgument(fmt::format("'{}' must have one entry for each of the model's {}, got {}",
                                  name, ports.size(), count));
  if (count > 0)
    requirePointer(array, name);
}

enum class Data : uint8_t { Needed, Ignored };

void borrowInput(const DLTensor &source, const Port &port, Data data, Tensor &view);

} // namespace fusec
