const ROW = 20;
const FLOOR_COLOURS = {
  caller: "--caller",
  pause: "--edge",
  thinking: "--waiting",
  agent: "--agent",
  ducked: "--danger",
  held: "--danger",
};

/**
 * A call's lanes, top to bottom. Each has a `name`, a `top` and a `height`, and either `levels` or `items`.
 * An item has `since`, `until`, `row`, `label`, `detail` and a `colour`, and may belong to a `turn`.
 */
export function lanesOf(call) {
  const items = (lane, colour) =>
    call.lanes[lane].map(([since, until, label, detail]) => ({ since, until, label, detail, colour }));
  const levels = (side) => Uint8Array.from(atob(call.levels[side]), (letter) => letter.charCodeAt(0));
  const floor = items("floor")
    .filter(({ label }) => label !== "idle")
    .map((item) => ({
      ...item,
      label: `${item.label}: ${item.detail}`,
      detail: "",
      colour: FLOOR_COLOURS[item.label],
    }));
  const lanes = [
    { name: "Caller", levels: levels("caller"), colour: "--caller" },
    { name: "", items: items("caller", "--caller") },
    { name: "Agent", levels: levels("agent"), colour: "--agent" },
    { name: "", items: items("agent", "--agent") },
    { name: "Floor", items: floor },
    { name: "Gaps", items: call.turns.map(gapOf) },
    { name: "Stages", items: inRows(call.turns.flatMap(stagesOf)) },
    { name: "Tasks", items: inRows([...items("tasks", "--waiting"), ...items("steps", "--edge")]) },
  ].filter((lane) => lane.name !== "Tasks" || lane.items.length);
  let top = ROW;
  for (const lane of lanes) {
    const rows = lane.items?.reduce((most, item) => Math.max(most, (item.row ?? 0) + 1), 1);
    Object.assign(lane, { top, rowHeight: ROW, height: lane.levels ? 2 * ROW : rows * ROW });
    top += lane.height + 4;
  }
  return lanes;
}

function gapOf(turn) {
  const label = turn.gap_ms === null ? "no reply" : `${Math.round(turn.gap_ms)} ms`;
  const until = turn.since + (turn.gap_ms ?? 1000) / 1000;
  const colour = turn.outcome === "answered" ? "--edge" : "--danger";
  return { since: turn.since, until, label, detail: `turn ${turn.number}, ${turn.outcome}`, colour, turn };
}

function stagesOf(turn) {
  return turn.spans.map(({ name, since, until }) => ({
    since,
    until,
    label: name.replaceAll("_", " "),
    detail: `${Math.round(turn.stages[name] ?? 0)} ms on the critical path`,
    stage: name,
    turn,
  }));
}

/** Items that overlap go on rows of their own. */
function inRows(items) {
  const freeFrom = [];
  for (const item of items.sort((a, b) => a.since - b.since || b.until - a.until)) {
    const free = freeFrom.findIndex((time) => time <= item.since + 0.001);
    item.row = free < 0 ? freeFrom.length : free;
    freeFrom[item.row] = item.until;
  }
  return items;
}
