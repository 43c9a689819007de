import { FloorDisplay } from "./floor.js";
import { MedianGap, withPlayback } from "./gaps.js";
import { animateMeters } from "./meters.js";
import { MicrophonePicker } from "./microphones.js";
import { Notice } from "./notice.js";
import { pageToken } from "./page-token.js";
import { isRepeat } from "./presses.js";
import { ServerStatus } from "./server-status.js";
import { TalkMode } from "./talk-mode.js";
import { TaskList } from "./tasks.js";
import { Transcript } from "./transcript.js";
import { VoiceCall, VoiceCallError } from "./voice-call.js";

const CALL_LABELS = { idle: "Start call", connecting: "Cancel", live: "End call", reconnecting: "End call" };
const FATAL_ERROR_WITHIN_S = 2;

const byId = (id) => document.getElementById(id);

const call = new VoiceCall({ audio: byId("agent-audio") });
call.token = pageToken;
const notice = new Notice(byId("notice"));
const transcript = new Transcript(byId("transcript"));
const tasks = new TaskList(byId("tasks"), call, notice);
const medianGap = new MedianGap(byId("median"), byId("median-label"));
const floor = new FloorDisplay(byId("floor"));
const talkMode = new TalkMode(byId("push-to-talk"), byId("talk"), call, floor);
const microphones = new MicrophonePicker(byId("microphone"), call, notice);
const server = new ServerStatus(byId("pipeline"), notice);
let lastTiming = null;
let lastErrorAt = -Infinity;

async function startCall() {
  notice.clear();
  call.pipeline = byId("pipeline").value;
  try {
    await call.start();
  } catch (error) {
    if (error.code !== "cancelled") notice.show(error.message);
    if (error.code === "server-busy" || error.code === "server-unreachable") server.watch();
  }
  // Device names become readable once the microphone has been granted.
  microphones.refresh();
}

function showState(state) {
  document.body.dataset.state = state;
  byId("call-label").textContent = CALL_LABELS[state];
  // A control that is disabled while focused would strand a keyboard user.
  if (state === "idle" && byId("typed-turn").contains(document.activeElement)) byId("call").focus();
  byId("text").disabled = state !== "live";
  byId("send").disabled = state !== "live";
  byId("pipeline").disabled = state !== "idle";
  floor.showCallState(state);
  if (state === "connecting") animateMeters(call, byId("caller-level"), byId("agent-level"));
  if (state === "idle") {
    byId("resume").hidden = true;
    transcript.settle();
    tasks.settle();
  }
}

function showJournalEvent(event) {
  transcript.apply(event);
  tasks.apply(event);
  switch (event.type) {
    case "call_started":
      medianGap.clear();
      lastTiming = null;
      lastErrorAt = -Infinity;
      break;
    case "floor":
      floor.showHolder(event.state);
      break;
    case "turn_timing":
      medianGap.set(event);
      lastTiming = event;
      break;
    case "client_played":
      if (event.reply === lastTiming?.reply) showJournalEvent(withPlayback(lastTiming, event));
      break;
    case "error":
      lastErrorAt = event.at;
      notice.show(`The server reported an error (${event.source}): ${event.message}`);
      break;
    case "call_ended":
      // An error just before the end says more than the reason does.
      if (event.at - lastErrorAt > FATAL_ERROR_WITHIN_S)
        notice.show(`The call ended: ${event.reason}`, "info");
      break;
  }
}

call.addEventListener("statechange", ({ detail }) => showState(detail));
call.addEventListener("journal", ({ detail }) => showJournalEvent(detail));
call.addEventListener("error", ({ detail }) => notice.show(detail.message));
call.addEventListener("audioblocked", () => {
  byId("resume").hidden = false;
});

byId("call").addEventListener("click", (event) => {
  if (isRepeat(event)) return; // the first press has turned it into the opposite button
  if (call.state === "idle") startCall();
  else call.hangUp();
});

byId("mute").addEventListener("click", () => {
  call.muted = !call.muted;
  byId("mute").setAttribute("aria-pressed", call.muted);
  floor.showMuted(call.muted);
  talkMode.render();
});

byId("resume").addEventListener("click", () => {
  call.resumeAudio();
  byId("resume").hidden = true;
  byId("transcript").focus();
});

byId("typed-turn").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("text").value.trim();
  if (!text) return;
  try {
    call.sendText(text);
    byId("text").value = "";
  } catch (error) {
    notice.show(error.message);
  }
});

if (!window.isSecureContext) notice.show(new VoiceCallError("insecure-context").message);
microphones.refresh();
server.watch();
