// The inspector's client. It sends the requested view, renders the response, and repeats.
// Strings from the application are only ever inserted as text, never as HTML.

import { Diagram } from "./diagram.js";

const POLL_INTERVAL_MS = 100;
const IDLE_TIMEOUT_MS = 3000; // A world with no new capture for this long is reported as not updating.
const CLOSE_REPLACED = 4000;

const $ = (id) => document.getElementById(id);
const formatNumber = (count) => count.toLocaleString("en");
const formatSeconds = (time) => `${time.toFixed(2)} s`;
const formatRemaining = (time, isPaused) => formatSeconds(time) + (isPaused ? ", paused" : "");

const NO_FILTER = { state: null, id: null, page: 0 };
const NO_SELECTION = { entity: null, pause_at: null };
const view = { world: null, graph: null, ...NO_FILTER, ...NO_SELECTION };
const pendingCommands = [];
let paused = false;
let isWorldPinned = false; // Whether the user selected the current world from the menu.
let lastCaptureTime = performance.now();
let captureError = "";

function updateView(changes) {
  Object.assign(view, changes);
  if ($("id").value.trim() !== (view.id ?? "")) $("id").value = view.id ?? "";
}

const diagram = new Diagram($("diagram"), $("zoom"), (path) =>
  updateView({ ...NO_FILTER, state: view.state === path ? null : path }),
);

// Elements are updated in place, so that a click or a text selection survives the next response.

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function syncChildren(parent, tag, items, update) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  items.forEach((item, index) =>
    update(parent.children[index] ?? parent.appendChild(document.createElement(tag)), item, index),
  );
}

function renderRows(id, rows, classes = []) {
  syncChildren($(id), "tr", rows, (row, cells, index) => {
    row.className = classes[index] ?? "";
    syncChildren(row, "td", cells, (cell, text) => setText(cell, text ?? ""));
  });
}

function renderOptions(id, options, selected) {
  syncChildren($(id), "option", options, (option, [value, text]) => {
    option.value = JSON.stringify(value);
    setText(option, text);
  });
  if ($(id).value !== JSON.stringify(selected)) $(id).value = JSON.stringify(selected);
}

function switchWorld(world) {
  updateView({ world, graph: null, ...NO_FILTER, ...NO_SELECTION });
  lastCaptureTime = performance.now();
  $("graphs").replaceChildren();
  diagram.update([], [], []);
  renderEntityList({ total: 0, page: 0, size: 0, rows: [] });
  renderEntity(null);
}

// Keep the current world if the user selected it, paused it or selected an entity in it. Otherwise prefer the
// largest running world, but switch only if that is more than twice the size of the current one.
function selectWorld(worlds) {
  const current = worlds.find((candidate) => candidate.number === view.world);
  if (current && (isWorldPinned || paused || view.entity !== null)) return current;
  isWorldPinned = false;
  const running = worlds.filter((candidate) => candidate.size !== undefined && !candidate.idle);
  const [largest] = running.sort((a, b) => b.size - a.size);
  if (running.includes(current) && 2 * current.size >= largest.size) return current;
  return largest ?? (current?.idle ? current : worlds[0]);
}

function renderWorlds(worlds) {
  const world = selectWorld(worlds);
  if (world && world.number !== view.world) switchWorld(world.number);
  const formatName = ({ name, number, idle }) => `${name} ${number}${idle ? " (idle)" : ""}`;
  renderOptions("world", worlds.map((candidate) => [candidate.number, formatName(candidate)]), view.world);
  paused = Boolean(world?.paused);
  $("pause").disabled = $("step").disabled = !world;
  $("pause").setAttribute("aria-pressed", paused);
  setText($("pause"), paused ? "Resume" : "Pause");
  const clock =
    world?.frame == null ? "" : `frame ${formatNumber(world.frame)} at ${formatSeconds(world.time)}`;
  setText($("clock"), clock);
  if (!world) setText($("status"), "Waiting for the game to update a world or a machine");
  else if (world.idle || performance.now() - lastCaptureTime > IDLE_TIMEOUT_MS) {
    setText($("status"), "The game is not updating this world");
  } else setText($("status"), captureError);
}

