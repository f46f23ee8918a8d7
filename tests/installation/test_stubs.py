"""`_native.pyi` is written by hand, with better names than the bindings have, so it is compared with them."""

import ast
from pathlib import Path

import unischema_io
from unischema_io import _native


def declared(body):
    """By name: a function's number of parameters, a class's members, or None for a value."""
    found = {}
    for node in body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = None if node.decorator_list else len(node.args.args)
        elif isinstance(node, ast.ClassDef):
            found[node.name] = declared(node.body)
        elif isinstance(node, ast.AnnAssign):
            found[node.target.id] = None
    return found


def bound(owner):
    found = {}
    for name, member in vars(owner).items():
        if hasattr(member, "__nb_signature__"):
            head = member.__nb_signature__[0][0].rpartition(" -> ")[0]
            found[name] = head.count(": ") + ("(self" in head)
        elif not name.startswith("_"):
            found[name] = bound(member) if isinstance(member, type) else None
    return found


def test_the_stubs_match_the_module():
    stubs = Path(unischema_io.__file__).with_name("_native.pyi")
    assert declared(ast.parse(stubs.read_text()).body) == bound(_native)
