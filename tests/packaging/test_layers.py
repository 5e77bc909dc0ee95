"""Dependencies are acyclic: between the included files of each extension, and between Python modules."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from project_paths import PROJECT_ROOT

CORE = PROJECT_ROOT / "src" / "_fsmcore"
CORE_LAYERS = ["platform", "containers", "hooks", "messaging", "runtime", "graph", "machine", "world", "api"]
EXTENSIONS = ["core", "recorder", "saving", "swarming"]
COMMENT_OR_STRING = re.compile(r'"""[\s\S]*?"""|#.*|(?<!f)"[^"\n]*"')
DEFINITION = re.compile(
    r"^(?:cdef class|class|cdef struct|cdef enum) (\w+)"
    r"|^(?:cdef|cpdef|def) [^=\n(]*?(\w+)(?:\(|\[| =|$)"
    r"|^ctypedef .*?\(\*(\w+)\)"
    r"|^(\w+) =",
    re.MULTILINE,
)
ENUM_BODY = re.compile(r"^cdef enum.*\n((?: +.*\n)+)", re.MULTILINE)
INCLUDE = re.compile(r'^include "(.*)"', re.MULTILINE)

pytestmark = pytest.mark.skipif(not CORE.exists(), reason="needs the source of the core")


def read_code(path):
    """Return the file without comments and strings, but with the expressions of its f-strings."""
    text = COMMENT_OR_STRING.sub("", path.read_text(encoding="utf-8"))
    return re.sub(r'f"[^"\n]*"', lambda match: " ".join(re.findall(r"\{(.*?)\}", match[0])), text)


def find_definitions(path):
    code = read_code(path)
    members = [
        name for body in ENUM_BODY.findall(code) for name in re.findall(r"^ +(\w+)", body, re.MULTILINE)
    ]
    return ["".join(groups) for groups in DEFINITION.findall(code)] + members


def find_used_names(path):
    """Return the names that a file uses, except attributes and the methods of its own classes."""
    code = re.sub(r"^    c?p?def [^=\n(]*?\w+\(", "", read_code(path), flags=re.MULTILINE)
    return set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", code))


def read_includes(file_name):
    return INCLUDE.findall((CORE / file_name).read_text(encoding="utf-8"))


def read_layers(extension):
    """Return the files of each layer, lowest first: a paragraph of includes, or a directory of the core."""
    if extension == "core":
        return [sorted((CORE / directory).glob("*.px[di]")) for directory in CORE_LAYERS]
    paragraphs = (CORE / f"{extension}.pyx").read_text(encoding="utf-8").split("\n\n")
    return [[CORE / name for name in names] for names in map(INCLUDE.findall, paragraphs) if names]


def get_module_name(path):
    parts = path.relative_to(CORE.parent if path.is_relative_to(CORE) else PROJECT_ROOT).with_suffix("").parts
    return ".".join(parts).removesuffix(".__init__")


def find_imports(path, module_names):
    """Return the modules among `module_names` that a file imports anywhere, even for type checking."""
    imported = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            submodules = [f"{node.module}.{alias.name}" for alias in node.names]
            imported.update(name if name in module_names else node.module for name in submodules)
    return imported & module_names


def test_core_includes_its_layers_in_order():
    assert list(dict.fromkeys(Path(name).parent.name for name in read_includes("core.pyx"))) == CORE_LAYERS


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_file_uses_name_from_later_layer(extension):
    layers = read_layers(extension)
    assert len(layers) >= 4
    later_definitions, violations = {}, []
    for layer in reversed(layers):
        for path in layer:
            names = find_used_names(path) & later_definitions.keys()
            violations += [(path.name, later_definitions[name], name) for name in sorted(names)]
        later_definitions |= {name: path.name for path in layer for name in find_definitions(path)}
    assert len(later_definitions) > 100
    assert violations == []


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_no_name_is_defined_twice_in_extension(extension):
    """Cython silently accepts a second `def` of one name."""
    counts = Counter(
        name for file in read_includes(f"{extension}.pyx") for name in find_definitions(CORE / file)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_every_file_is_included_once():
    included = [name for path in CORE.glob("*.p[yx][xd]") for name in read_includes(path.name) if "/" in name]
    # A .pxd with no .pxi is a module of inline functions, which is cimported instead.
    present = [path for path in CORE.glob("*/**/*.px[di]") if path.with_suffix(".pxi").exists()]
    assert sorted(included) == sorted(path.relative_to(CORE).as_posix() for path in present)


def test_python_modules_have_no_import_cycle():
    paths = {
        get_module_name(path): path
        for root in (CORE, PROJECT_ROOT / "fsmcore")
        for path in root.rglob("*.py")
    }
    imports = {name: find_imports(path, paths.keys()) for name, path in paths.items()}
    assert "fsmcore.graph.graph" in imports["fsmcore"]
    TopologicalSorter(imports).prepare()  # raises CycleError, which lists the cycle


def test_architecture_page_lists_every_source_directory():
    page = (PROJECT_ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    roots = (CORE, PROJECT_ROOT / "fsmcore")
    directories = {path.parent for root in roots for path in root.glob("[!_]*/*.p[xy]*")}
    names = sorted(f"`{directory.relative_to(PROJECT_ROOT).as_posix()}/`" for directory in directories)
    assert [name for name in names if name not in page] == []
