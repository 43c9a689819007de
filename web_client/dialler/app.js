import { element } from "../elements.js";
import { Notice } from "../notice.js";
import { pageToken } from "../page-token.js";
import { isRepeat } from "../presses.js";
import { VoiceCall } from "../voice-call.js";
import { KEYS, Tones } from "./tones.js";

const LETTERS = ["", "ABC", "DEF", "GHI", "JKL", "MNO", "PQRS", "TUV", "WXYZ", "", "", ""];
const STATUS = {
  idle: "Call ended",
  connecting: "Ringing…",
  live: "Connected",
  reconnecting: "Reconnecting…",
};
const SHOWN_KEYS = 18;

const byId = (id) => document.getElementById(id);

const call = new VoiceCall({ audio: byId("agent-audio") });
call.token = pageToken;
const notice = new Notice(byId("notice"));
const tones = new Tones();
let clock;

async function startCall() {
  notice.clear();
  byId("pressed").value = "";
  byId("timer").textContent = "";
  call.codec = byId("codec").value;
  call.to = byId("number").value;
  try {
    await call.start();
  } catch (error) {
    if (error.code !== "cancelled") notice.show(error.message);
  }
}

function press(key) {
  if (call.state === "idle") {
    byId("number").value += key;
  } else if (call.state === "live") {
    call.sendKeys(key);
    byId("pressed").value = (byId("pressed").value + key).slice(-SHOWN_KEYS);
  }
  tones.key(key);
}

function startClock() {
  const began = performance.now();
  const tick = () => {
    const seconds = Math.floor((performance.now() - began) / 1000);
    byId("timer").textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  };
  tick();
  return setInterval(tick, 250);
}

function showState() {
  const { state, held } = call;
  document.body.dataset.state = state;
  byId("status").textContent = held && state === "live" ? "On hold" : STATUS[state];
  byId("dial").textContent = state === "idle" ? "Call" : "Hang up";
  byId("hold").disabled = state !== "live";
  byId("hold").setAttribute("aria-pressed", held);
  byId("number").disabled = state !== "idle";
  byId("codec").disabled = state !== "idle";
  tones.ringing = state === "connecting";
  if (state === "live") clock ??= startClock();
  if (state === "idle") {
    clearInterval(clock);
    clock = undefined;
    byId("resume").hidden = true;
  }
}

for (const [place, key] of [...KEYS].entries()) {
  const button = element("button", "", key, element("small", "", LETTERS[place]));
  button.type = "button";
  button.ariaLabel = key;
  button.addEventListener("click", () => press(key));
  byId("keypad").append(button);
}

call.addEventListener("statechange", showState);
call.addEventListener("error", ({ detail }) => notice.show(detail.message));
call.addEventListener("journal", ({ detail }) => {
  if (detail.type === "call_ended") notice.show(detail.reason, "info");
});
call.addEventListener("audioblocked", () => {
  byId("resume").hidden = false;
});

byId("dial").addEventListener("click", (event) => {
  if (isRepeat(event)) event.preventDefault(); // the first press has turned it into the opposite button
});

byId("phone").addEventListener("submit", (event) => {
  event.preventDefault();
  if (call.state === "idle") startCall();
  else call.hangUp();
  byId("dial").focus();
});

byId("muting").addEventListener("click", () => {
  call.muted = !call.muted;
  byId("muting").setAttribute("aria-pressed", call.muted);
});

byId("hold").addEventListener("click", () => {
  call.held = !call.held;
  showState();
});

byId("resume").addEventListener("click", () => {
  call.resumeAudio();
  byId("resume").hidden = true;
});

document.addEventListener("keydown", ({ key, target, repeat, ctrlKey, metaKey }) => {
  const plain = !repeat && !ctrlKey && !metaKey && key.length === 1;
  if (plain && KEYS.includes(key) && target !== byId("number")) press(key);
});
