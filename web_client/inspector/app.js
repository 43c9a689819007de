import { element } from "../elements.js";
import { Notice } from "../notice.js";
import { clock } from "./time.js";
import { Timeline } from "./timeline.js";
import { TurnList } from "./turns.js";

const LIST_EVERY_MS = 4000;
const LIVE_EVERY_MS = 1000;

const byId = (id) => document.getElementById(id);
const notice = new Notice(byId("notice"));
const audio = byId("recording");
const timeline = new Timeline(byId("timeline"), {
  onPoint: (text) => {
    byId("pointed").textContent = text;
  },
  onPick: (seconds, turn) => {
    if (!audio.hidden) audio.currentTime = seconds;
    if (turn) turns.choose(turn);
  },
});
const turns = new TurnList(byId("turns"), byId("waterfall"), (turn) => timeline.showAround(turn.since));
let shownId = null;
let listed = "";
let refresh;

async function get(path) {
  const response = await fetch(path, { cache: "no-store" }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.detail ?? `HTTP status ${response.status}.`);
  return body;
}

async function listCalls() {
  try {
    const calls = await get("calls");
    byId("empty").hidden = calls.length > 0;
    // Rebuilding the list would take the keyboard's focus from it.
    if (listed !== JSON.stringify(calls)) byId("calls").replaceChildren(...calls.map(callLink));
    listed = JSON.stringify(calls);
    if (!location.hash && calls.length) location.replace(`#${calls[0].id}`);
    markChosen();
  } catch (error) {
    notice.show(error.message);
  }
  setTimeout(listCalls, LIST_EVERY_MS);
}

function callLink({ id, agent, started, seconds, live }) {
  const when = new Date(started * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
  const length = live ? "live" : seconds === null ? "no end" : clock(seconds);
  const link = element(
    "a",
    live ? "live" : "",
    when,
    element("small", "", `${length} · ${agent.split(/[\\/]/).pop()}`),
  );
  link.href = `#${id}`;
  return element("li", "", link);
}

function markChosen() {
  for (const link of byId("calls").querySelectorAll("a"))
    link.ariaCurrent = String(link.hash === location.hash);
}

async function showCall() {
  clearTimeout(refresh);
  markChosen();
  const id = location.hash.slice(1);
  if (!id) return;
  const asked = performance.now();
  try {
    const call = await get(`calls/${encodeURIComponent(id)}/timeline`);
    if (id !== location.hash.slice(1)) return;
    notice.clear();
    draw(call, id !== shownId);
    shownId = id;
    // A long call takes the server longer to draw, so it is asked less often.
    if (call.live) refresh = setTimeout(showCall, Math.max(LIVE_EVERY_MS, 10 * (performance.now() - asked)));
  } catch (error) {
    byId("chosen").hidden = id !== shownId;
    notice.show(error.message);
  }
}

function draw(call, isNew) {
  byId("chosen").hidden = false;
  byId("summary").textContent = summaryOf(call);
  audio.hidden = !call.recorded;
  byId("unrecorded").hidden = call.recorded;
  if (isNew) audio.pause();
  // A live call's recording grows, and a browser reads its length only once.
  if (call.recorded && (isNew || audio.paused)) {
    const position = isNew ? 0 : audio.currentTime;
    audio.src = `calls/${call.id}/recording?until=${Math.ceil(call.seconds)}`;
    audio.currentTime = position;
  }
  timeline.show(call, isNew);
  turns.show(call.turns, isNew);
}

function summaryOf({ id, pipeline, seconds, live, complete, summary }) {
  const state = live ? ", live" : complete ? "" : ", cut off by a crash";
  const outcomes = Object.entries(summary.turns).filter(([, count]) => count);
  const median = summary.gap_ms.p50 === null ? "" : ` Median gap ${Math.round(summary.gap_ms.p50)} ms.`;
  const counts = outcomes.map(([outcome, count]) => `${count} ${outcome}`).join(", ") || "none";
  return `${id.slice(0, 8)}: ${pipeline}, ${clock(seconds)}${state}. Turns: ${counts}.${median} ${summary.advice}`;
}

function followPlayback() {
  timeline.movePlayhead(audio.currentTime, !audio.paused);
  if (!audio.paused) requestAnimationFrame(followPlayback);
}

audio.addEventListener("play", followPlayback);
audio.addEventListener("seeked", () => timeline.movePlayhead(audio.currentTime, false));
byId("zoom-in").addEventListener("click", () => timeline.zoom(0.5));
byId("zoom-out").addEventListener("click", () => timeline.zoom(2));
byId("zoom-all").addEventListener("click", () => timeline.zoom(Infinity));
window.addEventListener("hashchange", showCall);
listCalls();
showCall();
