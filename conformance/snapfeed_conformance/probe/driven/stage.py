"""What the scenarios of a batch share: the running publisher, its input and its datagram channels."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from snapfeed.live.clock import now
from snapfeed.live.link import Link
from snapfeed.live.tcp import ConnectionFailed, connect
from snapfeed.live.udp import Address, Inlet, Port, open_asker
from snapfeed.live.urls import Url
from snapfeed_conformance.probe.driven.allowance import Allowance
from snapfeed_conformance.probe.driven.setup import Setup
from snapfeed_conformance.probe.driven.source import SourcePipe, event_lines
from snapfeed_conformance.realtime.drops import kernel_drops
from snapfeed_conformance.realtime.program import Program
from snapfeed_conformance.realtime.repeating import Untold
from snapfeed_conformance.suite.publisher.transcript import Transcript
from snapfeed_conformance.suite.scenario import Step
from snapfeed_conformance.suite.transcript import Entry
from snapfeed_spec.constants import MILLISECOND

MAX_UNREAD = 16_384
"""Bytes of input that may wait for the publisher before we hold back the next event."""
MAX_RECORDED_BYTES = 512 * 2**20
EXIT_SECONDS = 6
"""How long a publisher is watched after the end of its input."""
_POLL_SECONDS = 0.004


def now_ms() -> int:
    """Return the time in a transcript's unit."""
    return now() // MILLISECOND


