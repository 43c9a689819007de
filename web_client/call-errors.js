export const MAX_TEXT_LENGTH = 4000;

const SENTENCES = {
  "insecure-context":
    "Browsers allow the microphone only on secure pages. Open this page over HTTPS, or at localhost.",
  unsupported: "This browser cannot make WebRTC calls. Use a recent Chrome, Edge, Firefox or Safari.",
  "microphone-refused":
    "The microphone is blocked. Allow it in this site's settings, beside the address bar, and try again.",
  "microphone-missing": "The microphone was not found. Plug one in or choose another, and try again.",
  "microphone-busy":
    "The microphone could not be opened. Close other apps that use it or choose another, and try again.",
  "server-unreachable": "The server cannot be reached. Check that it is running and that you are online.",
  "server-busy": "The server cannot take a call now. Try again in a moment.",
  "server-refused": "The server refused the call.",
  "connect-failed":
    "The call did not connect. Check that no firewall or VPN blocks UDP between you and the server.",
  "connection-lost": "The connection to the server was lost. Start the call again.",
  cancelled: "The call was hung up before it connected.",
  "wrong-state": "The call is not live.",
  "invalid-text": `A typed turn needs between 1 and ${MAX_TEXT_LENGTH} characters.`,
  "invalid-message": "The message cannot be sent.",
  "too-frequent": "The page is sending messages too fast.",
  "input-refused": "The server refused what the page sent.",
  "image-refused": "The server refused the image.",
};

/** Any failure of a call. Branch on `code`; show `message`, a sentence for the person calling. */
export class VoiceCallError extends Error {
  /**
   * @param {keyof typeof SENTENCES} code
   * @param {{message?: string, cause?: unknown}} [options]
   */
  constructor(code, { message = SENTENCES[code], cause } = {}) {
    super(message, { cause });
    this.name = "VoiceCallError";
    this.code = code;
  }
}

/** @returns {string} The sentence in which the server says why it has refused a request. */
export function causeIn(status, body) {
  const detail = parseJson(body)?.detail;
  return typeof detail === "string" ? detail.replace(/\.?$/, ".") : `HTTP status ${status}.`;
}

export function refusal(status, body) {
  const cause = causeIn(status, body);
  if (status === 429 || status === 503) {
    return new VoiceCallError("server-busy", {
      message: `The server cannot take a call now: ${cause} Try again in a moment.`,
    });
  }
  // These come from a proxy that has no server behind it, or has chosen another than the call's.
  if ([421, 502, 504].includes(status)) return new VoiceCallError("server-unreachable");
  return new VoiceCallError("server-refused", { message: `The server refused the call: ${cause}` });
}

export function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
