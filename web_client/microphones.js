/** Keeps a `<select>` in step with the machine's microphones and the one the call uses. */
export class MicrophonePicker {
  #select;
  #call;

  constructor(select, call, notice) {
    this.#select = select;
    this.#call = call;
    navigator.mediaDevices?.addEventListener("devicechange", () => this.refresh());
    select.addEventListener("change", async () => {
      try {
        await call.setMicrophone(select.value || undefined);
      } catch (error) {
        notice.show(error.message);
        this.refresh();
      }
    });
  }

  async refresh() {
    const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
    // Ids are empty before permission, and Chrome lists the default a second time.
    const microphones = devices.filter(
      ({ kind, deviceId }) => kind === "audioinput" && deviceId && deviceId !== "default",
    );
    this.#select.replaceChildren(
      this.#select.options[0],
      ...microphones.map(
        ({ label, deviceId }, index) => new Option(label || `Microphone ${index + 1}`, deviceId),
      ),
    );
    const present = microphones.some(({ deviceId }) => deviceId === this.#call.microphoneId);
    this.#select.value = present ? this.#call.microphoneId : "";
    // During a call, the call itself falls back to the default when its microphone is unplugged.
    if (!present && this.#call.state === "idle") await this.#call.setMicrophone(undefined);
  }
}
