"""Text that several docstrings share."""

from collections.abc import Callable, Mapping
from inspect import cleandoc


def fill_docs[F: Callable](texts: Mapping[str, str]) -> Callable[[F], F]:
    """A decorator that fills the lines of a docstring that name one of the texts in braces."""

    def decorate(function: F) -> F:
        function.__doc__ = cleandoc(function.__doc__ or "").format(**texts)
        return function

    return decorate
