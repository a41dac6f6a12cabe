"""Functions for `test_isolation.py`. A child process imports this module, so it has no slow imports."""

import os
import time


def yield_process_id():
    yield os.getpid()


def raise_error():
    raise ValueError("expected")


def exit_abruptly(*arguments):
    os._exit(139)


def loop_forever():
    while True:
        pass


def hold_memory(byte_count):
    data = b"x" * byte_count
    time.sleep(60)
    yield len(data)
