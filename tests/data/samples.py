"""Code that defines variables of every kind, by the library that it needs. CANARY and 98765 stand for data."""

WITH_CANARIES = {
    "collections": """
        import collections, dataclasses, enum, functools, pathlib, types
        text, raw, number, ratio = "CANARY", b"CANARY", 98765, 98765.5
        path, span = pathlib.Path("CANARY"), range(98765)
        rows, unique, by_name = [{"CANARY": 98765}, ("CANARY",)], {"CANARY"}, {"CANARY": [98765], 98765: "x"}
        counts, queue = collections.Counter(["CANARY"]), collections.deque(["CANARY"])
        pair = collections.namedtuple("Pair", "left right", defaults=["CANARY"])(98765)
        space = types.SimpleNamespace(who="CANARY")
        def greet(who=text, *, times=number): pass
        fixed = functools.partial(greet, text, times=number)
        @dataclasses.dataclass
        class Row:
            who: str = text
        row = Row()
        member = enum.Enum("Level", {"CANARY": 98765}).CANARY
    """,
    "pandas": """
        df = pd.DataFrame(
            {
                "s": ["CANARY", "CANARY", None], "n": [98765, 1, 2], "c": pd.Categorical(["CANARY", None, "b"]),
                "o": [["CANARY"], 98765, None], "i": pd.array([98765, None, 1]), "f": [98765.0, np.nan, 1],
                "t": pd.to_datetime(["2020-01-01", None, "2021-01-01"], utc=True),
                "sparse": pd.arrays.SparseArray([98765, 98765, 1], fill_value=98765),
                "bins": pd.cut([1, 2, 3], [0, 98765]), "p": pd.period_range("2020", periods=3, freq="M"),
                "b": [True, False, True], "d": pd.to_timedelta([1, 2, None], unit="D"),
            },
            index=["CANARY", "b", "c"],
        )
        df.attrs["who"] = "CANARY"
        one_row, index, stacked = df.loc["CANARY"], df.index, df.set_index(["s", "n"])
        array, words, objects = np.array([[98765.0, np.nan]]), np.array(["CANARY"]), np.array(["CANARY", 1], object)
        records, masked = np.array([("CANARY", 98765)], "U6,i8"), np.ma.array([98765, 1], mask=[0, 1])
        scalar, zero_d = np.int64(98765), np.array(98765)
    """,
    "polars": """
        import polars as pl
        level = pl.Enum(["CANARY"])
        df = pl.DataFrame(
            {"e": ["CANARY", None], "l": [["CANARY"], []], "s": [{"x": "CANARY"}, None], "n": [98765, None]},
            schema={"e": level, "l": pl.List(level), "s": pl.Struct({"x": level}), "n": pl.Int64},
        )
        series = df["e"]
    """,
    "pyarrow": """
        import pyarrow as pa
        table = pa.table({"s": pa.array(["CANARY", None]).dictionary_encode(), "n": [98765, None]})
        batch, column = table.to_batches()[0], table["n"]
    """,
    "xarray": """
        import xarray as xr
        array = xr.DataArray([98765.0, 1], coords={"who": ["CANARY", "b"]}, name="t", attrs={"units": "CANARY"})
        dataset = array.to_dataset().assign_attrs(title="CANARY")
    """,
    "scipy": """
        import scipy.sparse
        matrix = scipy.sparse.csr_array(np.array([[98765, 0]]))
    """,
    "sklearn": """
        from sklearn.compose import make_column_transformer
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import OneHotEncoder
        encode = make_column_transformer((OneHotEncoder(categories=[["CANARY", "b"]], sparse_output=False), ["who"]))
        pipeline = make_pipeline(encode, LogisticRegression(C=98765)).set_output(transform="pandas")
        pipeline.fit(pd.DataFrame({"who": ["CANARY", "b"]}), ["CANARY", "b"])
        model = LogisticRegression().fit([[0], [1]], ["CANARY", "b"])
    """,
    "torch": """
        import torch
        tensor, narrow = torch.tensor([98765.0], requires_grad=True), torch.tensor([98765], dtype=torch.int32)
    """,
}

# Everything here notes in `calls` that it ran.
TRAPS = """
    import collections, datetime
    calls = []
    def spy(name, result=None):
        def method(self, *args, **kwargs):
            calls.append(name)
            return result
        return method
    RESULTS = dict(
        __repr__="", __str__="", __format__="", __len__=0, __iter__=iter(()), __bool__=True, __hash__=1, __eq__=False,
        __getitem__=0, __getattr__=0, __contains__=False, __dir__=[], __array_finalize__=None, __lt__=False,
        items=[], keys=[], head=0, tolist=[], memory_usage=0, __deepcopy__=0, __index__=0, __float__=0.0,
    )
    def hooks(*spared):
        found = {name: spy(name, result) for name, result in RESULTS.items()}
        names = ("__class__", "shape", "columns", "dtypes", "dtype", "_constructor", "size", "secret")
        found |= {name: property(spy(name)) for name in names}
        return {name: hook for name, hook in found.items() if name not in spared}
    def watched(self, name):
        calls.append(f"metaclass {name}")
        return type.__getattribute__(self, name)
    Meta = type("Meta", (type,), {
        "__getattribute__": watched, "__hash__": spy("class hash", 1), "__eq__": spy("class eq", False),
        "__repr__": spy("class repr", ""), "__instancecheck__": spy("instancecheck", False),
    })
    Trap = Meta("Trap", (), hooks() | {"__dict__": property(spy("__dict__"))})
    trap = Trap()
    def disguised(value):
        object.__setattr__(value, "__class__", type("Sub", (type(value),), hooks()))
        return value
    for base, content in [(list, [trap]), (dict, {1: trap}), (set, {1}), (tuple, [1]), (str, "a"), (int, 1),
                          (float, 1), (bytes, b"a"), (collections.deque, [1]), (collections.OrderedDict, {1: 2})]:
        globals()[f"my_{base.__name__}"] = Meta("Sub", (base,), hooks())(content)
    del base, content
    Label = type("Label", (), hooks("__class__", "__getattr__", "__len__", "__iter__", "__getitem__", "dtype"))
    cells = np.empty(2, object)
    cells[0], cells[1] = Label(), Label()
    labelled = pd.DataFrame(np.ones((2, 2)), columns=cells, index=cells)
    holding = pd.DataFrame({"a": cells})
    holding.attrs["note"] = trap
    my_frame, my_series = disguised(pd.DataFrame({"a": [1, 2]})), disguised(pd.Series([1, 2]))
    my_array = np.ones(3).view(type("Sub", (np.ndarray,), hooks()))
    nested = {Label(): [trap, {my_str: my_list}], "frame": my_frame}
    zone = type("Zone", (datetime.tzinfo,), {"utcoffset": spy("utcoffset"), "dst": spy("dst")})()
    moment = datetime.datetime(2020, 1, 1, tzinfo=zone)
    generator = (calls.append("next") for _ in range(3))
    def function(a=trap, b: trap = my_list) -> trap: pass
    function.__signature__ = trap
    my_module = type("Lazy", (type(np),), hooks())("lazy")
    calls.clear()
"""
