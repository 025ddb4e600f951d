// Matmuls and convolutions. A block computes slices of both operands into shared memory, and each
// thread sums a small tile of the result in registers. The next slices are on their way meanwhile.
#include "compiler/backends/common/NodeOps.h"
#include "compiler/backends/cuda/Emit.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

/// A thread's rows, and its columns, come in runs of this many, which it reads as one vector.
constexpr int64_t kRun = 4;

class TileEmitter {
public:
  TileEmitter(const Arguments &arguments, CudaMatmulAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        layout(kernel, schedule), lanes(schedule.getLanes()),
        type(kernel.nodes[*kernel.contraction].type),
        block(builder.delinearize(builder.blockId(), arguments.sizes(layout.counts))),
        thread(builder.delinearize(builder.threadId(),
                                   arguments.sizes({TileLayout::kSide, TileLayout::kSide}))) {}

  void run() {
    Values zeros(perThread(0) * runCount(1), builder.constant(builder.getZeroAttr(type), kRun));
    Values sums =
        builder.loop(builder.index(0), arguments.size(kernel.extent(KAxis) + layout.depth),
                     builder.index(layout.depth), zeros, [&](Value depth, const Values &before) {
                       std::vector<Fetched> fetched;
                       for (const TileLayout::Operand &operand : layout.operands)
                         fetch(operand, depth, fetched);
                       Values after = builder.branch(
                           builder.equal(depth, builder.index(0)), [&] { return before; },
                           [&] { return multiply(before); });
                       builder.barrier();
                       for (Fetched &part : fetched)
                         deposit(part);
                       builder.barrier();
                       return after;
                     });
    finish(sums);
  }

private:
  struct Fetched {
    const TileLayout::Operand &operand;
    Point point;
    Value inSlice;
    Value position;
    Value depth;
  };

  int64_t perThread(size_t side) const { return layout.operands[side].length / TileLayout::kSide; }
  int64_t runLength(size_t side) const { return std::min(kRun, perThread(side)); }
  int64_t runCount(size_t side) const { return perThread(side) / runLength(side); }

  /// Where a thread's row or column `number` lies in the block.
  Value positionOf(size_t side, Value number) const {
    Values inRun = builder.delinearize(number, arguments.sizes({runCount(side), runLength(side)}));
    Value run = builder.add(builder.mul(inRun[0], builder.index(TileLayout::kSide)), thread[side]);
    return builder.add(builder.mul(run, builder.index(runLength(side))), inRun[1]);
  }

  Value inDomain(const TileLayout::Operand &operand, Value position) const {
    return builder.add(builder.mul(block[operand.axis], builder.index(operand.length)), position);
  }

  Value cell(const TileLayout::Operand &operand, Value depth, Value position) const {
    return builder.address(builder.atByte(builder.sharedMemory(), builder.index(operand.offset)),
                           type,
                           builder.add(builder.mul(depth, builder.index(operand.pitch)), position));
  }

  void fetch(const TileLayout::Operand &operand, Value firstDepth,
             std::vector<Fetched> &fetched) const {
    bool alongDepth = operand.fastAxis == KAxis;
    int64_t vectors = operand.length * layout.depth / lanes;
    for (int64_t first = 0; first < vectors; first += kMostThreads) {
      Value number = builder.add(builder.index(first), builder.threadId());
      Values place = builder.delinearize(
          number, arguments.sizes({0, (alongDepth ? layout.depth : operand.length) / lanes}));
      place[1] = builder.mul(place[1], builder.index(lanes));
      Fetched part{operand, Point(arguments), builder.less(number, builder.index(vectors)),
                   place[alongDepth ? 0 : 1], place[alongDepth ? 1 : 0]};
      part.point.restrictTo(part.inSlice);
      part.point.bind(BatchAxis, block[BatchAxis]);
      part.point.bindWithin(operand.axis, inDomain(operand, part.position), alongDepth ? 1 : lanes);
      part.point.bindWithin(KAxis, builder.add(firstDepth, part.depth), alongDepth ? lanes : 1);
      part.point.startLoads(operand.node);
      fetched.push_back(std::move(part));
    }
  }

  void deposit(Fetched &part) const {
    // Beyond K both operands are zero, whatever their formulas would give.
    Value value = part.point.vectorOf(part.operand.node);
    value =
        builder.select(part.point.isActive(), value, builder.constant(builder.getZeroAttr(type)));
    builder.when(part.inSlice, [&] {
      if (part.operand.fastAxis != KAxis)
        return builder.write(value, cell(part.operand, part.depth, part.position));
      for (unsigned lane = 0; lane < lanes; ++lane)
        builder.write(
            builder.slice(value, lane, 1),
            cell(part.operand, builder.add(part.depth, builder.index(lane)), part.position));
    });
  }

  Values multiply(Values sums) const {
    for (int64_t depth = 0; depth < layout.depth; ++depth) {
      std::array<Values, 2> runs;
      for (size_t side : {0, 1})
        for (int64_t first = 0; first < perThread(side); first += runLength(side))
          runs[side].push_back(builder.read(cell(layout.operands[side], builder.index(depth),
                                                 positionOf(side, builder.index(first))),
                                            type, runLength(side)));
      Value *sum = sums.begin();
      for (Value rows : runs[0]) {
        for (unsigned lane = 0; lane < runLength(0); ++lane) {
          Value factor = builder.splat(builder.slice(rows, lane, 1), kRun);
          for (Value columns : runs[1]) {
            *sum = multiplyAdd(builder, kernel.nodes[*kernel.contraction], factor, columns, *sum);
            ++sum;
          }
        }
      }
    }
    return sums;
  }

  /// Registers have no index, so the sums queue up, and one copy of the epilogue takes them in
  /// turn.
  void finish(const Values &sums) const {
    Values queue;
    for (Value sum : sums)
      for (unsigned lane = 0; lane < kRun; lane += lanes)
        queue.push_back(builder.slice(sum, lane, lanes));
    builder.loop(builder.index(0), builder.index(perThread(0) * perThread(1)), builder.index(lanes),
                 queue, [&](Value number, Values waiting) {
                   Values own =
                       builder.delinearize(number, arguments.sizes({perThread(0), perThread(1)}));
                   Point point(arguments);
                   point.bind(BatchAxis, block[BatchAxis]);
                   for (auto [side, operand] : llvm::enumerate(layout.operands))
                     point.bindWithin(operand.axis, inDomain(operand, positionOf(side, own[side])),
                                      operand.axis == NAxis ? lanes : 1);
                   point.define(*kernel.contraction, waiting.front());
                   storeResults(kernel, point);
                   std::shift_left(waiting.begin(), waiting.end(), 1);
                   return waiting;
                 });
  }

  const Arguments &arguments;
  ThreadBuilder &builder;
  const StagedKernel &kernel;
  TileLayout layout;
  unsigned lanes;
  Type type;
  /// Indexed by MatmulAxis.
  Values block;
  /// Its row and column among the block's threads.
  Values thread;
};

} // namespace

void emitTiles(const Arguments &arguments, CudaMatmulAttr schedule) {
  TileEmitter(arguments, schedule).run();
}

} // namespace fusec::gpu
