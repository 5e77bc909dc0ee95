"""An entity that records the messages that it receives, for tests of delivery order and timing."""

from fsmcore import Entity, State


class RecordingState(State):
    def on_message(self, recorder, msg):
        recorder.messages.append(msg)
        if recorder.callback:
            recorder.callback(msg)
        return True


class MessageRecorder(Entity):
    """Handles every message by appending it to `messages` and passing it to the optional `callback`."""

    def __init__(self, callback=None):
        super().__init__(RecordingState)
        self.messages = []
        self.callback = callback

    def drain_kinds(self):
        """Remove all recorded messages and return their kinds."""
        kinds = [msg.kind for msg in self.messages]
        self.messages.clear()
        return kinds


def make_raising_hook(error):
    """Return a hook or callback that accepts any positional arguments and raises `error`."""

    def hook(*args):
        raise error

    return hook
