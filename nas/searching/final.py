"""The final training on the training and validation splits together: of which network, and whether again."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from nas.graphs.architecture import MAX_PARENTS, Architecture
from nas.graphs.reshaping import side_by_side
from nas.models.model import Model
from nas.searching import kept
from nas.searching.assembly import Assembler, Assembly
from nas.searching.plan import NOMINAL_SECONDS, Plan
from nas.searching.request import Hardware, Request
from nas.searching.result import FINAL_NOTE, search_state
from nas.searching.scores import describe, test_seconds
from nas.searching.winner import comparable, difference, gain_over
from nas.sizing.limits import LATENCY
from nas.spaces.params import ARCHITECTURE, stored_graph
from nas.training import augmentation
from nas.training.fitting import Fitting, Member, torch_threads
from tuner.errors import TunerError
from tuner.runner.checkpoints.state import STATE_FILE, load_state
from tuner.runner.clock import Clock
from tuner.runner.driver.loop import TIME_NOTE
from tuner.study import Study, TrialResult

_BEGUN_NOTE, _PROGRESS_FOLDER = "nas_begun", "final"
_CLOSING_SECONDS = 0.7  # for joining, calibrating and saving
_LEAST_SECONDS = 0.5  # of training, however late it is
_WORTH_REPEATING = 1.5  # times the seconds, before a resumed search trains an unchanged winner again
_WORTH_REPLACING = 0.5  # and before it replaces a model within the limits by a new winner's
_CUTOUT_EPOCHS = 60  # shorter trainings don't overfit enough to gain from it


@dataclass
class FinalTraining:
    study: Study
    request: Request
    plan: Plan
    hardware: Hardware
    clock: Clock
    say: Callable[[str], None]

    def run(self) -> None:
        """Save the model to hand over, and note its metrics. With no network within the limits, do nothing."""
        result = self.result = self.study.result()
        state, present = search_state(result), result.notes.get(FINAL_NOTE)
        if present and present["search"] == state and self._is_as_asked(present) and not self._is_longer(present):
            return
        leaders, found = self._leaders()
        if not (chosen := self._identify(leaders)):
            return
        found |= chosen | {"search": state, "asked": self._asked}
        if present and self._still_serves(present, chosen):
            self.study.note(FINAL_NOTE, present | {"search": state})
            return
        # An earlier winner may be the best again, as after a corrected limit.
        model, note = kept.earlier(
            self.study, lambda note: note["params"] == chosen["params"] and self._still_serves(note, chosen)
        ) or self._train(leaders, found)
        self.study.note(TIME_NOTE, self.clock.used)
        if model:
            kept.save(self.study, model, note | {"search": state})
        self._remove_progress()

    # Which network

    def _leaders(self) -> tuple[list[TrialResult], dict[str, Any]]:
        """The winner, then the trials that are about as good; and the gain over the anchor."""
        result, objective = self.result, self.plan.objective
        sound = (t for t in result.trials if t.state == "complete" and t.feasible)
        inside = [trial for trial in sound if result.history.settings[trial.number].inside]
        if not (ranked := sorted(inside, key=lambda trial: trial.metrics[objective])):
            return [], {}
        first = self.plan.networks[0]
        anchor = next((trial for trial in ranked if self._network(trial) == first), None)
        gain = anchor and gain_over(anchor, ranked, self.plan.growth)
        winner = anchor if anchor and gain and not gain.replaced else ranked[0]
        if self._is_hurried(winner) and not self._trained(winner):
            winner, gain = ranked[0], None
        others = [trial for trial in ranked if trial is not winner and comparable([trial, winner])]
        close = [trial for trial in others[: MAX_PARENTS - 1] if np.subtract(*difference(trial, winner)) < 0]
        return [winner, *close], {"gain": gain and dataclasses.asdict(gain)}

    def _network(self, trial: TrialResult) -> Architecture:
        return cast(Architecture, stored_graph(self.study.problem.domain.dump(trial.params)))

    def _identify(self, leaders: list[TrialResult]) -> dict[str, Any] | None:
        """If the time finished no trial, the first starting network that is not ruled out stands in."""
        if leaders:
            return {"number": leaders[0].number, "params": self.study.problem.domain.dump(leaders[0].params)}
        failed = [trial for trial in self.result.trials if trial.state == "failed" or trial.feasible is False]
        ruled_out = set(map(self._network, failed + self.result.rejected))
        begun = [stored_graph(self.study.problem.domain.dump(each.params)) for each in self.result.history.settings]
        for network in (network for network in self.plan.networks if network not in ruled_out):
            usual = vars(self.request.recipe(network, self.hardware.devices[0], {}))
            params = {ARCHITECTURE: network.to_text()} | {name: usual[name] for name in self.plan.searched}
            return {"number": [*begun, network].index(network), "params": params}
        return None

    @property
    def _seconds(self) -> float:
        return max(self.clock.left, _LEAST_SECONDS) if self.clock.limit else (1 - self.plan.share) * NOMINAL_SECONDS

    def _is_hurried(self, trial: TrialResult) -> bool:
        """Whether a final training would be so short as to leave the trial's weights worse."""
        cost = self.plan.training.for_one(self._network(trial), self.request.data.schema)
        return self.clock.left < self.plan.epochs * self.plan.rows * cost / 2

    @property
    def _asked(self) -> list[Any]:
        return [self.request.ensemble, self.request.final_epochs]

    def _is_as_asked(self, note: dict[str, Any]) -> bool:
        return note.get("asked", self._asked) == self._asked

    def _is_longer(self, note: dict[str, Any]) -> bool:
        return bool(self.clock.limit) and self.clock.left > _WORTH_REPEATING * note.get("seconds", self.clock.used)

    def _still_serves(self, note: dict[str, Any], chosen: dict[str, Any]) -> bool:
        limits, metrics = self.request.limits, note["metrics"]
        if any(metrics[name] > (getattr(limits, name) or np.inf) for name in (LATENCY, "parameters", "flops")):
            return False
        if not self._is_as_asked(note):
            return False
        if note["params"] == chosen["params"]:
            return not self._is_longer(note)
        return self._seconds < _WORTH_REPLACING * note.get("seconds", 0.0)

    # Its training

    def _trained(self, trial: TrialResult | None) -> Model | None:
        """Only the best trials keep their weights."""
        if trial:
            with suppress(TunerError):
                model = Model(self._network(trial), self.request.data.schema)
                load_state(self.result.checkpoint(trial), {"model": model})
                return model.eval()
        return None

    def _train(self, leaders: list[TrialResult], found: dict[str, Any]) -> tuple[Model | None, dict[str, Any]]:
        request, seconds = self.request, self._seconds
        networks = list(map(self._network, leaders)) or [cast(Architecture, stored_graph(found["params"]))]
        parent, begun = self._trained(next(iter(leaders), None)), self.study.notes.get(_BEGUN_NOTE)
        if not (begun and all(begun[name] == found[name] for name in ("search", "params", "asked"))):
            self._remove_progress()
            as_tried = Assembly(networks[:1], False, leaders[0].metrics[LATENCY]) if leaders else None
            if parent and as_tried and self._is_hurried(leaders[0]):
                return parent, found | describe(request, leaders, as_tried, parent, None) | {"seconds": seconds}
            chosen = self._augmentation(parent or self._trained(self.result.best))
            assembler = Assembler(request, self.plan, self.hardware, seconds, winner_met_limits=bool(leaders))
            if not (assembly := assembler.assemble(networks, chosen["flip"]) or as_tried):
                return None, {}
            begun = found | {"assembly": assembly.to_dict(), "augmentation": chosen, "seconds": seconds}
            self.study.note(_BEGUN_NOTE, begun)
        assembly = Assembly.from_dict(begun["assembly"])
        fitting = self._fitting(assembly, leaders, parent, begun["augmentation"])
        whole = side_by_side(assembly.members)
        self.say(f"Training the final model, of {len(assembly.members)} x {assembly.members[0].to_text()}")
        with torch_threads(self.hardware.cores):
            closing = _CLOSING_SECONDS
            if self.clock.limit:
                closing += test_seconds(request.data, whole, assembly.mirrored, self.hardware.devices[0])
            fitted = fitting.run(max(self.clock.left - closing, _LEAST_SECONDS))
            note = found | describe(request, leaders, assembly, fitted.model, fitted)
        return fitted.model, note | {"seconds": begun["seconds"], "recipe": vars(fitting.members[0].recipe)}

    def _augmentation(self, trained: Model | None) -> dict[str, Any]:
        """A trial that has neither mirrored nor blanked its images can tell whether that would falsify labels."""
        request, data, flip, cutout = self.request, self.request.data, self.plan.flip, 0
        if data.schema.family != "cnn" or data.schema.classes is None:
            return {"flip": False, "cutout": 0}
        # A pretrained network has learnt to ignore mirroring, and a short trial may not have unlearnt that.
        if trained and data.validation and not request.start:
            x, y = (torch.from_numpy(array) for array in data.validation)
            with torch_threads(self.hardware.cores):
                trained.to(self.hardware.devices[0])
                flip = augmentation.allows_mirroring(trained, x, y) if flip is None else flip
                cutout = augmentation.allowed_cutout(trained, x, y)
        flip = request.fixed.get("flip", flip)
        return {"flip": augmentation.probe_mirroring(data) if flip is None else flip, "cutout": cutout}

    def _fitting(
        self, assembly: Assembly, leaders: list[TrialResult], parent: Model | None, allowed: dict[str, Any]
    ) -> Fitting:
        request, plan, hardware = self.request, self.plan, self.hardware
        epochs, device = plan.final_epochs(request, bool(self.clock.limit), bool(assembly.teacher)), hardware.devices[0]
        epoch_seconds = plan.training.for_one(assembly.members[0], request.data.schema) * len(request.data.train.y)
        is_long = min(self._seconds * hardware.speed(len(assembly.members)) / epoch_seconds, epochs) >= _CUTOUT_EPOCHS
        chosen = allowed if is_long else allowed | {"cutout": 0}
        if assembly.teacher:  # its labels follow the image, so that may move further
            chosen = chosen | {"shift": request.recipe(assembly.teacher, device, {}).shift * 3 // 2}
        members = []
        for index, network in enumerate(assembly.members):
            # An MLP starts afresh, since its trial has learnt the rows that will stop it early.
            images = network.family == "cnn"
            params = leaders[0 if images else index % len(leaders)].params if leaders else {}
            weights = parent if parent and images and not index else request.start
            members.append(Member(network, request.recipe(network, device, params, **chosen), weights))
        teacher = None
        if larger := assembly.teacher:
            teacher = Member(larger, request.recipe(larger, device, {}, flip=allowed["flip"]), request.start)
        devices, seed = list(dict.fromkeys(hardware.devices)), self.study.seed
        return Fitting(
            members,
            request.data,
            request.metric,
            epochs,
            devices,
            hardware.cores,
            seed,
            assembly.mirrored,
            teacher,
            self._progress_folder,
            tick=lambda: self.study.note(TIME_NOTE, self.clock.used),
        )

    @property
    def _progress_folder(self) -> Path:
        assert self.study.folder
        return self.study.folder / _PROGRESS_FOLDER / "members"

    def _remove_progress(self) -> None:
        """Only the files that a fitting writes: the folder may be the user's too."""
        members = [self._progress_folder / str(index) for index in range(MAX_PARENTS + 1)]
        for folder in members:
            (folder / STATE_FILE).unlink(missing_ok=True)
        for folder in [*members, self._progress_folder, self._progress_folder.parent]:
            with suppress(OSError):  # there is none, or it still holds something
                folder.rmdir()
        self.study.note(_BEGUN_NOTE, None)
