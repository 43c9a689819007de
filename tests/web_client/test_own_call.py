"""A page whose caller has no id still reaches its own call."""

from plugged_in import with_fakes
from servers import real_server

START = """async () => {
  const { VoiceCall } = await import("./client/voice-call.js");
  await (window.call = new VoiceCall()).start();
}"""


def test_an_anonymous_caller_may_ask_for_a_screen_and_hang_up(browser, tmp_path):
    (tmp_path / "agent.py").write_text("from voice_server import Agent\nagent = Agent('Be brief.')")
    with real_server(tmp_path / "agent.py", env=with_fakes(tmp_path, allow_no_key="true")) as (_, url):
        (page := browser.new_page()).goto(f"{url}/healthz")
        page.evaluate(START)
        for action, status in (("call.screen('none')", 404), ("call.hangUp()", 204)):
            with page.expect_response("**/calls/**") as answer:
                page.evaluate(action)
            assert answer.value.status == status
        page.close()
