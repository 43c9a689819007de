"""Makes a thread that is running Python call a function, without the help of the code that it runs.

The function may wait, or raise into that code. A thread pays nothing until a checkpoint is asked of it, and
one that is blocked reaches it when it wakes.
"""

import ctypes
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

AtCheckpoint = Callable[[FrameType], None]

if sys.version_info >= (3, 12):
    _events = sys.monitoring.events
    _TOOL = 4  # one of the two numbers that Python does not suggest for debuggers and profilers
    _asked: dict[int, tuple[AtCheckpoint, CodeType]] = {}  # by thread, with the code that it is running

    def _on_event(code: CodeType, *_: object) -> None:
        asked = _asked.pop(threading.get_ident(), None)
        if not any(code is wanted for _, wanted in list(_asked.values())):
            sys.monitoring.set_local_events(_TOOL, code, 0)
        if asked:
            asked[0](sys._getframe(1))

    with suppress(ValueError):  # another program has the number
        sys.monitoring.use_tool_id(_TOOL, "voice-server")
        for _event in (_events.LINE, _events.JUMP):
            sys.monitoring.register_callback(_TOOL, _event, _on_event)

    class Checkpoints:
        """Those of the thread that makes this."""

        def __init__(self, at_checkpoint: AtCheckpoint) -> None:
            self._thread, self._at_checkpoint = threading.get_ident(), at_checkpoint

        def ask(self, frame: FrameType) -> None:
            """Ask for one, from any thread. `frame` is the thread's innermost."""
            if sys.monitoring.get_tool(_TOOL) == "voice-server":
                _asked[self._thread] = self._at_checkpoint, frame.f_code
                sys.monitoring.set_local_events(_TOOL, frame.f_code, _events.LINE | _events.JUMP)

        def close(self) -> None:
            _asked.pop(self._thread, None)

else:
    # Python 3.11 has no public way to start tracing another thread.
    _TraceFunction = ctypes.PYFUNCTYPE(
        ctypes.c_int, ctypes.py_object, ctypes.py_object, ctypes.c_int, ctypes.c_void_p
    )
    _thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
    _set_trace = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, _TraceFunction, ctypes.py_object)(
        ("_PyEval_SetTrace", ctypes.pythonapi)
    )

    def _begin_tracing(trace: Any, frame: FrameType, event: int, argument: int) -> int:
        """Hand over to a trace function in Python, since one that ctypes calls cannot raise."""
        sys.settrace(trace)
        frame.f_trace = trace
        return 0

    _first_trace = _TraceFunction(_begin_tracing)

    class Checkpoints:
        """Those of the thread that makes this. It must be closed before that thread ends."""

        def __init__(self, at_checkpoint: AtCheckpoint) -> None:
            self._state, self._at_checkpoint = _thread_state(), at_checkpoint
            self._is_asked = False

        def ask(self, frame: FrameType) -> None:
            """Ask for one, from any thread. `frame` is the thread's innermost."""
            tracers = (each.f_trace for each, _ in traceback.walk_stack(frame))
            # Any other tracer is a debugger's.
            if not self._is_asked and all(tracer in (None, self._trace) for tracer in tracers):
                self._is_asked = frame.f_trace_opcodes = True  # a loop on one line makes no other event
                _set_trace(self._state, _first_trace, self._trace)

        def close(self) -> None:
            if sys.gettrace() == self._trace:
                sys.settrace(None)

        def _trace(self, frame: FrameType, event: str, argument: object) -> None:
            sys.settrace(None)
            self._is_asked = frame.f_trace_opcodes = False
            self._at_checkpoint(frame)
