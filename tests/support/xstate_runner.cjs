// Runs the scenarios of random_configs.py in XState. Reads a JSON list of scenarios from stdin, and writes
// the result of each step to stdout. A step with a `skip_reason` cannot be compared, and ends its scenario.
const { createActor, createMachine, SimulatedClock } = require("xstate");

const isLeaf = (node) => Object.keys(node.states).length === 0;

// XState selects `always` transitions from the leaves in entry order, and fsmcore in document order.
function dependsOnEntryOrder(snapshot, isEnabled) {
  const selectSources = (leaves) => {
    const sourceIds = new Set();
    for (let node of leaves) {
      while (node && !node.always?.some(isEnabled)) node = node.parent;
      if (node) sourceIds.add(node.id);
    }
    return [...sourceIds].join();
  };
  const leaves = snapshot._nodes.filter(isLeaf);
  return selectSources(leaves) !== selectSources(leaves.toSorted((a, b) => a.order - b.order));
}

function runScenario({ config, steps, actions, guards }) {
  const results = [];
  let log = [];
  let step = steps[0];
  let skipReason = null;
  const isEnabled = ({ guard }) => !guard || step.true_guards.includes(guard.type ?? guard);
  const machine = createMachine(
    { ...config, options: { maxIterations: 60 } },
    {
      actions: Object.fromEntries(actions.map((name) => [name, () => log.push(name)])),
      guards: Object.fromEntries(guards.map((name) => [name, () => isEnabled({ guard: name })])),
    },
  );
  const clock = new SimulatedClock();
  const inspect = (event) => {
    if (event.type === "@xstate.microstep" && dependsOnEntryOrder(event.snapshot, isEnabled)) {
      skipReason = "order";
    }
  };
  const actor = createActor(machine, { clock, inspect });
  actor.subscribe({
    error: (error) => (skipReason = /Infinite loop/.test(error.message) ? "loop" : `${error}`),
  });
  for (step of steps) {
    if (step === steps[0]) actor.start();
    else if (step.send) actor.send({ type: step.send });
    else for (let ms = 0; ms < step.wait; ms++) clock.increment(1);
    const leaves = actor.getSnapshot()._nodes.filter(isLeaf);
    const paths = leaves.map((node) => node.path.join("/")).sort();
    results.push({ log, paths, skip_reason: skipReason, done: actor.getSnapshot().status === "done" });
    log = [];
    if (skipReason) break;
  }
  return results;
}

console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map(runScenario)));
