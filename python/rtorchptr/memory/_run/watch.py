"""One process of `rtorchptr run`: its tracker, and the thread that looks on."""

import _thread
import os
import signal
import sys
import threading
import time
import types
from contextlib import nullcontext, suppress
from dataclasses import replace

import torch

from .. import _native
from .._holders.paths import collector_off
from .._record import resident
from .._record.copying import Copying
from .._record.findings import Findings
from .._record.growth import Outside, growing
from .._record.modules import ModuleNames
from .._record.ranks import ranks_for
from .._report.describe import describe
from .._report.document import Process
from .._report.earlier import Earlier
from .._report.look import Look
from .._track import tracking
from .outlets import ToParent, ToUser
from .races import Races
from .settings import Settings, process_name

__all__ = ["FOR_SIGTERM", "Watch"]

# Python runs its handler for this in place of one for SIGTERM, which the script would see.
FOR_SIGTERM = signal.SIGRTMAX - 1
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


class Watch:
    def __init__(self, settings: Settings, outlet: ToUser | ToParent, is_forked: bool) -> None:
        self.settings, self._outlet = settings, outlet
        # Had while a report is made, which a fork must not come in the middle of.
        self.lock = threading.RLock()
        self._is_asked, self._must_raise, self.excess = False, False, ""
        self._has_ended, self._started = False, time.monotonic()
        self._earlier, self._outside = Earlier(), Outside()
        self._copying = Copying() if is_forked else None
        # The total and the time at the last look, and the seconds that all have taken.
        self._looked_at, self._last_look, self._spent = 0, 0.0, 0.0
        self._next_write = 0.0
        self._races = Races(settings.folder) if settings.checks_copies else None
        self._names, self._ranks = ModuleNames(), ranks_for(settings.users_file)

        _native.install()
        _native.set_limit(settings.limit, resident=settings.resident_limit)
        self._tracker = tracking(settings.users_file)
        self._report = self._tracker.__enter__()
        self._tracker.set_alarm(self._level())
        self._sample()
        # Not `threading`'s, which the script would see and might wait for.
        _thread.start_new_thread(self._look_on, ())

    def abandon(self) -> None:
        """For another `Watch`, as in a forked child, which has no thread of ours."""
        self._has_ended = True
        self._tracker.close()
        _native.resume()

    def _look_on(self) -> None:
        while not self._has_ended:
            is_paused = _native.await_alarm(TURN)
            # The main thread may be in a long call.
            self._obey_sigterm()
            with self.lock:
                if not self._has_ended:
                    # The script may have left no memory or no descriptors for this turn.
                    with suppress(OSError, MemoryError):
                        self._take_a_turn(is_paused)

    def _take_a_turn(self, is_paused: bool) -> None:
        self._sample()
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
        if self._races:
            self._races.show(is_final=False)
        if self._is_asked:
            self._is_asked, has_worked = False, True
            self._emit("running", is_final=True)
        elif (start := time.monotonic()) >= self._next_write:
            self._emit("running", is_final=False)
            cost = time.monotonic() - start
            self._next_write = start + min(max(20 * cost, PERIOD[0]), PERIOD[1] + 2 * cost)
        if has_worked:
            self._sample(counts=False)

    def _sample(self, counts: bool = True) -> None:
        seconds = time.monotonic() - self._started - self._spent
        self._outside.sample(seconds, self._tracker.total(on_host=True), counts=counts)

    def _is_due(self) -> bool:
        """A slow leak beside a large model hardly moves the total, so time brings looks too."""
        total, elapsed = self._tracker.total(), time.monotonic() - self._started
        is_late = elapsed > max(self._last_look * LATER, self._spent * 10, 1)
        return total > self._level() or (
            is_late and (total > FIRST_LOOK or self._outside.rate() > 0)
        )

    def _level(self) -> int:
        """The total past which the next look is due."""
        share = self._spent / (time.monotonic() - self._started)
        factor = LEAST_FACTOR if share <= 0.1 else 1 + 30 * min(share, 0.5)
        return max(int(self._looked_at * factor), FIRST_LOOK)

    def _look(self, findings: Findings, failed: types.TracebackType | None) -> Look:
        self._looked_at = max(self._looked_at, self._tracker.total())
        self._last_look = time.monotonic() - self._started
        rising = [site for site, *_ in growing(findings)]
        with self._copying.apart() if self._copying else nullcontext():
            self._names.learn(call for source, *_ in findings.peak for call in source.modules[-1:])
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

    def _obey_sigterm(self) -> None:
        if _native.is_terminating():
            try:
                self.end("stopped by SIGTERM")
            finally:
                _native.terminate()

    def on_signal(self, number: int, _: object) -> None:
        if number == FOR_SIGTERM:
            self._obey_sigterm()
        elif self._must_raise:
            self._must_raise = False
            raise torch.OutOfMemoryError(self.excess)
        else:
            self._is_asked = True
            _native.wake()

    def end(self, state: str = "at its end", failed: types.TracebackType | None = None) -> None:
        with self.lock:
            if not self._has_ended:
                # First, since a pool may stop its worker in the middle of this.
                if self._races:
                    self._races.show(is_final=True)
                self._has_ended = True
                self._sample()
                self._tracker.__exit__()
                _native.wake()
                self._check_resident()
                self._emit(state, is_final=True, failed=failed)
                self._outlet.close()

    def failure(self) -> str:
        """Why the run has failed though the script has not, if it has and this is its first
        process."""
        if isinstance(self._outlet, ToParent):
            return ""
        return self.excess or (self._races.verdict if self._races else "")

    def _emit(self, state: str, is_final: bool, failed: types.TracebackType | None = None) -> None:
        copied, outside = self._copying.nbytes() if self._copying else 0, self._outside.rate()
        if not self._outlet.wants(is_final, sys.maxsize):
            return
        findings = Findings(self._tracker, self._names)
        if not self._outlet.wants(is_final, max(findings.peak_bytes, copied, int(outside))):
            return
        # A loader ends its workers at each epoch, and waits for them.
        live = sum(it.nbytes for it in findings.live)
        with collector_off():
            is_thorough = is_final and self._outlet.wants(is_final, live)
            look = self._look(findings, failed) if is_thorough else None
            document = describe(findings, self._earlier, look, outside)
        document = replace(
            document,
            copied_bytes=copied,
            levels=self._outside.levels,
            process=Process(os.getpid(), process_name(self._copying is not None), state),
        )
        self._outlet.send(document, self._report, is_final)
