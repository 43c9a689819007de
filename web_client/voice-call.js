/**
 * A voice call to a voice-server, over WebRTC. It works in any page:
 *
 *     const call = new VoiceCall({ url: "https://voice.example.com/" });
 *     call.addEventListener("journal", ({ detail }) => console.log(detail.type, detail));
 *     button.onclick = () => call.start().catch((error) => alert(error.message));
 */

import { MAX_TEXT_LENGTH, parseJson, VoiceCallError } from "./call-errors.js";
import { Connection } from "./connection.js";
import { PressGuard } from "./presses.js";

export { VoiceCallError };

/**
 * One caller's line to a server. It can be started again after each call.
 *
 * It dispatches these `CustomEvent`s:
 * - `statechange`: `detail` is the new `state`.
 * - `journal`: `detail` is one of the server's events, `{type, at, ...}`. Ignore types you do not know.
 * - `message`: `detail` is the `{name, data}` of the agent's `ctx.send`.
 * - `error`: `detail` is a `VoiceCallError` that struck a live call, or `input-refused` if the server has
 *   refused something that was sent. Methods report their other failures themselves.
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
  #pushToTalk = false;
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
    this.#connection?.microphone.update();
  }

  /** @returns {boolean} Whether silence is sent except from `startTurn()` until just after that turn. */
  get pushToTalk() {
    return this.#pushToTalk;
  }

  set pushToTalk(pushToTalk) {
    this.#pushToTalk = Boolean(pushToTalk);
    this.#connection?.microphone.update();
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

    const connection = this.#newConnection();
    this.#connection = connection;
    window.addEventListener("pagehide", () => this.hangUp(), { signal: connection.signal });
    // Safari grants playback only during the click, and the permission prompt outlasts it.
    this.#audio.srcObject = new MediaStream();
    this.resumeAudio();
    this.#setState("connecting");
    try {
      const query = { pipeline: this.pipeline, to: this.to };
      const giveUp = (error) => this.#end(connection, error);
      const placing = connection.place(this.#microphoneId, query, this.#connectTimeoutMs, giveUp);
      await Promise.race([connection.ended, placing]);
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
   * Sends a message to the agent's `on_message`. While the call connects or reconnects, it waits.
   * @param {string} name At most 64 characters.
   * @param {unknown} [data] At most 16 KiB as JSON.
   * @throws {VoiceCallError} `wrong-state` when idle, `invalid-message` or `too-frequent`.
   */
  send(name, data = null) {
    if (!this.#connection) throw new VoiceCallError("wrong-state");
    this.#connection.outbox.addMessage(name, data);
  }

  /**
   * Shows the agent's model an image.
   * @param {Blob} image A JPEG, PNG, WebP or GIF of at most 8 MiB.
   * @returns {Promise<void>} Rejects with a `VoiceCallError`: `image-refused` has the cause in its message.
   */
  async sendImage(image) {
    if (!["live", "reconnecting"].includes(this.#state)) throw new VoiceCallError("wrong-state");
    await this.#connection.signalling.sendImage(image);
  }

  /**
   * Stops the agent, and begins a turn that no pause ends.
   * @throws {VoiceCallError} `wrong-state` unless the call is live.
   */
  startTurn() {
    if (this.#state !== "live") throw new VoiceCallError("wrong-state");
    this.#connection.turns.start();
  }

  /** Has the open turn answered. Does nothing when idle. */
  endTurn() {
    this.#connection?.turns.end();
  }

  /** Has the open turn forgotten. Does nothing when idle. */
  dropTurn() {
    this.#connection?.turns.drop();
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
    if (this.#connection) await this.#connection.microphone.use(microphoneId);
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

  #newConnection() {
    const bearer = this.token && { Authorization: `Bearer ${this.token}` };
    const headers = { ...bearer, ...this.headers };
    const connection = new Connection(this.#server, headers, {
      iceServers: this.#iceServers,
      relay: this.#relay,
      codec: this.codec,
      isHeard: () => !this.#muted && (!this.#pushToTalk || connection.turns.isOpen),
      onMicrophone: (microphoneId) => {
        this.#microphoneId = microphoneId;
      },
      onError: (error) => this.#emit("error", error),
      onTrack: (track) => {
        this.#audio.srcObject = new MediaStream([track]);
        this.resumeAudio();
      },
      onMessage: (message) => this.#receive(connection, message),
      onLost: () => {
        if (this.#state === "live") this.#reconnect(connection);
        else if (this.#state === "connecting") this.#end(connection, new VoiceCallError("connect-failed"));
      },
    });
    return connection;
  }

  async #reconnect(connection) {
    this.#setState("reconnecting");
    const isBack = await connection.reconnect();
    if (connection.signal.aborted) return;
    if (isBack) return this.#setState("live");
    const error = new VoiceCallError("connection-lost");
    this.#end(connection, error);
    this.#emit("error", error);
  }

  #receive(connection, message) {
    const event = parseJson(message);
    if (typeof event?.type !== "string") return;
    if (event.type === "approval_requested") this.#approvalGuard.restart();
    this.#emit("journal", event);
    if (event.type === "message_sent") this.#emit("message", { name: event.name, data: event.data });
    if (event.type === "error" && event.source === "client") {
      this.#emit("error", new VoiceCallError("input-refused", { message: event.message }));
    }
    // Only the profiler misses a report that fails.
    if (event.type === "reply_started") connection.link?.reportPlayback(event.reply).catch(() => {});
    if (event.type === "call_ended") {
      this.#end(connection, new VoiceCallError("server-refused", { message: "The server ended the call." }));
    }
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