function renderWorldView(worldView) {
  lastCaptureTime = performance.now();
  captureError = worldView.error ?? "";
  if (worldView.error || worldView.world !== view.world) return;
  const isCurrent = Object.keys(view).every((key) => view[key] === worldView.view[key]);
  if (isCurrent) {
    const graphChanged = view.graph !== null && view.graph !== worldView.graph;
    const filterReset = graphChanged ? { state: null } : {};
    updateView({ graph: worldView.graph, page: worldView.list.page, ...filterReset });
  }
  syncChildren($("graphs"), "button", worldView.graphs, (button, [graph, name, count]) => {
    setText(button, `${name ?? "no graph"} · ${formatNumber(count)}`);
    button.setAttribute("aria-pressed", graph === worldView.graph);
    button.onclick = () => updateView({ graph, ...NO_FILTER, ...NO_SELECTION });
  });
  diagram.update(worldView.states, worldView.entity?.active.map(([path]) => path) ?? [], worldView.fired);

  // The server lists an undeclared state only while it is populated, so keep a selected one in the menu.
  const listStates = (selected) =>
    selected === null || worldView.states.some(([path]) => path === selected)
      ? worldView.states
      : [...worldView.states, [selected, 0]];
  const stateOptions = listStates(view.state).map(([path, count]) => [
    path,
    `${path} (${formatNumber(count)})`,
  ]);
  renderOptions("state", [[null, "any state"], ...stateOptions], view.state);
  const pauseOptions = listStates(view.pause_at).map(([path]) => [path, path]);
  renderOptions("pause-at", [[null, "no state"], ...pauseOptions], view.pause_at);
  renderEntityList(worldView.list);
  renderEntity(worldView.entity);
}

function renderEntityList({ total, page, size, rows }) {
  const cells = rows.map(([id, owner, path, time]) => [id, owner, path, formatSeconds(time)]);
  renderRows("entities", cells, rows.map(([id]) => (id === view.entity ? "selected" : "")));
  for (const row of $("entities").children) row.tabIndex = 0;
  const first = page * size;
  const range = `${formatNumber(first + 1)}–${formatNumber(first + rows.length)} of ${formatNumber(total)}`;
  setText($("range"), total ? range : "");
  $("previous").disabled = page === 0;
  $("next").disabled = first + size >= total;
}

function renderEntity(entity) {
  $("hint").hidden = Boolean(entity);
  $("portrait").hidden = !entity;
  if (!entity) return;
  $("portrait").classList.toggle("member", entity.member);
  setText($("name"), `${entity.owner} ${entity.id}`);
  setText($("condition"), entity.status);
  setText($("note"), entity.note);
  renderRows("active", entity.active.map(([path, time]) => [path, `for ${formatSeconds(time)}`]));
  renderRows(
    "edges",
    entity.edges.map(([from, trigger, to, , reason, location]) => [
      from,
      to ? `${trigger} → ${to}` : trigger,
      reason,
      location,
    ]),
    entity.edges.map(([, , , open]) => (open ? "open" : "closed")),
  );
  renderRows(
    "timers",
    entity.timers.map(([label, path, time, isPaused]) => [label, path, formatRemaining(time, isPaused)]),
  );
  renderRows("stack", entity.stack.map(([level, path]) => [`level ${level + 1}`, path]));
  renderRows("kept", entity.kept);
  renderRows(
    "unhandled",
    entity.unhandled.map(([time, kind, count]) => [
      formatSeconds(time),
      kind,
      count > 1 ? `× ${formatNumber(count)}` : "",
    ]),
  );
  renderRows(
    "steps",
    entity.steps.map(([time, from, to, cause]) => [
      formatSeconds(time),
      `${from ?? "(start)"} → ${to ?? "(stop)"}`,
      cause,
    ]),
  );
  renderRows("fields", entity.fields);
}

function selectEntity(event) {
  const row = event.target.closest("tr");
  if (row) updateView({ entity: row.firstChild.textContent, pause_at: null });
}

$("entities").onpointerdown = selectEntity;
$("entities").onkeydown = (event) => event.key === "Enter" && selectEntity(event);
$("world").onchange = () => {
  isWorldPinned = true;
  switchWorld(JSON.parse($("world").value));
};
$("state").onchange = () => updateView({ ...NO_FILTER, state: JSON.parse($("state").value) });
$("id").oninput = () => updateView({ ...NO_FILTER, id: $("id").value.trim() || null });
$("pause-at").onchange = () => updateView({ pause_at: JSON.parse($("pause-at").value) });
$("previous").onclick = () => updateView({ page: Math.max(view.page - 1, 0) });
$("next").onclick = () => updateView({ page: view.page + 1 });
$("drop").onclick = () => updateView(NO_SELECTION);
$("pause").onclick = () => pendingCommands.push(paused ? "resume" : "pause");
$("step").onclick = () => pendingCommands.push("step");

const socket = new WebSocket(`ws://${location.host}${location.pathname}socket`);
const sendRequest = () =>
  socket.readyState === WebSocket.OPEN &&
  socket.send(JSON.stringify({ view, order: pendingCommands.shift() }));
socket.onopen = sendRequest;
socket.onmessage = (event) => {
  const response = JSON.parse(event.data);
  setTimeout(sendRequest, POLL_INTERVAL_MS);
  if (response.picture) diagram.draw(response.picture);
  renderWorlds(response.worlds);
  if (response.sight) renderWorldView(response.sight);
};
socket.onclose = (event) => {
  $("pause").disabled = $("step").disabled = true;
  const wasReplaced = event.code === CLOSE_REPLACED;
  setText(
    $("status"),
    wasReplaced ? "Too many pages are open. Reload to take this one back" : "The game has ended",
  );
};
