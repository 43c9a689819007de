const CALL_LABELS = { idle: "Not in a call", connecting: "Connecting…", reconnecting: "Reconnecting…" };
const HOLDER_LABELS = new Map([
  ["idle", "Listening"],
  ["caller", "You are speaking"],
  ["pause", "You paused"],
  ["thinking", "Thinking"],
  ["agent", "Agent is speaking"],
  ["ducked", "Agent lowers its voice"],
  ["held", "Agent waits for you"],
]);

/** Says who has the floor, or why nobody does. */
export class FloorDisplay {
  #element;
  #callState = "idle";
  #holder = "idle";
  #muted = false;
  #pushToTalk = false;

  constructor(element) {
    this.#element = element;
  }

  showCallState(state) {
    this.#callState = state;
    if (state === "idle") this.#holder = "idle";
    this.#render();
  }

  showHolder(holder) {
    this.#holder = holder;
    this.#render();
  }

  showMuted(muted) {
    this.#muted = muted;
    this.#render();
  }

  showPushToTalk(pushToTalk) {
    this.#pushToTalk = pushToTalk;
    this.#render();
  }

  #render() {
    const unheard = (this.#muted && "You are muted") || (this.#pushToTalk && "Your turn");
    const holderLabel = (this.#holder === "idle" && unheard) || HOLDER_LABELS.get(this.#holder);
    this.#element.textContent = CALL_LABELS[this.#callState] ?? holderLabel ?? "In a call";
    this.#element.dataset.floor = this.#callState === "live" ? this.#holder : "";
  }
}
