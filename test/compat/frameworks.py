"""A user's script for version 0.1 of the two backends. It must go on working as it is."""

import warnings

import numpy as np
import onnx
import torch
from fusec import onnx_backend
from fusec.torch_backend import FallbackWarning, backend

warnings.simplefilter("error", FallbackWarning)
options = {"freeze": True, "target": "cpu", "cpu": "native", "threads": 1, "fuse": True}
options |= {"disable": "epilogue", "save_graphs": "graphs"}
for chosen in ("fusec", backend):
    fast = torch.compile(lambda x: 2 * x + 1, backend=chosen, options=options)
    print(fast(torch.tensor([1.0, 2.0])).tolist())

model = onnx.parser.parse_model(
    '<ir_version: 9, opset_import: ["": 20]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
)
assert onnx_backend.supports_device("CPU")
print(onnx_backend.prepare(model, "CPU").run([np.float32([-3, -5])])[0].tolist())
