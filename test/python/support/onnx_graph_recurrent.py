"""Steps of random ONNX graphs that use recurrent layers and Fourier transforms."""

import numpy as np
from onnx_graph_builder import BF16, F32, I32, need
from onnx_graph_contrib import as_sequences, below, is_tame, maybe, tame
from onnx_graph_ops import is_filled


def recurrent(g, x):
    """bf16 is left out: it rounds the state, which the trials of the operands would not show."""
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4), ("LSTM", 4)])
    direction = g.choice(["forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    features, hidden = g.choice([1, 3, 8]), g.choice([1, 2, 5, 16, 20, 33])
    x = as_sequences(g, x, features)
    steps, batch, _ = x.dims
    need(is_tame(x) and x.dtype != BF16 and max(steps) < 20)

    def weights(*sizes):
        """Small enough that an error does not grow from step to step."""
        array = g.numbers.standard_normal((count, *sizes)) / (2 * sizes[-1] ** 0.5)
        if g.chance(0.8):
            return g.constant(array, x.dtype)
        return g.input(g.fixed(*array.shape), x.dtype, lambda *_: array)

    state = [*g.fixed(count), batch, *g.fixed(hidden)]
    inputs = [x, weights(gates * hidden, features), weights(gates * hidden, hidden)]
    inputs.append(maybe(g, g.fixed(count, 2 * gates * hidden), x.dtype))
    inputs.append(below(g, [batch], [n + 1 for n in steps], I32) if g.chance(0.4) else None)
    inputs.append(maybe(g, state, x.dtype))
    settings = {"direction": direction, "hidden_size": hidden, "outputs": g.randint(1, 2)}
    if op == "LSTM":
        inputs += [maybe(g, state, x.dtype), weights(3 * hidden) if g.chance(0.3) else None]
        settings |= {"input_forget": int(g.chance(0.2)), "outputs": g.randint(1, 3)}
    if op == "GRU":
        settings["linear_before_reset"] = g.randint(0, 1)
    if g.chance(0.2):
        settings["clip"] = 1.5
    g.add(op, *inputs, floor=1, **settings)


def fourier(g, x):
    """NumPy is the reference, since ONNX Runtime loses digits where a length is no power of two."""
    need(g.opset >= 20 and x.rank > 0 and is_filled(x) and is_tame(x))
    axis, inverse = g.randrange(x.rank), g.randint(0, 1)
    x = g.add("Unsqueeze", x, g.constant([-1]), moves=True)
    if g.chance():
        x = g.add("Concat", x, tame(g, x.dims, x.dtype), axis=-1, moves=True)
    length = g.choice([None, None, 1, 6, 16, 25])

    def by_numpy(_, signal, *rest):
        numbers = signal.astype(np.float64) @ np.array([1, 1j])[: signal.shape[-1]]
        spectrum = (np.fft.ifft if inverse else np.fft.fft)(numbers, length, axis)
        return [np.stack([spectrum.real, spectrum.imag], -1).astype(F32)]

    floor = max(np.linalg.norm(runs[0], axis=axis).max() for runs in x.calls)
    operands = x, length and g.constant(length), g.constant(axis)
    g.add("DFT", *operands, inverse=inverse, floor=floor, reference=by_numpy)


STEPS = [recurrent, recurrent, fourier]