async def until(condition: Callable[[], object], seconds: float | None = None) -> bool:
    """Wait for a condition, and return whether it came true in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(_POLL_SECONDS)
    return bool(condition())


class HeardChannel:
    """One datagram channel of the publisher: its lines, and the socket from which we ask for repair."""

    def __init__(self, url: Url, number: int, record: Callable[[Entry], None]) -> None:
        self.url = url
        self.number = number
        self._record = record
        self._inlet = Inlet(url, self._received)
        self._asker: tuple[Port, Address] | None = None
        self._source: Address = ()

    async def open(self) -> None:
        await self._inlet.open()

    @property
    def opening(self) -> Step:
        """The step by which the suite would have opened it."""
        return Step(0, "open", channel=self.number, mode="lines" if len(self.url.lines) > 1 else "datagram")

    @property
    def lossless(self) -> bool:
        """Whether every datagram is known to have reached us."""
        return self.url.loopback and all(kernel_drops(line.port) == 0 for line in self.url.lines)

    async def prepare_to_ask(self) -> bool:
        """Return whether there is an address at which to ask."""
        address = self._source[:2] if self.url.repair is True else self.url.repair
        if address and not self._asker:
            self._asker = await open_asker(address[0], address[1], self._answered)
        return bool(self._asker)

    def ask(self, request: bytes) -> None:
        assert self._asker
        port, address = self._asker
        port.send(request, address)

    def close(self) -> None:
        self._inlet.close()
        if self._asker:
            self._asker[0].transport.close()

    def _received(self, data: bytes, line: int, source: Address) -> None:
        if not line:
            self._source = source
        self._record(Entry(now_ms(), "send", self.number, data, line))

    def _answered(self, data: bytes, source: Address) -> None:
        self._record(Entry(now_ms(), "send-to-asker", data=data))


class Stage:
    """`transcript` has the datagram channels, with all the source events of all the scenarios."""

    def __init__(self, setup: Setup, transcript: Transcript, kinds: Mapping[str, str], allowance: Allowance) -> None:
        self.setup = setup
        self.transcript = transcript
        self.allowance = allowance
        self.channels = [HeardChannel(url, n, self.record) for n, url in enumerate(setup.datagram_urls, 1)]
        self.ready_at = 0
        """When the publisher had read its names and was listening."""
        self.ended = False
        self.recorded_bytes = 0
        self._kinds = dict(kinds)
        self._recording = False
        self._program: Program | None = None
        self._pipe: SourcePipe | None = None

    @property
    def stderr(self) -> str:
        return self._program.stderr if self._program else ""

    async def open(self) -> None:
        """Listen, and then start the publisher, so that its first datagram is heard."""
        for channel in self.channels:
            await channel.open()
        self._recording = True
        await self._start()

    async def close(self) -> None:
        self.stop_recording()
        try:
            await self._stop(seconds=0.5)
        finally:
            for channel in self.channels:
                channel.close()

    def record(self, entry: Entry) -> None:
        if self._recording and self.channels:
            self.recorded_bytes += len(entry.data)
            self.transcript.add(entry)

    def stop_recording(self) -> None:
        if self._recording:
            self._recording = False
            self.transcript.now = now_ms()
            self.transcript.lossy = not all(channel.lossless for channel in self.channels)

    async def see_out_the_first_second(self) -> None:
        """A publisher may send nothing in the second of its start (SF-STREAM-2), which was before it was ready."""
        next_second = self.ready_at - self.ready_at % 1_000 + 1_050
        views = self.transcript.views.values()
        await until(lambda: any(view.epoch for view in views), (next_second - now_ms()) / 1_000)

    async def room_for_input(self, most_unread: int = MAX_UNREAD) -> None:
        """Hold back until the publisher has nearly caught up with its input."""
        pipe = self._pipe
        assert pipe
        while (unread := pipe.unread) > most_unread:
            await until(lambda: pipe.unread < unread or self._has_exited, self.setup.patience)
            self.check()
            if pipe.unread >= unread and pipe.delay() > self.setup.patience * 1e9:
                raise Untold(f"the publisher left its input unread for {self.setup.patience:g} s", self.stderr, True)

    def publish(self, step: Step) -> None:
        """Write a source event."""
        assert self._pipe
        if step.op == "declare":
            self._kinds[step.name] = step.mode
        self.record(Entry(now_ms(), step.op, step=step))
        self._pipe.write(event_lines(step))

    def check(self) -> None:
        """Raise `Untold` if nothing more can be played."""
        if self._program and self._has_exited and not self.ended:
            raise Untold(f"the publisher {self._program.ending} before its input ended", self.stderr)
        if self.recorded_bytes > MAX_RECORDED_BYTES:
            raise Untold(f"the publisher sent more than {MAX_RECORDED_BYTES >> 20} MiB", self.stderr, True)

    async def kill(self) -> None:
        """End the publisher as a crash would, and take the last datagrams that it sent."""
        await self._stop()
        await asyncio.sleep(0.05)

    async def restart(self, step: Step) -> None:
        self.record(Entry(now_ms(), "restart", step=step))
        await self._start()

    def end(self, step: Step) -> None:
        """Close the publisher's input."""
        assert self._pipe
        self.ended = True
        self.record(Entry(now_ms(), "end", step=step))
        self._pipe.end()

    async def watch(self, seconds: float) -> None:
        """Let time pass. It stops early once the publisher has exited, since nothing more can come."""
        assert self._program
        if self.ended:
            await asyncio.wait([self._program.exited], timeout=seconds)
        else:
            await asyncio.sleep(seconds)

    @property
    def _has_exited(self) -> bool:
        return bool(self._program and self._program.exited.done())

    async def _start(self) -> None:
        self.allowance.look_away()
        self.ended = False
        for channel in self.channels:
            self.record(Entry(now_ms(), "open", channel.number, step=channel.opening))
        self._pipe = await SourcePipe.open()
        self._program = await Program.start(self.setup.command, lambda output: None, self._pipe.reading_end)
        for name, kind in self._kinds.items():
            self._pipe.write(event_lines(Step(0, "declare", name=name, mode=kind)))
        await self.room_for_input(most_unread=0)
        for url in self.setup.reliable_urls:
            await self._wait_for_listener(url)
        self.ready_at = now_ms()
        self.allowance.watch(self._pipe, self._program.group)

    async def _wait_for_listener(self, url: Url) -> None:
        give_up_at = now_ms() + self.setup.patience * 1_000
        while True:
            link = Link(url, client=True, tls=self.setup.tls)
            try:
                await connect(link, self.setup.patience)
            except ConnectionFailed as error:
                self.check()
                if error.lasting or now_ms() > give_up_at:
                    raise
                await asyncio.sleep(0.03)
            else:
                link.close()
                await link.gone
                return

    async def _stop(self, seconds: float = 0) -> None:
        if self._program:
            await self._program.stop(seconds)
        if self._pipe:
            self._pipe.close()
