import { VoiceCallError } from "./call-errors.js";
import { Link, sleep } from "./link.js";
import { Microphone } from "./microphone.js";
import { Outbox } from "./outbox.js";
import { Signalling } from "./signalling.js";
import { Turns } from "./turns.js";

const RECONNECT_MS = 30000; // as long as the server keeps the call
const ATTEMPT_MS = 5000;
const RETRY_MS = 500;
const QUIETEST_LEVEL_DB = -60;

/** All that one call holds, apart from `VoiceCall` so that its late results cannot touch the next call. */
export class Connection {
  #closing = new AbortController();
  signal = this.#closing.signal;
  ended = new Promise((resolve) => this.signal.addEventListener("abort", resolve));
  audioContext = new AudioContext();
  callerMeter = new LevelMeter(this.audioContext);
  agentMeter = new LevelMeter(this.audioContext);
  outbox = new Outbox();
  turns = new Turns(this.outbox, () => this.microphone.update());
  held = false;

  #options;
  /** @type {Link[]} The newest is in use. */
  #links = [];
  #iceServers = [];
  #eventsSeen = 0;
  #deadline;

  /** `options` has `iceServers`, `relay` and `codec`, and the callbacks that are used below. */
  constructor(server, headers, options) {
    this.#options = options;
    this.signalling = new Signalling(server, headers, this.signal);
    this.microphone = new Microphone(this, options);
  }

  get link() {
    return this.#links.at(-1);
  }

  /** Places the call. `onTimeout` gets the error if that takes too long once the microphone is granted. */
  async place(microphoneId, query, timeoutMs, onTimeout) {
    // Microphone first: without the permission, Firefox offers only addresses that a server cannot use.
    const asking = this.#options.iceServers ?? this.signalling.iceServers(ATTEMPT_MS);
    await this.microphone.use(microphoneId);
    this.#iceServers = await asking;
    this.signal.throwIfAborted();
    this.#deadline = setTimeout(() => {
      onTimeout(
        new VoiceCallError(this.link.peer.remoteDescription ? "connect-failed" : "server-unreachable"),
      );
    }, timeoutMs);
    await this.#newLink().negotiate((offer) => this.signalling.place(offer, query, timeoutMs));
    clearTimeout(this.#deadline);
    this.outbox.use(this.link);
  }

  /** @returns {Promise<boolean>} Whether the call has a link again. */
  async reconnect() {
    const deadline = performance.now() + RECONNECT_MS;
    while (!this.signal.aborted && performance.now() < deadline) {
      try {
        if (await this.#resume()) return true;
      } catch (error) {
        if (error.code === "server-refused") break;
        await sleep(RETRY_MS);
      }
    }
    return false;
  }

  close(reason) {
    this.#closing.abort(reason);
    clearTimeout(this.#deadline);
    this.microphone.track?.stop();
    for (const link of this.#links) link.close();
    this.audioContext.close().catch(() => {});
  }

  #newLink() {
    const { relay, codec, onTrack, onMessage, onLost } = this.#options;
    this.link?.leave();
    const link = new Link(this.microphone.track, {
      iceServers: this.#iceServers,
      relay,
      codec,
      onTrack: (track) => {
        this.agentMeter.listenTo(track);
        onTrack(track);
      },
      onMessage: (message) => {
        this.#eventsSeen += 1;
        onMessage(message);
      },
      onLost,
    });
    this.#links.push(link);
    return link;
  }

  async #resume() {
    this.link.leave();
    // The credentials that it began with may have expired.
    if (!this.#options.iceServers && this.#iceServers.length) {
      const fresh = await this.signalling.iceServers(ATTEMPT_MS);
      if (fresh.length) this.#iceServers = fresh;
      if (this.signal.aborted) return false;
    }
    const link = this.#newLink();
    const exchange = (offer) => this.signalling.resume(offer, this.#eventsSeen, ATTEMPT_MS);
    await Promise.race([link.negotiate(exchange), sleep(ATTEMPT_MS), this.ended]);
    if (!link.isOpen) return false;
    for (const old of this.#links.splice(0, this.#links.length - 1)) old.close();
    link.send({ type: "hold", on: this.held }); // the last change may have been lost
    this.outbox.use(link);
    return true;
  }
}

class LevelMeter {
  #analyser;
  #samples;
  #source;

  constructor(audioContext) {
    this.#analyser = audioContext.createAnalyser();
    this.#samples = new Float32Array(this.#analyser.fftSize);
  }

  listenTo(track) {
    this.#source?.disconnect();
    this.#source = this.#analyser.context.createMediaStreamSource(new MediaStream([track]));
    this.#source.connect(this.#analyser);
  }

  get level() {
    this.#analyser.getFloatTimeDomainData(this.#samples);
    const power = this.#samples.reduce((sum, sample) => sum + sample * sample, 0) / this.#samples.length;
    return Math.min(1, Math.max(0, 1 - (10 * Math.log10(power)) / QUIETEST_LEVEL_DB));
  }
}
