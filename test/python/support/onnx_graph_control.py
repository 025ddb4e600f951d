"""Steps of random ONNX graphs with If, Loop and Scan, nested, with sequences and growing state.

ONNX Runtime runs such a node as a whole, so its bodies hold only ops that are correctly rounded.
All their tensors have the sizes of the first, but for one axis, whose entries are called rows.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from onnx_graph_builder import BOOL, I32, I64, code, need

ONE_ROW = "one"
DEEPEST = 3


@dataclass(frozen=True)
class Tensor:
    name: str
    # Tensors with the same label have as many rows.
    rows: str


class Body:
    """One graph, which sees the tensors and the counters of those around it."""

    def __init__(self, g, axis, tensors, counters=(), scalars=(), depth=0):
        self.g, self.axis, self.depth = g, axis, depth
        self.tensors, self.counters, self.scalars = list(tensors), list(counters), scalars
        self.nodes = []

    def inner(self, tensors=(), counters=()):
        tensors, counters = [*self.tensors, *tensors], [*self.counters, *counters]
        return Body(self.g, self.axis, tensors, counters, self.scalars, self.depth + 1)

    def op(self, op, *inputs, outputs=0, **attributes):
        """The name of its result, or a list of so many `outputs`."""
        names = [self.g.fresh_name() for _ in range(outputs or 1)]
        inputs = [x.name if isinstance(x, Tensor) else x for x in inputs]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names if outputs else names[0]

    def number(self, value, dtype=I64):
        return self.op("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def unrelated(self, name):
        return Tensor(name, self.g.fresh_name())

    def pick(self):
        return self.g.choice(self.tensors + self.tensors[-2:] * 2)

    def graph(self, inputs, outputs):
        names = [self.op("Identity", output) for output in outputs]
        ports = list(map(helper.make_empty_tensor_value_info, names))
        return helper.make_graph(self.nodes, self.g.fresh_name(), inputs, ports)

    def length(self, x):
        return self.op("Gather", self.op("Shape", x), self.number(self.axis))

    def slice(self, x, start, end):
        bounds = [self.op("Unsqueeze", bound, self.number([0])) for bound in (start, end)]
        return self.op("Slice", x, *bounds, self.number([self.axis]))

    def row(self, x):
        index = self.number(self.g.choice([0, -1]))
        if self.counters and self.g.chance(0.7):
            index = self.g.choice(self.counters)
            index = self.op("Mod", index, self.length(x)) if self.g.chance(0.8) else index
        index = self.op("Unsqueeze", index, self.number([0]))
        return Tensor(self.op("Gather", x, index, axis=self.axis), ONE_ROW)

    def like(self, x):
        """A tensor with as many rows as `x`."""
        y = self.pick()
        y = y if y.rows in (x.rows, ONE_ROW) else self.row(y)
        return Tensor(self.op(self.g.choice(["Add", "Sub", "Mul"]), x, y), x.rows)

    def condition(self):
        g = self.g
        if self.counters and g.chance(0.4):
            odd = self.op("Mod", g.choice(self.counters), self.number(2))
            return self.op("Equal", odd, self.number(g.randint(0, 1)))
        if g.chance(0.4):
            count = self.length(self.pick()) if g.chance() else g.choice(self.scalars)
            return self.op("Less", count, self.number(g.randint(1, 5)))
        flat = [self.op("Reshape", self.pick(), self.number([-1])) for _ in range(2)]
        ends = [self.op("Gather", x, self.number(i)) for x, i in zip(flat, (0, -1), strict=True)]
        return self.op("Less", *ends)

    def grow(self, least=1):
        """Adds a few tensors."""
        for _ in range(self.g.randint(least, 3)):
            x = self.pick()
            if self.depth < DEEPEST and self.g.chance(0.4):
                self.tensors += self.g.choice([self.branch, self.loop, self.scan])()
            elif self.g.chance(0.4):
                self.tensors.append(self.like(x))
            elif self.g.chance(0.6):
                joined = self.op("Concat", x, self.row(self.pick()), axis=self.axis)
                self.tensors.append(self.unrelated(joined))
            else:
                last = self.g.choice([*self.counters, *self.scalars])
                end = self.op("Add", last, self.number(1))
                self.tensors.append(self.unrelated(self.slice(x, self.number(0), end)))
        return self

    def branch(self):
        count = self.g.randint(1, 2)
        sides = [self.inner().grow(0) for _ in range(2)]
        given = [[side.pick() for _ in range(count)] for side in sides]
        first, second = (side.graph([], each) for side, each in zip(sides, given, strict=True))
        names = self.op(
            "If", self.condition(), outputs=count, then_branch=first, else_branch=second
        )
        return [
            Tensor(name, a.rows) if a.rows == b.rows else self.unrelated(name)
            for name, a, b in zip(names, *given, strict=True)
        ]

    def trip_count(self, least):
        kind = self.g.choice(["constant", "size", "data"])
        if kind == "constant":
            return self.number(self.g.randint(least, 4))
        count = self.length(self.pick()) if kind == "size" else self.g.choice(self.scalars)
        return self.op("Max", self.op("Min", count, self.number(4)), self.number(least))

    def loop(self):
        g = self.g
        # ONNX Runtime does not know the sizes of a scan output without steps.
        stacks, lists = g.chance(0.4), g.chance(0.3)
        starts = [self.pick() for _ in range(g.randint(1, 3))]
        steady = [g.chance() for _ in starts]
        states = [
            Tensor(g.fresh_name(), start.rows if keeps else g.fresh_name())
            for start, keeps in zip(starts, steady, strict=True)
        ]
        counter, flag, sequence = (g.fresh_name() for _ in range(3))
        body = self.inner(states, [counter]).grow()
        given = [body.condition() if g.chance(0.4) else flag]
        for state, keeps in zip(states, steady, strict=True):
            grown = g.chance() and body.op("Concat", state, body.row(body.pick()), axis=self.axis)
            given.append(body.like(state) if keeps else grown or body.pick())
        if lists:
            added = body.row(body.pick()) if g.chance() else body.pick()
            place = [body.number(g.choice([0, -1]))] if g.chance(0.2) else []
            given.append(body.op("SequenceInsert", sequence, added, *place))
        if stacks:
            given.append(body.row(body.pick()))

        inputs = [
            helper.make_tensor_value_info(counter, code(I64), []),
            helper.make_tensor_value_info(flag, code(BOOL), []),
            *(helper.make_empty_tensor_value_info(state.name) for state in states),
            *[helper.make_empty_tensor_value_info(sequence)] * lists,
        ]
        graph = body.graph(inputs, given[: len(states) + 1])
        # Only a recent Identity takes a sequence.
        graph.output.extend(
            helper.make_empty_tensor_value_info(getattr(x, "name", x))
            for x in given[len(states) + 1 :]
        )
        on = self.condition() if g.chance(0.2) and not stacks else self.number(True, BOOL)
        first = [self.op("SequenceConstruct", self.pick())] if lists else []
        count = self.trip_count(int(stacks))
        names = self.op("Loop", count, on, *starts, *first, body=graph, outputs=len(given) - 1)
        results = [
            Tensor(name, start.rows) if keeps else self.unrelated(name)
            for name, start, keeps in zip(names, starts, steady, strict=False)
        ]
        if lists:
            results.append(self.unrelated(self.from_sequence(names[len(starts)])))
        if stacks:
            results.append(self.unrelated(self.unstacked(names[-1])))
        return results

    def from_sequence(self, sequence):
        if self.g.chance(0.2):
            sequence = self.op("SequenceErase", sequence, self.number(self.g.choice([0, -1])))
        if self.g.chance(0.3):
            return self.op("SequenceAt", sequence, self.number(self.g.choice([0, 1, -1])))
        return self.op("ConcatFromSequence", sequence, axis=self.axis)

    def unstacked(self, stack):
        """A stack of single rows as one tensor."""
        pieces = self.op("SplitToSequence", stack, keepdims=0)
        return self.op("ConcatFromSequence", pieces, axis=self.axis)

    def scan(self):
        g = self.g
        x, start = self.pick(), self.pick()
        state, entry = Tensor(g.fresh_name(), start.rows), g.fresh_name()
        body = self.inner([state])
        body.tensors.append(Tensor(body.op("Unsqueeze", entry, body.number([self.axis])), ONE_ROW))
        body.grow(0)
        emitted = body.op("Squeeze", body.row(body.pick()), body.number([self.axis]))
        inputs = list(map(helper.make_empty_tensor_value_info, (state.name, entry)))
        last, stack = self.op(
            "Scan",
            start,
            x,
            outputs=2,
            body=body.graph(inputs, [body.like(state), emitted]),
            num_scan_inputs=1,
            scan_input_axes=[self.axis],
            scan_output_axes=[self.axis],
            scan_input_directions=[g.randint(0, 1)],
            scan_output_directions=[g.randint(0, 1)],
        )
        return [Tensor(last, start.rows), Tensor(stack, x.rows)]


def control_flow(g, x):
    """A branch, as the one node that holds the rest. Its condition is often a constant."""
    need(g.opset > 12 and 0 < x.rank < 5 and (x.is_float or x.dtype in (I32, I64)))
    y = g.tensor(x.dims, x.dtype)
    need(min(map(min, x.dims)) > 0 and not x.unrounded and not y.unrounded)
    count = g.input([], I64, lambda *_: g.randint(0, 4))
    tensors = [Tensor(x.name, "first"), Tensor(y.name, "first")]
    body = Body(g, g.randrange(x.rank), tensors, scalars=[count.name])
    results = g.choice([body.branch, body.loop, body.loop, body.scan])()
    other = Body(g, body.axis, tensors)
    flag = g.input([], BOOL, lambda *_: g.chance(0.8)) if g.chance(0.2) else g.constant(True, BOOL)
    g.add(
        "If",
        flag,
        captures=[x, y, count],
        then_branch=body.graph([], results),
        else_branch=other.graph([], [other.pick() for _ in results]),
        outputs=len(results),
    )


STEPS = [control_flow] * 6
