"""One model on its way to a smaller type: calibrate, choose a form for each layer, write, and judge."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ..engine import Engine, Finding, Severity
from ..files import Sample
from ..graph import graphs_of, nodes_of, operator_of
from ..rulekit import Builder
from ..runtime import Backend, Failure, OwnRuntime, Runner
from ..verify import Seeds, Snapshot, Verdict, Verification
from ..verify.diagnosis.rounding import has_float16
from ..verify.inputs.roles import Role
from ..verify.lossy.errors import Gauge, OutputError, objection_to
from ..verify.lossy.judging import Judgement, judge, places_for
from ..verify.snapshot import feeds_of
from ..verify.taps import flat, peaks_of, tapped
from ..words import counted, some
from .calibration import channels_of, rows_of
from .convolutions import Convolutions
from .halves import Halves
from .inputs import Inputs
from .layers import Form, Layer, Levels, is_taken, writing
from .products import Products, is_product
from .search import Search, shares_of
from .weights import reads_of

RULE = "precision"
# Shares of the budget. Inputs that we did not see get the rest, and four bits fit the calibration most closely.
_AIMS = {"float16": 0.85, "int8": 0.85, "int4": 0.75}
_AIM_WITH_RANGES = 0.7  # other inputs may be clipped
_TIGHTENINGS = (0.75, 0.5, 0.25, 0.1, 0.0)
_LEAST_CONVERTED = 0.25


@dataclass(frozen=True)
class WideLayer:
    node: str
    form: str
    why: str


@dataclass(frozen=True)
class Precision:
    type: str
    max_error: float
    bytes_before: int
    bytes_after: int
    """Of the stored tensors."""
    forms: dict[str, int]
    """How many layers have each."""
    wide: list[WideLayer]


class Conversion:
    """Make it after the last step. It leaves the model converted."""

    def __init__(
        self, engine: Engine, runner: Runner, precision: str, budget: float, progress: Callable[[str], None]
    ) -> None:
        self._engine, self._runner, self._precision, self._budget, self._progress = (
            engine,
            runner,
            precision,
            budget,
            progress,
        )
        self._start, self._bytes_before = len(engine.trace.steps), stored_bytes(engine.model)
        self._levels: Levels = {}
        self._harm: dict[Layer, tuple[float, str]] = {}
        self._missed = ""
        """Why the first choice of the search was not enough."""
        self.errors: list[OutputError] = []

    def unverified(self, verification: Verification) -> None:
        """Only the forms that need no calibration."""
        self._write(dict.fromkeys(self._layers(None, None), 0))
        effect = "only the weights are float16" if self._precision == "float16" else "no layer was calibrated"
        _say(verification, Severity.WARNING, f"The error was not measured, and {effect}, since the model was not run.")

    def verified(
        self, given: Sequence[Sample], others: Sequence[Backend | OwnRuntime], verification: Verification
    ) -> None:
        """`others` are the target's runtimes, as far as they are here."""
        self._progress("Calibrating")
        before = self._snapshot()
        if before.is_random:
            verification.fail(
                "The model draws random numbers, so the error of a smaller type cannot be measured. "
                "Add `--rule dropout-off`, or make the noise an input with `surgery edit --from`."
            )
            return
        inputs = Inputs(before, given)
        if not inputs.calibrating:
            verification.fail(
                "The model runs on no input, so the error of a smaller type cannot be measured. Give --samples."
            )
            return
        layers = self._layers(before, inputs)
        _leave_unreached(layers, before, inputs.gauge.samples)
        for runtime in (each for each in others if isinstance(each, OwnRuntime)):
            self._drop_forms_that_fail(layers, runtime, inputs)
        if not any(layer.forms for layer in layers):
            self._levels = dict.fromkeys(layers, 0)
            severity = Severity.INFO if self._precision == "float16" and has_float16(before) else Severity.WARNING
            why = next((f" At {layer.name}, {layer.why}." for layer in layers if layer.why), "")
            _say(verification, severity, f"No layer is left that can be converted to {self._precision}.{why}")
            return

        sums_too = not self._engine.target.is_cuda

        def judged(levels: Levels, is_quick: bool = False) -> Judgement:
            self._write(levels)
            places = itertools.islice(places_for(self._snapshot(), others, sums_too), 1 if is_quick else None)
            return judge(before, places, inputs.gauge, self._progress, () if is_quick else inputs.awkward)

        has_ranges = any(layer.forms and layer.forms[0].has_fixed_ranges for layer in layers)
        aim = _AIM_WITH_RANGES if has_ranges else _AIMS[self._precision]
        levels: Levels = dict.fromkeys(layers, 0)
        search, is_enough = None, shares_of(judged(levels, is_quick=True).errors, self._budget).max() <= aim**2
        for share in (1.0, *_TIGHTENINGS):
            if share < 1 or not is_enough:
                self._engine.take_back_to(self._start)
                search = search or Search(self._engine, self._runner, layers, inputs, self._budget, self._progress)
                levels, self._harm = search.widen_to(aim * share), search.harm
            if not (objection := (judgement := judged(levels)).objection(self._budget)):
                break
            self._missed = self._missed or f" With fewer kept wide, {objection}."
        self.errors = judgement.errors
        self._account(inputs, judgement, objection, verification)

    def _drop_forms_that_fail(self, layers: Sequence[Layer], runtime: OwnRuntime, inputs: Inputs) -> None:
        """Each kind of form is tried on one layer, against what the CPU provider makes of the same model."""
        by_size = sorted(layers, key=lambda layer: -layer.bytes)
        for (name, _), (layer, form) in {_kind(x, form): (x, form) for x in by_size for form in x.forms}.items():
            self._progress(f"Trying {name} on {runtime.value}")
            with self._engine.attempt(writing(self._precision, {layer: layer.forms.index(form)})):
                proto, samples = self._snapshot().proto, inputs.gauge.samples[:1]
            wanted, got = (self._runner.run(proto, feeds_of(samples), each) for each in (Backend.SERVED, runtime))
            runs = [each for each in wanted if not isinstance(each, Failure)]
            if runs and (why := objection_to(Gauge(samples, runs, inputs.gauge.padding).errors(got), self._budget)):
                kind = _kind(layer, form)
                for each in layers:
                    if each.forms and _kind(each, each.forms[0]) == kind:
                        each.why = f"{runtime.value} fails {name}: {why}"
                    each.forms = [own for own in each.forms if _kind(each, own) != kind]

    def _snapshot(self) -> Snapshot:
        """Ask it about types only while the model is in this state."""
        return Snapshot(self._engine.model, self._runner, Seeds())

    def _write(self, levels: Levels) -> None:
        if levels != self._levels or not self._is_changed:
            self._progress(f"Writing the layers in {self._precision}")
            self._engine.take_back_to(self._start)
            self._engine.apply(writing(self._precision, levels))
            self._levels = dict(levels)

    def _layers(self, snapshot: Snapshot | None, inputs: Inputs | None) -> list[Layer]:
        with self._engine.asking() as op:
            if self._precision != "float16":
                return _as_taken(list(self._in_integers(op, snapshot, inputs)), op)
            samples = [*inputs.calibrating, *inputs.held_out, *inputs.awkward] if inputs else []
            return list(Halves(op, peaks_of(snapshot, samples) if snapshot else {}).layers())

    def _in_integers(self, op: Builder, snapshot: Snapshot | None, inputs: Inputs | None) -> Iterator[Layer]:
        reads = reads_of(op)
        convolutions, rows = Convolutions(op, reads), {}
        if snapshot and inputs:
            products = (node for node, own in reads.items() if is_product(node, own, op))
            widths = {x.name or "": reads[node][0].matrix.shape[1] for node in products if (x := node.inputs[0])}
            rows = rows_of(snapshot, widths, inputs.calibrating, inputs.further_tokens()) if widths else {}
            if inputs.are_real:  # a range that was guessed would clip real inputs
                convolutions.calibrate(channels_of(snapshot, convolutions.channel_counts, inputs.calibrating))
        sharing: dict[Hashable, list[ir.Node]] = {}
        for node, own in reads.items():
            sharing.setdefault(tuple(read.matrix for read in own), []).append(node)
        # A decoder's step waits for memory, where blocks are as fast as any form.
        forms, prefers_blocks = Products(op, reads, rows), not inputs or Role.CACHE in inputs.roles
        for nodes in sharing.values():
            yield convolutions.with_static_form(forms.layer(nodes, int(self._precision[3:]), prefers_blocks))

    def _account(self, inputs: Inputs, judgement: Judgement, objection: str | None, verification: Verification) -> None:
        levels = self._levels
        converted = sum(layer.bytes for layer, level in levels.items() if level < len(layer.forms))
        if objection:
            self._engine.take_back_to(self._start)
            self._levels, self.errors = {layer: len(layer.forms) for layer in levels}, []
        if (
            objection
            or converted < _LEAST_CONVERTED * sum(layer.bytes for layer in levels if layer.forms)
            or not self._is_changed
        ):
            worst = sorted(self._harm, key=self._harm.__getitem__, reverse=True)
            names = some([f"{layer.name} ({self._harm[layer][0]:.2g})" for layer in worst], 5)
            why = f"even so {objection}" if objection else "most weights would have to stay as they are"
            _say(
                verification,
                Severity.ERROR,
                f"{self._precision} cannot keep the error within {self._budget:g}: {why}.{self._missed} "
                f"These layers cause the most error alone: {names}. Raise --max-error, or choose a wider --precision.",
            )
            verification.verdict = Verdict.FAILED
            return
        kinds = Counter("generated" if sample.is_generated else "given" for sample in inputs.gauge.samples)
        mix = ", ".join(f"{kinds[kind]} {kind}" for kind in ("given", "generated") if kinds[kind])
        used = f"{len(inputs.calibrating)} of {counted(kinds.total(), 'input')} ({mix})"
        unused = f" {inputs.unused} more were not used." * bool(inputs.unused)
        calibration = f"Calibrated {self._precision} on {used}, and held all to an error of {self._budget:g}.{unused}"
        verification.checked += [calibration, *judgement.sentences]
        if not inputs.are_real:
            has_convolutions = self._precision != "float16" and "Conv" in map(operator_of, nodes_of(self._engine.model))
            lack = " Convolutions need them to compute in int8." * has_convolutions
            _say(
                verification,
                Severity.WARNING,
                f"The error was measured on generated inputs. Real ones are better: give --samples.{lack}",
            )
        elif not inputs.held_out:
            verification.cannot_check("the error was measured only on the input that calibrated. Give a second sample.")

    @property
    def _is_changed(self) -> bool:
        return len(self._engine.trace.steps) > self._start

    def summary(self) -> Precision:
        def form_of(layer: Layer) -> str:
            return [*(form.name for form in layer.forms), "unchanged"][self._levels[layer]]

        def why(layer: Layer) -> str:
            if layer not in self._harm or not self._levels[layer]:
                return layer.why
            error, output = self._harm[layer]
            return f"as {layer.forms[0].name} it alone gives {output} an error of {error:.2g}"

        layers = sorted(self._levels, key=lambda layer: -self._harm.get(layer, (0.0,))[0])
        wide = [WideLayer(layer.name, form_of(layer), why(layer)) for layer in layers if why(layer)]
        sizes = self._bytes_before, stored_bytes(self._engine.model)
        return Precision(self._precision, self._budget, *sizes, dict(Counter(map(form_of, self._levels))), wide)


