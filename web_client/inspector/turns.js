import { element } from "../elements.js";
import { clock } from "./time.js";

const gapLabel = (turn) => (turn.gap_ms === null ? "no reply" : `${Math.round(turn.gap_ms)} ms`);

/** The call's turns, and the waterfall of the chosen one: at first, the slowest. */
export class TurnList {
  #list;
  #waterfall;
  #onChosen;
  #turns = [];
  #chosen = null;

  constructor(list, waterfall, onChosen) {
    this.#list = list;
    this.#waterfall = waterfall;
    this.#onChosen = onChosen;
  }

  show(turns, isNew) {
    if (isNew) this.#chosen = null;
    if (!isNew && JSON.stringify(turns) === JSON.stringify(this.#turns)) return;
    this.#turns = turns;
    this.#list.replaceChildren(...turns.map((turn) => this.#row(turn)));
    const slowest = turns.reduce((worst, turn) => (turn.gap_ms > worst.gap_ms ? turn : worst), turns[0]);
    this.#mark(turns[this.#chosen] ?? slowest);
  }

  choose(turn) {
    this.#chosen = this.#turns.findIndex(({ since }) => since === turn.since);
    this.#mark(turn);
  }

  #row(turn) {
    const parts = [
      element("time", "", clock(turn.since)),
      element("span", "", turn.text),
      element("b", "", gapLabel(turn)),
    ];
    const button = element("button", "", ...parts);
    button.type = "button";
    button.dataset.outcome = turn.outcome;
    button.addEventListener("click", () => {
      this.choose(turn);
      this.#onChosen(turn);
    });
    return element("li", "", button);
  }

  #mark(turn) {
    for (const [index, button] of this.#list.querySelectorAll("button").entries()) {
      button.ariaCurrent = String(this.#turns[index].since === turn.since);
    }
    this.#waterfall.replaceChildren(...(turn ? waterfallOf(turn) : []));
  }
}

function waterfallOf(turn) {
  const cutOff = turn.outcome === "cut off" ? ", and the caller had not finished" : "";
  const title = element("h2", "", `Turn ${turn.number}: ${gapLabel(turn)}${cutOff}`);
  const said = element("p", "", `“${turn.text}”`, turn.heard ? ` → “${turn.heard}”` : "");
  if (!turn.spans.length) return [title, said];
  const whole = Math.max(...turn.spans.map(({ until }) => until)) - turn.since || 1;
  const rows = turn.spans.map((span) => {
    const isLast = turn.spans.findLast(({ name }) => name === span.name) === span;
    const [ran, waited] = [1000 * (span.until - span.since), isLast ? (turn.stages[span.name] ?? 0) : 0];
    const bar = element("span", "bar", element("span", "critical"));
    bar.style.marginLeft = `${(100 * Math.max(0, span.since - turn.since)) / whole}%`;
    bar.style.width = `${ran / 10 / whole}%`;
    bar.firstChild.style.width = `${Math.min(100, (100 * waited) / (ran || 1))}%`;
    return stageRow(span.name, Math.round(ran), waited, bar);
  });
  for (const [name, waited] of Object.entries(turn.stages)) {
    if (waited >= 0.5 && !turn.spans.some((span) => span.name === name))
      rows.push(stageRow(name, "", waited, ""));
  }
  const head = element("tr", "", ...["ms", "ran", "critical", ""].map((name) => element("th", "", name)));
  return [title, said, element("table", "", head, ...rows), element("p", "", turn.advice)];
}

function stageRow(name, ran, waited, bar) {
  const cells = [name.replaceAll("_", " "), String(ran), String(Math.round(waited)), bar];
  const row = element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  row.dataset.stage = name;
  return row;
}
