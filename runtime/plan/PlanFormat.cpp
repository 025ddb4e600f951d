// A stored plan is the magic, the format's version, the plan as an archive, and a checksum of all
// that.
#include "runtime/plan/Archive.h"
#include "runtime/plan/Plan.h"
#include "runtime/plan/PlanValidation.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <tuple>

namespace fusec {
namespace {

constexpr std::string_view magic = "\x89"
                                   "fuseplan";
/// Goes up with any change to the lists below, or to how kernels are called.
constexpr uint32_t formatVersion = 2;

using Checksum = std::array<uint8_t, 8>;

/// 64-bit FNV-1a. Each step is invertible, so no change to a single byte goes unseen.
Checksum checksumOf(std::span<const uint8_t> bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (uint8_t byte : bytes)
    hash = (hash ^ byte) * 0x100000001b3;
  Checksum checksum;
  for (size_t i = 0; i < checksum.size(); ++i)
    checksum[i] = static_cast<uint8_t>(hash >> (8 * i));
  return checksum;
}

} // namespace

namespace archive {

template <>
constexpr auto lastEnumerator<DType> = DType::F64;
template <>
constexpr auto lastEnumerator<DeviceKind> = DeviceKind::OpenCl;
template <>
constexpr auto lastEnumerator<SizeOp::Kind> = SizeOp::Kind::Max;
template <>
constexpr auto lastEnumerator<Buffer::Kind> = Buffer::Kind::Link;
template <>
constexpr auto lastEnumerator<Fault::Kind> = Fault::Kind::DivisionByZero;

template <>
constexpr auto fields<SizeOp> = std::tuple(&SizeOp::kind, &SizeOp::a, &SizeOp::b);
template <>
constexpr auto fields<Port> = std::tuple(&Port::name, &Port::type, &Port::sizes, &Port::sizeNames,
                                         &Port::strides, &Port::buffer);
template <>
constexpr auto fields<Buffer> =
    std::tuple(&Buffer::kind, &Buffer::bytes, &Buffer::offset, &Buffer::name, &Buffer::contents);
template <>
constexpr auto fields<Code> = std::tuple(&Code::image, &Code::entry);
template <>
constexpr auto fields<Phase> = std::tuple(&Phase::code, &Phase::tasks, &Phase::threads);
template <>
constexpr auto fields<Variant> =
    std::tuple(&Variant::guard, &Variant::phases, &Variant::scratchBytes, &Variant::partialBytes);
template <>
constexpr auto fields<Fault> = std::tuple(&Fault::kind, &Fault::where, &Fault::limit);
template <>
constexpr auto fields<BufferShape> = std::tuple(&BufferShape::element, &BufferShape::sizes);
template <>
constexpr auto fields<Launch> =
    std::tuple(&Launch::name, &Launch::buffers, &Launch::sizes, &Launch::variants, &Launch::faults,
               &Launch::bytesMoved, &Launch::operations, &Launch::joinsPrevious, &Launch::types,
               &Launch::operandCount, &Launch::ops, &Launch::nodes);
template <>
constexpr auto fields<Copy> = std::tuple(&Copy::from, &Copy::to);
template <>
constexpr auto fields<Chain> =
    std::tuple(&Chain::first, &Chain::batches, &Chain::rows, &Chain::blockRows, &Chain::rowBytes);
template <>
constexpr auto fields<Guard> = std::tuple(&Guard::margin, &Guard::message);
template <>
constexpr auto fields<Plan> =
    std::tuple(&Plan::cpuFeatures, &Plan::sizes, &Plan::inputs, &Plan::outputs, &Plan::guards,
               &Plan::buffers, &Plan::arenaBytes, &Plan::init, &Plan::steps, &Plan::chains,
               &Plan::code, &Plan::device);

} // namespace archive

std::vector<uint8_t> serialize(const Plan &plan) {
  std::vector<uint8_t> bytes(magic.begin(), magic.end());
  archive::Writer writer(bytes);
  writer.write(formatVersion);
  writer.write(plan);
  Checksum checksum = checksumOf(bytes);
  bytes.insert(bytes.end(), checksum.begin(), checksum.end());
  return bytes;
}

Plan deserializePlan(std::span<const uint8_t> bytes) try {
  if (bytes.size() < magic.size() + sizeof(Checksum))
    fail("it ends too early");
  if (std::string_view(reinterpret_cast<const char *>(bytes.data()), magic.size()) != magic)
    fail("it is not a fusec plan");
  std::span<const uint8_t> covered = bytes.first(bytes.size() - sizeof(Checksum));
  archive::Reader reader(covered.subspan(magic.size()));

  // Before the checksum, which another version may compute otherwise.
  uint32_t version = 0;
  reader.read(version);
  if (version != formatVersion)
    fail("it has format version {}, and this fusec reads version {}", version, formatVersion);
  if (archive::checksumsCount &&
      !std::ranges::equal(checksumOf(covered), bytes.last(sizeof(Checksum))))
    fail("its checksum is wrong, so it is cut short or corrupt");

  Plan plan;
  reader.read(plan);
  if (!reader.atEnd())
    fail("it has bytes left over");
  validate(plan);
  return plan;
} catch (const Error &error) {
  fail("cannot load the compiled model: {}; compile the model again", error.what());
}

} // namespace fusec
