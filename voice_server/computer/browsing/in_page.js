/** Runs in every frame before the page's own scripts. All that follows the export is sent as it stands. */
export default function (watchesNotices, watchesSound) {
  const report = (kind, data) => globalThis.voiceServerReport?.(kind, data)?.catch(() => {});
  // These would reach the network unseen by the request guard.
  for (const name of ["RTCPeerConnection", "webkitRTCPeerConnection", "SharedWorker", "fetchLater"]) {
    delete globalThis[name];
  }
  for (const type of ["pagehide", "unload", "visibilitychange"]) {
    addEventListener(type, (event) => event.stopImmediatePropagation(), true);
  }

  /** Hides what follows the first elements of a huge page, whose tree would take many seconds to read. */
  globalThis.voiceServerTrim = (most) => {
    const last = document.getElementsByTagName("*")[most];
    for (let node = last; node && node !== document.body; node = node.parentElement) {
      for (let next = node.nextElementSibling; next; next = next.nextElementSibling) {
        if (next !== document.body) next.style?.setProperty("display", "none", "important");
      }
    }
    return Boolean(last);
  };

  /** What using an element would do. A point means the element there, and nothing means the focused one. */
  globalThis.voiceServerInspect = (place) => {
    const reach = (root) => (place ? root.elementFromPoint(...place) : root.activeElement);
    let found = place instanceof Element ? place : reach(document);
    while (found !== place && found?.shadowRoot && reach(found.shadowRoot) !== found) {
      found = reach(found.shadowRoot);
    }
    const control = found?.closest("a, button, input, select, textarea, [role=button]");
    if (!control) return {};
    const form = control.form;
    // A field named "action" or "method" shadows the form's own property.
    const attribute = (name) => control.getAttribute(`form${name}`) ?? form.getAttribute(name) ?? "";
    const elements = Object.getOwnPropertyDescriptor(HTMLFormElement.prototype, "elements").get;
    const fields = form ? [...elements.call(form)] : [];
    const isSubmit = ["submit", "image"].includes(control.type);
    const submitter = isSubmit ? control : fields.find((field) => field.type === "submit");
    return {
      label: control.innerText || control.ariaLabel || (control.type === "submit" && control.value) || "",
      download: control.hasAttribute("download") && (control.download || control.pathname.split("/").pop()),
      name: control.name || control.id,
      isSubmit,
      isPassword: control.type === "password",
      isLogin: control.type === "password" || fields.some((field) => field.type === "password"),
      form: form && {
        method: attribute("method").toLowerCase() || "get",
        address: new URL(attribute("action"), document.baseURI).href,
        fields: fields.filter((field) => isSent(field, submitter)).flatMap(described),
      },
    };
  };

  function isSent(field, submitter) {
    if (!field.matches("input, select, textarea, button") || field.matches(":disabled")) return false;
    if (["checkbox", "radio"].includes(field.type)) return field.checked;
    if (field.type === "select-multiple") return true;
    const isButton = ["submit", "button", "image", "reset"].includes(field.type);
    return field.value && (!isButton || (field === submitter && field.name));
  }

  /** For each value of a field: its label, the value as it is shown, the type, and the value as it is sent. */
  function described(field) {
    const { type, value } = field;
    if (type === "submit") return [[field.name, value, "hidden", value]];
    const label = field.labels?.[0]?.cloneNode(true);
    for (const inner of label?.querySelectorAll("select, textarea") ?? []) inner.remove();
    const labelled = (label?.textContent ?? field.ariaLabel ?? "").replace(/[:*]/g, "").trim();
    const name = labelled || field.name;
    if (field.selectedOptions) {
      return [...field.selectedOptions].map((option) => [name, option.label, type, option.value]);
    }
    if (type === "radio" && labelled) return [[field.name, labelled, type, value]];
    return [[name, type === "checkbox" && (labelled || value === "on") ? "" : value, type, value]];
  }

  function watchNotices() {
    let allowance = 20;
    setInterval(() => {
      allowance = 20;
    }, 1000);
    const options = { subtree: true, childList: true, characterData: true };
    new MutationObserver((changes) => {
      for (const change of changes.slice(0, allowance)) {
        for (const node of change.type === "childList"
          ? [...change.addedNodes].slice(0, 5)
          : [change.target]) {
          const element = node instanceof Element ? node : node.parentElement;
          const whole = element?.closest("[aria-live], [role=alert], [role=status], output") ?? element;
          if (whole?.checkVisibility() && allowance > 0) {
            allowance -= 1;
            report("shown", whole.innerText?.slice(0, 2000) ?? "");
          }
        }
      }
    }).observe(document, options);
  }

  function watchSound() {
    const connect = AudioNode.prototype.connect;
    const taps = new WeakMap();
    let ownContext;

    function tapOf(context) {
      if (!taps.has(context)) {
        const tap = context.createScriptProcessor(4096, 1, 1);
        const stride = context.sampleRate / 16000;
        let quietBlocks = Infinity;
        tap.onaudioprocess = ({ inputBuffer }) => {
          const samples = inputBuffer.getChannelData(0);
          quietBlocks = samples.some((sample) => Math.abs(sample) > 0.005) ? 0 : quietBlocks + 1;
          if (quietBlocks * inputBuffer.duration > 1) return;
          const at = (_, index) => 32767 * Math.max(-1, Math.min(1, samples[Math.floor(index * stride)]));
          const pcm = Int16Array.from({ length: samples.length / stride }, at);
          report("sound", btoa(String.fromCharCode(...new Uint8Array(pcm.buffer))));
        };
        connect.call(tap, context.destination);
        taps.set(context, tap);
      }
      return taps.get(context);
    }

    function listenTo(media) {
      ownContext ??= new AudioContext({ sampleRate: 16000 });
      try {
        if (!taps.has(media)) taps.set(media, ownContext.createMediaElementSource(media));
        connect.call(taps.get(media), tapOf(ownContext));
      } catch {
        // The page has it in a graph of its own, which is tapped there.
      }
    }

    AudioNode.prototype.connect = function (target, ...rest) {
      const audible = target instanceof AudioDestinationNode && this.context instanceof AudioContext;
      if (audible) connect.call(this, tapOf(this.context));
      return connect.call(this, target, ...rest);
    };
    const play = HTMLMediaElement.prototype.play;
    HTMLMediaElement.prototype.play = function () {
      listenTo(this);
      return play.call(this);
    };
    addEventListener("play", ({ target }) => target instanceof HTMLMediaElement && listenTo(target), true);
  }

  if (watchesNotices) addEventListener("DOMContentLoaded", watchNotices);
  if (watchesSound) watchSound();
}
