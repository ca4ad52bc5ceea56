"""What an architecture search found. Reading it needs torch only for the model."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from nas.graphs.architecture import Architecture
from nas.searching.winner import Gain
from nas.spaces.params import ARCHITECTURE, GRAPH, PARENT, stored_graph
from tuner.errors import StoreError, TunerError
from tuner.history.pareto import nondominated
from tuner.study import Result, TrialResult
from tuner.study import load as load_study
from tuner.study.summary import escaped, listed

if TYPE_CHECKING:
    from nas.models.model import Model

SETUP_NOTE, FINAL_NOTE = "nas", "nas_final"
MODEL_FOLDER = "model"
_CLASS_LINES = 12  # of the printed table; the classes with the lowest recall


def search_state(result: Result) -> list[Any]:
    """What a final model was chosen from. Once this changes, the model is out of date."""
    return [len(result.history.finished), result.notes[SETUP_NOTE]["limits"]]


@dataclass(frozen=True)
class NetworkResult(TrialResult):
    @property
    def architecture(self) -> Architecture:
        return cast(Architecture, stored_graph(self.params))


class SearchResult(Result):
    """A `tuner.Result` whose trials have an `architecture`, and whose `best` describes the final model.

    Attributes:
        best: The winning trial, with the final model's architecture, latency, counts and test metrics.
        gain: The best other trial against the anchor; None if there are not both.
        recipe: The fields of the final training's `Recipe`, such as whether it mirrored the images.
        per_class: For each class its examples, precision, recall and f1, on the test split or else held-out examples.
        baseline: The scores of always naming the commonest class, on the same examples.
    """

    best: NetworkResult | None

    def __init__(self, study: Result) -> None:
        super().__init__(study.history, study.store, study.notes)
        for trials in (self.trials, self.rejected, self.pareto):
            trials[:] = [NetworkResult(**vars(trial)) for trial in trials]
        self.best = NetworkResult(**vars(study.best)) if study.best else None
        final = self.notes.get(FINAL_NOTE)
        final = self._final = final if final and final["search"] == search_state(self) else {}
        if final:
            self.best = self._as_trial(final)
        self.gain = Gain(**final["gain"]) if final.get("gain") else None
        self.recipe: dict[str, Any] = final.get("recipe", {})
        columns, names = final.get("classes", {}).get("columns", {}), self.notes[SETUP_NOTE]["schema"]["classes"] or ()
        self.per_class = {name: dict(zip(columns, row)) for name, row in zip(names, zip(*columns.values()))}
        self.baseline: dict[str, float] = final.get("classes", {}).get("baseline", {})

    def _as_trial(self, final: dict[str, Any]) -> NetworkResult:
        number, params, metrics = final["number"], final["params"], final["metrics"]
        if (text := final.get("architecture")) and text != str(stored_graph(params)):
            params = {name: value for name, value in params.items() if name != GRAPH} | {ARCHITECTURE: text}
        # Where the search finished no network, the final training stood in.
        stand_in = NetworkResult(number, {}, {"epochs": final["epochs"]}, {}, "complete", None, True, 0, None, [], {})
        trial = next((t for t in self.trials if t.number == number and t.state == "complete"), stand_in)
        return NetworkResult(**vars(trial) | {"params": params, "metrics": metrics})

    @property
    def frontier(self) -> list[TrialResult]:
        """Accuracy against latency: the fully trained networks that no other beats on both, the fastest first."""
        full = [trial for trial in self.trials if trial.state == "complete" and trial.feasible]
        scores = np.array([(trial.metrics["latency_ms"], trial.metrics["error"]) for trial in full])
        return [full[index] for index in nondominated(scores)] if full else []

    def model(self, device: str = "cpu") -> Model:
        """The winner on `device`, in evaluation mode: after its final training, or else as the search left it."""
        from nas.data import Schema
        from nas.models.model import Model, load_model
        from tuner.runner import restore

        if self.best is None or self.store is None:
            raise TunerError(f"there is no model: {self.why_no_best}")
        if self._final:
            return load_model(self.store / MODEL_FOLDER, device)
        model = Model(self.best.architecture, Schema.from_dict(self.notes[SETUP_NOTE]["schema"]))
        restore(self.checkpoint(), model=model)
        return model.to(device).eval()

    def remarks(self) -> list[str]:
        """What the search gained, and what the final training made of it, in sentences."""
        found, final, gain = [*self.notes[SETUP_NOTE].get("left_out", ())], self._final, self.gain
        if gain:
            (objective,), by_number = self.problem.objectives, {trial.number: trial.metrics for trial in self.trials}
            names = dict.fromkeys([objective, "error" if final["metric"] == "rmse" else final["metric"]])
            old, new = by_number[gain.anchor], by_number[gain.challenger]
            changes = ", ".join(f"{name} {old[name]:.4g} to {new[name]:.4g}" for name in names)
            verdict = "so it replaced the anchor" if gain.replaced else "so the anchor stayed"
            found.append(
                f"From the anchor (trial {gain.anchor}) to the best other (trial {gain.challenger}): {changes}. "
                f"Its paired gain in loss is {gain.loss:.3g}, and noise explains up to {gain.needed:.3g}, {verdict}."
            )
        if not final:
            return ["The final training has not run; search again on this store to finish."]
        if (assembly := final.get("assembly")) and final["epochs"]:
            count, recipe = len(assembly["members"]), self.recipe
            found.append(
                f"The final training ran {final['epochs']} epochs" + f" of {count} networks" * (count > 1) + "."
            )
            found += ["It learnt from a larger teacher."] * bool(assembly["teacher"])
            if len(self.notes[SETUP_NOTE]["schema"]["input_shape"]) == 3:
                found.append(
                    f"Images were {'' if recipe['flip'] else 'not '}mirrored, shifted by up to {recipe['shift']} pixels"
                    + f" and blanked in squares of {recipe['cutout']}" * bool(recipe["cutout"])
                    + "; the model averages over each image and its mirror image" * assembly["mirrored"]
                    + "."
                )
        elif final["epochs"]:
            found.append(f"The final training ran {final['epochs']} epochs.")
        else:
            found.append("No time was left for a final training, so the model has its trial's weights.")
        return found

    def _class_lines(self) -> list[str]:
        metric, rows = self._final["metric"], [(name, row) for name, row in self.per_class.items() if row["examples"]]
        shown = rows if len(rows) <= _CLASS_LINES else sorted(rows, key=lambda each: each[1]["recall"])[:_CLASS_LINES]
        baseline = listed({name: self.baseline[name] for name in ("accuracy", metric)})
        lines = [f"The metric is {metric}. Always naming the commonest class would score {baseline}."]
        lines.append(f"By class, on {self._final['classes']['split']} examples{', the worst' * (shown is not rows)}:")
        return lines + [f"  {name!r}: {listed(row)}" for name, row in shown]

    def __repr__(self) -> str:
        if self.best is None:
            return super().__repr__()
        searched = {
            name: value for name, value in self.best.params.items() if name not in (ARCHITECTURE, GRAPH, PARENT)
        }
        lines = [
            self.summary().partition("\n")[0],
            f"Best (trial {self.best.number}): {listed(self.best.metrics)}",
            f"  {self.best.architecture}" + f"; {listed(searched)}" * bool(searched),
        ]
        if len(frontier := self.frontier) > 1:
            points = (f"{trial.metrics['error']:.4g} at {trial.metrics['latency_ms']:.3g} ms" for trial in frontier)
            lines.append(f"Validation error against latency: {', '.join(points)}")
        lines += self.remarks() + (self._class_lines() if self.per_class else [])
        return escaped("\n".join([*lines, f"Store: {self.store}"]))


def load(store: str | os.PathLike[str]) -> SearchResult:
    """The result of `nas.search`, from the folder `store`."""
    study = load_study(store)
    if SETUP_NOTE not in study.notes:
        raise StoreError(f"{store} was not made by nas.search; tuner.load reads it")
    return SearchResult(study)
