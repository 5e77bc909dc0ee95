from fsmcore import Graph, NativeState, State, StateMachine, StateRef

class Crop:
    season: float
    age: float
    height: float
    speed: float
    harvests: int
    def __init__(
        self,
        initial: StateRef[Crop] | None = None,
        *,
        season: float,
        height: float = 0.0,
        graph: Graph[Crop] | None = None,
    ) -> None: ...
    @property
    def fsm(self) -> StateMachine[Crop]: ...

class Falling(NativeState[Crop]): ...
class Growing(NativeState[Crop]): ...
class Ripe(State[Crop]): ...
