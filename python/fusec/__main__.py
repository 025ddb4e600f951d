"""Hands over to the `fusec` command, which lies beside the library."""

import os
import sys
from pathlib import Path

from fusec import _native


def main() -> None:
    library = Path(os.fsdecode(_native.library_path()))
    os.execv(library.parent.parent / "bin" / "fusec", ["fusec", *sys.argv[1:]])


if __name__ == "__main__":
    main()
