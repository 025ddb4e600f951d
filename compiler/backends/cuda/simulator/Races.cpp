#include "compiler/backends/cuda/simulator/Races.h"

#include <bit>
#include <span>

namespace fusec::simulator {

Hazard RaceDetector::against(uint32_t time, uint16_t thread, Moment now) const {
  if (time == now.time && thread != now.thread)
    return Hazard::RaceInBlock;
  return !isShared && time != 0 && time < now.blockStart ? Hazard::RaceBetweenBlocks : Hazard::None;
}

Hazard RaceDetector::access(size_t offset, size_t bytes, bool writes, Moment now) {
  constexpr uint16_t kSeveralThreads = UINT16_MAX;
  if (cells.empty() && !writes && !isShared)
    return Hazard::None;
  if (unsigned finer = std::countr_zero(offset | bytes | size_t{1} << shift);
      finer < shift || cells.empty()) {
    std::vector<Cell> refined((size >> finer) + 1);
    for (size_t i = 0; i < refined.size() && !cells.empty(); ++i)
      refined[i] = cells[i >> (shift - finer)];
    cells = std::move(refined);
    shift = finer;
  }

  for (Cell &cell : std::span(cells).subspan(offset >> shift, bytes >> shift)) {
    Hazard afterWrite = against(cell.written, cell.writer, now);
    Hazard afterRead = against(cell.read, cell.reader, now);
    if (afterWrite != Hazard::None)
      return afterWrite;
    if (writes) {
      if (afterRead != Hazard::None)
        return afterRead;
      cell.written = now.time;
      cell.writer = now.thread;
    } else if (isShared && cell.written < now.blockStart) {
      return Hazard::NeverWritten;
    } else if (afterRead != Hazard::RaceBetweenBlocks) {
      cell.read = now.time;
      cell.reader = afterRead == Hazard::RaceInBlock ? kSeveralThreads : now.thread;
    }
  }
  return Hazard::None;
}

} // namespace fusec::simulator
