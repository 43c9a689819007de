import { pageToken } from "./page-token.js";
import { VoiceCallError } from "./voice-call.js";

const POLL_MS = 1500;
const REQUEST_TIMEOUT_MS = 5000;
const LOADING = "The server is loading its models, or restarting. You can call once this message disappears.";
const UNREACHABLE = new VoiceCallError("server-unreachable").message;

const LOCKED =
  "This server needs a key. Reload and give it as the password, or open a link with a new token.";
const headers = pageToken ? { Authorization: `Bearer ${pageToken}` } : {};

/** Says when the server is down or loading, and lists its pipelines once it is ready. */
export class ServerStatus {
  #select;
  #notice;
  #watching = false;

  constructor(pipelineSelect, notice) {
    this.#select = pipelineSelect;
    this.#notice = notice;
  }

  /** Polls until the server is ready. */
  async watch() {
    if (this.#watching) return;
    this.#watching = true;
    let shown = null;
    do {
      const problem = await this.#findProblem().catch(() => UNREACHABLE);
      if (problem !== shown) this.#notice.withdraw(shown);
      shown = problem;
      if (problem) {
        if (this.#notice.isEmpty) this.#notice.show(problem, problem === LOADING ? "info" : "error");
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      }
    } while (shown);
    this.#watching = false;
  }

  async #findProblem() {
    const readiness = await fetch("readyz", {
      cache: "no-store",
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    if (!readiness.ok) return readiness.status === 503 ? LOADING : UNREACHABLE;
    // No deadline: the browser may be asking for the key.
    const pipelines = await fetch("pipelines", { cache: "no-store", headers });
    if (pipelines.status === 401) this.#notice.show(LOCKED, "error");
    else this.#listPipelines(await pipelines.json());
    return null;
  }

  #listPipelines({ default: preset, available }) {
    const chosen = available.includes(this.#select.value) ? this.#select.value : preset;
    this.#select.replaceChildren(...available.map((name) => new Option(name, name)));
    this.#select.value = chosen;
  }
}
