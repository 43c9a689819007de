import { element } from "./elements.js";

const FRAME_MS = 400;

/** A task's browser or desktop as it is now, beside the steps so far. */
export class LiveScreen {
  #canvas = element("canvas", "picture");
  #steps = element("ol", "steps");
  #stopped = false;
  element = element("div", "screen", this.#canvas, this.#steps);

  /** @param {() => Promise<Blob | null>} fetchFrame */
  constructor(fetchFrame) {
    this.#canvas.setAttribute("role", "img");
    this.#canvas.setAttribute("aria-label", "The agent's screen");
    this.#follow(fetchFrame);
  }

  addStep({ text, outcome }) {
    const step = element("li", "", outcome === "done" ? text : `${text} (${outcome})`);
    step.dataset.outcome = outcome;
    this.#steps.append(step);
    this.#steps.scrollTop = this.#steps.scrollHeight;
  }

  stop() {
    this.#stopped = true;
  }

  async #follow(fetchFrame) {
    while (!this.#stopped) {
      const frame = document.hidden ? null : await fetchFrame();
      const picture = frame && (await createImageBitmap(frame).catch(() => null));
      if (picture) {
        Object.assign(this.#canvas, { width: picture.width, height: picture.height });
        this.#canvas.getContext("2d").drawImage(picture, 0, 0);
        picture.close();
      }
      await new Promise((resolve) => setTimeout(resolve, FRAME_MS));
    }
  }
}
