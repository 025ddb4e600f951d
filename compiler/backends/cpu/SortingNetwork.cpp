// Each step of a network orders the pairs of items whose indices differ in one bit. That takes no
// shuffle if the bit picks a vector and not a lane. So the bits of an index have no fixed places:
// one that a step needs trades places with a bit of the vector's number, and stays there.
#include "compiler/backends/cpu/SortingNetwork.h"

#include "compiler/backends/common/SortItems.h"

using namespace mlir;

namespace fusec {
namespace {

class Network {
public:
  Network(CodeBuilder &builder, ItemVectors &block)
      : builder(builder), block(block), lanes(CodeBuilder::lanesOf(block.front().front())),
        laneBits(llvm::Log2_32(lanes)),
        bitAt(llvm::to_vector(llvm::seq(laneBits + llvm::Log2_32(block.size())))) {}

  unsigned bitCount() const { return bitAt.size(); }

  /// Unsorted items may take any indices, so the bits that most steps need start in good places.
  void renumberGroups(unsigned bits) { std::reverse(bitAt.begin(), bitAt.begin() + bits); }

  /// From sorted groups of `2^first` items, makes those of `2^end`.
  void run(unsigned first, unsigned end) {
    SmallVector<unsigned> steps;
    for (unsigned level = first; level < end; ++level)
      llvm::append_range(steps, llvm::reverse(llvm::seq(level + 1)));
    for (auto [number, bit] : llvm::enumerate(steps)) {
      moveToVectors(bit, ArrayRef(steps).drop_front(number));
      if (number == 0 || steps[number - 1] == 0)
        reverseUpperHalves(bit);
      unsigned distance = 1U << (placeOf(bit) - laneBits);
      for (unsigned vector = 0; vector < block.size(); ++vector)
        if ((vector & distance) == 0)
          items::order(builder, block[vector], block[vector + distance]);
    }
    for (unsigned place : llvm::reverse(llvm::seq(bitCount())))
      swapPlaces(place, placeOf(place));
  }

private:
  unsigned placeOf(unsigned bit) const { return llvm::find(bitAt, bit) - bitAt.begin(); }

  /// The bit that makes room is the one that is needed last.
  void moveToVectors(unsigned bit, ArrayRef<unsigned> steps) {
    if (placeOf(bit) >= laneBits)
      return;
    const unsigned *idle =
        std::max_element(bitAt.begin() + laneBits, bitAt.end(), [&](unsigned a, unsigned b) {
          return llvm::find(steps, a) < llvm::find(steps, b);
        });
    swapPlaces(placeOf(bit), placeOf(*idle));
  }

  void swapPlaces(unsigned a, unsigned b) {
    permute([&](unsigned at) {
      return (at >> a & 1) == (at >> b & 1) ? at : at ^ (1U << a) ^ (1U << b);
    });
    std::swap(bitAt[a], bitAt[b]);
  }

  /// Two sorted runs then form one that rises and falls.
  void reverseUpperHalves(unsigned bit) {
    unsigned lower = 0;
    for (unsigned each : llvm::seq(bit))
      lower |= 1U << placeOf(each);
    permute([&](unsigned at) { return (at >> placeOf(bit) & 1) != 0 ? at ^ lower : at; });
  }

  /// Each vector must take its lanes from two at most.
  void permute(function_ref<unsigned(unsigned)> sourceOf) {
    ItemVectors moved(block.size());
    for (auto [vector, result] : llvm::enumerate(moved)) {
      unsigned first = sourceOf(vector * lanes) / lanes;
      unsigned second = first;
      SmallVector<int32_t> picks;
      for (unsigned lane : llvm::seq(lanes)) {
        unsigned source = sourceOf(vector * lanes + lane);
        bool isFirst = source / lanes == first;
        second = isFirst ? second : source / lanes;
        picks.push_back(static_cast<int32_t>(source % lanes + (isFirst ? 0 : lanes)));
      }
      bool stays = first == second && llvm::is_sorted(picks);
      for (auto [a, b] : llvm::zip_equal(block[first], block[second]))
        result.push_back(stays ? a : builder.shuffle(a, b, picks));
    }
    block = std::move(moved);
  }

  CodeBuilder &builder;
  ItemVectors &block;
  unsigned lanes;
  unsigned laneBits;
  /// For each bit of the lane, and then of the vector's number, the bit of the index that it is.
  SmallVector<unsigned> bitAt;
};

} // namespace

void sortGroups(CodeBuilder &builder, ItemVectors &block, unsigned group) {
  Network network(builder, block);
  network.renumberGroups(llvm::Log2_32(group));
  network.run(0, llvm::Log2_32(group));
}

void mergeHalves(CodeBuilder &builder, ItemVectors &block) {
  Network network(builder, block);
  network.run(network.bitCount() - 1, network.bitCount());
}

} // namespace fusec
