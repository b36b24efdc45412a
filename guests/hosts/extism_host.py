"""Calls a function of an Extism plugin for a second: extism_host.py PLUGIN FUNCTION INPUT-FILE"""

import sys
import time
from pathlib import Path

import extism

plugin = extism.Plugin(Path(sys.argv[1]).read_bytes(), wasi=True)
data = Path(sys.argv[3]).read_bytes()
start = time.thread_time()
while time.thread_time() - start < 1:
    plugin.call(sys.argv[2], data)
