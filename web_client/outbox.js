import { VoiceCallError } from "./call-errors.js";

// The server's own limits, so that a mistake is an exception where it is made.
const LONGEST_NAME = 64;
const MOST_DATA_BYTES = 16 * 1024;
const PER_SECOND = 20;
const BURST = 100;
const KIB_PER_SECOND = 32;
const KIB_BURST = 256;
const UNPRINTABLE = /(?! )[\p{C}\p{Z}]/u;

const bytesOf = (text) => new TextEncoder().encode(text).length;

/**
 * Sends one call's messages and turn commands, each once and in order, whatever happens to the network.
 * A link can be dead for seconds before that shows, so the latest are sent again on the next one. They are
 * numbered, and the server drops those that it has had.
 */
export class Outbox {
  #link;
  #number = 0;
  #unsent = [];
  #latest = [];
  #messagesLeft = BURST;
  #kibLeft = KIB_BURST;
  #refilledAt = performance.now();

  /** @param {import("./link.js").Link} link One that has just opened. */
  use(link) {
    this.#link = link;
    this.#unsent.unshift(...this.#latest.splice(0));
    this.#flush();
  }

  addCommand(type) {
    this.#add(JSON.stringify({ type, number: ++this.#number }));
  }

  /** @throws {VoiceCallError} `invalid-message` or `too-frequent`. */
  addMessage(name, data) {
    check(name, data);
    const text = JSON.stringify({ type: "page_message", number: ++this.#number, name, data });
    this.#spend(bytesOf(text) / 1024);
    this.#add(text);
  }

  #add(text) {
    this.#unsent.push(text);
    this.#flush();
  }

  #flush() {
    if (!this.#link?.isOpen) return;
    for (const text of this.#unsent.splice(0)) {
      this.#link.channel.send(text);
      this.#latest.push(text);
    }
    let room = KIB_BURST * 1024;
    const firstTooOld = this.#latest.findLastIndex((text) => {
      room -= text.length;
      return room < 0;
    });
    this.#latest = this.#latest.slice(firstTooOld + 1).slice(-BURST);
  }

  #spend(kib) {
    const now = performance.now();
    // What waits for a link reaches the server at once, so it must fit in one burst.
    const seconds = this.#unsent.length ? 0 : (now - this.#refilledAt) / 1000;
    this.#refilledAt = now;
    this.#messagesLeft = Math.min(this.#messagesLeft + seconds * PER_SECOND, BURST);
    this.#kibLeft = Math.min(this.#kibLeft + seconds * KIB_PER_SECOND, KIB_BURST);
    if (this.#messagesLeft < 1 || this.#kibLeft < kib) {
      const limit =
        this.#messagesLeft < 1
          ? `${PER_SECOND} messages a second, after a burst of ${BURST}`
          : `${KIB_PER_SECOND} KiB of messages a second, after a burst of ${KIB_BURST} KiB`;
      throw new VoiceCallError("too-frequent", { message: `A page may send ${limit}.` });
    }
    this.#messagesLeft -= 1;
    this.#kibLeft -= kib;
  }
}

function check(name, data) {
  const invalid = (message, cause) => new VoiceCallError("invalid-message", { message, cause });
  if (typeof name !== "string" || !name || [...name].length > LONGEST_NAME || UNPRINTABLE.test(name)) {
    throw invalid(`A message's name must be text of 1 to ${LONGEST_NAME} characters.`);
  }
  let json;
  try {
    json = JSON.stringify(data);
  } catch (cause) {
    throw invalid(`The data of the message "${name}" is not JSON: ${cause.message}`, cause);
  }
  if (json === undefined) throw invalid(`The data of the message "${name}" is not JSON.`);
  const bytes = bytesOf(json);
  if (bytes > MOST_DATA_BYTES) {
    throw invalid(`The message "${name}" has ${bytes} bytes of data. The limit is ${MOST_DATA_BYTES}.`);
  }
}
