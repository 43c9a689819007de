/**
 * Makes a button, and the space bar, a call's push-to-talk:
 *
 *     call.pushToTalk = true;
 *     bindTalkButton(button, call);
 */

const USES_SPACE = "input, textarea, select";

/**
 * A turn lasts while the button is held by pointer or touch, or the space bar outside a field. For those who
 * cannot hold, Enter or an assistive tool's click starts it, and another ends it. Escape drops it. The
 * button's `aria-pressed` says whether it is held. It acts only in a live call that has `pushToTalk` and is
 * not muted.
 * @param {HTMLButtonElement} button
 * @param {import("./voice-call.js").VoiceCall} call
 * @param {{signal?: AbortSignal}} [options] Abort `signal` to unbind.
 */
export function bindTalkButton(button, call, { signal } = {}) {
  /** @type {number | "space" | "click" | null} A number is a pointer's id. */
  let holder = null;
  let hasSpace = false; // its press was ours, so its release must not click what has the focus
  const on = (target, type, listener) => target.addEventListener(type, listener, { signal });
  const isInUse = () => call.pushToTalk && ["live", "reconnecting"].includes(call.state);

  function press(by) {
    if (holder !== null || !isInUse() || call.state !== "live" || call.muted) return;
    holder = by;
    button.setAttribute("aria-pressed", true);
    call.startTurn();
  }

  function release(by, { drop = false } = {}) {
    if (holder === null || by !== holder) return;
    holder = null;
    button.setAttribute("aria-pressed", false);
    if (drop) call.dropTurn();
    else call.endTurn();
  }

  button.setAttribute("aria-pressed", false);
  // Or a finger that rests on it would scroll the page, or select its label.
  Object.assign(button.style, { touchAction: "none", userSelect: "none", webkitUserSelect: "none" });
  on(button, "contextmenu", (event) => event.preventDefault());
  on(button, "pointerdown", (event) => {
    if (event.button !== 0) return;
    button.setPointerCapture(event.pointerId);
    if (holder === "click") holder = event.pointerId;
    else press(event.pointerId);
  });
  on(window, "pointerup", ({ pointerId }) => release(pointerId));
  on(window, "pointercancel", ({ pointerId }) => release(pointerId, { drop: true }));
  on(button, "click", ({ detail, pointerType }) => {
    if (detail || pointerType) return; // the end of a press
    if (holder === null) press("click");
    else release("click");
  });

  on(window, "keydown", (event) => {
    const { key, repeat, ctrlKey, altKey, metaKey } = event;
    const [target] = event.composedPath();
    if (key === "Escape") release(holder, { drop: true });
    if (key === "Enter" && repeat && target === button) event.preventDefault();
    if (key !== " " || ctrlKey || altKey || metaKey) return;
    if (!repeat) hasSpace = isInUse() && !target.isContentEditable && !target.matches?.(USES_SPACE);
    if (hasSpace) event.preventDefault();
    if (hasSpace && !repeat) press("space");
  });
  on(window, "keyup", (event) => {
    if (event.key !== " " || !hasSpace) return;
    hasSpace = false;
    event.preventDefault();
    release("space");
  });

  // A key that is let go in another window is never reported here.
  on(window, "blur", () => release(holder));
  on(document, "visibilitychange", () => document.hidden && release(holder));
  on(call, "statechange", ({ detail }) => detail === "idle" && release(holder));
  signal?.addEventListener("abort", () => release(holder));
}
