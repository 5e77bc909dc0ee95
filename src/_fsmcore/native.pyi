from typing_extensions import disjoint_base

from _fsmcore.state import Owner, State

class NativeBase: ...

@disjoint_base
class NativeState(NativeBase, State[Owner]):
    def update(self, owner: Owner, dt: float, /) -> None: ...
    def fixed_update(self, owner: Owner, dt: float, /) -> None: ...
