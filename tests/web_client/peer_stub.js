// Stands in for RTCPeerConnection, and lets a test play the server through `window.stub`.
window.stub = {
  connects: true,
  peers: [],
  microphones: [],
  sent: [],
  async microphonesOpened(count) {
    for (let tries = 0; tries < 250 && this.microphones.length < count; tries++) {
      await new Promise((resolve) => setTimeout(resolve, 20));
    }
  },
  emit(event) {
    const data = JSON.stringify({ at: 0, ...event });
    this.peers.at(-1).channel.dispatchEvent(new MessageEvent("message", { data }));
  },
};

if (navigator.mediaDevices) {
  const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (constraints) => {
    await stub.permission;
    if (stub.microphoneError) throw new DOMException("", stub.microphoneError);
    const stream = await getUserMedia(constraints);
    stub.microphones.push(...stream.getTracks());
    return stream;
  };
}

window.RTCPeerConnection = class extends EventTarget {
  iceGatheringState = "complete";
  connectionState = "new";

  constructor() {
    super();
    stub.peers.push(this);
  }

  addTrack(track) {
    this.track = track;
    return { replaceTrack: async (replacement) => Object.assign(this, { track: replacement }) };
  }

  createDataChannel() {
    this.channel = new EventTarget();
    this.channel.send = (message) => stub.sent.push(JSON.parse(message));
    return this.channel;
  }

  async createOffer() {
    return { type: "offer", sdp: "offer" };
  }

  async setLocalDescription(offer) {
    this.localDescription = offer;
  }

  async setRemoteDescription(answer) {
    this.remoteDescription = answer;
    if (!stub.connects) return;
    this.dispatchEvent(Object.assign(new Event("track"), { track: this.track.clone(), receiver: {} }));
    this.channel.readyState = "open";
    this.channel.dispatchEvent(new Event("open"));
    stub.emit({ type: "call_started", pipeline: "streaming" });
  }

  close() {
    this.connectionState = "closed";
  }
};
