import { element } from "./elements.js";

// Bars share one scale so that turns can be compared at a glance; a longer gap fills the bar.
const FULL_BAR_MS = 1000;

const formatMs = (ms) => `${Math.round(ms)} ms`;

/** A `turn_timing` with what this browser added to it, by its `client_played`. */
export function withPlayback(timing, played) {
  const stages = { ...timing.stages, network: played.round_trip_ms, client_buffer: played.buffer_ms };
  return { ...timing, stages, gap_ms: Object.values(stages).reduce((sum, ms) => sum + ms) };
}

/** One turn's gap and a bar of its stages, which opens into their figures. */
export function gapBreakdown({ gap_ms: gapMs, stages }) {
  const bar = element("span", "stage-bar");
  const figures = element("dl", "stages");
  for (const [stage, ms] of Object.entries(stages ?? {})) {
    const name = stage.replaceAll("_", " ");
    const segment = element("span");
    segment.dataset.stage = stage;
    segment.title = `${name}: ${formatMs(ms)}`;
    segment.style.width = `${(100 * Math.max(0, ms)) / Math.max(FULL_BAR_MS, gapMs)}%`;
    bar.append(segment);

    const figure = element("div", "", element("dt", "", name), element("dd", "", formatMs(ms)));
    figure.dataset.stage = stage;
    figures.append(figure);
  }
  bar.setAttribute("aria-hidden", "true");
  const summary = element("summary", "", "Gap ", element("span", "gap", formatMs(gapMs)), bar);
  return element("details", "timing", summary, figures);
}

/** The median of the call's gaps so far. */
export class MedianGap {
  #figure;
  #label;
  #gaps = new Map();

  constructor(figure, label) {
    this.#figure = figure;
    this.#label = label;
  }

  set({ reply, gap_ms: gapMs }) {
    if (!Number.isFinite(gapMs)) return;
    const gaps = [...this.#gaps.set(reply, gapMs).values()].sort((a, b) => a - b);
    const count = gaps.length;
    const middle = (count - 1) / 2;
    this.#figure.textContent = formatMs((gaps[Math.floor(middle)] + gaps[Math.ceil(middle)]) / 2);
    this.#label.textContent = `Median gap, ${count} ${count === 1 ? "turn" : "turns"}`;
  }

  clear() {
    this.#gaps.clear();
    this.#figure.textContent = "–";
    this.#label.textContent = "Median gap";
  }
}
