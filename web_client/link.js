import { VoiceCallError } from "./call-errors.js";

// The server learns our address from our first packet; only STUN and TURN candidates are worth a wait.
const LOCAL_GATHERING_MS = 100;
const ICE_SERVER_GATHERING_MS = 2000;
const WATCH_MS = 500;
const SILENT_WATCHES = 4;
const PLAYBACK_SAMPLE_MS = 300;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** One peer connection. A call makes another when its network changes. */
export class Link {
  #leaving = new AbortController();
  #gatheringMs;

  constructor(microphone, { iceServers, relay, codec, onTrack, onMessage, onLost }) {
    const { signal } = this.#leaving;
    const iceTransportPolicy = relay ? "relay" : "all";
    this.peer = new RTCPeerConnection({ iceServers, iceTransportPolicy, bundlePolicy: "max-bundle" });
    this.sender = this.peer.addTrack(microphone, new MediaStream([microphone]));
    this.channel = this.peer.createDataChannel("events");
    this.opened = new Promise((resolve) => this.channel.addEventListener("open", resolve));
    this.#gatheringMs = iceServers.length ? ICE_SERVER_GATHERING_MS : LOCAL_GATHERING_MS;
    if (codec) this.#useOnly(codec);

    const play = ({ track, receiver }) => {
      if ("jitterBufferTarget" in receiver) receiver.jitterBufferTarget = 0;
      else receiver.playoutDelayHint = 0;
      onTrack(track);
    };
    const loseIfDown = () => ["failed", "closed"].includes(this.peer.connectionState) && onLost();
    this.peer.addEventListener("track", play, { signal });
    this.peer.addEventListener("connectionstatechange", loseIfDown, { signal });
    this.channel.addEventListener("close", onLost, { signal });
    this.channel.addEventListener("message", ({ data }) => onMessage(data), { signal });
    // Without statistics, the connection's own state still tells, though later.
    this.opened.then(() => this.#watch(onLost)).catch(() => {});
  }

  get isOpen() {
    return this.channel.readyState === "open" && !this.#leaving.signal.aborted;
  }

  /** `exchange` takes the offer to the server. Resolves when the link is open. */
  async negotiate(exchange) {
    await this.peer.setLocalDescription(await this.peer.createOffer());
    await this.#gathered();
    this.#leaving.signal.throwIfAborted();
    const sdp = await exchange(this.peer.localDescription.sdp);
    this.#leaving.signal.throwIfAborted();
    await this.peer.setRemoteDescription({ type: "answer", sdp });
    await this.opened;
  }

  send(event) {
    if (!this.isOpen) throw new VoiceCallError("wrong-state");
    this.channel.send(JSON.stringify(event));
  }

  /** It is ignored from now on, and stays open: the server would take its closing for a hang-up. */
  leave() {
    this.#leaving.abort();
  }

  close() {
    this.leave();
    this.peer.close();
  }

  /** Tells the server how long the start of a reply spent on the network, and in the browser's buffers. */
  async reportPlayback(reply) {
    const before = await this.peer.getStats();
    await sleep(PLAYBACK_SAMPLE_MS);
    const after = await this.peer.getStats();
    const meanMs = (type, total, count) => {
      const [first, last] = [find(before, type), find(after, type)];
      return (1000 * (last?.[total] - first?.[total])) / (last?.[count] - first?.[count]);
    };
    const buffered = meanMs("inbound-rtp", "jitterBufferDelay", "jitterBufferEmittedCount");
    if (!Number.isFinite(buffered)) return;
    const output = meanMs("media-playout", "totalPlayoutDelay", "totalSamplesCount") || 0;
    const roundTrip = 1000 * (find(after, "candidate-pair")?.currentRoundTripTime ?? 0);
    this.send({ type: "played", reply, round_trip_ms: roundTrip, buffer_ms: buffered + output });
  }

  #useOnly(codec) {
    const wanted = ({ mimeType }) => mimeType.toLowerCase() === `audio/${codec}`.toLowerCase();
    const codecs = RTCRtpReceiver.getCapabilities("audio").codecs.filter(wanted);
    if (!codecs.length) {
      this.close();
      throw new VoiceCallError("unsupported", { message: `This browser does not have the ${codec} codec.` });
    }
    this.peer.getTransceivers()[0].setCodecPreferences(codecs);
  }

  #gathered() {
    return new Promise((resolve) => {
      const resolveIfComplete = () => this.peer.iceGatheringState === "complete" && resolve();
      this.peer.addEventListener("icegatheringstatechange", resolveIfComplete);
      resolveIfComplete();
      setTimeout(resolve, this.#gatheringMs);
    });
  }

  /** Each end sends audio all the time, so a gap in it shows a dead network long before ICE does. */
  async #watch(onLost) {
    let [received, sent, silent] = [0, 0, 0];
    while (this.isOpen && silent < SILENT_WATCHES) {
      await sleep(WATCH_MS);
      const stats = await this.peer.getStats();
      const counts = [find(stats, "inbound-rtp")?.packetsReceived, find(stats, "outbound-rtp")?.packetsSent];
      silent = counts[0] === received ? silent + 1 : 0;
      if (counts[1] === sent) this.send({ type: "still_here" }); // the microphone is gone, but we are not
      [received, sent] = counts;
    }
    if (this.isOpen) onLost();
  }
}

function find(stats, type) {
  return [...stats.values()].find((each) => each.type === type && each.nominated !== false);
}
