import { element } from "../elements.js";
import { clock } from "./time.js";

export const GUTTER = 58;
const TICK_SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
const LEAST_TICK_PX = 80;

/** Draws the part of a call between `view.since` and `view.until`. */
export function paint(canvas, lanes, view, levelsPerSecond, playhead) {
  const width = canvas.clientWidth;
  const height = lanes.at(-1).top + lanes.at(-1).height;
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  const scale = (width - GUTTER) / (view.until - view.since);
  const x = (seconds) => GUTTER + (seconds - view.since) * scale;
  const sheet = { pen, colour: palette(canvas), width, view, scale, x };

  paintTicks(sheet, height);
  for (const lane of lanes) {
    pen.fillStyle = sheet.colour("--quiet");
    pen.fillText(lane.name, 0, lane.top + Math.min(lane.height / 2, 20));
    if (lane.levels) paintLevels(sheet, lane, levelsPerSecond);
    else paintItems(sheet, lane);
  }
  if (playhead >= view.since) {
    pen.fillStyle = sheet.colour("--ink");
    pen.fillRect(x(playhead), 0, 1, height);
  }
}

/** Looks up the style sheet's variables, and each stage's colour, once for each drawing. */
function palette(canvas) {
  const known = new Map();
  return (name) => {
    if (!known.has(name)) {
      const probe = canvas.parentNode.appendChild(element("span"));
      probe.dataset.stage = name;
      known.set(name, getComputedStyle(probe).getPropertyValue(name.startsWith("--") ? name : "--stage"));
      probe.remove();
    }
    return known.get(name);
  };
}

function paintTicks({ pen, colour, view, scale, x }, height) {
  const step = TICK_SECONDS.find((seconds) => seconds * scale >= LEAST_TICK_PX) ?? view.until - view.since;
  for (let tick = Math.ceil(view.since / step); tick * step <= view.until; tick++) {
    pen.fillStyle = colour("--line");
    pen.fillRect(x(tick * step), 0, 1, height);
    pen.fillStyle = colour("--quiet");
    pen.fillText(clock(tick * step, step < 1 ? 2 : 0), x(tick * step) + 4, 8);
  }
}

function paintLevels({ pen, colour, width, view, scale }, lane, perSecond) {
  const index = (pixel) => Math.floor((view.since + (pixel - GUTTER) / scale) * perSecond);
  pen.fillStyle = colour(lane.colour);
  for (let pixel = GUTTER; pixel < width && index(pixel) < lane.levels.length; pixel++) {
    const under = lane.levels.subarray(index(pixel), Math.max(index(pixel + 1), index(pixel) + 1));
    const size = Math.max(1, (under.reduce((a, b) => Math.max(a, b)) / 255) * lane.height);
    pen.fillRect(pixel, lane.top + (lane.height - size) / 2, 1, size);
  }
}

function paintItems({ pen, colour, width, view, x }, lane) {
  for (const item of lane.items) {
    if (item.until < view.since || item.since > view.until) continue;
    const left = Math.max(x(item.since), GUTTER);
    const length = Math.max(Math.min(x(item.until), width) - left - 1, 1);
    const top = lane.top + (item.row ?? 0) * lane.rowHeight;
    pen.fillStyle = colour(item.stage ?? item.colour ?? "--edge");
    pen.globalAlpha = length < 4 ? 0.9 : item.stage ? 0.5 : 0.22;
    pen.fillRect(left, top, length, lane.rowHeight - 2);
    pen.globalAlpha = 1;
    if (length < 14) continue;
    pen.save();
    pen.clip(new Path2D(`M${left} ${top}h${length - 1}v${lane.rowHeight}H${left}z`));
    pen.fillStyle = colour("--ink");
    pen.fillText(item.label.slice(0, 300), left + 3, top + lane.rowHeight / 2 - 1);
    pen.restore();
  }
}
