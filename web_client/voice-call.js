/**
 * A voice call to a voice-server, over WebRTC. It works in any page:
 *
 *     const call = new VoiceCall({ url: "https://voice.example.com/" });
 *     call.addEventListener("journal", ({ detail }) => console.log(detail.type, detail));
 *     button.onclick = () => call.start().catch((error) => alert(error.message));
 */

import { MAX_TEXT_LENGTH, parseJson, VoiceCallError } from "./call-errors.js";
import { Connection, openMicrophone } from "./connection.js";
import { Link, sleep } from "./link.js";
import { PressGuard } from "./presses.js";

export { VoiceCallError };

const RECONNECT_MS = 30000; // as long as the server keeps the call
const ATTEMPT_MS = 5000;
const RETRY_MS = 500;

/**
 * One caller's line to a server. It can be started again after each call.
 *
 * It dispatches these `CustomEvent`s:
 * - `statechange`: `detail` is the new `state`.
 * - `journal`: `detail` is one of the server's events, `{type, at, ...}`. Ignore types you do not know.
 * - `error`: `detail` is a `VoiceCallError` that struck a live call. Methods report their own failures.
 * - `audioblocked`: the browser refused to play the agent. Call `resumeAudio()` from a click.
 */
export class VoiceCall extends EventTarget {
  /** @type {string | undefined} The pipeline of the next call; the server's default if unset. */
  pipeline;
  /** @type {"opus" | "G722" | "PCMU" | "PCMA" | undefined} The next call's only codec. */
  codec;
  /** @type {string | undefined} The number that the next call dials. The agent sees it. */
  to;
  /** @type {string | undefined} From `POST /tokens`, for a server with a key. Each call needs a new one. */
  token;
  /** @type {Record<string, string>} Sent with the next call's requests, such as `Authorization`. */
  headers = {};

  #server;
  #audio;
  #iceServers;
  #relay;
  #connectTimeoutMs;
  #microphoneId;
  #muted = false;
  #state = "idle";
  #approvalGuard = new PressGuard();
  /** @type {Connection | null} */
  #connection = null;

