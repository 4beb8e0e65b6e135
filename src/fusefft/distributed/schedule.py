"""Turns the stages into the commands of one rank, alike for peer copies and for MPI.

Between two stages the results rest in one buffer, from which the next stage pulls a chunk a round.
In one round that takes two buffers at any time: results and outbox, outbox and inbox, inbox and
source, source and next results. In many it takes the two stages' results and a few chunks. Those
lie in the output while it is still unused, and the last stage's results are the output.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fusefft.distributed.boxes import Box, Distribution, Shape
from fusefft.distributed.commands import (
    Command,
    Copy,
    LocalTransform,
    Message,
    ReducePeak,
    ScratchBuffer,
    StartMessages,
    WaitMessages,
    Zero,
)
from fusefft.distributed.local import ParameterRegion, local_transform
from fusefft.distributed.moves import Move, chunks, moves, worthwhile_rounds
from fusefft.distributed.regions import Region, packed, same_bytes
from fusefft.distributed.stage import Exchange, Stage
from fusefft.model.layout import WIDEST_ACCESS, Layout
from fusefft.model.problem import Aliasing, Overflow

Regions = Mapping[int, Region]
"""By their numbers in a distribution, where this rank's boxes lie that are not empty."""

_CHUNKS_ALIVE = 5
"""An outbox and a source for each of two rounds, and a transform's own scratch."""


@dataclass(frozen=True)
class RankArrays:
    """Says where a rank's input, output and parameters lie.

    Attributes:
        parameters: By the numbers of a stage and of a box in it, what that reads in each slot.
        aliasing: How the output's memory relates to the input's. SAME_START if each brick shares
            memory only with the one of the same number, and starts where that does.
        may_lend: Whether the output's bricks are contiguous, on all ranks.
    """

    rank: int
    source: Distribution
    inputs: Regions
    outputs: Regions
    parameters: Mapping[tuple[int, int], Mapping[int, ParameterRegion]] = field(
        default_factory=dict
    )
    aliasing: Aliasing = Aliasing.NONE
    may_lend: bool = True


def schedule(stages: Sequence[Stage], arrays: RankArrays) -> list[Command]:
    """Return the commands that one rank runs for these stages."""
    return _Scheduler(stages, arrays).commands


