from typing import Any

from fusec._arrays import Port, ResultKind

def version() -> str: ...
def library_path() -> bytes: ...
def register_torch(tensor: type, parameter: type, api: object, /) -> bool: ...

class Program:
    def __init__(
        self,
        name: bytes,
        contents: bytes | None,
        options: dict[bytes, bytes],
        result_kind: ResultKind,
        is_artifact: bool = False,
    ) -> None: ...
    @property
    def inputs(self) -> tuple[Port, ...]: ...
    @property
    def outputs(self) -> tuple[Port, ...]: ...
    def __call__(self, /, *inputs: object, **named: object) -> list[Any]: ...
    def _call_unnegated(self, /, *inputs: object) -> list[Any]: ...
    def _report(
        self,
        kind: str,
        inputs: tuple[object, ...],
        named: dict[str, object],
        options: dict[bytes, bytes],
        /,
    ) -> str: ...
