import { element } from "./elements.js";
import { gapBreakdown } from "./gaps.js";
import { addMark, overlapMark } from "./marks.js";

const FOLLOW_WITHIN_PX = 60;

const wordsOf = (turn) => turn.querySelector(".words");

/** Draws both sides of the conversation from the call's journal. */
export class Transcript {
  #log;
  #openCallerTurn = null;
  #lastSpokenTurn = null;
  #floor = "idle";
  #replies = new Map();

  constructor(log) {
    this.#log = log;
    // A notice or a phone's keyboard shortens the log; keep its last lines in view, not its first.
    let height = log.clientHeight;
    new ResizeObserver(() => {
      log.scrollTop += Math.max(0, height - log.clientHeight);
      height = log.clientHeight;
    }).observe(log);
  }

  apply(event) {
    const log = this.#log;
    // Someone who has scrolled up to read is left where they are.
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < FOLLOW_WITHIN_PX;
    if (this.#draw(event) && following) log.scrollTop = log.scrollHeight;
  }

  /** Closes whatever the end of the call left open. */
  settle() {
    for (const turn of this.#log.querySelectorAll(".open")) {
      if (wordsOf(turn).textContent) turn.classList.remove("open");
      else turn.remove();
    }
    this.#openCallerTurn = null;
    this.#floor = "idle";
    this.#replies.clear();
  }

  /** Returns whether the event was one that the transcript shows. */
  #draw(event) {
    switch (event.type) {
      case "call_started":
        this.#log.replaceChildren();
        break;
      case "transcript":
        // The agent's own echo must not appear as the caller's words.
        this.#showLiveText(event.intent === "echo" ? "" : event.text);
        break;
      case "floor":
        this.#markOverlap(event);
        break;
      case "turn_reopened":
        // Its words come back in the turn that continues it.
        this.#lastSpokenTurn?.remove();
        break;
      case "turn_dropped":
        this.#showLiveText("");
        break;
      case "turn_ended":
        this.#endCallerTurn(event);
        break;
      case "reply_started":
        this.#replyTurn(event.reply);
        break;
      case "words_heard":
        wordsOf(this.#replyTurn(event.reply)).append(event.text);
        break;
      case "reply_ended":
        this.#endReply(event);
        break;
      case "text_shown": {
        const turn = this.#addTurn("shown", "Agent, written");
        wordsOf(turn).textContent = event.text;
        turn.classList.remove("open");
        break;
      }
      case "turn_timing":
        this.#replies.get(event.reply)?.querySelector(".timing")?.remove();
        if (Number.isFinite(event.gap_ms)) this.#replies.get(event.reply)?.append(gapBreakdown(event));
        break;
      default:
        return false;
    }
    return true;
  }

  #markOverlap({ state, reason }) {
    const mark = overlapMark(this.#floor, state, reason);
    const turn = this.#log.querySelector(".turn.agent.open");
    if (mark && turn) addMark(turn, mark);
    this.#floor = state;
  }

  #showLiveText(text) {
    if (text) {
      this.#openCallerTurn ??= this.#addTurn("caller", "You");
      wordsOf(this.#openCallerTurn).textContent = text;
    } else {
      this.#openCallerTurn?.remove();
      this.#openCallerTurn = null;
    }
  }

  #endCallerTurn({ text, source }) {
    let turn;
    if (source === "text") {
      // A typed turn can land in the middle of a spoken one, which stays open.
      turn = this.#addTurn("caller", "You, typed");
    } else {
      turn = this.#openCallerTurn ?? this.#addTurn("caller", "You");
      this.#openCallerTurn = null;
      this.#lastSpokenTurn = turn;
    }
    wordsOf(turn).textContent = text;
    turn.classList.remove("open");
  }

  #endReply({ reply, heard, unheard, cut }) {
    if (!heard && !this.#replies.has(reply)) return;
    const turn = this.#replyTurn(reply);
    const cutWords = cut ? unheard?.trim() : "";
    turn.classList.remove("open");
    wordsOf(turn).textContent = heard;
    if (cut) turn.querySelector(".speaker").append(", interrupted");
    if (cutWords) {
      // Most screen readers do not announce struck-through text.
      const label = element("span", "screen-reader-only", "Cut off, never spoken: ");
      wordsOf(turn).after(" ", label, element("s", "cut", cutWords));
    } else if (!heard) {
      turn.remove();
    }
  }

  #replyTurn(reply) {
    if (!this.#replies.has(reply)) this.#replies.set(reply, this.#addTurn("agent", "Agent"));
    return this.#replies.get(reply);
  }

  #addTurn(side, speaker) {
    const speech = element("p", "speech", element("span", "words"));
    speech.dir = "auto";
    const turn = element("div", `turn ${side} open`, element("p", "speaker", speaker), speech);
    this.#log.append(turn);
    return turn;
  }
}
