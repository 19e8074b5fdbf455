import os
import subprocess
import sys

import pytest

INTERRUPTED = """
import threading, time
from tracekit.cli import main

def interrupted(*_words, **_options):
    threading.Thread(target=time.sleep, args=[600]).start()
    raise KeyboardInterrupt

main.load_app, main._GRACE_SECONDS = lambda: interrupted, 0
main.main()
"""


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_quietly_and_is_not_taken_for_a_race(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command, environment = [sys.executable, "-m", "tracekit", "formats"], os.environ | {"PYTHONUNBUFFERED": unbuffered}
    ended = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment, check=False)
    os.close(writer)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_ctrl_c_does_not_wait_for_a_thread_that_cannot_stop():
    assert subprocess.run([sys.executable, "-c", INTERRUPTED], timeout=60, check=False).returncode == 130