  /**
   * @param {object} [options]
   * @param {string | URL} [options.url] The server's root, with any path prefix. Default: this page's folder.
   * @param {string} [options.pipeline] Default: the server's choice.
   * @param {string} [options.microphoneId] A `deviceId` from `enumerateDevices()`. Default: the system's.
   * @param {HTMLAudioElement} [options.audio] Plays the agent. Default: an element outside the document.
   * @param {RTCIceServer[]} [options.iceServers] Default: those that the server names.
   * @param {boolean} [options.relay] Whether audio must go through a TURN server.
   * @param {number} [options.connectTimeoutMs] Counted from when the microphone is granted.
   */
  constructor({
    url = ".",
    pipeline,
    microphoneId,
    audio = new Audio(),
    iceServers,
    relay = false,
    connectTimeoutMs = 15000,
  } = {}) {
    super();
    this.#server = new URL(url, document.baseURI);
    if (!this.#server.pathname.endsWith("/")) this.#server.pathname += "/";
    this.pipeline = pipeline;
    this.#microphoneId = microphoneId;
    this.#audio = audio;
    this.#iceServers = iceServers;
    this.#relay = relay;
    this.#connectTimeoutMs = connectTimeoutMs;
  }

  /** @returns {"idle" | "connecting" | "live" | "reconnecting"} The last follows a change of network. */
  get state() {
    return this.#state;
  }

  /** @returns {boolean} Whether silence is sent in place of the microphone. Lasts from call to call. */
  get muted() {
    return this.#muted;
  }

  set muted(muted) {
    this.#muted = Boolean(muted);
    if (this.#connection?.microphone) this.#connection.microphone.enabled = !this.#muted;
  }

  /** @returns {boolean} On hold, the agent stops where it is and hears nothing. Set it in a live call. */
  get held() {
    return this.#connection?.held ?? false;
  }

  set held(held) {
    this.#send({ type: "hold", on: Boolean(held) });
    this.#connection.held = Boolean(held);
  }

  /** @returns {string | undefined} The chosen microphone, or undefined for the system's default. */
  get microphoneId() {
    return this.#microphoneId;
  }

  /** @returns {{caller: number, agent: number}} Each side's loudness now, from 0 (-60 dBFS) to 1 (0 dBFS). */
  get levels() {
    return {
      caller: this.#connection?.callerMeter.level ?? 0,
      agent: this.#connection?.agentMeter.level ?? 0,
    };
  }

  /** @returns {Promise<Blob | null>} A JPEG of what a task's browser or desktop shows now, if anything. */
  async screen(task) {
    return (await this.#connection?.signalling.screen(task).catch(() => null)) ?? null;
  }

  /**
   * Places the call. Call it straight from a click or key handler, or the browser may not play sound.
   * @returns {Promise<void>} Resolves once live. Rejects with a `VoiceCallError`, with everything released;
   *   its code is `cancelled` if `hangUp()` came first.
   */
  async start() {
    if (this.#connection) throw new VoiceCallError("wrong-state", { message: "A call is in progress." });
    if (!window.isSecureContext) throw new VoiceCallError("insecure-context");
    if (!window.RTCPeerConnection || !navigator.mediaDevices) throw new VoiceCallError("unsupported");

    const bearer = this.token && { Authorization: `Bearer ${this.token}` };
    const connection = new Connection(this.#server, { ...bearer, ...this.headers });
    this.#connection = connection;
    window.addEventListener("pagehide", () => this.hangUp(), { signal: connection.signal });
    // Safari grants playback only during the click, and the permission prompt outlasts it.
    this.#audio.srcObject = new MediaStream();
    this.resumeAudio();
    this.#setState("connecting");
    try {
      await Promise.race([connection.ended, this.#connect(connection)]);
      connection.signal.throwIfAborted();
    } catch (cause) {
      const error = cause instanceof VoiceCallError ? cause : new VoiceCallError("connect-failed", { cause });
      this.#end(connection, error);
      throw error;
    }
    this.#setState("live");
  }

  /** Ends the call, or the attempt to connect, and releases the microphone. Does nothing when idle. */
  hangUp() {
    if (this.#connection) this.#end(this.#connection, new VoiceCallError("cancelled"));
  }

  /**
   * Sends a typed turn. It comes back as a `turn_ended` journal event.
   * @param {string} text At most 4,000 characters.
   * @throws {VoiceCallError} `wrong-state` unless the call is live, or `invalid-text`.
   */
  sendText(text) {
    if (!this.#connection?.link?.isOpen) throw new VoiceCallError("wrong-state");
    if (typeof text !== "string" || !text.trim() || [...text].length > MAX_TEXT_LENGTH) {
      throw new VoiceCallError("invalid-text");
    }
    this.#send({ type: "text", text });
  }

  /**
   * @param {string} keys Of 0-9, *, # and A-D.
   * @throws {VoiceCallError} `wrong-state` unless the call is live.
   */
  sendKeys(keys) {
    this.#send({ type: "keys", keys });
  }

  /**
   * Answers an `approval_requested` event. Show its `question` beside the button that calls this.
   * Called from a click, tap or key handler, it ignores a press that repeats the last one or comes within
   * 0.7 s of the question, since that was meant for the question before.
   * @param {string} approval The event's `approval`.
   * @param {boolean} approved
   * @returns {boolean} Whether the answer was sent.
   * @throws {VoiceCallError} `wrong-state` unless the call is live.
   */
  approve(approval, approved) {
    const press = window.event;
    if (press instanceof UIEvent && press.isTrusted && !this.#approvalGuard.accepts(press)) return false;
    this.#send({ type: "approval", approval, approved: approved === true });
    return true;
  }

  /**
   * @param {string} task The `task` of a `task` event.
   * @throws {VoiceCallError} `wrong-state` unless the call is live.
   */
  cancelTask(task) {
    this.#send({ type: "cancel_task", task });
  }

  /**
   * Chooses the microphone, for the call in progress and later ones.
   * @param {string} [microphoneId] Leave out for the system's default.
   * @returns {Promise<void>} Rejects with a `VoiceCallError`, and then the previous one stays in use.
   */
  async setMicrophone(microphoneId) {
    if (this.#connection) await this.#useMicrophone(this.#connection, microphoneId);
    else this.#microphoneId = microphoneId;
  }

  /** Retries playback after `audioblocked`, which fires again if it is refused again. */
  resumeAudio() {
    const connection = this.#connection;
    if (!connection) return;
    // Only the level meters depend on the context, so its failure is no reason to disturb the call.
    connection.audioContext.resume().catch(() => {});
    this.#audio.play().catch((error) => {
      if (error.name === "NotAllowedError" && !connection.signal.aborted) this.#emit("audioblocked");
    });
  }

  #send(event) {
    if (!this.#connection?.link) throw new VoiceCallError("wrong-state");
    this.#connection.link.send(event);
  }

  async #connect(connection) {
    // Microphone first: without the permission, Firefox offers only addresses that a server cannot use.
    const asking = this.#iceServers ?? connection.signalling.iceServers(ATTEMPT_MS);
    await this.#useMicrophone(connection, this.#microphoneId);
    connection.iceServers = await asking;
    connection.signal.throwIfAborted();
    connection.deadline = setTimeout(() => {
      this.#end(
        connection,
        new VoiceCallError(connection.link.peer.remoteDescription ? "connect-failed" : "server-unreachable"),
      );
    }, this.#connectTimeoutMs);

    const query = { pipeline: this.pipeline, to: this.to };
    await this.#newLink(connection).negotiate((offer) =>
      connection.signalling.place(offer, query, this.#connectTimeoutMs),
    );
    clearTimeout(connection.deadline);
  }

  #newLink(connection) {
    connection.link?.leave();
    const link = new Link(connection.microphone, {
      iceServers: connection.iceServers,
      relay: this.#relay,
      codec: this.codec,
      onTrack: (track) => {
        this.#audio.srcObject = new MediaStream([track]);
        connection.agentMeter.listenTo(track);
        this.resumeAudio();
      },
      onMessage: (message) => this.#receive(connection, message),
      onLost: () => {
        if (this.#state === "live") this.#reconnect(connection);
        else if (this.#state === "connecting") this.#end(connection, new VoiceCallError("connect-failed"));
      },
    });
    connection.links.push(link);
    return link;
  }

  async #reconnect(connection) {
    this.#setState("reconnecting");
    const deadline = performance.now() + RECONNECT_MS;
    while (!connection.signal.aborted && performance.now() < deadline) {
      try {
        if (await this.#resume(connection)) return;
      } catch (error) {
        if (error.code === "server-refused") break;
        await sleep(RETRY_MS);
      }
    }
    if (connection.signal.aborted) return;
    const error = new VoiceCallError("connection-lost");
    this.#end(connection, error);
    this.#emit("error", error);
  }

  async #resume(connection) {
    // The credentials that it began with may have expired.
    if (!this.#iceServers && connection.iceServers.length) {
      const fresh = await connection.signalling.iceServers(ATTEMPT_MS);
      if (fresh.length) connection.iceServers = fresh;
      if (connection.signal.aborted) return false;
    }
    const link = this.#newLink(connection);
    const exchange = (offer) => connection.signalling.resume(offer, connection.eventsSeen, ATTEMPT_MS);
    await Promise.race([link.negotiate(exchange), sleep(ATTEMPT_MS), connection.ended]);
    if (!link.isOpen) return false;
    for (const old of connection.links.splice(0, connection.links.length - 1)) old.close();
    this.held = connection.held; // the last change may have been lost
    this.#setState("live");
    return true;
  }

  #receive(connection, message) {
    connection.eventsSeen += 1;
    const event = parseJson(message);
    if (typeof event?.type !== "string") return;
    if (event.type === "approval_requested") this.#approvalGuard.restart();
    this.#emit("journal", event);
    // Only the profiler misses a report that fails.
    if (event.type === "reply_started") connection.link?.reportPlayback(event.reply).catch(() => {});
    if (event.type === "call_ended") {
      this.#end(connection, new VoiceCallError("server-refused", { message: "The server ended the call." }));
    }
  }

  #useMicrophone(connection, microphoneId) {
    // One change at a time, so that the last choice wins however long each device takes to open.
    const change = connection.microphoneChange.then(() => this.#swapMicrophone(connection, microphoneId));
    connection.microphoneChange = change.catch(() => {});
    return change;
  }

  async #swapMicrophone(connection, microphoneId) {
    const track = connection.signal.aborted ? null : await openMicrophone(microphoneId);
    try {
      if (connection.signal.aborted) return;
      track.enabled = !this.#muted;
      await connection.link?.sender.replaceTrack(track);
      if (connection.signal.aborted) return;
      track.enabled = !this.#muted;
      track.addEventListener("ended", () => this.#replaceUnpluggedMicrophone(connection));
      connection.microphone?.stop();
      connection.microphone = track;
      connection.callerMeter.listenTo(track);
      this.#microphoneId = microphoneId;
    } catch (cause) {
      throw new VoiceCallError("microphone-busy", { cause });
    } finally {
      if (connection.microphone !== track) track?.stop();
    }
  }

  #replaceUnpluggedMicrophone(connection) {
    // The call stays up without one: the caller can still type, or choose another.
    this.#useMicrophone(connection, undefined).catch((error) => {
      if (!connection.signal.aborted) this.#emit("error", error);
    });
  }

  /** `reason` is what a `start()` still waiting on this connection rejects with. */
  #end(connection, reason) {
    if (connection !== this.#connection) return;
    this.#connection = null;
    connection.close(reason);
    this.#audio.srcObject = null;
    this.#setState("idle");
  }

  #setState(state) {
    this.#state = state;
    this.#emit("statechange", state);
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
