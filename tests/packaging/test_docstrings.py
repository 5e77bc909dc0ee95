"""Every public name has a docstring."""

import inspect
import re

import pytest

import fsmcore

# A type alias cannot carry a docstring.
PUBLIC_NAMES = [name for name in fsmcore.__all__ if name != "StateRef"]
PUBLIC_CLASS_NAMES = [name for name in PUBLIC_NAMES if inspect.isclass(getattr(fsmcore, name))]


def get_docstring(obj):
    """Return the docstring of `obj` without the signature that Cython may have prepended."""
    return re.sub(r"\A[\w.]+(\(.*\).*|: .*)(\n\n|\Z)", "", obj.__doc__ or "").strip()


def iter_public_members(cls):
    for base in cls.__mro__:
        if base.__module__.lstrip("_").startswith("fsmcore"):
            for name, member in vars(base).items():
                if not name.startswith("_") and (callable(member) or inspect.isdatadescriptor(member)):
                    yield name, member


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_has_docstring(name):
    assert get_docstring(getattr(fsmcore, name))


@pytest.mark.parametrize("name", PUBLIC_CLASS_NAMES)
def test_public_class_members_have_docstrings(name):
    cls = getattr(fsmcore, name)
    fields = getattr(cls, "_fields", ()) or getattr(cls, "__dataclass_fields__", ())
    assert [
        member
        for member, value in iter_public_members(cls)
        if member not in fields and not get_docstring(value)
    ] == []


def test_all_lists_every_public_name():
    public = {
        name for name, value in vars(fsmcore).items() if not (name[0] == "_" or inspect.ismodule(value))
    }
    assert public <= set(fsmcore.__all__)
