"""One process of `rtorchptr run`: its tracker, and the thread that looks on."""

import _thread
import multiprocessing
import os
import shutil
import signal
import sys
import threading
import time
import types
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from .. import _native
from .._holders.paths import collector_off
from .._record import resident
from .._record.findings import Findings
from .._record.growth import Outside, growing
from .._record.modules import ModuleNames
from .._record.ranks import ranks_for
from .._report import saved
from .._report.describe import describe
from .._report.document import Document, Process
from .._report.earlier import Earlier
from .._report.look import Look
from .._report.page import page
from .._report.text import text
from .._track import tracking

__all__ = ["Settings", "Watch"]

# Holders are first taken at this much, and then each time that memory has grown by a factor. That
# is larger while the looks have cost over a tenth of the run: 4 at a tenth, and 16 at a half.
FIRST_LOOK = 1 << 20
LEAST_FACTOR = 1.15
# They are also taken each time that the run has grown longer by this factor.
LATER = 1.3
# The seconds between two turns of the thread.
TURN = 0.1
# The seconds between two writes of the files. They take no more than a twentieth of the time.
PERIOD = 1, 5
# A child that never has this much gets no section.
NEGLIGIBLE = 1 << 20


@dataclass(frozen=True)
class Settings:
    users_file: str
    limit: int | None
    resident_limit: int | None
    # Where each child leaves its report.
    folder: str
    json: str | None = None
    html: str | None = None
    plot: str | None = None


