"""Daemons with a state folder."""

from pathlib import Path
from typing import Any

import numpy as np

import graphrun
from daemons import PATIENCE_S, Daemon


class State:
    """A state folder, the daemon that has it, and a client of that."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = path / "handles/anonymous"
        self.running = False

    def start(self, *flags: str, token: str | None = None, **options: Any) -> graphrun.Client:
        """In place of the daemon that is running, if one is."""
        self.stop()
        self.daemon = Daemon("--state-dir", str(self.path), *flags, **options)
        self.running = True
        self.client = graphrun.connect(self.daemon.address, timeout=PATIENCE_S, token=token)
        return self.client

    def stop(self) -> None:
        if self.running:
            self.running = False
            self.client.close()
            self.daemon.stop()

    def kill(self) -> None:
        self.running = False
        self.daemon.kill()

    def save(self, name: str, value: Any) -> graphrun.Handle:
        with self.client.put(value) as handle:
            return handle.save(name)

    def read(self, name: str) -> np.ndarray:
        return self.client.handle(name).numpy()

    def names(self) -> list[str | None]:
        return [handle.name for handle in self.client.handles() if handle.durable]

    def file(self, plain_name: str) -> Path:
        return self.files / f"{plain_name}.safetensors"

    def plant(self, plain_name: str, content: bytes) -> None:
        self.files.mkdir(parents=True, exist_ok=True)
        self.file(plain_name).write_bytes(content)


def assert_same(got: np.ndarray, want: np.ndarray) -> None:
    """To the bit."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert (
        got.tolist() == want.tolist() if want.dtype == object else got.tobytes() == want.tobytes()
    )
