"""The function behind `surgery merge`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..commands import page_at
from ..engine import declared_as, read_shapes
from ..files import ModelLike, Places, SampleSource, read_samples
from ..pipeline.options import Options, listed
from ..pipeline.results import Result
from .by_condition import merge_by_condition
from .by_size import merge_by_size
from .context import Job
from .traces import MergeRefusal, dimensions_of, freed_shapes, read_traces


def merge(
    *traces: ModelLike | list[ModelLike],
    when: str | None = None,
    shapes: Mapping[str, Sequence[int | str]] | Iterable[str] = (),
    samples: SampleSource | Iterable[SampleSource] = (),
    **options: Any,
) -> Result:
    """Join traces of one module into one dynamic model. The other keywords are those of `fix`.

    Without `when`, the traces were taken at different sizes. With it there are two, and the first is right where the
    condition holds.
    """
    chosen, samples, axes = Options(**options), listed(samples), listed(shapes)
    sources = [each for given in traces for each in (given if isinstance(given, list) else [given])]
    page = page_at(chosen.report, sources, chosen.progress, Places(vars(chosen), samples=samples, traces=traces))
    files = read_traces(sources)
    model = files[0].model
    for trace in files:
        trace.document.places.add(vars(chosen), samples=samples, traces=traces)
    dimensions = dimensions_of(files, read_shapes(axes, model.graph))
    with declared_as(model.graph, freed_shapes(files[0], dimensions)):
        given = read_samples(samples, model)
    with chosen.runner() as runner:
        job = Job(files, dimensions, given, runner, replace(chosen, report=None), page)
        try:
            result = merge_by_size(job) if when is None else merge_by_condition(job, when)
        except MergeRefusal as refusal:
            result = job.refused(str(refusal))
    if page:
        asked = replace(chosen, shapes=axes, samples=samples)
        page.of_merge(result, [*asked.flags(), *asked.checking_flags(), *[("--when", when or "")] * bool(when)])
    return result
