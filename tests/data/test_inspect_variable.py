import pytest

from ipy_agent.core.errors import ToolError
from ipy_agent.data import EVERYTHING, describe

DATA = """
    import collections, types
    df = pd.DataFrame({"price": [1.5, None, 9.0, 2.0], "shop": ["a", "a", "b", None], "mixed": [1, "1", None, 2]})
    data = {"train": df, (1, "a"): [7, 8], np.int64(2020): "year"}
    box = types.SimpleNamespace(grid=np.arange(6).reshape(2, 3), pair=collections.namedtuple("Pair", "a b")(1, 2))
    def total(rows: list[int] | None, rate: float = 0.2, *, tag="x") -> float:
        "Adds them up."
    class Shop:
        "Sells things."
        def __init__(self, name, open=True): self.name = name
        def sell(self, item): pass
        @property
        def stock(self): pass
    shop = Shop("north")
"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("df", "price: float64; 1 missing (25%); 1.5 to 9"),
        ("df", "2 distinct: 'a' ×2, 'b' ×1"),
        ("df", "mixed: object; holds int (2), str (1); 1 missing (25%)"),
        ("df", "(index) | price | shop | mixed\n  0 | 1.5 | 'a' | 1"),
        ("data['train']['price']", "Series, 4 rows, float64"),
        ("df.shop", "2 distinct"),
        ("df.columns", "'mixed'"),
        ("data", "'train': <DataFrame, 4 rows × 3 columns>"),
        ("data[1, 'a'][-1]", "int\n8"),
        ("data[2020]", "'year'"),
        ("box.grid", "0 to 5, mean 2.5\nValues: [[0, 1, 2],\n [3, 4, 5]]"),
        ("box.grid[1, 2]", "\n5"),
        ("box.pair.b", "int\n2"),
        ("total", "total(rows: list[int] | None, rate: float = 0.2, *, tag='x') -> float\nAdds them up."),
        ("Shop", "Shop(name, open=True)\nSells things.\nMethods: sell\nProperties (not run): stock"),
        ("shop", "name = 'north'"),
        ("shop.sell", "Shop.sell(item)"),
        ("pd", "DataFrame"),
        ("pd.read_csv", "read_csv(filepath_or_buffer"),
        ("np.linalg.norm", "norm(x, ord=None"),
        ("np.add", "Add arguments element-wise"),
    ],
)
def test_a_description_tells_what_matters(shell, name, expected):
    assert expected in describe(name, shell.run(DATA), EVERYTHING)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("df.head()", "run_python"),
        ("df[df.price > 1]", "run_python"),
        ("df[['price']]", "run_python"),
        ("data[print(1)]", "run_python"),
        ("df[:2]", "run_python"),
        ("", "run_python"),
        ("df\0", "run_python"),
        ("df" + ".a" * 9000, "run_python"),
        ("shop.stock", "is a property"),
        ("total.__globals__", "private"),
        ("Data", "Did you mean data"),
        ("df['prise']", "Did you mean price"),
        ("shop.nam", "Did you mean name"),
        ("box.grid[5]", "no position 5"),
    ],
    ids=lambda text: text[:20].replace("\0", ""),
)
def test_what_is_not_a_plain_name_is_refused_with_the_next_step(shell, name, expected):
    with pytest.raises(ToolError, match=expected):
        describe(name, shell.run(DATA), EVERYTHING)


@pytest.mark.parametrize(
    "code",
    [
        "pd.DataFrame(np.zeros((3, 30_000)))",
        "pd.DataFrame({f'{n}' * 90: ['long text ' * 999] * 9 for n in range(50)})",
        "pd.DataFrame()",
        "pd.DataFrame({'a': []})",
        "pd.DataFrame([[1, 2]], columns=['a', 'a'])",
        "pd.DataFrame({'a': pd.Categorical([None]), 'b': np.nan, 'c': pd.NaT, 'd': 1j})",
        "pd.DataFrame({('a', 'b'): [1]}, index=pd.MultiIndex.from_tuples([(1, 2)]))",
        "pd.Series([1], index=pd.CategoricalIndex(['a']))",
        "pd.Series([1], index=pd.date_range('2020', periods=1, tz='UTC'))",
        "np.broadcast_to(1.0, (10**6, 10**6))",
        "np.zeros((2,) * 20)",
        "np.zeros((0, 3))",
        "np.array(['2020', 'NaT'], 'datetime64[ns]')",
        "[[list(range(99))] * 99] * 10**6",
        "{n: 'word ' * 999 for n in range(999)}",
        "'word ' * 10**6",
        "10**10_000",
    ],
)
def test_odd_and_huge_values_get_a_bounded_description(shell, code):
    text = describe("value", shell.run(f"value = {code}"), EVERYTHING)
    assert len(text) <= 6_000
    assert "failed with" not in text


def test_figures_from_a_sample_are_marked(shell):
    text = describe("df", shell.run("df = pd.DataFrame({'n': range(300_000), 'k': ['a', 'b'] * 150_000})"), EVERYTHING)
    assert "n: int64; 0 to 299999" in text
    assert "'a' ~50%" in text


def test_a_key_is_never_cut_in_half(shell):
    assert "sk-" not in describe("rows", shell.run("rows = ['use sk-' + 'a1' * 400]"), EVERYTHING)


def test_a_pipeline_shows_its_steps_and_features(shell):
    pytest.importorskip("sklearn")
    shell.run("""
        from sklearn.linear_model import Ridge
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        model = make_pipeline(StandardScaler(), Ridge(alpha=2))
    """)
    assert describe("model", shell, EVERYTHING).startswith("model: Pipeline, not fitted")
    text = describe("model", shell.run("model.fit(pd.DataFrame({'age': [0, 2]}), [0, 4])"), EVERYTHING)
    assert "Features (1): age" in text
    assert "ridge: Ridge(alpha=2), fitted" in text
    for name in ("model[-1].coef_", "model['ridge'].coef_", "model.named_steps['ridge'].coef_"):
        assert "Values: [1]" in describe(name, shell, EVERYTHING)


def test_tensors_and_networks(shell):
    pytest.importorskip("torch")
    shell.run("""
        import torch
        calls = []
        class Watched(torch.Tensor):
            @classmethod
            def __torch_function__(cls, *args, **kwargs):
                calls.append(1)
        watched = torch.ones(2).as_subclass(Watched)
        big, meta = torch.ones(1, dtype=torch.bfloat16).expand(10**5, 10**5), torch.ones(2, device="meta")
        net = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
        head = net[0]
    """)
    assert "1 to 1, mean 1" in describe("big", shell, EVERYTHING)
    assert "on meta" in describe("meta", shell, EVERYTHING)
    assert "8 parameters, 8 trainable" in describe("net", shell, EVERYTHING)
    assert "requires_grad=True" in describe("head.weight", shell, EVERYTHING)
    assert "shape (2,), float32" in describe("watched", shell, EVERYTHING)
    assert shell.user_ns["calls"] == []
