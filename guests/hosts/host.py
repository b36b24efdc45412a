"""A host on PyPI's wasmtime, of any version, that knows nothing of wasmheat.

    host.py STEP...

    load:FILE    drops the module, and loads a .wat, .wasm or .cwasm file
    save:FILE    writes the compiled module
    EXPORT       calls this export of guest.wat for a while, and prints the seconds that it took
    python       the same, outside wasm
    thread:STEP  does a step on a thread named "worker"
    fork:STEP    does a step in a child process
    pause        prints "ready", and waits for a line

A step lasts until it has had HOST_SECONDS of CPU time, or has slept for as long.
"""

import ctypes
import gc
import hashlib
import os
import sys
import threading
import time
from typing import Any, Callable

import wasmtime

SECONDS = float(os.environ.get("HOST_SECONDS", "0.3"))
ROUNDS = 2_000_000
BLOCK = bytes(1 << 20)
PR_SET_NAME = 15


class Host:
    def __init__(self) -> None:
        self.engine = wasmtime.Engine()
        self.module: Any = None

    def load(self, path: str) -> None:
        self.module = None
        gc.collect()
        if path.endswith(".cwasm"):
            self.module = wasmtime.Module.deserialize_file(self.engine, path)
        else:
            self.module = wasmtime.Module.from_file(self.engine, path)

    def export(self, name: str) -> Callable[[], object]:
        store = wasmtime.Store(self.engine)

        def work(kind: int, rounds: int) -> None:
            if kind == 0:
                hashlib.sha512(BLOCK).digest()
            elif kind == 1:
                exports["hot"](store, rounds)
            else:
                time.sleep(0.05)

        integer = wasmtime.ValType.i32
        imported = wasmtime.Func(store, wasmtime.FuncType([integer(), integer()], []), work)
        exports: Any = wasmtime.Instance(store, self.module, [imported]).exports(store)
        return lambda: exports[name](store, ROUNDS)

    def step(self, step: str) -> None:
        kind, _, rest = step.partition(":")
        if kind == "load":
            self.load(rest)
        elif kind == "save":
            with open(rest, "wb") as file:
                file.write(self.module.serialize())
        elif kind == "thread":
            thread = threading.Thread(target=self.step_as_worker, args=[rest])
            thread.start()
            thread.join()
        elif kind == "fork":
            if os.fork() == 0:
                self.step(rest)
                os._exit(0)
            os.wait()
        elif kind == "pause":
            print("ready", flush=True)
            sys.stdin.readline()
        else:
            repeat(kind, (lambda: sum(range(50_000))) if kind == "python" else self.export(kind))

    def step_as_worker(self, step: str) -> None:
        ctypes.CDLL(None).prctl(PR_SET_NAME, b"worker")
        self.step(step)


def repeat(name: str, call: Callable[[], object]) -> None:
    clock = time.monotonic if name == "sleeps" else time.thread_time
    start = clock()
    while clock() - start < SECONDS:
        call()
    print(name, clock() - start, flush=True)


if __name__ == "__main__":
    host = Host()
    for word in sys.argv[1:]:
        host.step(word)
