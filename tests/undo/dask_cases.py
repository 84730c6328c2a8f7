"""Inspection, the note, change reports and undo with a real Dask cluster. tests/slow/test_clusters.py runs these."""

import gc
import time

import pytest
from distributed import Client, LocalCluster, SchedulerPlugin

from tests.support.model_server import calls


class TaskCounter(SchedulerPlugin):
    """Counts, in the scheduler, the graphs that it is sent and the tasks that it hands to a worker."""

    name, count = "counter", 0

    def update_graph(self, *_arguments, **_options):
        TaskCounter.count += 1

    def transition(self, key, start, finish, *_arguments, **_options):
        TaskCounter.count += finish == "processing"


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster) as connected:
        cluster.scheduler.add_plugin(TaskCounter())
        yield connected


@pytest.fixture
def work(client):
    """Gives the count of work so far. A task of its own makes sure that all that was sent before has arrived."""
    probes = []

    def count():
        probes.append(client.submit(int, pure=False).result())
        return TaskCounter.count - 2 * len(probes)

    return count


@pytest.fixture
def notebook(notebook, client):
    notebook.shell.user_ns["client"] = client
    return notebook.run("""
        import dask, dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd
        from distributed import wait
        source = dd.from_pandas(pd.DataFrame({"k": [3, 1, 2, 0], "v": 98765.5}), npartitions=2)
        kept, grid = source.assign(noise=np.random.rand()).persist(), da.random.random((4, 4), chunks=2).persist()
        indexed, total, later = kept.set_index("k"), kept.v.sum(), dask.delayed(len)([1])
        future, futures = client.submit(abs, -98765, pure=False), client.map(abs, [1, 2], pure=False)
        assert wait([kept, grid, future, *futures])
    """)


@pytest.mark.parametrize("share", ["samples", "schema"])
def test_the_note_and_inspection_start_no_task(notebook, work, share):
    notebook.agent.share, before = share, work()
    names = list(notebook.variables())
    notebook.turn(*(calls("inspect_variable", name=name) for name in names))
    assert work() == before

    request = notebook.server.requests[-1]
    said = dict(zip(names, (result.text for result in request.results), strict=True))
    assert not [text for text in said.values() if "failed with" in text]
    assert "kept: dask DataFrame, 3 columns, over persisted data" in request.prompts[0]
    assert "source: dask DataFrame, 2 columns, lazy" in request.prompts[0]
    assert "float64, over persisted data" in said["grid"]
    assert "future: distributed Future, finished" in said["future"]
    assert "k (int64), v (float64)" in said["kept"] if share == "samples" else "98765" not in request.raw

    notebook.run("total.compute()")
    assert work() > before


@pytest.mark.parametrize(
    ("step", "name", "line"),
    [
        ("kept = kept.assign(w=1)", "kept", "kept: + column w"),
        ("kept['w'] = 1", "kept", "kept: + column w"),
        ("kept.columns = ['a', 'b', 'c']", "kept", "kept: + columns a, b"),
        ("kept = kept.merge(source, on='k')", "kept", "kept: + columns v_x"),
        ("del kept, indexed, total", "kept", "kept: deleted"),
        ("grid[0] = 0", "grid", "grid: values changed"),
    ],
)
def test_a_change_is_reported_and_undone_with_no_task_and_no_persisted_data_lost(notebook, work, step, name, line):
    values, identity = notebook[f"np.asarray({name}.compute()).tolist()"], notebook[f"id({name})"]
    before = work()
    notebook.turn(step)
    assert line in notebook.result.text
    gc.collect()
    report = notebook.undo()
    assert name in report.restored
    assert report.left == []
    assert name in notebook.redo().text
    notebook.undo()
    assert work() == before
    assert notebook[f"id({name})"] == identity
    assert {future.status for future in notebook[f"client.futures_of({name})"]} == {"finished"}
    assert notebook[f"np.asarray({name}.compute()).tolist()"] == values


def test_what_the_turn_persisted_comes_back_on_redo_without_being_computed_again(notebook, work):
    before = work()
    notebook.turn("doubled = (kept * 2).persist()\nassert wait(doubled)")
    assert (after := work()) > before
    assert "doubled" in notebook.undo().removed
    gc.collect()
    notebook.redo()
    assert {future.status for future in notebook["client.futures_of(doubled)"]} == {"finished"}
    assert work() == after


@pytest.mark.parametrize(
    ("step", "names"),
    [
        ("client.cancel(kept)", ["kept", "indexed", "total"]),
        ("client.cancel(grid)\ngrid = None", ["grid"]),
        ("client.cancel(futures)", ["futures"]),
        ("future = None", ["future"]),
        ("client.restart()", ["kept", "grid", "future"]),
    ],
)
def test_data_that_the_cluster_has_dropped_is_named_at_once_and_by_undo(notebook, work, step, names):
    screen = notebook.turn(step)
    before = work()
    left = " ".join(notebook.undo().left)
    assert work() == before
    assert [name for name in names if f"`{name}`" not in left or f"`{name}`" not in screen.text] == []
    assert "`source`" not in left


def test_undo_says_when_a_collection_comes_back_without_its_data(notebook, client):
    futures = notebook["client.futures_of(grid)"]
    notebook.turn("grid = None")
    client.cancel(futures)
    assert "`grid` came back, but as persisted data that the cluster has dropped" in notebook.undo().left[0]


def test_undo_lets_go_of_persisted_data_once_the_user_deletes_its_variable(notebook, client):
    keys = {future.key for future in notebook["client.futures_of(grid)"]}
    notebook.turn("grid = grid + 1")
    notebook.run("del grid")
    deadline = time.monotonic() + 30
    while keys & client.cluster.scheduler.tasks.keys():
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.05)
