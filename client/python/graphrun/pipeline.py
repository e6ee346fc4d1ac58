"""Several models in one request."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from itertools import chain
from typing import Any, Self

from graphrun import _native, arrays
from graphrun.errors import InvalidArgumentError, NotFoundError
from graphrun.session import Feeds, Session


class Pipeline:
    """Made by Client.pipeline(). It holds nothing on the daemon, and names tensors "STEP/NAME"."""

    def __init__(self, client: _native.Client) -> None:
        self._client = client
        self._rows: tuple[tuple[Session | None, tuple[object, ...]], ...] = ()
        self._codes: dict[str, int] = {}  # of the tensors that have been fed lists or scalars

    def step(
        self,
        name: str,
        model: str | Session,
        links: Mapping[Any, str] | None = None,
        *,
        version: int | str = "",
        signature: str = "",
    ) -> Self:
        """Adds a served model or a session. `links` feeds its tensors from those of earlier steps.

        `version` is a number or a label. By default, each run takes the latest.
        """
        session, served = (model, "") if isinstance(model, Session) else (None, model)
        ends = chain.from_iterable((links or {}).items())
        self._rows += ((session, (name, served, str(version), signature, *ends)),)
        return self

    def run(
        self, fetches: object, feeds: Feeds | None = None, *, timeout: float | None = None
    ) -> Any:
        """As Session.run(). It takes one round trip, once the dtypes for any lists are known."""
        try:
            return self._client._run_pipeline(self, self._rows, fetches, feeds, timeout)
        except InvalidArgumentError:
            self._codes = {}  # a new version may take other dtypes
            raise

    def _ask_code(self, key: str, timeout: float | None) -> int:
        """A served model's latest version answers. It is 0 for a name that the run will refuse."""
        step, _, tensor = key.partition("/")
        for session, (name, model, _, signature, *_) in self._rows:
            if name == step:
                with suppress(NotFoundError), ExitStack() as stack:
                    asked = session or stack.enter_context(
                        self._client.open(str(model), timeout=timeout)
                    )
                    aliased = asked._code(f"{signature}/{tensor}", timeout) if signature else 0
                    return aliased or asked._code(tensor, timeout)
        return 0

    def _lay_out(self, key: str | int, value: object, timeout: float | None) -> arrays.Layout:
        """The extension calls this for a feed that it cannot send as it lies."""
        code, codes = 0, self._codes
        if isinstance(key, str) and not arrays.has_dtype(value):
            code = codes[key] = codes.get(key) or self._ask_code(key, timeout)
        try:
            return arrays.lay_out(value, code)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f'feed "{key}": {error}') from None
