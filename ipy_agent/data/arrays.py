"""Reaching the data of arrays and tensors, past whatever a subclass overrides."""

import sys
from typing import Any

from ipy_agent.core.static import as_base, attributes, instance_dict
from ipy_agent.data.kinds import library_class, type_of


def plain_array(value: object) -> Any:
    ndarray = sys.modules["numpy"].ndarray
    return value if type(value) is ndarray else ndarray.view(value, ndarray)


def mask_of(value: object) -> Any:
    """Where a masked array has no value, or None."""
    mask = instance_dict(value).get("_mask")
    return mask if type(mask) is sys.modules["numpy"].ndarray else None


def is_on_disk(value: object) -> bool:
    return instance_dict(value).get("_mmap") is not None


def tensor_property(tensor: object, name: str) -> Any:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunctionSubclass():
        return getattr(torch.Tensor, name).__get__(tensor)


def plain_tensor(tensor: Any) -> Any:
    """The tensor apart from its gradients, or None unless it is dense, holds data and is of torch's own class."""
    if type_of(tensor).depth or type_of(tensor).name not in ("Tensor", "Parameter"):
        return None
    is_dense = tensor.layout is sys.modules["torch"].strided and not (tensor.is_quantized or tensor.is_nested)
    return tensor.detach() if is_dense and not tensor.is_meta else None


def plain_sparse(value: object) -> Any:
    return as_base(value, library_class(value))


def xarray_variables(value: object) -> dict[Any, Any]:
    """Every variable of a Dataset, coordinates included; for a DataArray, its own data under the name ""."""
    stored = attributes(value)
    return dict(stored["_variables"]) if "_variables" in stored else {"": stored["_variable"], **stored["_coords"]}


def loaded_data(variable: object) -> Any:
    """The numpy array of an xarray variable, or None while it is in a file or a Dask graph."""
    data = attributes(variable)["_data"]
    while type_of(data).name in ("MemoryCachedArray", "CopyOnWriteArray", "NumpyIndexingAdapter"):
        data = data.array
    return data if type(data) is sys.modules["numpy"].ndarray else None
