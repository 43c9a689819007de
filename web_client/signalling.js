import { causeIn, refusal, VoiceCallError } from "./call-errors.js";

const MOST_IMAGE_MIB = 8;

/** One call's requests to the server. Each carries the secret that shows the call to be this page's. */
export class Signalling {
  #server;
  #signal;
  #headers;
  #callUrl;

  /** The call is hung up when `signal` aborts. */
  constructor(server, headers, signal) {
    this.#headers = { "Resume-Key": crypto.randomUUID(), ...headers };
    this.#server = server;
    this.#signal = signal;
  }

  /** The server's STUN and TURN servers. A failure is left for the offer to report. */
  async iceServers(timeoutMs) {
    const options = { headers: this.#headers, signal: AbortSignal.timeout(timeoutMs) };
    const asking = fetch(new URL("ice-servers", this.#server), options).then((response) => response.json());
    return (await asking.catch(() => ({}))).ice_servers ?? [];
  }

  /** @returns {Promise<string>} The answer. */
  async place(offer, query, timeoutMs) {
    const url = new URL("calls", this.#server);
    for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
    return this.#exchange("POST", url, offer, timeoutMs, { "Caller-Key": callerKey(this.#server) });
  }

  /** `seen` is how many of the call's events have arrived. */
  async resume(offer, seen, timeoutMs) {
    return this.#exchange("PUT", `${this.#callUrl}?seen=${seen}`, offer, timeoutMs);
  }

  /** @returns {Promise<Blob | null>} What a task's browser or desktop shows now. */
  async screen(task) {
    const url = `${this.#callUrl}/tasks/${encodeURIComponent(task)}/screen`;
    const response = await fetch(url, { headers: this.#headers, signal: this.#signal });
    return response.ok ? response.blob() : null;
  }

  async sendImage(image) {
    const refused = (message) => new VoiceCallError("image-refused", { message });
    if (!(image instanceof Blob)) throw refused("The image must be a Blob or a File.");
    // The server stops reading at its limit, which a browser may report as a failure of the network.
    if (image.size > MOST_IMAGE_MIB * 2 ** 20)
      throw refused(`The image is larger than ${MOST_IMAGE_MIB} MiB.`);
    const options = { method: "POST", headers: this.#headers, body: image, signal: this.#signal };
    let response;
    let body;
    try {
      response = await fetch(`${this.#callUrl}/images`, options);
      body = await response.text();
    } catch (cause) {
      throw new VoiceCallError(this.#signal.aborted ? "wrong-state" : "server-unreachable", { cause });
    }
    if (!response.ok) throw refused(causeIn(response.status, body));
  }

  async #exchange(method, url, offer, timeoutMs, headers = {}) {
    let response;
    let body;
    try {
      // A hang-up does not abort this request: only its response names the call slot to give back.
      response = await fetch(url, {
        method,
        headers: { "Content-Type": "application/sdp", ...headers, ...this.#headers },
        body: offer,
        signal: AbortSignal.timeout(timeoutMs),
      });
      // The server may not know the prefix that a proxy puts it under, so take only the id.
      const id = response.ok && response.headers.get("Location")?.split("/").pop();
      if (id && !this.#callUrl) this.#hangUpOnAbort(new URL(`calls/${id}`, this.#server));
      body = await response.text();
    } catch (cause) {
      throw new VoiceCallError("server-unreachable", { cause });
    }
    if (!response.ok) throw refusal(response.status, body);
    return body;
  }

  #hangUpOnAbort(url) {
    this.#callUrl = url;
    // If this request is lost, the server still sees the peer connection close.
    const remove = () =>
      fetch(url, { method: "DELETE", headers: this.#headers, keepalive: true }).catch(() => {});
    if (this.#signal.aborted) remove();
    else this.#signal.addEventListener("abort", remove);
  }
}

/** A secret for this server alone, by which it knows the caller again and can tell them a late result. */
function callerKey(server) {
  const name = `voice-server caller key ${server.origin}${server.pathname}`;
  try {
    if (!/^[\w-]{36}$/.test(localStorage.getItem(name))) localStorage.setItem(name, crypto.randomUUID());
    return localStorage.getItem(name);
  } catch {
    return crypto.randomUUID(); // storage is blocked
  }
}
