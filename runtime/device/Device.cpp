#include "runtime/device/Device.h"

#include <utility>

namespace fusec {
namespace {

thread_local const CallerStream *innermost = nullptr;

} // namespace

CallerStream::CallerStream(void *stream)
    : stream(stream), previous(std::exchange(innermost, this)) {}

CallerStream::~CallerStream() { innermost = previous; }

const CallerStream *CallerStream::current() { return innermost; }

std::unique_ptr<Queue> openQueue(Device &device) {
  return device.open(innermost ? innermost->stream : nullptr);
}

} // namespace fusec
