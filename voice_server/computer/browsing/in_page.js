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
    const fields = form ? [...form.querySelectorAll("input, select, textarea")] : [];
    return {
      label: (
        control.innerText ||
        control.ariaLabel ||
        (control.type === "submit" && control.value) ||
        ""
      ).slice(0, 80),
      download: control.hasAttribute("download") && (control.download || control.pathname.split("/").pop()),
      isSubmit: ["submit", "image"].includes(control.type),
      isLogin: control.type === "password" || fields.some((field) => field.type === "password"),
      form: form && {
        method: attribute("method").toLowerCase() || "get",
        address: new URL(attribute("action"), document.baseURI).href,
        fields: fields.filter(isFilledIn).slice(0, 30).map(described),
      },
    };
  };

  function isFilledIn(field) {
    if (["checkbox", "radio"].includes(field.type)) return field.checked;
    return field.value && !["hidden", "submit", "button", "image"].includes(field.type);
  }

  function described(field) {
    const label = field.labels?.[0]?.cloneNode(true);
    for (const inner of label?.querySelectorAll("select, textarea") ?? []) inner.remove();
    const name = (label?.textContent ?? field.ariaLabel ?? field.name)
      .replace(/[:*]/g, "")
      .trim()
      .slice(0, 40);
    const value = ["checkbox", "radio"].includes(field.type)
      ? ""
      : (field.selectedOptions?.[0]?.label ?? field.value);
    return [name, value.slice(0, 2000), field.type];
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
