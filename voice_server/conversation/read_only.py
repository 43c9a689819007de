"""The history as a hook gets it: a list of dicts in every way, except that changing it raises."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

ADVICE = (
    "ctx.history is read-only. Use ctx.note(text) to tell the model something, ctx.rewrite(text) to change "
    "this turn, or copy.deepcopy(ctx.history) for a list of your own."
)


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(ADVICE)


class _Message(dict[str, str]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Messages(list[Mapping[str, str]]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def read_only(messages: Iterable[Mapping[str, str]]) -> list[Mapping[str, str]]:
    return _Messages(map(_Message, messages))
