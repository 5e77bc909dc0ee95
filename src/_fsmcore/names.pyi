from typing import final

def is_dataclass_being_built(cls: type) -> bool: ...

@final
class ClassName:
    def __get__(self, state: object, cls: type | None = None, /) -> str: ...
