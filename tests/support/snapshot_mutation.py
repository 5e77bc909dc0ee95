"""Random corruption of snapshots, for tests of validation on restore."""

import json

REPLACEMENT_VALUES = [
    *(None, True, -1, 0, 1, 2, 3, 17, 2**31, 2**62, 2**63, 10**30, -(10**18), 0.5, 1e300, 1e-300),
    *(float("nan"), float("inf"), "", "running", "stopped", "tick", "after", "timer", "mail", "Walk", "legs"),
    *("antigravity:fly", "this:s", "os:system", [], [0], [[]], {}, {"state": 0, "entered": 0}),
]


def iter_items(value):
    """Yield (container, key) for every item of every dict and list in `value`, depth first."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from iter_items(value[key])


def mutate_snapshot(snapshot, rng):
    """Delete, duplicate or overwrite one random item of `snapshot`, in place."""
    container, key = rng.choice(list(iter_items(snapshot)))
    mutation = rng.randrange(5)
    if mutation == 0:
        del container[key]
    elif mutation == 1 and isinstance(container, list):
        container.append(container[key])
    elif mutation == 2:
        source, source_key = rng.choice(list(iter_items(snapshot)))
        container[key] = json.loads(json.dumps(source[source_key]))
    else:
        container[key] = json.loads(json.dumps(rng.choice(REPLACEMENT_VALUES)))
