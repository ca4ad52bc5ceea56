"""What the final training makes of the winner, given the time that is left and the room under the limits."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nas.graphs.architecture import MAX_PARENTS, Architecture
from nas.graphs.graph import InvalidArchitecture
from nas.graphs.reshaping import side_by_side
from nas.searching.plan import Plan
from nas.searching.request import Hardware, Request
from nas.sizing.bounds import HEADROOM, Bounds, widest
from nas.sizing.limits import Limits
from nas.training.fitting import TEACHER_SHARE

_MOST_CNNS = 4  # each further one gains less, and costs as much
_SATURATED = 60  # parameters for each example; past that, a second network gains more than a larger one
_ENOUGH = 0.7  # of the usual size; a limit that leaves less is better spent on one network
_WORTH_GROWING = 1.25  # times the winner's cost
_TEACHER_COST = (1.8, 4.0)  # times the student's: less teaches little, and more would keep the student waiting
# Times its usual epochs, which a student must afford, as only one that overfits gains: from scratch, and pretrained.
_TAUGHT_STRETCH = (4, 2)
_TIMINGS, _RETRY = 4, 0.93  # of one arrangement; each after the first aims at this share of the limit


@dataclass(frozen=True)
class Assembly:
    members: list[Architecture]
    mirrored: bool
    latency_ms: float
    teacher: Architecture | None = None

    def to_dict(self) -> dict[str, Any]:
        texts = {"members": list(map(str, self.members)), "teacher": self.teacher and str(self.teacher)}
        return vars(self) | texts

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Assembly:
        members, teacher = list(map(Architecture.from_text, data["members"])), data["teacher"]
        return cls(members, data["mirrored"], data["latency_ms"], teacher and Architecture.from_text(teacher))


@dataclass(frozen=True)
class Assembler:
    request: Request
    plan: Plan
    hardware: Hardware
    seconds: float
    winner_met_limits: bool = False  # in its trial

    def assemble(self, leaders: list[Architecture], may_mirror: bool) -> Assembly | None:
        """`leaders` has the winner first, then networks that are about as good. None if nothing meets the limits."""
        return next(self._tables(leaders) if leaders[0].family == "mlp" else self._images(leaders[0], may_mirror), None)

    def _timed(self, members: list[Architecture], mirrored: bool) -> Assembly | None:
        limits, schema = self.request.limits, self.request.data.schema
        with contextlib.suppress(InvalidArchitecture):  # too many layers
            if not limits.excess(whole := side_by_side(members), schema, mirrored):
                return Assembly(members, mirrored, limits.confirmed(whole, schema, self.hardware.devices[0], mirrored))
        return None

    def _within_limits(self, found: Assembly | None) -> Assembly | None:
        """Extras must leave some headroom, since the user's own timing will differ."""
        headroom = HEADROOM if found and (found.mirrored or len(found.members) > 1) else 1.0
        return found if found and self.request.limits.is_fast(found.latency_ms / headroom) else None

    def _tables(self, leaders: list[Architecture]) -> Iterator[Assembly]:
        request, cost = self.request, self.plan.bounds(self.request).cost
        for count in range(MAX_PARENTS if request.ensemble else 1, 0, -1):
            members = [leaders[index % len(leaders)] for index in range(count)]
            work = sum(map(cost, members)) * len(request.data.train.y) * self.plan.usual_epochs(request)
            if count == 1 or work <= self.seconds:  # short steps hold the interpreter's lock, so threads gain little
                yield from filter(None, [self._within_limits(self._timed(members, False))])

    def _images(self, winner: Architecture, may_mirror: bool) -> Iterator[Assembly]:
        """Averaging over mirror images gains about a point for no training, and a second network as much."""
        counts = range(self._most_members(winner), 0, -1) if self.request.ensemble else ()
        for count, mirrored in [*((count, may_mirror) for count in counts if count > 1 or may_mirror), (1, False)]:
            bounds = self._bounds(self.seconds * self.hardware.speed(count))
            if count > 1 or mirrored:
                least = _ENOUGH * min(bounds.seconds, self.plan.usual_cost)
            else:  # other load only adds time, so a far slower timing than the trial's is the wrong one
                least = _ENOUGH * bounds.cost(winner) if self.winner_met_limits else 0.0
            # A network that would be as small by itself is not held against an arrangement.
            least = min(least, bounds.cost(self._sized(winner, bounds)))
            bounds = dataclasses.replace(bounds, members=count, mirrored=mirrored)
            for _ in range(_TIMINGS):
                member = self._sized(winner, bounds)
                if bounds.cost(member) < least or not (found := self._timed([member] * count, mirrored)):
                    break
                if self._within_limits(found):
                    yield dataclasses.replace(found, teacher=self._teacher(member) if count == 1 else None)
                if self.request.space or found.latency_ms > 2 * (self.request.limits.latency_ms or math.inf):
                    break
                bounds = dataclasses.replace(bounds, headroom=_RETRY * bounds.latency_ms(member) / found.latency_ms)

    def _bounds(self, seconds: float) -> Bounds:
        return self.plan.bounds(self.request, self.plan.member_cost(self.request, seconds))

    def _most_members(self, winner: Architecture) -> int:
        request, lanes = self.request, self.hardware.lanes
        bounds = self._bounds(self.seconds * lanes)
        saturated = dataclasses.replace(bounds, parameters=_SATURATED * len(request.data.train.y), seconds=math.inf)
        cost = self.plan.usual_cost if request.start else bounds.cost(saturated.fill(winner))
        free = min(lanes, 2) if self.hardware.on_cpu else lanes  # a second lane gains most as a second network
        return min(max(int(bounds.seconds / max(cost, self.plan.usual_cost)), free), _MOST_CNNS)

    def _sized(self, winner: Architecture, bounds: Bounds) -> Architecture:
        """The winner itself, unless the limits need it smaller or the time affords it clearly larger."""
        if self.request.space:
            return winner
        if bounds.cost(grown := bounds.fill(winner)) > _WORTH_GROWING * bounds.cost(winner):
            return grown
        unhurried = bounds.limits_only
        is_first_try = bounds.members == 1 and not bounds.mirrored and bounds.headroom == HEADROOM
        if is_first_try or unhurried.fits(winner):
            return winner
        return unhurried.fill(winner) if bounds.side else widest(winner, unhurried.fits, 1.0)

    def _teacher(self, student: Architecture) -> Architecture | None:
        """Where the limits keep a classifier small, a lane that would be idle trains a larger one."""
        request = self.request
        if self.hardware.lanes < 2 or request.space or request.final_epochs or request.epochs or not student.classifies:
            return None
        seconds = self.seconds * self.hardware.speed(2)
        bounds = self._bounds(TEACHER_SHARE * seconds)
        if bounds.cost(student) * _TAUGHT_STRETCH[request.start is not None] > self.plan.member_cost(request, seconds):
            return None
        least, most = (times * bounds.cost(student) for times in _TEACHER_COST)
        free = dataclasses.replace(bounds, limits=Limits(), seconds=min(bounds.seconds, most))
        teacher = self.plan.starts(request, free)[0]
        return teacher if bounds.cost(teacher) >= least else None
