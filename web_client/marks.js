import { element } from "./elements.js";

const UNDECIDED = ["ducked", "held"];
const MOST_MARKS = 12;

/** What a change of the floor did to the reply that is playing, if anything. */
export function overlapMark(before, state, reason) {
  if (state === "ducked") return { kind: "ducked", text: "ducked" };
  if (state === "held") return { kind: "paused", text: "paused" };
  if (!UNDECIDED.includes(before)) return null;
  if (state === "agent") return { kind: "resumed", text: `resumed: ${reason}` };
  // Words that come late stop the reply and end the turn in one step, so the reason for yielding varies.
  return reason === "reply finished" ? null : { kind: "yielded", text: "yielded" };
}

export function addMark(turn, { kind, text }) {
  const marks = turn.querySelector(".marks") ?? turn.appendChild(element("ul", "marks"));
  marks.appendChild(element("li", "", text)).dataset.mark = kind;
  if (marks.children.length > MOST_MARKS) marks.firstChild.remove();
}
