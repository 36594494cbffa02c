"""Playing one scenario in real time, beside the others of its batch."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import zip_longest

from snapfeed.errors import PeerError
from snapfeed.frames import Subscribe, Unsubscribe
from snapfeed.live.link import Link
from snapfeed.live.tcp import ConnectionFailed, connect
from snapfeed.live.urls import Url
from snapfeed_conformance.probe.driven import source
from snapfeed_conformance.probe.driven.links import ActorLink, drain
from snapfeed_conformance.probe.driven.rewriting import rewrite_requests
from snapfeed_conformance.probe.driven.stage import EXIT_SECONDS, HeardChannel, Stage, now_ms, until
from snapfeed_conformance.probe.driven.trials import needs_a_byte_stream
from snapfeed_conformance.probe.stalling import STALLED_BUFFER
from snapfeed_conformance.suite.publisher import requests
from snapfeed_conformance.suite.publisher.script import WARM_UP_MS
from snapfeed_conformance.suite.publisher.transcript import Transcript
from snapfeed_conformance.suite.scenario import Scenario, Step
from snapfeed_conformance.suite.transcript import Entry
from snapfeed_spec.constants import DEFAULT_RESTATE_MS

SETTLE_MS = 1_300
"""Beyond the granted interval and twice the allowance. It is longer than the promise that an update makes."""
MAX_INTERVAL_AWAITED_MS = 5_000
ANSWER_SECONDS = 1.5
"""How long a scenario waits for the answer to a request before it goes on without."""
PIECE_SECONDS = 0.004
"""Between the pieces of a request, so that each is likely to be read alone."""
MAX_PIECES_APART = 100
LAST_FRAMES_SECONDS = 0.06
"""After the publisher has exited."""


class Actor:
    """`transcript` has the scenario's source events and connections. Its datagrams are in the stage's.

    `number` is its place in the batch, by which scenarios take turns at the URLs. `meet` waits for the others at a
    restart or an end, which happen to all of them at once.
    """

    def __init__(self, scenario: Scenario, stage: Stage, number: int, meet: Callable[[Step], Awaitable[None]]) -> None:
        self.transcript = Transcript(scenario, now_ms())
        self.links: list[ActorLink] = []
        self.turned_away = False
        """A connection was refused, so the scenario was not played as written."""
        self.handshake_error: PeerError | None = None
        self._scenario = scenario
        self._stage = stage
        self._number = number
        self._meet = meet
        self._open_links: dict[int, ActorLink] = {}
        self._channels: dict[int, HeardChannel] = {}
        self._draining: list[tuple[Step, ActorLink]] = []
        self._acted_at: list[int] = []
        self._steps_on: dict[int, list[Step]] = defaultdict(list)
        for step in scenario.steps:
            self._steps_on[step.channel].append(step)

    @property
    def uses_datagrams(self) -> bool:
        return bool(self._channels)

    def last_act_by(self, time: int) -> int:
        """Return when it last took a step, up to a time."""
        return max((at for at in self._acted_at if at <= time), default=0)

    async def play(self, delay_ms: int) -> None:
        """Take each step after the scenario's own pause, so that a delay puts off all that follows."""
        steps = self._scenario.steps
        before = self._scenario.start
        if steps and steps[0].now >= before + WARM_UP_MS:
            await self._stage.see_out_the_first_second()
            before += WARM_UP_MS
        await asyncio.sleep(delay_ms / 1_000)
        for step, following in zip_longest(steps, steps[1:]):
            if step.now > before:
                await self._stage.watch((step.now - before) / 1_000)
            before = step.now
            self._stage.check()
            self._acted_at.append(now_ms())
            await self._take(step)
            if step.op in requests.OPS and not _is_another_request(following, step.now):
                await self._await_answer(step)
            elif self._draining and not (following and following.op == "drain"):
                await self._await_drains()

    def stop_recording(self) -> None:
        self.transcript.now = now_ms()
        for link in self.links:
            link.stop_recording()

    async def _take(self, step: Step) -> None:
        if step.op in source.OPS:
            await self._publish(step)
        elif step.op in ("restart", "end"):
            await self._meet(step)
        elif step.op == "settle":
            await self._settle()
        elif step.op == "open":
            await self._open(step)
        elif step.channel in self._open_links:
            await self._take_on_connection(step, self._open_links[step.channel])
        elif step.channel in self._channels:
            await self._take_on_datagrams(step, self._channels[step.channel])

    async def _publish(self, step: Step) -> None:
        if self._stage.ended:
            return
        await self._stage.room_for_input()
        self.transcript.add(Entry(now_ms(), step.op, step=step))
        self._stage.publish(step)

    async def _settle(self) -> None:
        if self._stage.ended:
            await self._stage.watch(EXIT_SECONDS)
            await asyncio.sleep(LAST_FRAMES_SECONDS)
            return
        await self._stage.room_for_input()
        views = [*self.transcript.views.values(), *self._stage.transcript.views.values()]
        longest = max((grant.interval_ms for view in views for grant in view.grants.values()), default=0)
        due = now_ms() + min(longest, MAX_INTERVAL_AWAITED_MS) + self._stage.setup.least_allowance_ms + SETTLE_MS
        # Nothing is overdue before the allowance has passed, and that can grow while we wait.
        while (left := due + self._stage.allowance.awaited_ms(self.transcript) - now_ms()) > 0:
            await asyncio.sleep(left / 1_000)
        self._stage.check()

    # Restarts and ends, as the batch tells of them

    def restarted(self, step: Step) -> None:
        self.transcript.add(Entry(now_ms(), "restart", step=step))
        self._open_links.clear()

    def ended(self, step: Step) -> None:
        self.transcript.add(Entry(now_ms(), "end", step=step))

    # Connections

    async def _open(self, step: Step) -> None:
        if step.mode != "reliable":
            channels = [each for each in self._stage.channels if step.mode != "lines" or len(each.url.lines) > 1]
            repairing = [each for each in channels if each.url.repair] or channels
            self._channels[step.channel] = repairing[self._number % len(repairing)]
            return
        own_steps = self._steps_on[step.channel]
        stalls = any(each.op == "congest" for each in own_steps)
        link = ActorLink(self._url_for(step.channel, own_steps), self._stage, self.transcript, step)
        try:
            await connect(link, self._stage.setup.patience, STALLED_BUFFER if stalls else 0)
        except ConnectionFailed as error:
            self._stage.check()
            self.turned_away = True
            if isinstance(error.cause, PeerError):
                self.handshake_error = error.cause
            return
        self.links.append(link)
        self._open_links[step.channel] = link

    def _url_for(self, channel: int, own_steps: list[Step]) -> Url:
        urls = self._stage.setup.reliable_urls
        if any(map(needs_a_byte_stream, own_steps)):
            urls = [url for url in urls if not url.websocket]
        return urls[(self._number + channel) % len(urls)]

    async def _take_on_connection(self, step: Step, link: ActorLink) -> None:
        if step.op == "expect":
            self._expect(step, self.transcript, step.channel)
        elif link.closing:
            return
        elif step.op in requests.OPS:
            await self._request(step, link)
        elif step.op == "congest":
            link.transport.pause_reading()
            self._note(step)
        elif step.op == "drain":
            self._draining.append((step, link))
        elif step.op == "disconnect":
            link.stop_recording()
            self._note(step)
            link.close()

    def _note(self, step: Step) -> None:
        self.transcript.add(Entry(now_ms(), step.op, step.channel, step=step))

    async def _request(self, step: Step, link: ActorLink) -> None:
        """The source and the connection are separate roads, so each waits for the other to be heard."""
        await self._stage.room_for_input(most_unread=0 if step.mode else 4_096)
        data = requests.request_bytes(step, self.transcript)
        for _ in range(step.count):
            if link.closing:
                return
            self.transcript.add(Entry(now_ms(), "request", step.channel, data, step=step))
            await _write(link, _with_token(data, self._stage.setup.token), step.piece)

    async def _await_answer(self, step: Step) -> None:
        """Requests of one instant are sent together, and only the last is waited for."""
        link = self._open_links.get(step.channel)
        if link and not link.closing and link.transport.is_reading():
            exchange = self.transcript.exchanges[-1]
            await until(lambda: exchange.answers or link.closing, ANSWER_SECONDS)

    async def _await_drains(self) -> None:
        """Connections drain side by side. The judge hears of it only when the congestion is proved to be over."""
        links = [link for _, link in self._draining]
        drained = await asyncio.gather(*(drain(link, self._stage) for link in links))
        for (step, link), is_drained in zip(self._draining, drained, strict=True):
            if is_drained and not link.closing:
                self._note(step)
        self._draining.clear()

    def _expect(self, step: Step, transcript: Transcript, channel: int) -> None:
        entry = Entry(now_ms(), step.op, channel, step=step)
        transcript.add(entry)
        if step.name not in transcript.views[channel].served:
            transcript.unmet.append((entry, step.name))

    # Datagram channels

    async def _take_on_datagrams(self, step: Step, channel: HeardChannel) -> None:
        if step.op == "expect":
            self._expect(step, self._stage.transcript, channel.number)
        elif step.op == "await-restatement":
            await self._await_restatement(channel)
        elif step.op in requests.OPS:
            await self._ask(step, channel)

    async def _ask(self, step: Step, channel: HeardChannel) -> None:
        if not await channel.prepare_to_ask():
            return
        step = replace(step, channel=channel.number)
        data = requests.request_bytes(step, self._stage.transcript)
        for _ in range(step.count):
            self._stage.record(Entry(now_ms(), "request", channel.number, data, step=step))
            channel.ask(data)

    async def _await_restatement(self, channel: HeardChannel) -> None:
        """The specification sets no longest period, so only a publisher that was asked has let us down."""
        view = self._stage.transcript.views[channel.number]
        wanted = [name for name in self._scenario.kinds if name in view.served]
        view.restated.difference_update(wanted)
        for _ in range(DEFAULT_RESTATE_MS // 2_000 + 1):
            for name in set(wanted) - view.restated:
                await self._ask(Step(0, "restate", name=name), channel)
            if await until(lambda: view.restated.issuperset(wanted), 2):
                self._stage.record(Entry(now_ms(), "await-restatement", channel.number))
                return
        if self._stage.setup.has("repair"):
            entry = Entry(now_ms(), "await-restatement", channel.number)
            self._stage.record(entry)
            self._stage.transcript.unmet += [(entry, name) for name in wanted if name not in view.restated]


def _is_another_request(step: Step | None, time: int) -> bool:
    return step is not None and step.now == time and step.op in ("open", *requests.OPS)


async def _write(link: Link, data: bytes, piece: int) -> None:
    if not piece:
        link.write([data])
        return
    for number, start in enumerate(range(0, len(data), piece)):
        link.write([data[start : start + piece]])
        if number < MAX_PIECES_APART:
            await asyncio.sleep(PIECE_SECONDS)


def _with_token(data: bytes, token: bytes) -> bytes:
    """The token is put in only as the bytes leave, so that no transcript holds it."""

    def add_token(frame: Subscribe | Unsubscribe) -> Subscribe | Unsubscribe:
        return replace(frame, token=token) if isinstance(frame, Subscribe) and not frame.token else frame

    return rewrite_requests(data, add_token) if token else data
