#include "test/cuda/driver/Machine.h"

#include <cstring>
#include <stdexcept>

namespace standin {

constexpr unsigned kWarp = 32;

class Kernel::Block {
public:
  Block(const Kernel &kernel, const Launch &launch)
      : kernel(kernel), launch(launch), shared(launch.sharedBytes),
        threads(kernel.entry.requiredThreads, {std::vector<uint64_t>(kernel.entry.registerCount)}) {
  }

  void run(unsigned blockId) {
    for (Thread &thread : threads) {
      thread.registers[kThreadIdRegister] = &thread - threads.data();
      thread.registers[kBlockIdRegister] = blockId;
      thread.next = 0;
    }
    do {
      for (size_t first = 0; first < threads.size(); first += kWarp)
        runWarp(std::span(threads).subspan(first, kWarp));
    } while (meet(threads) != Action::Return);
  }

private:
  struct Thread {
    std::vector<uint64_t> registers;
    size_t next = 0;

    uint64_t read(const Operand &operand, size_t lane = 0) const {
      return registers[operand.registers[lane]] + operand.constants[lane];
    }
    uint64_t &target(const Instruction &instruction, size_t lane = 0) {
      return registers[instruction.operands.front().registers[lane]];
    }
  };

  /// What they have all stopped at.
  Action meet(std::span<const Thread> group) const {
    Action action = kernel.steps[group.front().next - 1].action;
    for (const Thread &thread : group)
      if (thread.next != group.front().next &&
          (action != Action::Return || kernel.steps[thread.next - 1].action != action))
        throw std::runtime_error("threads diverge at a barrier or a shuffle");
    return action;
  }

  void runWarp(std::span<Thread> warp) {
    for (;;) {
      for (Thread &thread : warp)
        advance(thread);
      if (meet(warp) != Action::Shuffle)
        return;
      shuffle(kernel.entry.code[warp.front().next - 1], warp);
    }
  }

  static void shuffle(const Instruction &instruction, std::span<Thread> warp) {
    std::array<uint64_t, kWarp> received{};
    for (int lane = 0; lane < std::ssize(warp); ++lane) {
      auto operand = static_cast<int>(warp[lane].read(instruction.operands[2]) % kWarp);
      auto limit = static_cast<int>(warp[lane].read(instruction.operands[3]));
      int source = instruction.has("bfly") ? lane ^ operand : operand;
      bool isValid = source <= limit;
      if (instruction.has("up")) {
        source = lane - operand;
        isValid = source >= limit;
      }
      received[lane] = warp[isValid ? source : lane].read(instruction.operands[1]);
    }
    for (size_t lane = 0; lane < kWarp; ++lane)
      warp[lane].target(instruction) = received[lane];
  }

  void advance(Thread &thread) {
    for (;;) {
      const Instruction &instruction = kernel.entry.code[thread.next];
      const Step &step = kernel.steps[thread.next];
      ++thread.next;
      if (((thread.registers[instruction.guard] & 1) != 0) == instruction.isGuardNegated)
        continue;
      if (step.action == Action::Compute) {
        Sources sources{};
        for (size_t i = 1; i < instruction.operands.size(); ++i)
          sources[i - 1] = thread.read(instruction.operands[i]);
        uint64_t result = step.formula(sources);
        // A comparison of two halves sets a predicate for each.
        for (size_t lane = 0; lane < instruction.operands.front().registers.size(); ++lane)
          thread.target(instruction, lane) = result >> (16 * lane);
      } else if (step.action == Action::Move) {
        move(instruction, thread);
      } else if (step.action == Action::Load || step.action == Action::Store) {
        access(instruction, step, thread);
      } else if (step.action == Action::Branch) {
        thread.next = thread.read(instruction.operands.front());
      } else {
        return;
      }
    }
  }

  /// It also packs and unpacks vectors.
  static void move(const Instruction &instruction, Thread &thread) {
    unsigned bits = instruction.types.front().bits;
    auto sources = static_cast<unsigned>(instruction.operands[1].registers.size());
    auto targets = static_cast<unsigned>(instruction.operands[0].registers.size());
    uint64_t whole = 0;
    for (unsigned i = 0; i < sources; ++i)
      whole |= extend(thread.read(instruction.operands[1], i), {'b', bits / sources})
               << (i * bits / sources);
    for (unsigned i = 0; i < targets; ++i)
      thread.target(instruction, i) = whole >> (i * bits / targets);
  }

  std::byte *locate(Space space, uint64_t address, size_t bytes) {
    if (address % bytes != 0)
      throw std::runtime_error("misaligned address");
    if (space == Space::Global && launch.isMapped(address, bytes))
      return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
    std::span<std::byte> memory =
        space == Space::Shared ? shared : std::as_writable_bytes(std::span(parameters));
    if (space == Space::Global || address >= memory.size() || address + bytes > memory.size())
      throw std::runtime_error("illegal address");
    return memory.data() + address;
  }

  void access(const Instruction &instruction, const Step &step, Thread &thread) {
    bool loads = step.action == Action::Load;
    Type type = instruction.types.front();
    const Operand &data = instruction.operands[loads ? 0 : 1];
    size_t width = type.bits / 8;
    std::byte *memory = locate(step.space, thread.read(instruction.operands[loads ? 1 : 0]),
                               width * data.registers.size());
    for (size_t lane = 0; lane < data.registers.size(); ++lane, memory += width) {
      uint64_t bits = thread.read(data, lane);
      if (!loads) {
        std::memcpy(memory, &bits, width);
        continue;
      }
      std::memcpy(&bits, memory, width);
      thread.target(instruction, lane) = extend(bits, type);
    }
  }

  const Kernel &kernel;
  const Launch &launch;
  std::vector<uint64_t> parameters = launch.parameters;
  std::vector<std::byte> shared;
  std::vector<Thread> threads;
};

Kernel::Kernel(Entry given) : entry(std::move(given)) {
  static const std::map<std::string, Action> kActions = {
      {"mov", Action::Move},    {"ld", Action::Load},    {"st", Action::Store},
      {"bra", Action::Branch},  {"ret", Action::Return}, {"bar", Action::Barrier},
      {"shfl", Action::Shuffle}};
  for (const Instruction &instruction : entry.code) {
    auto known = kActions.find(instruction.name);
    Step &step = steps.emplace_back(known == kActions.end() ? Action::Compute : known->second);
    if (step.action == Action::Compute)
      step.formula = formulaOf(instruction);
    else if (instruction.has("shared") || instruction.has("global"))
      step.space = instruction.has("shared") ? Space::Shared : Space::Global;
    else if ((step.action == Action::Load || step.action == Action::Store) &&
             !instruction.has("param"))
      throw std::runtime_error("an access to local or generic memory");
  }
}

void Kernel::run(const Launch &launch) const {
  Block block(*this, launch);
  for (unsigned id = 0; id < launch.blocks; ++id)
    block.run(id);
}

} // namespace standin
