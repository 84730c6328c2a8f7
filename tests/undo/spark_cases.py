"""Inspection, the note, change reports and undo with a real Spark session. tests/slow/test_clusters.py runs these."""

import sys

import pytest
from pyspark.sql import SparkSession

from tests.support.model_server import calls


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.ansi.enabled": "false",  # for the pandas API
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture
def jobs(spark):
    """Gives the number of jobs so far, from the scheduler itself. The status tracker hears of one only later."""
    return spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs


@pytest.fixture
def notebook(notebook, spark):
    spark.catalog.clearCache()
    notebook.shell.user_ns["spark"] = spark
    return notebook.run("""
        context = spark.sparkContext
        frame = spark.range(98760, 98770).selectExpr("id", "cast(id as string) as text")
        kept = frame.where("id > 98764").cache()
        grouped, column, rdd = frame.groupBy("text"), frame.id, context.parallelize([1, 2])
        like_pandas = frame.pandas_api(index_col="id")
        series = like_pandas["text"]
    """)


@pytest.mark.parametrize("share", ["samples", "schema"])
def test_the_note_and_inspection_start_no_job(notebook, jobs, share):
    notebook.agent.share, before = share, jobs()
    names = list(notebook.variables())
    notebook.turn(*(calls("inspect_variable", name=name) for name in names))
    assert jobs() == before

    request = notebook.server.requests[-1]
    said = dict(zip(names, (result.text for result in request.results), strict=True))
    assert not [text for text in said.values() if "failed with" in text]
    assert "kept: pyspark DataFrame, 2 columns, persisted" in request.prompts[0]
    assert "pyspark 4." in request.prompts[0]
    assert all("Keep the work in Spark" in said[name] for name in ("frame", "like_pandas", "series"))
    if share == "samples":
        assert "id (bigint), text (string)" in said["frame"]
        assert "Columns: text (" in said["like_pandas"]
    else:
        assert "98765" not in request.raw

    notebook.run("frame.count()")
    assert jobs() > before


@pytest.mark.parametrize(
    ("step", "name", "line"),
    [
        ("kept = kept.withColumn('twice', kept.id * 2)", "kept", "kept: persisted → lazy, + column twice"),
        ("kept = kept.join(frame.select('id'), 'id')", "kept", "kept: persisted → lazy"),
        ("del kept", "kept", "kept: deleted"),
        ("like_pandas['one'] = 1", "like_pandas", "like_pandas: + column one"),
        ("like_pandas['text'] = 'x'", "like_pandas", "like_pandas: values changed"),
    ],
)
def test_a_change_is_reported_and_undone_with_no_job_and_no_cache_lost(notebook, jobs, step, name, line):
    contents = "kept.collect(), like_pandas.assign(more=like_pandas.text + series).to_spark('id').collect()"
    values, before = notebook[contents], jobs()
    notebook.turn(step)
    assert line in notebook.result.text
    report = notebook.undo()
    assert name in report.restored
    assert report.left == []
    notebook.redo()
    notebook.undo()
    assert jobs() == before
    assert notebook["kept.storageLevel.useMemory"]
    assert notebook[contents] == values


@pytest.mark.parametrize(
    ("step", "sentence"),
    [
        ("_ = kept.unpersist()", "`kept` is or holds persisted data that the cluster has dropped"),
        ("kept.unpersist()\nkept = frame", "`kept` is or holds persisted data that the cluster has dropped"),
        ("frame = frame.cache()", "`frame` is or holds a frame that is now cached"),
    ],
)
def test_a_change_to_the_cache_is_named_at_once_and_by_undo(notebook, jobs, step, sentence):
    before = jobs()
    assert sentence in notebook.turn(step).text
    assert sentence in " ".join(notebook.undo().left)
    assert jobs() == before
