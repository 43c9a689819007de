// For a page under test: a microphone that says what the test gives it, and a way to break the network.
const context = new AudioContext();
const microphone = context.createMediaStreamDestination();
const hum = context.createConstantSource(); // or nothing is sent between sounds
hum.offset.value = 0;
hum.connect(microphone);
hum.start();

navigator.mediaDevices.getUserMedia = async () => {
  await context.resume();
  return microphone.stream.clone();
};

window.speak = (samples, sampleRate) => {
  const buffer = new AudioBuffer({ length: samples.length, sampleRate });
  buffer.copyToChannel(Float32Array.from(samples), 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(microphone);
  source.start();
  return new Promise((resolve) => source.addEventListener("ended", () => resolve()));
};

const channels = [];
const createDataChannel = RTCPeerConnection.prototype.createDataChannel;
RTCPeerConnection.prototype.createDataChannel = function (label) {
  channels.push(createDataChannel.call(this, label));
  return channels.at(-1);
};

/** What is sent from now on is lost. The page learns of that when the result is called. */
window.loseNetwork = () => {
  const channel = channels.at(-1);
  channel.send = () => {};
  return () => channel.dispatchEvent(new Event("close"));
};
