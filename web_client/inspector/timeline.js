import { lanesOf } from "./lanes.js";
import { GUTTER, paint } from "./painter.js";
import { clock } from "./time.js";

const SHORTEST_VIEW_S = 0.5;
const AROUND_TURN_S = [-2.5, 3];
const DRAG_PX = 4;
const HINT = "Scroll to zoom, drag to move, and point at anything to read it.";

/** The part of the call that is in view, and the mouse, touch and keys that change it. */
export class Timeline {
  #canvas;
  #call = null;
  #lanes = [];
  #view = { since: 0, until: 1 };
  #playhead = -1;
  #drag = null;

  constructor(canvas, { onPoint, onPick }) {
    this.#canvas = canvas;
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw())).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
    canvas.addEventListener("wheel", (event) => this.#turnWheel(event), { passive: false });
    canvas.addEventListener("keydown", (event) => this.#press(event));
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#drag = { x: event.offsetX, seconds: this.#timeAt(event.offsetX), moved: false };
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!this.#drag) return onPoint(describe(this.#itemAt(event)));
      this.#drag.moved ||= Math.abs(event.offsetX - this.#drag.x) > DRAG_PX;
      if (this.#drag.moved) this.#shift(this.#drag.seconds - this.#timeAt(event.offsetX));
    });
    canvas.addEventListener("pointerup", (event) => {
      if (this.#drag && !this.#drag.moved) {
        onPoint(describe(this.#itemAt(event)));
        onPick(Math.max(0, this.#drag.seconds), this.#itemAt(event)?.turn);
      }
    });
    canvas.addEventListener("lostpointercapture", () => {
      this.#drag = null;
    });
    onPoint(HINT);
  }

  /** A view that reaches the end of a live call keeps up with it. */
  show(call, isNew) {
    const { since, until } = this.#view;
    const grown = isNew || until < this.#call.seconds ? 0 : call.seconds - until;
    this.#call = call;
    this.#lanes = lanesOf(call);
    if (isNew) this.#playhead = -1;
    if (isNew) this.#look(0, call.seconds);
    else this.#look(since && since + grown, until + grown);
  }

  showAround(seconds) {
    this.#look(seconds + AROUND_TURN_S[0], seconds + AROUND_TURN_S[1]);
  }

  zoom(factor, about = (this.#view.since + this.#view.until) / 2) {
    const { since, until } = this.#view;
    const length = Math.min(Math.max((until - since) * factor, SHORTEST_VIEW_S), this.#call.seconds);
    const start = about - ((about - since) * length) / (until - since);
    this.#look(start, start + length);
  }

  movePlayhead(seconds, keepInView) {
    this.#playhead = seconds;
    const { since, until } = this.#view;
    this.#shift(keepInView && (seconds < since || seconds > until) ? seconds - since : 0);
  }

  #turnWheel(event) {
    event.preventDefault();
    const length = this.#view.until - this.#view.since;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
      this.#shift((event.deltaX * length) / this.#canvas.clientWidth);
    else this.zoom(1.002 ** event.deltaY, this.#timeAt(event.offsetX));
  }

  #press(event) {
    const step = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey || !(step || factor)) return;
    event.preventDefault();
    if (step) this.#shift(step * (this.#view.until - this.#view.since));
    else this.zoom(factor);
  }

  #shift(seconds) {
    this.#look(this.#view.since + seconds, this.#view.until + seconds);
  }

  #look(since, until) {
    if (!this.#call) return;
    const length = Math.max(Math.min(until - since, this.#call.seconds), SHORTEST_VIEW_S);
    const start = Math.max(0, Math.min(since, this.#call.seconds - length));
    this.#view = { since: start, until: start + length };
    this.#canvas.dataset.view = `${clock(start, 1)} to ${clock(start + length, 1)}`;
    this.#draw();
  }

  #draw() {
    if (!this.#call || !this.#canvas.clientWidth) return;
    paint(this.#canvas, this.#lanes, this.#view, this.#call.levels.per_second, this.#playhead);
  }

  #timeAt(x) {
    const { since, until } = this.#view;
    return since + ((x - GUTTER) / (this.#canvas.clientWidth - GUTTER)) * (until - since);
  }

  #itemAt({ offsetX, offsetY }) {
    const lane = this.#lanes.find(({ top, height }) => offsetY >= top && offsetY < top + height);
    const row = lane && Math.floor((offsetY - lane.top) / lane.rowHeight);
    const near = (reach) => (item) =>
      (item.row ?? 0) === row &&
      item.since <= this.#timeAt(offsetX + reach) &&
      item.until >= this.#timeAt(offsetX - reach);
    return lane?.items?.find(near(0)) ?? lane?.items?.find(near(3));
  }
}

function describe(item) {
  if (!item) return HINT;
  const length = `${Math.round(1000 * (item.until - item.since))} ms`;
  return [clock(item.since, 2), length, item.label, item.detail].filter(Boolean).join(" · ");
}
