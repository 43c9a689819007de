"""The program that runs a model's code in the sandbox.

It imports nothing of this package. Code comes in and requests go out as lines of JSON.
"""

import json
import sys
import traceback
from contextlib import redirect_stdout
from io import StringIO
from typing import Any

PIPE = sys.stdout


class Refused(Exception):
    """An action was not taken."""


def ask(message: dict[str, Any]) -> dict[str, Any]:
    """Send a request to the server and return its answer."""
    print(json.dumps(message), file=PIPE, flush=True)
    answer: dict[str, Any] = json.loads(sys.stdin.readline())
    if "refused" in answer:
        raise Refused(answer["refused"])
    return answer


class Page:
    """The `page` that the model's code uses. Each method is a request to the server."""

    def look(self) -> Any:
        return ask({})["items"]

    def click(self, on: Any) -> None:
        ask({"action": {"do": "click", "on": on}})

    def type(self, on: Any, text: str = "", secret: str = "") -> None:
        ask({"action": {"do": "type", "on": on, "text": text, "secret": secret}})

    def select(self, on: Any, option: str) -> None:
        ask({"action": {"do": "select", "on": on, "text": option}})

    def keys(self, keys: str) -> None:
        ask({"action": {"do": "keys", "text": keys}})

    def scroll(self, direction: str = "down") -> None:
        ask({"action": {"do": "scroll", "text": direction}})

    def drag(self, on: Any, to: Any) -> None:
        ask({"action": {"do": "drag", "on": on, "to": to}})

    def navigate(self, address: str) -> None:
        ask({"action": {"do": "navigate", "text": address}})

    def wait(self, seconds: float = 2) -> None:
        ask({"action": {"do": "wait", "text": str(seconds)}})


def main() -> None:
    variables, message = {"page": Page(), "Refused": Refused}, json.loads(sys.stdin.readline())
    while True:
        with redirect_stdout(printed := StringIO()):
            try:
                exec(message["code"], variables)
            except BaseException as error:
                print(*traceback.format_exception_only(error))
        message = ask({"printed": printed.getvalue()[-1500:]})


if __name__ == "__main__":
    main()
