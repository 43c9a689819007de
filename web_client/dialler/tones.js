export const KEYS = "123456789*0#";
const ROW_HZ = [697, 770, 852, 941];
const COLUMN_HZ = [1209, 1336, 1477];
const RING = { hertz: [440, 480], seconds: 1, everyMs: 3000 };
const KEY_SECONDS = 0.12;
const GAIN = 0.06;

/** The sounds that the phone itself makes. They are not sent. */
export class Tones {
  #context;
  #ringTimer;
  #ring;

  key(key) {
    const place = KEYS.indexOf(key);
    this.#play([ROW_HZ[Math.floor(place / 3)], COLUMN_HZ[place % 3]], KEY_SECONDS);
  }

  set ringing(ringing) {
    clearInterval(this.#ringTimer);
    this.#ring?.disconnect();
    if (!ringing) return;
    const ring = () => {
      this.#ring = this.#play(RING.hertz, RING.seconds);
    };
    ring();
    this.#ringTimer = setInterval(ring, RING.everyMs);
  }

  #play(hertz, seconds) {
    this.#context ??= new AudioContext();
    const volume = new GainNode(this.#context, { gain: GAIN });
    volume.connect(this.#context.destination);
    for (const frequency of hertz) {
      const tone = new OscillatorNode(this.#context, { frequency });
      tone.connect(volume);
      tone.start();
      tone.stop(this.#context.currentTime + seconds);
    }
    return volume;
  }
}
