import { VoiceCallError } from "./call-errors.js";
import { Signalling } from "./signalling.js";

const QUIETEST_LEVEL_DB = -60;

/** All that one call holds, apart from `VoiceCall` so that its late results cannot touch the next call. */
export class Connection {
  #closing = new AbortController();
  signal = this.#closing.signal;
  ended = new Promise((resolve) => this.signal.addEventListener("abort", resolve));
  audioContext = new AudioContext();
  callerMeter = new LevelMeter(this.audioContext);
  agentMeter = new LevelMeter(this.audioContext);
  microphoneChange = Promise.resolve();
  microphone;
  /** @type {import("./link.js").Link[]} The newest is in use. */
  links = [];
  iceServers = [];
  eventsSeen = 0;
  held = false;
  deadline;

  constructor(server, headers) {
    this.signalling = new Signalling(server, headers, this.signal);
  }

  get link() {
    return this.links.at(-1);
  }

  close(reason) {
    this.#closing.abort(reason);
    clearTimeout(this.deadline);
    this.microphone?.stop();
    for (const link of this.links) link.close();
    this.audioContext.close().catch(() => {});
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

export async function openMicrophone(microphoneId) {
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
