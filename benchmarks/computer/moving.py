"""Pages that show or say a fact only for a moment."""

import json
from io import BytesIO
from wave import open as open_wave

from voice_server.audio.frames import Samples, to_pcm16

from .sites import Page

BOX = 'style="padding:50px;font-size:40px;background:#036;color:white"'


def notice(title: str, text: str, *, button: str = "", live: bool = True) -> dict[str, Page]:
    """Make a page that shows the text for 0.8 s: after a click, or else a second after loading."""
    html = json.dumps(f"<p {BOX}>{text}</p>")
    show = f"() => {{ n.innerHTML = {html}; setTimeout(() => n.innerHTML = '', 800) }}"
    start = f"b.onclick = {show}" if button else f"setTimeout({show}, 1000)"
    control = f"<button id=b>{button}</button>" * bool(button)
    region = f"<div id=n {'role=status' * live}></div>"
    return {"/": f"<title>{title}</title><h1>{title}</h1>{control}{region}<script>{start}</script>"}


def carousel(title: str, *slides: str) -> dict[str, Page]:
    """Make a page that shows each slide for 1.3 s, by changing styles only."""
    html = "".join(f"<p {BOX} hidden>{slide}</p>" for slide in slides)
    script = (
        "let at = 0; const turn = () => { [...c.children].forEach((slide, index) => {"
        "slide.hidden = index != at; slide.style.background = `hsl(${index * 130} 70% 30%)` });"
        "at = (at + 1) % c.children.length }; turn(); setInterval(turn, 1300)"
    )
    return {"/": f"<title>{title}</title><h1>{title}</h1><div id=c>{html}</div><script>{script}</script>"}


def spoken(title: str, button: str, speech: Samples, rate: int) -> dict[str, Page]:
    with open_wave(file := BytesIO(), "wb") as wave:
        wave.setparams((1, 2, rate, 0, "NONE", ""))
        wave.writeframes(to_pcm16(speech).tobytes())
    control = f"<button onclick=\"new Audio('/message.wav').play()\">{button}</button>"
    return {"/": f"<title>{title}</title><h1>{title}</h1>{control}", "/message.wav": file.getvalue()}
