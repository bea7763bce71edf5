"""Runs the configured processors over a group of spans."""

from collections.abc import Iterable

from collector.config import Component
from collector.engine.assembly import RunAssembler, SpanGroup
from collector.processor import Processor
from collector.run import Run
from collector.support.faults import FaultCounter


class ProcessorChain:
    def __init__(self, components: Iterable[Component], faults: FaultCounter) -> None:
        self._processors: list[tuple[str, Processor]] = [
            (component.id, component.factory(component.options)) for component in components
        ]
        self._fragment_processors = [entry for entry in self._processors if entry[1].sees_fragments]
        self._faults = faults

    def prepare_processors(self) -> None:
        for _, processor in self._processors:
            processor.prepare()

    def process_group(
        self, assembler: RunAssembler, group: SpanGroup, *, live: bool, is_incomplete: bool = False
    ) -> Run:
        """Return the processed run. It is a fragment if `group` is no run, or turns out to be none."""
        run = assembler.build_run(group, live=live)
        if is_incomplete:
            run.is_incomplete = run.attributes["triage.run.guess"] = True
        for name, processor in self._fragment_processors if run.fragment else self._processors:
            try:
                processor.process(run)
            except Exception as error:
                run.faults.append((name, error))
        while run.faults:
            self._faults.record_fault(*run.faults.pop(0))
        if run.control and not (
            run.fragment or run.errors or run.model_calls or run.tool_calls or _has_agent_root(run)
        ):
            # Plain steps are a run only if they have an error, and this ERROR status was control flow.
            group.is_run = False
            return assembler.build_run(group, live=live)
        return run


def _has_agent_root(run: Run) -> bool:
    return run.root is not None and run.actors[run.root.id].span is not None
