// People let go of a button before their last syllable has ended. The server listens on for a little longer.
const TAIL_MS = 250;

/** The turns of one call that its caller begins and ends by hand. */
export class Turns {
  /** Whether the caller is in such a turn, or in the tail that follows its end. */
  isOpen = false;
  #outbox;
  #onChange;
  #tail;

  constructor(outbox, onChange) {
    this.#outbox = outbox;
    this.#onChange = onChange;
  }

  start() {
    this.#outbox.addCommand("start_turn");
    this.#setOpen(true);
  }

  end() {
    this.#outbox.addCommand("end_turn");
    this.#tail ??= setTimeout(() => this.#setOpen(false), TAIL_MS);
  }

  drop() {
    this.#outbox.addCommand("drop_turn");
    this.#setOpen(false);
  }

  #setOpen(isOpen) {
    clearTimeout(this.#tail);
    this.#tail = undefined;
    this.isOpen = isOpen;
    this.#onChange();
  }
}
