"""Which cells depend on which: those that are stale, those to run again for them, and those that a cell needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ipy_agent.kernel.analysis import names_in
from ipy_agent.notebook.base import Cell


@dataclass(frozen=True)
class LastRun:
    """What is known of a cell's last run. Files count as names, so that one cell's output can be another's input."""

    order: int  # its execution count
    outdated: str = ""  # why the cell itself is stale, as in "it has been edited"
    inputs: frozenset[str] = frozenset()
    outputs: frozenset[str] = frozenset()
    unchanged: frozenset[str] = frozenset()  # names that running it again would bind to the same things: its imports
    changes: frozenset[str] = frozenset()  # names changed in place by its calls, or by an earlier version of it


class Dependencies:
    """The dependencies among the cells that have run, as they would be in a run from the top."""

    def __init__(self, cells: Sequence[Cell], runs: Mapping[str, LastRun]) -> None:
        self._runs = runs
        self._position = {cell.id: position for position, cell in enumerate(cells) if cell.id in runs}
        self._needs: dict[str, dict[str, list[str]]] = {}  # for each cell and name: who defines it, then who changes it
        self._writers: dict[str, list[str]] = defaultdict(list)  # for each name, in the notebook's order
        self._writes: dict[str, frozenset[str]] = {}
        providers: dict[str, list[str]] = {}
        functions: dict[str, frozenset[str]] = {}
        for cell in (cell for cell in cells if cell.id in runs):
            names, run = names_in(cell.source), runs[cell.id]
            reads = through_calls(names.uses | names.optional, functions) | run.inputs | run.changes
            self._needs[cell.id] = {name: providers[name] for name in reads if name in providers}
            defines = (names.defines | run.outputs) - run.unchanged
            self._writes[cell.id] = defines | names.mutates | names.deletes | run.changes
            for name in names.defines:
                functions.pop(name, None)
                providers.pop(name, None)
            functions |= names.functions
            for name in self._writes[cell.id]:
                providers[name] = [cell.id] if name in defines else [*providers.get(name, ()), cell.id]
                self._writers[name].append(cell.id)
        self._latest = {name: max(ids, key=lambda writer: runs[writer].order) for name, ids in self._writers.items()}

    def stale(self) -> dict[str, str]:
        """The reason for each cell whose output may differ from that of a run now, by id, in the notebook's order."""
        found: dict[str, str] = {}
        for cell_id, needs in self._needs.items():
            run = self._runs[cell_id]
            changed = [
                name
                for name, providers in needs.items()
                if any(other in found or self._runs[other].order > run.order for other in providers)
            ]
            if run.outdated or changed:
                # A file's name may be made of values, as in f"{customer}.csv".
                used = min(filter(str.isidentifier, changed), default="a file that a cell above writes")
                found[cell_id] = run.outdated or f"it uses {used}"
        return found

    def to_run_again(self) -> list[str]:
        """The stale cells, and those without which they would not give the results of a run from the top."""
        users: dict[str, set[str]] = defaultdict(set)
        read_from: set[tuple[str, str]] = set()  # each cell and name that another cell reads
        for cell_id, needs in self._needs.items():
            for name, providers in needs.items():
                for provider in providers:
                    users[provider].add(cell_id)
                    read_from.add((provider, name))
        chosen, waiting = set[str](), list(self.stale())
        while waiting:
            if (cell_id := waiting.pop()) not in chosen:
                chosen.add(cell_id)
                waiting += [*users[cell_id], *self._to_start_afresh(cell_id), *self._to_end_right(cell_id, read_from)]
        return sorted(chosen, key=self._position.__getitem__)

    def _to_start_afresh(self, cell_id: str) -> Iterable[str]:
        """After `df = df[df.month == 3]` has run, running it for another month needs the `df` from above it again."""
        for name, providers in self._needs[cell_id].items():
            if not self._position[providers[0]] <= self._position[self._latest[name]] < self._position[cell_id]:
                yield providers[0]

    def _to_end_right(self, cell_id: str, read_from: Collection[tuple[str, str]]) -> Iterable[str]:
        """If a later cell binds the same name for others to use, the name must end with that cell's value."""
        for name in self._writes[cell_id]:
            last = self._writers[name][-1]
            if (last, name) in read_from:
                yield last


def stale_after(cells: Sequence[Cell], cell_id: str) -> list[str]:
    """For a notebook that is not this kernel's: the cells with outputs that depend on that one."""
    runs = {
        cell.id: LastRun(0, "it has been edited" if cell.id == cell_id else "")
        for cell in cells
        if cell.cell_type == "code"
    }
    have_run = {cell.id for cell in cells if cell.execution_count and cell.id != cell_id}
    return [other for other in Dependencies(cells, runs).stale() if other in have_run]


def read_too_early(cells: Sequence[Cell]) -> set[str]:
    """The names that a cell reads, and that only a later cell defines."""
    defined, missing, early = set[str](), set[str](), set[str]()
    for names in (names_in(cell.source) for cell in cells if cell.cell_type == "code"):
        early |= missing & names.defines
        missing |= names.uses - names.deferred - defined
        defined |= names.defines
    return early


def orphaned(cells: Sequence[Cell], old_source: str) -> list[str]:
    """The names that `old_source` defined, and that some cell now reads before any cell defines them."""
    old = names_in(old_source)
    lost, needed = set(old.defines - old.uses), set[str]()
    for cell in cells:
        if cell.cell_type == "code" and any(name in cell.source for name in lost):
            names = names_in(cell.source)
            needed |= lost & (names.uses - names.deferred)
            lost -= names.defines
    return sorted(needed)


def last_needed(cells: Sequence[Cell], anchors: Sequence[str], source: str) -> list[str]:
    """If `source` reads names that only cells below the last anchor define: the id of the last cell to change one."""
    positions = {cell.id: position for position, cell in enumerate(cells)}
    start = next((positions[anchor] + 1 for anchor in reversed(anchors) if anchor in positions), len(cells))
    missing, found = set(names_in(source).uses), list[str]()
    for position, cell in enumerate(cells if start < len(cells) else ()):
        if cell.cell_type == "code" and any(name in cell.source for name in missing):
            names = names_in(cell.source)
            if position < start:
                missing -= names.defines
            elif missing & (names.defines | names.mutates):
                found = [cell.id]
    return found


def through_calls(names: Iterable[str], functions: Mapping[str, frozenset[str]]) -> set[str]:
    """`names`, and the globals that the functions among them read when they are called."""
    reached, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += functions.get(name, ())
    return reached
