import { bindTalkButton } from "/voice/client/talk-button.js";
import { VoiceCall } from "/voice/client/voice-call.js";

const call = new VoiceCall({ url: "/voice/" });
const byId = (id) => document.getElementById(id);
let stage = null;

/** Strings among the children stay text, whatever the learner or the model has said. */
function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function showStage() {
  const names = stage.all.map((name) => element("li", name));
  names[stage.all.indexOf(stage.name)].ariaCurrent = "step";
  byId("stages").replaceChildren(...names);
  byId("task").textContent = stage.task;
  const waits = stage.wait && !call.pushToTalk;
  byId("hint").textContent = waits ? `Take your time: you can pause for up to ${stage.wait} seconds.` : "";
  byId("done").hidden = !waits;
  byId("skip").hidden = stage.name === stage.all.at(-1);
  byId("lesson").hidden = false;
}

function showCard({ turn, title, heard, scores, before }) {
  const figures = Object.entries(scores).map(([label, score]) => {
    const lastTime = before?.[label] === undefined ? "" : `last time ${before[label]}`;
    return element("li", element("strong", score), label, element("small", lastTime));
  });
  const card = element("article", element("h3", title), element("ul", ...figures), element("q", heard));
  card.id = `turn-${turn}`;
  byId(card.id)?.remove(); // a turn that was reopened is scored again
  byId("cards").prepend(card);
}

function showProblem({ code, message }) {
  if (code !== "cancelled") byId("problem").textContent = message;
}

call.addEventListener("message", ({ detail: { name, data } }) => {
  if (name === "card") showCard(data);
  if (name === "stage") {
    stage = data;
    showStage();
  }
});
call.addEventListener("journal", ({ detail }) => {
  if (detail.type === "reply_started") byId("caption").replaceChildren("Tutor: ");
  if (detail.type === "words_heard") byId("caption").append(detail.text);
  if (detail.type === "transcript" && detail.text && detail.intent === "turn") {
    byId("caption").replaceChildren("You: ", detail.text);
  }
});
call.addEventListener("statechange", ({ detail }) => {
  byId("call").textContent =
    { idle: "Start the lesson", connecting: "Connecting…" }[detail] ?? "End the lesson";
  byId("welcome").hidden = detail !== "idle";
  if (detail === "idle") byId("lesson").hidden = true;
});
call.addEventListener("error", ({ detail }) => showProblem(detail));

byId("call").onclick = () => {
  if (call.state !== "idle") return call.hangUp();
  for (const id of ["problem", "caption", "cards"]) byId(id).replaceChildren();
  call.start().catch(showProblem);
};
byId("done").onclick = () => call.endTurn();
byId("skip").onclick = () => {
  call.dropTurn(); // or half an answer would count for the next stage
  call.send("skip", stage.name);
};
byId("push-to-talk").onchange = ({ target }) => {
  call.pushToTalk = target.checked;
  byId("talk").hidden = !target.checked;
  byId("talk").focus(); // in the checkbox, the space bar would switch it off again
  showStage();
};
bindTalkButton(byId("talk"), call);
