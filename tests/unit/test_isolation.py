"""Execution in a child process, with limits on memory and CPU time."""

import os
from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import psutil
import pytest

from storefront import StorefrontError
from storefront.io import isolation, pdf
from storefront.io.isolation import RendererError, iterate_in_child_process
from storefront.io.pages import read_pages
from tests.unit import child_functions


def collect_items(function, *arguments, max_cpu_seconds=30):
    return list(iterate_in_child_process(function, *arguments, max_cpu_seconds=max_cpu_seconds))


def test_child_is_reused_and_replaced_when_it_has_died():
    (process_id,) = collect_items(child_functions.yield_process_id)
    with pytest.raises(ValueError, match="expected"):
        collect_items(child_functions.raise_error)
    assert collect_items(child_functions.yield_process_id) == [process_id] != [os.getpid()]
    (process := psutil.Process(process_id)).kill()
    process.wait()
    assert collect_items(child_functions.yield_process_id) != [process_id]


def test_abandoned_generator_leaves_no_process():
    items = iterate_in_child_process(child_functions.yield_process_id, max_cpu_seconds=30)
    process_id = next(items)
    items.close()
    assert not psutil.pid_exists(process_id)


def test_crash_and_exceeded_limits_are_errors(monkeypatch):
    with pytest.raises(RendererError, match="crashed"):
        collect_items(child_functions.exit_abruptly)
    monkeypatch.setattr(isolation, "WALL_TIME_FACTOR", 1000)
    with pytest.raises(RendererError, match=r"0\.2 s of CPU time"):
        collect_items(child_functions.loop_forever, max_cpu_seconds=0.2)
    monkeypatch.setattr(isolation, "MAX_MEMORY_BYTES", 100_000_000)
    with pytest.raises(RendererError, match=r"0\.1 GB of memory"):
        collect_items(child_functions.hold_memory, 150_000_000)


def test_child_without_a_watchdog_exits_by_itself(monkeypatch):
    monkeypatch.setattr(isolation._ChildProcess, "_enforce_limits", lambda *arguments: None)
    with pytest.raises(RendererError):
        collect_items(child_functions.loop_forever, max_cpu_seconds=0.02)


def test_pdf_pages_are_read_from_several_threads(tmp_path, monkeypatch):
    pages = [PIL.Image.new("L", (50, 50), 40 * index) for index in range(6)]
    pages[0].save(path := tmp_path / "a.pdf", save_all=True, append_images=pages[1:])
    with ThreadPoolExecutor(2) as executor:
        for images in executor.map(lambda _: list(read_pages(path)), range(4)):
            assert [int(image[9, 9]) for image in images] == pytest.approx(range(0, 240, 40), abs=2)
    monkeypatch.setattr(pdf, "_render_pages", child_functions.exit_abruptly)
    with pytest.raises(StorefrontError, match=r"a\.pdf: page 1 cannot be read: the renderer crashed"):
        list(read_pages(path))