class Watch:
    """The first process is given its standard error. The others write only to the folder."""

    def __init__(self, settings: Settings, stderr: int | None) -> None:
        self.settings, self._stderr = settings, stderr
        # Had while a report is made, which a fork must not come in the middle of.
        self.lock = threading.RLock()
        self._is_asked, self._must_raise, self.excess = False, False, ""
        self._has_ended, self._started = False, time.monotonic()
        self._earlier, self._outside = Earlier(), Outside()
        # The total at the last look, and the seconds that all have taken.
        self._looked_at, self._spent, self._next_write = 0, 0.0, 0.0
        self._last_look = 0.0
        self._names, self._children = ModuleNames(), dict[Path, tuple[int, Document]]()
        self._ranks = ranks_for(settings.users_file)
        self._name = f"{os.getpid()}-{time.time_ns()}.json"

        _native.install()
        _native.set_limit(settings.limit, resident=settings.resident_limit)
        self._tracker = tracking(settings.users_file)
        self._report = self._tracker.__enter__()
        self._tracker.set_alarm(self._level())
        # Not `threading`'s, which the script would see and might wait for.
        _thread.start_new_thread(self._look_on, ())

    def abandon(self) -> None:
        """In a forked child, which has no thread of ours."""
        self._has_ended = True
        self._tracker.close()
        _native.resume()

    def _look_on(self) -> None:
        while not self._has_ended:
            is_paused = _native.await_alarm(TURN)
            with self.lock:
                if not self._has_ended:
                    # The script may have left no memory or no descriptors for this turn.
                    with suppress(OSError, MemoryError):
                        self._take_a_turn(is_paused)

    def _take_a_turn(self, is_paused: bool) -> None:
        self._outside.sample(self._tracker.total(on_host=True))
        start = time.monotonic()
        try:
            # If the main thread is in a long call, the others may still be growing.
            if has_worked := self._is_due():
                self._look(Findings(self._tracker, self._names), None)
                self._spent += time.monotonic() - start
                # The script has stood still, since the walk keeps the GIL.
                self._tracker.skip(time.monotonic() - start)
            self._tracker.set_alarm(self._level())
        finally:
            if is_paused:
                _native.resume()
        self._check_resident()
        if self._is_asked:
            self._is_asked, has_worked = False, True
            self._emit("running", is_quick=False)
        elif (start := time.monotonic()) >= self._next_write:
            self._emit("running", is_quick=True)
            cost = time.monotonic() - start
            self._next_write = start + min(max(20 * cost, PERIOD[0]), PERIOD[1] + 2 * cost)
        if has_worked:
            self._outside.sample(self._tracker.total(on_host=True), counts=False)

    def _is_due(self) -> bool:
        """A slow leak beside a large model hardly moves the total, so time brings looks too."""
        total, elapsed = self._tracker.total(), time.monotonic() - self._started
        is_late = elapsed > max(self._last_look * LATER, self._spent * 10, 1)
        return total > self._level() or (is_late and total > FIRST_LOOK)

    def _level(self) -> int:
        """The total past which the next look is due."""
        share = self._spent / (time.monotonic() - self._started)
        factor = LEAST_FACTOR if share <= 0.1 else 1 + 30 * min(share, 0.5)
        return max(int(self._looked_at * factor), FIRST_LOOK)

    def _look(self, findings: Findings, failed: types.TracebackType | None) -> Look:
        self._looked_at = max(self._looked_at, self._tracker.total())
        self._last_look = time.monotonic() - self._started
        self._names.learn(call for source, *_ in findings.peak for call in source.modules[-1:])
        rising = [site for site, *_ in growing(findings)]
        look = Look(findings, self._ranks, rising, is_whole_run=True, failed=failed)
        if not self._has_ended:
            look.in_passing()
        self._earlier.add(look)
        return look

    def _check_resident(self) -> None:
        """The allocator refuses only its own part, and not the pages of a mapped file."""
        limit = self.settings.resident_limit
        if limit is not None and not self.excess and (most := resident.highest()) > limit:
            sizes = map(_native.format_size, (most, limit))
            self.excess = "resident memory has reached {}, past the limit of {}".format(*sizes)
            if not self._has_ended and signal.getsignal(signal.SIGUSR1) == self.on_signal:
                self._must_raise = True
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGTERM:
            self.end("stopped by SIGTERM")
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            # The first process of a container is not ended by a signal that it has no handler for.
            os._exit(128 + number)
        elif self._must_raise:
            self._must_raise = False
            raise torch.OutOfMemoryError(self.excess)
        else:
            self._is_asked = True
            _native.wake()

    def end(self, state: str = "at its end", failed: types.TracebackType | None = None) -> None:
        with self.lock:
            if not self._has_ended:
                self._has_ended = True
                self._tracker.__exit__()
                _native.wake()
                self._check_resident()
                self._emit(state, is_quick=False, failed=failed)
                if self._stderr is not None:
                    shutil.rmtree(self.settings.folder, ignore_errors=True)

    def _emit(self, state: str, is_quick: bool, failed: types.TracebackType | None = None) -> None:
        is_first = self._stderr is not None
        files = [self.settings.json, self.settings.html] if is_first else []
        if is_first and is_quick and not any(it and saved.can_be_replaced(it) for it in files):
            return
        findings = Findings(self._tracker, self._names)
        if not is_first and findings.peak_bytes < NEGLIGIBLE:
            return
        # A loader ends its workers at each epoch, and waits for them.
        is_brief = is_quick or not (
            is_first or sum(it.nbytes for it in findings.live) >= NEGLIGIBLE
        )
        with collector_off():
            look = None if is_brief else self._look(findings, failed)
            document = describe(findings, self._earlier, look)
        document = replace(
            document,
            outside_bytes_per_second=self._outside.rate(),
            process=Process(os.getpid(), multiprocessing.current_process().name, state),
        )
        if self._stderr is None:
            # The first process removes the folder when it ends.
            with suppress(OSError):
                saved.write(Path(self.settings.folder, self._name), saved.dumps(document))
        else:
            self._publish(replace(document, children=self._read_children()), is_quick)

    def _read_children(self) -> list[Document]:
        for path in Path(self.settings.folder).glob("*.json"):
            if self._children.get(path, (0,))[0] != (written := path.stat().st_mtime_ns):
                self._children[path] = written, saved.load(path)
        children = (child for _, child in self._children.values())
        return sorted(children, key=lambda it: (it.live_bytes, it.peak_bytes), reverse=True)

    def _publish(self, document: Document, is_quick: bool) -> None:
        settings = self.settings
        if not is_quick and self._stderr is not None:
            # The script may have closed or replaced either stream, and the files matter most.
            for own in sys.stdout, sys.stderr:
                with suppress(Exception):
                    own.flush()
            options = {"errors": "backslashreplace", "closefd": False}
            with suppress(OSError), open(self._stderr, "w", **options) as stream:  # type: ignore[call-overload]
                print(text(document), file=stream)
        if settings.json and (not is_quick or saved.can_be_replaced(settings.json)):
            saved.write(settings.json, saved.dumps(document))
        if settings.html and (not is_quick or saved.can_be_replaced(settings.html)):
            saved.write(settings.html, page(document))
        if settings.plot and not is_quick:
            self._report.save_plot(settings.plot)
