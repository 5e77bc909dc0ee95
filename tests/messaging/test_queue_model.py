"""The delayed message queue, compared with a model that searches linearly for the earliest message.

Times are integer microseconds, so that the model is exact.
"""

import random
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from message_recorder import MessageRecorder

from fsmcore import World

MILLISECOND, SECOND = 10**3, 10**6
DAY = 86_400 * SECOND
YEAR = 365 * DAY
TIME_TOLERANCE = 1
MAX_CHAIN_LENGTH = 1000


def to_seconds(microseconds):
    return microseconds / SECOND


def round_to_representable(microseconds):
    """Round a time of a day or more down to 1/8 s, which a float represents with nanosecond precision."""
    return microseconds if microseconds < DAY else microseconds - microseconds % (SECOND // 8)


@dataclass
class ModelMessage:
    sequence_number: int
    due: int
    period: int
    handler_calls: tuple
    chain_length: (
        int  # The number of chained waits in this frame that led to this message, including its own.
    )

    def is_deliverable_by(self, end):
        return self.due <= end + TIME_TOLERANCE and self.chain_length <= MAX_CHAIN_LENGTH


class ModelQueue:
    def __init__(self):
        self.now, self.sent_count, self.pending_messages, self.delivered = 0, 0, {}, []
        self.chain_length = 0

    def send(self, delay, repeat=False, handler_calls=()):
        self.pending_messages[self.sent_count] = ModelMessage(
            self.sent_count, self.now + delay, delay * repeat, handler_calls, self.chain_length + 1
        )
        self.sent_count += 1

    def cancel(self, sequence_number):
        return (
            self.sent_count > 0
            and self.pending_messages.pop(sequence_number % self.sent_count, None) is not None
        )

    def update(self, dt):
        end = self.now + dt
        for msg in self.pending_messages.values():
            msg.chain_length = 1
        while due := [
            candidate for candidate in self.pending_messages.values() if candidate.is_deliverable_by(end)
        ]:
            msg = min(due, key=lambda candidate: (candidate.due, candidate.sequence_number))
            self.delivered.append((msg.sequence_number, msg.due))
            self.now, self.chain_length = msg.due, msg.chain_length
            msg.chain_length += 1
            msg.due += msg.period
            if not msg.period:
                del self.pending_messages[msg.sequence_number]
            calls, msg.handler_calls = msg.handler_calls, ()
            apply_calls(self, calls)
        self.now = end

    def list_pending(self):
        return list(self.pending_messages)

    def get_next_due(self):
        times = [to_seconds(max(msg.due, self.now)) for msg in self.pending_messages.values()]
        return pytest.approx(min(times), rel=1e-15, abs=1e-8) if times else None


class RealQueue:
    def __init__(self, use_timers=False):
        self.world, self.use_timers = World(fixed_dt=None), use_timers
        self.recorder, self.handles, self.delivered = (
            self.world.add(MessageRecorder(self.record_delivery)),
            [],
            [],
        )

    def send(self, delay, repeat=False, handler_calls=()):
        sequence_number, calls = len(self.handles), list(handler_calls)
        if self.use_timers and sequence_number % 2:
            self.handles.append(
                self.recorder.fsm.set_timer(sequence_number, to_seconds(delay), calls, repeat=repeat)
            )
        else:
            self.handles.append(
                self.world.send(0, sequence_number, calls, delay=to_seconds(delay), repeat=repeat)
            )

    def cancel(self, sequence_number):
        return bool(self.handles) and self.handles[sequence_number % len(self.handles)].cancel()

    def update(self, dt):
        self.world.update(to_seconds(dt))

    def record_delivery(self, msg):
        self.delivered.append((msg.kind, round(msg.time * SECOND)))
        calls = msg.data[:]
        msg.data.clear()
        apply_calls(self, calls)

    def list_pending(self):
        sequence_numbers = [msg.kind for msg in self.handles if msg.pending]
        assert self.world.pending == len(sequence_numbers)
        return sequence_numbers


def apply_calls(queue, calls):
    return [getattr(queue, name)(*args) for name, *args in calls]


def assert_matches_model(calls, use_timers=False):
    model, real = ModelQueue(), RealQueue(use_timers)
    for call in calls:
        assert apply_calls(real, [call]) == apply_calls(model, [call])
        if call[0] == "update":
            assert (real.delivered, real.list_pending()) == (model.delivered, model.list_pending())
            real.delivered, model.delivered = [], []
        assert real.world.next_due == model.get_next_due()
    assert real.list_pending() == model.list_pending()


def make_duration_strategy(minimum):
    """Return a strategy for durations from `minimum` to one year, with equal weight for each scale."""
    scales = [10 * MILLISECOND, SECOND, 600 * SECOND, DAY, YEAR]
    return st.one_of(*(st.integers(minimum, maximum).map(round_to_representable) for maximum in scales))


DELAYS = make_duration_strategy(MILLISECOND) | st.sampled_from(
    [MILLISECOND, 2097, 2098, 134_217, 134_218, SECOND]
)
CANCELS = st.tuples(st.just("cancel"), st.integers(0, 200))
HANDLER_CALLS = st.lists(CANCELS | st.tuples(st.just("send"), DELAYS), max_size=3).map(tuple)
SENDS = st.tuples(st.just("send"), DELAYS, st.just(False), HANDLER_CALLS)
REPEATS = st.tuples(st.just("send"), DELAYS, st.just(True), HANDLER_CALLS)
UPDATES = st.tuples(st.just("update"), make_duration_strategy(0) | DELAYS)


@pytest.mark.slow
@pytest.mark.parametrize("initial_count", [0, 14, 40])
@settings(max_examples=40)
@given(data=st.data(), use_timers=st.booleans())
def test_random_calls_match_model(initial_count, data, use_timers):
    initial_delays = data.draw(st.lists(DELAYS, min_size=initial_count, max_size=initial_count))
    later_calls = data.draw(st.lists(SENDS | CANCELS | UPDATES, min_size=5, max_size=25))
    assert_matches_model(
        [*(("send", delay) for delay in initial_delays), *later_calls, ("update", 2 * YEAR)], use_timers
    )


@pytest.mark.parametrize("initial_count", [0, 20])
@settings(max_examples=25)
@given(calls=st.lists(REPEATS | SENDS | CANCELS | UPDATES, min_size=4, max_size=10), use_timers=st.booleans())
def test_repeating_messages_match_model(initial_count, calls, use_timers):
    assert_matches_model(
        [*[("send", YEAR)] * initial_count, *calls, ("update", SECOND), ("update", 0)], use_timers
    )


@pytest.mark.parametrize("seed", range(4))
def test_long_simulation_matches_model(seed):
    rng = random.Random(seed)

    def draw_duration(minimum, maximum):
        return round_to_representable(round(minimum * (maximum / minimum) ** rng.random()))

    calls = []
    for _ in range(500):
        calls += [("send", draw_duration(MILLISECOND, YEAR))] * rng.choice([0, 1, 1, 2, 5])
        calls += [("cancel", rng.randrange(1000))] * rng.randrange(2)
        calls.append(("update", draw_duration(1, YEAR // 100 if rng.random() < 0.1 else SECOND)))
    assert_matches_model([*calls, ("update", YEAR)])


@pytest.mark.parametrize("count", [1, 15, 16, 17, 33, 5000])
@pytest.mark.parametrize("delay", [MILLISECOND, SECOND, YEAR])
def test_equal_delays_keep_send_order_after_cancellations(count, delay):
    real = RealQueue()
    for _ in range(count):
        real.send(delay)
    for sequence_number in range(1, count, 3):
        real.cancel(sequence_number)
    real.update(delay - 500)
    assert real.delivered == []
    real.update(501)
    assert real.delivered == [
        (sequence_number, delay) for sequence_number in range(count) if sequence_number % 3 != 1
    ]


def test_single_long_frame_delivers_all_messages_in_due_order():
    rng, real = random.Random(0), RealQueue()
    delays = [
        round_to_representable(round(MILLISECOND * (YEAR / MILLISECOND) ** rng.random()))
        for _ in range(10_000)
    ]
    for delay in delays:
        real.send(delay)
    real.update(YEAR)
    assert real.delivered == sorted(enumerate(delays), key=lambda delivery: delivery[1])
