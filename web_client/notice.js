/** The one line that tells the caller what is wrong and what to do about it. */
export class Notice {
  #element;

  constructor(element) {
    this.#element = element;
  }

  get isEmpty() {
    return !this.#element.textContent;
  }

  /** @param {"error" | "info"} [tone] */
  show(text, tone = "error") {
    this.#element.dataset.tone = tone;
    // Setting the same text again would make a screen reader repeat it.
    if (this.#element.textContent !== text) this.#element.textContent = text;
  }

  /** Clears the notice only if it still says `text`, so a newer one survives. */
  withdraw(text) {
    if (this.#element.textContent === text) this.clear();
  }

  clear() {
    this.#element.textContent = "";
  }
}
