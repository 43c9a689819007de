// Tells a press that is meant for what a button does now from the tail of one that was meant for what it did.

const SETTLE_MS = 700; // longer than a double click or tap, and shorter than reading a question

let keyIsHeld = false;
for (const type of ["keydown", "pointerdown"]) {
  // A bundler may also load this on a server, where there is nothing to listen to.
  globalThis.addEventListener?.(type, noteRepeat, true);
}

// Space clicks only once, when it is let go, so holding it down is one press.
function noteRepeat({ repeat, key }) {
  keyIsHeld = repeat === true && key === "Enter";
}

/** Whether the event is the second click of a double click, or comes from a key that is held down. */
export function isRepeat(event) {
  return event.detail > 1 || event.repeat === true || (keyIsHeld && event.isTrusted);
}

/** Refuses presses for a moment after what is under the pointer has changed, and while they keep coming. */
export class PressGuard {
  #settledAt = -Infinity;

  /** @returns {number} Milliseconds until a press counts. */
  get wait() {
    return Math.max(this.#settledAt - performance.now(), 0);
  }

  restart() {
    this.#settledAt = performance.now() + SETTLE_MS;
  }

  accepts(event) {
    const accepted = !this.wait && !isRepeat(event);
    this.restart();
    return accepted;
  }
}
