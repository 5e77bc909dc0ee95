"""Fuzz the API from hooks: enters and exits pair up, each message has one outcome, and two runs match."""

from api_fuzzer import ApiFuzzer
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule


class PairedFuzzers(RuleBasedStateMachine):
    fuzzers = ()

    @initialize(seed=st.integers(0, 2**32))
    def create_fuzzers(self, seed):
        self.fuzzers = ApiFuzzer(seed), ApiFuzzer(seed)

    @rule(count=st.integers(1, 6))
    def run_operations(self, count):
        for fuzzer in self.fuzzers * count:
            fuzzer.run_top_level(fuzzer.run_random_operation)

    @rule(dt=st.sampled_from([0, 0.016, 0.1, 1]))
    def run_frame(self, dt):
        for fuzzer in self.fuzzers:
            fuzzer.run_top_level(fuzzer.run_frame, dt)

    @rule(seconds=st.sampled_from([0, 0.1, 1]))
    def run_until(self, seconds):
        for fuzzer in self.fuzzers:
            fuzzer.run_top_level(fuzzer.advance_time, seconds)

    @rule(method_name=st.sampled_from(["do_save", "do_load", "do_replace"]))
    def save_load_or_replace(self, method_name):
        for fuzzer in self.fuzzers:
            fuzzer.run_top_level(getattr(fuzzer, method_name), None)

    @invariant()
    def check_invariants_and_compare_logs(self):
        for fuzzer in self.fuzzers:
            fuzzer.check_invariants()
        assert self.fuzzers[0].log == self.fuzzers[1].log

    def teardown(self):
        for fuzzer in self.fuzzers:
            fuzzer.shut_down()


TestPairedFuzzers = PairedFuzzers.TestCase
TestPairedFuzzers.settings = settings(max_examples=60, stateful_step_count=80)
