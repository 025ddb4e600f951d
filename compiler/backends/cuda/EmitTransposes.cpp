// A block reads a square of each transposed operand along its lines, and then takes it from shared
// memory along its columns.
#include "compiler/backends/cuda/Emit.h"

using namespace mlir;

namespace fusec::gpu {

void emitTransposes(const Arguments &arguments, CudaTransposeAttr schedule) {
  ThreadBuilder &builder = arguments.builder;
  const StagedKernel &kernel = arguments.kernel;
  TransposeLayout layout(kernel, schedule);
  unsigned axis = schedule.getAxis();
  unsigned lanes = schedule.getLanes();
  Values corner = builder.delinearize(builder.blockId(), arguments.sizes(layout.counts));

  struct Place {
    Point point;
    Value line;
    Value column;
  };
  auto placeOf = [&](Value firstVector, unsigned lineAxis, unsigned columnAxis) {
    Values inTile = builder.delinearize(builder.add(firstVector, builder.threadId()),
                                        arguments.sizes({layout.side, layout.side / lanes}));
    Place place{Point(arguments), inTile[0], builder.mul(inTile[1], builder.index(lanes))};
    for (unsigned each = 0; each < kernel.axisCount; ++each) {
      Value start = builder.mul(corner[each], builder.index(layout.side));
      if (each == lineAxis)
        place.point.bindWithin(each, builder.add(start, place.line));
      else if (each == columnAxis)
        place.point.bindWithin(each, builder.add(start, place.column), lanes);
      else
        place.point.bind(each, corner[each]);
    }
    return place;
  };
  auto cell = [&](size_t load, Value line, Value column) {
    return builder.address(
        builder.atByte(builder.sharedMemory(), builder.index(layout.offsets[load])),
        kernel.nodes[layout.loads[load]].type,
        builder.add(builder.mul(line, builder.index(layout.pitch)), column));
  };
  int64_t vectors = layout.side * layout.side / lanes;

  std::vector<Place> reads;
  for (int64_t first = 0; first < vectors; first += kMostThreads)
    reads.emplace_back(placeOf(builder.index(first), axis, layout.otherAxis))
        .point.compute(layout.loads);
  for (Place &place : reads)
    for (auto [load, id] : llvm::enumerate(layout.loads))
      for (unsigned lane = 0; lane < lanes; ++lane)
        builder.write(builder.slice(place.point[id], lane, 1),
                      cell(load, place.line, builder.add(place.column, builder.index(lane))));
  builder.barrier();

  builder.loop(
      builder.index(0), builder.index(vectors), builder.index(kMostThreads), [&](Value first) {
        Place place = placeOf(first, layout.otherAxis, axis);
        for (auto [load, id] : llvm::enumerate(layout.loads)) {
          Values column;
          for (unsigned lane = 0; lane < lanes; ++lane)
            column.push_back(
                builder.read(cell(load, builder.add(place.column, builder.index(lane)), place.line),
                             kernel.nodes[id].type));
          place.point.define(id, builder.concatenate(column));
        }
        storeResults(kernel, place.point);
      });
}

} // namespace fusec::gpu
