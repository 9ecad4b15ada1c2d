"""What the classes that are scikit-learn estimators share. Plain use of them does not import scikit-learn."""

import importlib
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hostrt.errors import ArgumentError, suggest
from hostrt.operators.arguments import integer
from hostrt.vq import scikit_learn
from hostrt.vq.kmeans.training_data import TrainingData
from hostrt.vq.model import Model, NotFittedError, parameters_of

# The names of scikit-learn's methods start so, and those of its display in a notebook.
_INHERITED = ("get_", "set_", "__sklearn", "_repr_html_", "_repr_mimebundle_")


class _NotFittedError(NotFittedError):
    """Caught as scikit-learn's too."""

    __module__ = "hostrt.vq"


scikit_learn.add_bases(_NotFittedError, "exceptions.NotFittedError")


class _DataTypeError(ArgumentError, TypeError):
    """Data holds something that is no number."""

    __module__ = "hostrt.vq"


class Estimator(Model):
    """Each direct subclass is a `BaseEstimator` from the moment that scikit-learn is imported."""

    _MIXINS: ClassVar[tuple[str, ...]] = ()  # its further bases from `sklearn.base`

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__bases__[0] is Estimator:
            scikit_learn.add_bases(cls, *(f"base.{name}" for name in (*cls._MIXINS, "BaseEstimator")))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith(_INHERITED):
                importlib.import_module(scikit_learn.PACKAGE)
            return object.__getattribute__(self, name)

    def set_params(self, **parameters: Any) -> Self:
        known = self.get_params()  # type: ignore[attr-defined]
        for name in parameters.keys() - known.keys():
            raise ArgumentError(
                f"{type(self).__name__}: unknown parameter {name!r}; it has {', '.join(known)}.{suggest(name, known)}"
            )
        super().set_params(**parameters)  # type: ignore[misc]
        return self


def fitted(estimator: Estimator, attribute: str) -> Any:
    if not hasattr(estimator, attribute):
        raise _NotFittedError(f"{type(estimator).__name__}: this estimator is not fitted yet; call fit first")
    return getattr(estimator, attribute)


def draw_seeds(operator: str, random_state: Any, count: int) -> list[int]:
    """Seeds from None, an integer, or a NumPy generator of either kind, which they advance."""
    if isinstance(random_state, np.random.RandomState):
        random_state = int(random_state.randint(2**31))
    elif not (random_state is None or isinstance(random_state, np.random.Generator)):
        random_state = integer(operator, "random_state", random_state, 0)
    return [int(seed) for seed in np.random.default_rng(random_state).integers(2**63, size=count)]


def storable(estimator: Estimator) -> dict[str, Any]:
    """Its parameters as JSON values. A generator cannot be stored, so it becomes None."""
    parameters = parameters_of(estimator)
    plain = {name: value.item() if isinstance(value, np.generic) else value for name, value in parameters.items()}
    if not isinstance(plain["random_state"], numbers.Integral):
        plain["random_state"] = None
    return plain


def checked_data(estimator: Estimator, operator: str, x: Any, weights: Any, name: str, count: int) -> TrainingData:
    """For a fit of so many clusters, which the parameter of this name asks for."""
    with in_both_words(estimator, x, fitting=True):
        data = TrainingData(operator, x, weights)
    if (rows := data.rows) < count:
        raise ArgumentError(f"{operator}: {name} must be at most the number of rows, n_samples={rows}, got {count}")
    return data


def check_columns(estimator: Estimator, x: Any, *, reset: bool = False) -> None:
    """Compare the labels of a data frame's columns with those of the fit, or note them."""
    name, members = type(estimator).__name__, estimator.__dict__
    names = _plain_names(x)
    try:
        if names is None or not (reset or names == list(members.get("feature_names_in_", ()))):
            _validation().validate_data(estimator, x, reset=reset, skip_check_array=True, ensure_2d=False)
        elif reset:
            members.pop("feature_names_in_", None)
            members.update({"feature_names_in_": np.array(names, object)} if names else {})
    except (ValueError, TypeError) as error:
        if not reset and "feature_names_in_" in members:
            raise _restated(f"{name}: {error}", error) from None
        members.pop("feature_names_in_", None)
    # scikit-learn knows only labels that are distinct strings. Others go by position, unless that would misread them.
    labels = list(map(str, x.columns)) if hasattr(x, "columns") and "feature_names_in_" not in members else None
    if reset:
        members.pop("column_labels_", None)
        members.update({"column_labels_": np.array(labels, object)} if labels else {})
    elif (
        labels and (known := list(members.get("column_labels_", labels))) != labels and sorted(known) == sorted(labels)
    ):
        raise ArgumentError(f"{name}: the columns must be in the order of the fit, {known}, got {labels}")


@contextmanager
def in_both_words(estimator: Estimator, x: Any, *, fitting: bool = False) -> Iterator[None]:
    """Add what scikit-learn says of an array or data frame that the block refuses, since its users look for that."""
    try:
        yield
    except ArgumentError as ours:
        if scikit_learn.is_imported() and (isinstance(x, np.ndarray) or hasattr(x, "columns")):
            try:
                if fitting:  # an earlier fit's columns do not count
                    _validation().check_array(x, ensure_all_finite=False, estimator=estimator, input_name="X")
                else:
                    _validation().validate_data(estimator, x, reset=False, ensure_all_finite=False)
            except (ValueError, TypeError) as theirs:
                raise _restated(f"{ours}\nscikit-learn: {theirs}", theirs) from None
        raise


def _plain_names(x: Any) -> list[str] | None:
    """The distinct names of a data frame's columns, or none if they are numbered. None if scikit-learn must tell."""
    labels = list(getattr(x, "columns", ()))
    if all(type(each) is int for each in labels):
        return []
    return labels if all(type(each) is str for each in labels) and len(set(labels)) == len(labels) else None


def _validation() -> Any:
    return importlib.import_module("sklearn.utils.validation")


def _restated(message: str, error: Exception) -> ArgumentError:
    return (_DataTypeError if isinstance(error, TypeError) else ArgumentError)(message)
