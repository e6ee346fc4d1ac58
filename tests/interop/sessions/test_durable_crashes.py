"""Durable handles when the daemon is killed, and when the disk is slow or fails."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest

import graphrun
from daemons import BUILD, PATIENCE_S, until
from state_folders import assert_same

OLD, NEW = np.array([1, 2], np.float32), np.array([3, 4, 5], np.float32)
SAVE = ["write x.safetensors.tmp", "fsync x.safetensors.tmp", "rename anonymous", "fsync anonymous"]


class Disk:
    """What slow_disk.c sees of the daemon, and does to it."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.env = {
            "LD_PRELOAD": str(BUILD / "tests/libslow_disk.so"),
            "SLOW_DISK": str(folder),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        self.forget()

    def forget(self):
        (self.folder / "calls").write_text("")

    def calls(self):
        """Without repeats."""
        lines = (self.folder / "calls").read_text().splitlines()
        return [call for call, _ in itertools.groupby(lines)]

    @contextmanager
    def told_to(self, action, call):
        self.forget()
        (order := self.folder / f"{action} {call}").touch()
        try:
            yield
        finally:
            order.unlink()

    def await_call(self, call):
        until(lambda: call in self.calls())


@pytest.fixture
def disk(state, tmp_path):
    """Of a daemon that has OLD as "x"."""
    disk = Disk(tmp_path / "disk")
    state.start(env=disk.env)
    disk.forget()
    state.save("x", OLD)
    return disk


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def test_a_save_writes_syncs_renames_and_syncs(state, disk):
    assert disk.calls() == ["fsync handles", *SAVE]
    disk.forget()
    state.save("x", NEW)
    state.client.delete("x")
    assert disk.calls() == [*SAVE, "unlink anonymous", "fsync anonymous"]


@pytest.mark.parametrize("call", SAVE)
def test_the_reply_and_the_new_value_wait_for_the_disk_and_nothing_else_does(
    state, disk, pool, call
):
    with disk.told_to("hold", call):
        saving = pool.submit(state.save, "x", NEW)
        disk.await_call(call)
        assert_same(state.read("x"), OLD)
        assert state.names() == ["x"]
        with pytest.raises(graphrun.DeadlineExceededError):
            state.client.put(OLD).save("x", timeout=0.05)
        assert not saving.done()
        assert disk.calls()[-1] == call
    assert saving.result().shape == NEW.shape


def test_a_slow_load_or_delete_stalls_no_other_name(state, disk, pool):
    state.start(env=disk.env)
    with disk.told_to("hold", "read x.safetensors"):
        assert state.names() == ["x"]
        handle = state.client.handle("x")
        assert not disk.calls()
        readers = [pool.submit(handle.numpy) for _ in range(3)]
        disk.await_call("read x.safetensors")
        state.save("y", NEW)
    for reader in readers:
        assert_same(reader.result(), OLD)
    with disk.told_to("hold", "fsync anonymous"):
        assert_same(state.read("x"), OLD)
        deleting = pool.submit(state.client.delete, "x")
        disk.await_call("fsync anonymous")
        assert_same(state.read("y"), NEW)
        assert disk.calls() == ["unlink anonymous", "fsync anonymous"]
        assert not deleting.done()
    deleting.result()


@pytest.mark.parametrize("call", SAVE)
def test_memory_follows_the_disk_after_a_failure(state, disk, call):
    with disk.told_to("fail", call), pytest.raises(graphrun.ResourceExhaustedError) as error:
        state.save("x", NEW)
    is_renamed = call == SAVE[-1]
    assert ("the change is made" in str(error.value)) == is_renamed
    assert list(state.files.iterdir()) == [state.file("x")]
    assert_same(state.read("x"), NEW if is_renamed else OLD)
    state.start()
    assert_same(state.read("x"), NEW if is_renamed else OLD)


def test_a_failed_read_is_tried_again(state, disk):
    state.start(env=disk.env)
    with disk.told_to("fail", "read x.safetensors"), pytest.raises(graphrun.Error, match='"x"'):
        state.read("x")
    assert_same(state.read("x"), OLD)


def version(number):
    """From 8 bytes to 2 MiB, and different in every element from any other version."""
    return np.arange(2 ** (number * 7 % 19), dtype=np.int64) * 1_000_003 + number


@pytest.mark.parametrize("kills", [4, pytest.param(200, marks=pytest.mark.full)])
def test_kills_during_saves_lose_no_acknowledged_tensor(state, pool, kills):
    rng = random.Random(kills)
    writers, acknowledged, saves, torn = ["a", "b", "c"], {}, 0, 0

    def write(client, name, under_way):
        with suppress(graphrun.Error):
            for count in itertools.count():
                number = acknowledged.get(name, 0) + 1
                client.put(version(number)).save(name)
                acknowledged[name] = number
                if not count:
                    under_way.release()
        return count

    client = state.start()
    for _ in range(kills):
        under_way = threading.Semaphore(0)
        writing = [pool.submit(write, client, name, under_way) for name in writers]
        try:
            assert all(under_way.acquire(timeout=PATIENCE_S) for _ in writers)
            time.sleep(rng.uniform(0, 0.02))
        finally:
            state.kill()
        saves += sum(writer.result() for writer in writing)
        torn += any(state.files.glob("*.tmp"))

        client = state.start()
        assert sorted(state.files.iterdir()) == [state.file(name) for name in writers]
        for name in writers:
            got = state.read(name)
            assert got[0] - acknowledged[name] in (0, 1)
            assert_same(got, version(int(got[0])))
            acknowledged[name] = int(got[0])
    print(f"{kills} kills, {torn} with a file half made; {saves} acknowledged saves, none lost")