def _kind(layer: Layer, form: Form) -> tuple[str, bool]:
    return form.name, layer.nodes[0].op_type == "Gather"


def _leave_unreached(layers: Sequence[Layer], snapshot: Snapshot, samples: Sequence[Sample]) -> None:
    """In a body that no sample runs, the error would go unmeasured."""
    main = snapshot.model.graph
    inner = {layer: {node.outputs[0].name or "" for node in layer.nodes if node.graph is not main} for layer in layers}
    if names := set().union(*inner.values()):
        runs = tapped(
            snapshot, dict.fromkeys(names, lambda splice, x: flat(splice, splice.Cast(splice.Size(x), to=1))), samples
        )
        reached = {name for readings in runs for name in readings}
        for layer in (layer for layer in layers if inner[layer] - reached):
            layer.forms, layer.why = [], "it is in a body that no sample was seen to run"


def _as_taken(layers: list[Layer], op: Builder) -> list[Layer]:
    """Without the forms that the target lacks, and without weights to decode where blocks serve."""
    answers: dict[Hashable, bool] = {}
    for layer in sorted(layers, key=lambda each: each.bytes):
        for form in list(layer.forms):
            keys = {(form.name, operator_of(node), op.fact(node.outputs[0]).dtype): node for node in layer.nodes}
            answers |= {key: is_taken(node, form.write, op) for key, node in keys.items() if key not in answers}
            if not all(answers[key] for key in keys):
                layer.why = f"the target lacks an operator for {form.name}" if form is layer.forms[0] else layer.why
                layer.forms.remove(form)
        if any(form.name == "int8 blocks" for form in layer.forms):
            layer.forms = [form for form in layer.forms if form.name != "int8 weights"]
    return layers


def _say(verification: Verification, severity: Severity, message: str) -> None:
    verification.findings.append(Finding(RULE, severity, "", message))


def stored_bytes(model: ir.Model) -> int:
    tensors = [value.const_value for graph in graphs_of(model) for value in graph.initializers.values()]
    tensors += [
        each.value
        for node in nodes_of(model)
        for each in node.attributes.values()
        if each.type == ir.AttributeType.TENSOR
    ]
    return sum(tensor.nbytes for tensor in tensors if isinstance(tensor, ir.TensorProtocol))
