import gc
from concurrent.futures import ThreadPoolExecutor
from inspect import signature

from hypothesis import HealthCheck, given, settings, strategies
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# Hypothesis also draws the constants in the project's imported modules. Those depend on which tests a
# worker ran earlier, and it has no setting for this, so its collection of them is left empty.
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_finish():
    """Hide the collected tests from the garbage collector, which many tests run."""
    # The first Hypothesis test looks for the referrers of its PRNG, and would not find a frozen one.
    given(strategies.none())(lambda value: None)()
    gc.collect()
    gc.freeze()


def pytest_pyfunc_call(pyfuncitem):
    """Run a test marked `own_thread` on a new thread.

    An inspector discovers every live world that its thread has updated, including those of earlier tests.
    """
    if pyfuncitem.get_closest_marker("own_thread") is None:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in signature(pyfuncitem.obj).parameters}
    with ThreadPoolExecutor(1) as executor:
        executor.submit(pyfuncitem.obj, **arguments).result()
    return True
