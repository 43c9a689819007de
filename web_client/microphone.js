import { VoiceCallError } from "./call-errors.js";

/** The microphone of one call: opens it, changes it, and silences it. */
export class Microphone {
  /** @type {MediaStreamTrack | undefined} */
  track;
  #connection;
  #options;
  #change = Promise.resolve();

  /** `options` has the callbacks `isHeard()`, `onMicrophone(id)` and `onError(error)`. */
  constructor(connection, options) {
    this.#connection = connection;
    this.#options = options;
  }

  /** Sends sound or silence, as `isHeard` now says. */
  update(track = this.track) {
    if (track) track.enabled = this.#options.isHeard();
  }

  use(microphoneId) {
    // One change at a time, so that the last choice wins however long each device takes to open.
    const change = this.#change.then(() => this.#swap(microphoneId));
    this.#change = change.catch(() => {});
    return change;
  }

  async #swap(microphoneId) {
    const { signal, callerMeter } = this.#connection;
    const track = signal.aborted ? null : await openMicrophone(microphoneId);
    try {
      if (signal.aborted) return;
      this.update(track);
      await this.#connection.link?.sender.replaceTrack(track);
      if (signal.aborted) return;
      this.update(track);
      track.addEventListener("ended", () => this.#replaceUnplugged());
      this.track?.stop();
      this.track = track;
      callerMeter.listenTo(track);
      this.#options.onMicrophone(microphoneId);
    } catch (cause) {
      throw new VoiceCallError("microphone-busy", { cause });
    } finally {
      if (this.track !== track) track?.stop();
    }
  }

  #replaceUnplugged() {
    // The call stays up without one: the caller can still type, or choose another.
    this.use(undefined).catch((error) => {
      if (!this.#connection.signal.aborted) this.#options.onError(error);
    });
  }
}

async function openMicrophone(microphoneId) {
  const audio = { echoCancellation: true, channelCount: 1 };
  if (microphoneId) audio.deviceId = { exact: microphoneId };
  try {
    return (await navigator.mediaDevices.getUserMedia({ audio })).getAudioTracks()[0];
  } catch (cause) {
    const codes = {
      NotAllowedError: "microphone-refused",
      SecurityError: "microphone-refused",
      NotFoundError: "microphone-missing",
      OverconstrainedError: "microphone-missing",
    };
    throw new VoiceCallError(codes[cause.name] ?? "microphone-busy", { cause });
  }
}
