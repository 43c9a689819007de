import { VoiceCallError } from "./call-errors.js";

const PLAYBACK_SAMPLE_MS = 300;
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
  peer;
  sender;
  channel;
  deadline;

  deleteOnClose(url) {
    // If this request is lost, the server still sees the peer connection close.
    const remove = () => fetch(url, { method: "DELETE", keepalive: true }).catch(() => {});
    if (this.signal.aborted) remove();
    else this.signal.addEventListener("abort", remove);
  }

  close(reason) {
    this.#closing.abort(reason);
    clearTimeout(this.deadline);
    this.microphone?.stop();
    this.peer?.close();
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

/** Tells the server how long the start of a reply spent on the network, and in the browser's buffers. */
export async function reportPlayback({ peer, channel }, reply) {
  const find = (stats, type) =>
    [...stats.values()].find((each) => each.type === type && each.nominated !== false);
  const before = await peer.getStats();
  await new Promise((resolve) => setTimeout(resolve, PLAYBACK_SAMPLE_MS));
  const after = await peer.getStats();
  const meanMs = (type, total, count) => {
    const [first, last] = [find(before, type), find(after, type)];
    return (1000 * (last?.[total] - first?.[total])) / (last?.[count] - first?.[count]);
  };
  const buffered = meanMs("inbound-rtp", "jitterBufferDelay", "jitterBufferEmittedCount");
  if (!Number.isFinite(buffered)) return;
  const output = meanMs("media-playout", "totalPlayoutDelay", "totalSamplesCount") || 0;
  const roundTrip = 1000 * (find(after, "candidate-pair")?.currentRoundTripTime ?? 0);
  channel.send(
    JSON.stringify({ type: "played", reply, round_trip_ms: roundTrip, buffer_ms: buffered + output }),
  );
}

export function gathered(peer, limitMs) {
  return new Promise((resolve) => {
    const resolveIfComplete = () => peer.iceGatheringState === "complete" && resolve();
    peer.addEventListener("icegatheringstatechange", resolveIfComplete);
    resolveIfComplete();
    setTimeout(resolve, limitMs);
  });
}
