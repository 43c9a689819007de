import { bindTalkButton } from "./talk-button.js";

const STORAGE_KEY = "voice-server push to talk";

/** The page's push-to-talk mode. It is on if the caller has chosen it, or the agent's turns are manual. */
export class TalkMode {
  #toggle;
  #button;
  #call;
  #floor;
  #chosen = false;
  #required = false;

  constructor(toggle, button, call, floor) {
    this.#toggle = toggle;
    this.#button = button;
    this.#call = call;
    this.#floor = floor;
    try {
      this.#chosen = localStorage.getItem(STORAGE_KEY) === "true";
    } catch {} // storage is blocked
    bindTalkButton(button, call);
    toggle.addEventListener("click", () => this.#choose(!this.#chosen));
    call.addEventListener("journal", ({ detail }) => {
      if (detail.type === "policy") this.#require(detail.policy?.manual === true);
    });
    call.addEventListener("statechange", ({ detail }) => this.#require(this.#required && detail !== "idle"));
    this.render();
  }

  render() {
    const [call, isOn] = [this.#call, this.#chosen || this.#required];
    call.pushToTalk = isOn;
    document.body.dataset.pushToTalk = isOn;
    this.#toggle.setAttribute("aria-checked", isOn);
    // Not `disabled`, which would take the focus from a keyboard user.
    this.#toggle.setAttribute("aria-disabled", this.#required);
    this.#toggle.title = this.#required ? "This agent listens only while you hold the button." : "";
    this.#button.setAttribute("aria-disabled", call.state !== "live" || call.muted);
    this.#floor.showPushToTalk(isOn);
  }

  #choose(chosen) {
    if (this.#required) return;
    this.#chosen = chosen;
    try {
      localStorage.setItem(STORAGE_KEY, chosen);
    } catch {} // it lasts as long as the page
    this.render();
  }

  #require(required) {
    this.#required = required;
    this.render();
  }
}
