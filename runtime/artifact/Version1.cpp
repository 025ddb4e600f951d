// What fusec 0.1 wrote: directory format 1, around plan format 2. Users keep such artifacts, so
// this format is frozen. Members are filled by name, and one that is added later keeps its default.
//
// Fields follow each other without tags. An integer takes 7 bits a byte, low bits first; a signed
// one has its sign in bit 0. A string or a list starts with its length, and a step with its kind.
#include "runtime/artifact/Version1.h"

#include "runtime/plan/PlanValidation.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Checksum.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <concepts>
#include <cstring>
#include <utility>

namespace fusec {
namespace {

/// Allocates in proportion to the bytes that are there, whatever lengths they claim.
class Reader {
public:
  explicit Reader(std::span<const uint8_t> bytes) : rest(bytes) {}

  bool atEnd() const { return rest.empty(); }

  template <typename... Values>
  void fill(Values &...values) {
    (read(values), ...);
  }

  uint64_t number(uint64_t limit = UINT64_MAX) {
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
      uint64_t byte = take(1).front();
      value |= (byte & 0x7f) << shift;
      if (value > limit || (shift == 63 && byte > 1))
        fail("it holds a number that is out of range");
      if (byte < 0x80)
        return value;
    }
  }

  std::span<const uint8_t> bytes() { return take(number()); }

private:
  std::span<const uint8_t> take(uint64_t count) {
    if (count > rest.size())
      fail("it ends too early");
    return std::exchange(rest, rest.subspan(count)).first(count);
  }

  template <std::unsigned_integral T>
  void read(T &value) {
    value = static_cast<T>(number(static_cast<T>(-1)));
  }
  void read(int64_t &value) {
    uint64_t bits = number();
    value = static_cast<int64_t>((bits >> 1) ^ -(bits & 1));
  }
  void read(std::string &text) {
    std::span<const uint8_t> contents = bytes();
    text.assign(contents.begin(), contents.end());
  }
  void read(std::vector<uint8_t> &data) {
    std::span<const uint8_t> contents = bytes();
    data.assign(contents.begin(), contents.end());
  }
  template <typename T>
  void read(std::vector<T> &list) {
    for (uint64_t left = number(); left != 0; --left)
      read(list.emplace_back());
  }

  template <typename Enum>
  Enum upTo(Enum last) {
    return static_cast<Enum>(number(static_cast<uint64_t>(last)));
  }
  void read(DType &type) { type = upTo(DType::F64); }
  void read(DeviceKind &kind) { kind = upTo(DeviceKind::OpenCl); }
  void read(SizeOp::Kind &kind) { kind = upTo(SizeOp::Kind::Max); }
  void read(Buffer::Kind &kind) { kind = upTo(Buffer::Kind::Link); }
  void read(Fault::Kind &kind) { kind = upTo(Fault::Kind::DivisionByZero); }

  void read(SizeOp &x) { fill(x.kind, x.a, x.b); }
  void read(Port &x) { fill(x.name, x.type, x.sizes, x.sizeNames, x.strides, x.buffer); }
  void read(Guard &x) { fill(x.margin, x.message); }
  void read(Buffer &x) { fill(x.kind, x.bytes, x.offset, x.name, x.contents); }
  void read(Code &x) { fill(x.image, x.entry); }
  void read(Phase &x) { fill(x.code, x.tasks, x.threads); }
  void read(Variant &x) { fill(x.guard, x.phases, x.scratchBytes, x.partialBytes); }
  void read(Fault &x) { fill(x.kind, x.where, x.limit); }
  void read(BufferShape &x) { fill(x.element, x.sizes); }
  void read(Launch &x) {
    fill(x.name, x.buffers, x.sizes, x.variants, x.faults, x.bytesMoved, x.operations,
         x.joinsPrevious, x.types, x.operandCount, x.ops, x.nodes);
  }
  void read(Copy &x) { fill(x.from, x.to); }
  void read(Step &step) {
    if (number(1) == 0)
      read(step.emplace<Launch>());
    else
      read(step.emplace<Copy>());
  }
  void read(StoredWeight &x) { fill(x.name, x.type, x.sizes, x.checksum); }
  void read(FixedInput &x) { fill(x.index, x.contents); }

  std::span<const uint8_t> rest;
};

/// Chains were listed after the steps, each with the index of its first launch.
std::vector<Step> readStepsAndChains(Reader &reader) {
  std::vector<Step> flat;
  reader.fill(flat);
  std::vector<Step> steps;
  size_t next = 0;
  auto keepUpTo = [&](size_t end) {
    for (; next < end; ++next)
      steps.push_back(std::move(flat[next]));
  };
  for (uint64_t left = reader.number(); left != 0; --left) {
    uint32_t first = 0;
    Chain chain{};
    reader.fill(first, chain.batches, chain.rows, chain.blockRows, chain.rowBytes);
    size_t end = first + chain.rowBytes.size() + 1;
    if (first < next || end > flat.size())
      fail("the plan is malformed: a chain lacks its launches");
    for (keepUpTo(first); next < end; ++next) {
      auto *launch = std::get_if<Launch>(&flat[next]);
      if (!launch)
        fail("the plan is malformed: a chain holds a copy");
      chain.launches.push_back(std::move(*launch));
    }
    steps.emplace_back(std::move(chain));
  }
  keepUpTo(flat.size());
  return steps;
}

/// There was one size of arena for both blocks, and no temporary was used in both.
void divideArena(Plan &plan) {
  plan.init().arenaBytes = plan.main().arenaBytes;
  forEachUse(plan, initBlock, [&](std::span<const BufferId> buffers) {
    for (BufferId id : buffers)
      if (id < plan.buffers.size() && plan.buffers[id].kind == Buffer::Kind::Temporary)
        plan.buffers[id].block = initBlock;
  });
}

uint64_t fnv1a(std::span<const uint8_t> bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (uint8_t byte : bytes)
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

/// The magic, the version, the fields, and a checksum of all that.
Plan readPlan(std::span<const uint8_t> bytes) {
  constexpr std::string_view magic = "\x89"
                                     "fuseplan";
  uint64_t checksum = 0;
  if (bytes.size() < magic.size() + sizeof(checksum))
    fail("it ends too early");
  if (std::memcmp(bytes.data(), magic.data(), magic.size()) != 0)
    fail("it is not a fusec plan");
  std::span<const uint8_t> covered = bytes.first(bytes.size() - sizeof(checksum));
  Reader reader(covered.subspan(magic.size()));
  if (uint64_t version = reader.number(); version != 2)
    fail("it has format version {}, and this fusec reads version 2", version);
  std::memcpy(&checksum, &bytes[covered.size()], sizeof(checksum));
  if (checksumsCount && fnv1a(covered) != checksum)
    fail("its checksum is wrong, so it is cut short or corrupt");

  Plan plan;
  reader.fill(plan.cpuFeatures, plan.sizes, plan.inputs, plan.outputs, plan.guards, plan.buffers,
              plan.main().arenaBytes, plan.init().steps);
  plan.main().steps = readStepsAndChains(reader);
  reader.fill(plan.code, plan.device);
  if (!reader.atEnd())
    fail("it has bytes left over");
  divideArena(plan);
  validate(plan);
  return plan;
}

} // namespace

Directory readVersion1(std::span<const uint8_t> bytes) {
  Reader reader(bytes);
  Directory directory;
  reader.fill(directory.name, directory.cpu);
  directory.plan = readPlan(reader.bytes());
  reader.fill(directory.storedWeights, directory.fixedInputs, directory.outline);
  return directory;
}

} // namespace fusec