class _ScratchGroup:
    """Packs regions that live and die together into one buffer on each device."""

    def __init__(self, may_borrow: bool = False) -> None:
        self._may_borrow = may_borrow
        self._buffers: dict[int, ScratchBuffer] = {}

    def take(self, box: Box, layout: Layout, device: int) -> Region:
        if device not in self._buffers:
            self._buffers[device] = ScratchBuffer(device, may_borrow=self._may_borrow)
        buffer = self._buffers[device]
        offset = buffer.nbytes
        buffer.nbytes += -(-layout.nbytes // WIDEST_ACCESS) * WIDEST_ACCESS
        return Region(box, layout, device, buffer, (offset,))


class _RoundCommands(NamedTuple):
    """Holds the commands that send a round, and those that receive and transform it."""

    sending: list[Command]
    receiving: list[Command]


class _Scheduler:
    """Walks the stages, and collects one rank's commands."""

    def __init__(self, stages: Sequence[Stage], arrays: RankArrays) -> None:
        self._stages, self._arrays = stages, arrays
        self.commands: list[Command] = []
        self._previous, self._regions = arrays.source, arrays.inputs
        if self._must_copy_input():
            self._copy_input()
        for number, stage in enumerate(stages):
            is_last = number == len(stages) - 1
            if stage.exchange is None and stage.is_idle and not is_last:
                continue
            first_command = len(self.commands)
            results = arrays.outputs if is_last else self._results(stage, stages[number + 1])
            if stage.exchange is None:
                self._stay(number, results)
            else:
                self._pull(number, stage.exchange, results)
            self._previous, self._regions = stage.results, results
            if stage.problem.overflow is not Overflow.IGNORE:
                added = self.commands[first_command:]
                runs = tuple(command for command in added if isinstance(command, LocalTransform))
                is_rerun = stage.problem.overflow is Overflow.RESCALE
                self.commands.append(ReducePeak(stage.problem, runs if is_rerun else ()))

    def _must_copy_input(self) -> bool:
        """Return whether the output's memory could be written before the input is read."""
        first, arrays = self._stages[0], self._arrays
        if len(self._stages) > 1 or first.exchange:
            return arrays.aliasing is not Aliasing.NONE and first.is_idle
        corners = [
            {number: region.box.lower for number, region in regions.items()}
            for regions in (arrays.inputs, arrays.outputs)
        ]
        is_paired = arrays.aliasing is Aliasing.SAME_START and corners[0] == corners[1]
        return arrays.aliasing is not Aliasing.NONE and not is_paired

    def _copy_input(self) -> None:
        scratch, copies = _ScratchGroup(), {}
        for number, region in self._regions.items():
            shape, precision = region.box.shape, self._stages[0].problem.precision
            layout = Layout.contiguous(shape, precision, region.layout.is_complex)
            copies[number] = scratch.take(region.box, layout, region.device)
            self.commands.append(Copy(region, copies[number]))
        self._regions = copies

    def _own(self, distribution: Distribution) -> dict[int, Box]:
        """Return this rank's boxes. The host's come last, as only its work blocks."""
        boxes, owners = distribution.boxes, distribution.owners
        own = sorted(distribution.on_rank(self._arrays.rank), key=lambda n: not owners[n].device)
        return {number: boxes[number] for number in own if boxes[number].size}

    def _results(self, stage: Stage, following: Stage) -> Regions:
        """Allocate a stage's results, in the order of the messages that they will be cut into."""
        exchange, scratch, found = following.exchange, _ScratchGroup(), {}
        order = _order(stage.distribution.shape, exchange)
        for number, box in self._own(stage.results).items():
            layout = packed(box.shape, order, stage.problem.target)
            found[number] = scratch.take(box, layout, stage.distribution.owners[number].device)
        return found

    def _work(self, stage_number: int, number: int, source: Region, results: Regions) -> Command:
        stage, arrays = self._stages[stage_number], self._arrays
        target = results[number].within(stage.result_of(source.box))
        is_direct = self._regions is arrays.inputs and results is arrays.outputs
        aliasing = arrays.aliasing if is_direct else Aliasing.NONE
        if stage.is_idle and aliasing is Aliasing.NONE:
            return Copy(source, target)
        parameters = arrays.parameters.get((stage_number, number), {})
        may_borrow = stage.exchange is not None and results is not arrays.outputs
        workspace = ScratchBuffer(source.device, may_borrow=may_borrow)
        return local_transform(stage, source, target, parameters, workspace, aliasing)

    def _stay(self, stage_number: int, results: Regions) -> None:
        by_corner = {region.box.lower: region for region in self._regions.values()}
        for number, box in self._own(self._stages[stage_number].distribution).items():
            source = by_corner[box.lower].within(box)
            self.commands.append(self._work(stage_number, number, source, results))

    def _pull(self, stage_number: int, exchange: Exchange, results: Regions) -> None:
        stage, is_last = self._stages[stage_number], results is self._arrays.outputs
        count = self._round_count(stage, is_last)
        by_round: defaultdict[int, list[Move]] = defaultdict(list)
        for move in moves(self._previous, stage, count, self._arrays.rank):
            by_round[move.round].append(move)
        cuts = {n: chunks(stage, box, count) for n, box in self._own(stage.distribution).items()}
        order = _order(stage.distribution.shape, exchange)
        lands_in_results = stage.is_idle and not exchange.has_gaps
        rounds = []
        for round in range(count):
            may_borrow = count > 1 and not is_last
            scratch, sources = _ScratchGroup(may_borrow), {}
            for number, cut in cuts.items():
                for chunk in cut[round : round + 1]:
                    if lands_in_results:
                        sources[number] = results[number].within(chunk)
                    else:
                        layout = packed(chunk.shape, order, stage.problem.source)
                        sources[number] = scratch.take(chunk, layout, results[number].device)
            rounds.append(self._round(stage, by_round[round], sources, count == 1, may_borrow))
            if not lands_in_results:
                for number, source in sources.items():
                    rounds[-1].receiving.append(self._work(stage_number, number, source, results))
        self.commands += rounds[0].sending
        for current, following in zip(rounds, [*rounds[1:], _RoundCommands([], [])], strict=True):
            self.commands += following.sending + current.receiving

    def _round_count(self, stage: Stage, is_last: bool) -> int:
        """Return the rounds, alike on all ranks. They are many if there is room for the chunks."""
        count = worthwhile_rounds(self._previous, stage)
        if is_last:  # a result that is rescaled is stored twice from the same source
            return 1 if stage.problem.overflow is Overflow.RESCALE else count
        output = self._stages[-1].problem.target.nbytes if self._arrays.may_lend else 0
        return count if _CHUNKS_ALIVE * stage.problem.source.nbytes <= count * output else 1

    def _round(
        self, stage: Stage, moved: list[Move], sources: Regions, is_only: bool, may_borrow: bool
    ) -> _RoundCommands:
        """Return the commands of one round.

        Messages leave from the results and land in the sources, if they are contiguous there.

        On each side that holds for all or for none, or a third buffer would be alive. For the same
        reason a single round sends even what stays on a device as a message, if anything leaves.
        """
        exchange, previous, rank = stage.exchange, self._previous, self._arrays.rank
        assert exchange is not None
        messages, layouts = [], []
        for move in moved:
            sender = previous.owners[move.sender]
            receiver = stage.distribution.owners[move.receiver]
            given = self._regions[move.sender].through(move.given) if sender.rank == rank else None
            taken = sources[move.receiver].through(move.taken) if receiver.rank == rank else None
            layouts.append(packed(move.given.box.shape, exchange.order, stage.problem.source))
            messages.append(Message(sender, receiver, layouts[-1].nbytes, given, taken))
        sends_all = is_only and any(message.sender != message.receiver for message in messages)
        travelling, staying = [], []
        for message, layout in zip(messages, layouts, strict=True):
            stays = message.sender == message.receiver and not sends_all
            if stays and message.source and message.target:
                staying.append(Copy(message.source, message.target))
            else:
                travelling.append((message, layout))
        packs = any(m.source and not same_bytes(m.source.layout, to) for m, to in travelling)
        unpacks = exchange.has_gaps or any(
            m.target and not same_bytes(m.target.layout, to) for m, to in travelling
        )
        outbox, inbox = _ScratchGroup(may_borrow), _ScratchGroup(may_borrow)
        start = StartMessages(stage)
        packing: list[Command] = []
        unpacking: list[Command] = []
        for message, layout in travelling:
            *_, source, target = message
            if source and packs:
                leaving = outbox.take(source.box, layout, source.device)
                packing.append(Copy(source, leaving))
                source = leaving
            if target and unpacks:
                landing = inbox.take(target.box, layout, target.device)
                unpacking.append(Copy(landing, target))
                target = landing
            start.messages.append(message._replace(source=source, target=target))
        zeroing = [Zero(source) for source in sources.values() if exchange.has_gaps]
        if not start.messages:
            return _RoundCommands([], [*zeroing, *staying])
        return _RoundCommands(
            [*packing, start], [WaitMessages(start), *zeroing, *staying, *unpacking]
        )


def _order(shape: Shape, exchange: Exchange | None) -> Shape:
    """Return the order of the exchange's messages if they have the same axes, or else C's."""
    is_alike = exchange is not None and len(exchange.order) == len(shape)
    return exchange.order if exchange and is_alike else tuple(range(len(shape)))
