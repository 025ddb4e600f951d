"""write_models.py TEST DIR: saves each section `#--- NAME [OPSET]` of TEST as the model DIR/NAME.

A section is in ONNX's text syntax, where `#` starts a comment. It gets a header that imports the
default domain, at opset 20 unless told otherwise, and the domains `local` and `com.microsoft`.
"""

import sys
from pathlib import Path

import onnx


def main() -> None:
    test, folder = map(Path, sys.argv[1:])
    for section in test.read_text(encoding="utf-8").split("\n#--- ")[1:]:
        title, text = section.split("\n", 1)
        name, _, opset = title.partition(" ")
        domains = f'"": {opset or 20}, "local": 1, "com.microsoft": 1'
        header = f"<ir_version: 10, opset_import: [{domains}]>"
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(onnx.parser.parse_model(header + text).SerializeToString())


if __name__ == "__main__":
    main()
