"""anndata's accessors, such as `A.obs["leiden"]`, as the names that they stand for.

Anything that is not an accessor is returned as it is.
"""

from typing import Any, Literal

from anndata.acc import AdRef, LayerAcc, MetaAcc, MultiAcc, RefAcc


def column_name(value: Any, dim: Literal["obs", "var"]) -> Any:
    if not isinstance(value, AdRef | RefAcc):
        return value
    accessor = getattr(value, "acc", None)
    if isinstance(accessor, MetaAcc) and accessor.dim == dim and value.idx is not None:
        return value.idx
    raise ValueError(f"Expected a column of adata.{dim}, such as A.{dim}['name'], not {value!r}.")


def layer_name(value: Any) -> Any:
    """`None` for `A.X`."""
    if not isinstance(value, AdRef | RefAcc):
        return value
    accessor = value.acc if isinstance(value, AdRef) else value
    if isinstance(accessor, LayerAcc) and value in (accessor, accessor[:, :]):
        return accessor.k
    raise ValueError(f"Expected a whole matrix, such as A.layers['counts'], not {value!r}.")


def target_name(value: Any) -> Any:
    """A column of `obs`, an entry of `obsm`, or one column of that."""
    accessor = value.acc if isinstance(value, AdRef) else value
    if isinstance(accessor, MultiAcc) and accessor.dim == "obs":
        return accessor.k if value is accessor else f"{accessor.k}_{value.idx}"
    return column_name(value, "obs")
