"""Users' functions and classes, named as `file.py:name` or `module:name`. No torch."""

import ast
import functools
import hashlib
import importlib.util
import sys
import types
from collections.abc import Callable
from itertools import takewhile
from pathlib import Path
from typing import Any

from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.io import ledgers
from overopt.pipeline.progress import doing


def source_file(key: str, target: str) -> Path:
    place = target.rpartition(":")[0]
    file = Path(place).expanduser() if place.endswith(".py") else _module_file(place)
    if file is None or not file.is_file():
        raise UserError(f"{key}: cannot find {target}. Name it as path/to/file.py:name.")
    return file


def _module_file(module: str) -> Path | None:
    beside = Path(*module.split(".")) if module else None
    if beside and beside.with_suffix(".py").is_file():
        return beside.with_suffix(".py")
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin else None


def fingerprint(key: str, target: str, output_dir: Path) -> str:
    """Of all that it is known to depend on. From now on, the files that it reads are noted."""
    noted = ledger(key, target, output_dir)
    ledgers.watch(noted, list(_sources(source_file(key, target))))
    return f"{_source_fingerprint(key, target)} {noted.revision()}".rstrip()


def ledger(key: str, target: str, output_dir: Path) -> ledgers.Ledger:
    home = source_file(key, target).resolve().parent
    return ledgers.Ledger.of(_source_fingerprint(key, target), home, output_dir)


def _source_fingerprint(key: str, target: str) -> str:
    """Of the file, and of the files near it that it imports, directly or not."""
    sources = _sources(source_file(key, target))
    hashes = sorted(hashlib.sha256(code).hexdigest() for code in sources.values())
    return f"{'+'.join(hashes)}:{target.rpartition(':')[2]}"


def _sources(file: Path) -> dict[Path, bytes]:
    found, waiting = {}, [file.resolve()]
    while waiting:
        if (current := waiting.pop()) not in found:
            found[current] = current.read_bytes()
            # Its folder, each package around it and the folder that holds the outermost.
            packages = list(takewhile(lambda f: (f / "__init__.py").exists(), current.parents))
            folders = {*current.parents[: len(packages) + 1], file.resolve().parent, Path.cwd()}
            waiting += _local_imports(found[current], folders)
    return found


def _local_imports(code: bytes, folders: set[Path]) -> list[Path]:
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError):
        return []  # loading it will say so
    names = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        names += [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
    modules = [n.split(".")[: end + 1] for n in names for end in range(n.count(".") + 1)]
    paths = [folder.joinpath(*parts) for folder in folders for parts in modules]
    files = (file for path in paths for file in (path.with_suffix(".py"), path / "__init__.py"))
    return [file for file in files if file.is_file()]


def load(key: str, target: str) -> Callable[..., Any]:
    file = source_file(key, target)
    place, _, name = target.rpartition(":")
    installed = file.is_absolute() and not place.endswith(".py")
    try:
        with doing(f"loading {file}"):
            content = (_source_fingerprint(key, f"{place}:"), *ledgers.revisions(file.resolve()))
            module = _run(file.resolve(), place if installed else None, content)
    except FAULTS as error:
        raise UserError(f"{key}: {file} raised {type(error).__name__}: {error}") from None
    if not callable(getattr(module, name, None)):
        raise UserError(f"{key}: {file} has no function or class {name}.")
    return getattr(module, name)


@functools.cache
def _run(file: Path, installed_as: str | None, _content: tuple[str, ...]) -> types.ModuleType:
    """Once for each content, as the file may load a model."""
    own, before, path = _sources(file), set(sys.modules), list(sys.path)
    neighbours = [] if installed_as else [str(file.parent), str(Path.cwd())]
    sys.path[:0] = neighbours
    try:
        if installed_as:
            return importlib.import_module(installed_as)
        module = types.ModuleType(f"overopt_user_{file.stem}")
        sys.modules[module.__name__], module.__file__ = module, str(file)
        exec(compile(own[file], file, "exec"), vars(module))
        return module
    finally:
        # Last on the path from now on, for imports inside its functions.
        sys.path[:] = dict.fromkeys([*path, *sys.path])
        # Another function's helper, or a later version of this one's, may have the same name.
        for name in set(sys.modules) - before:
            origin = vars(sys.modules[name]).get("__file__") if sys.modules[name] else None
            if origin and Path(origin).resolve() in own and not name.startswith("overopt_user_"):
                del sys.modules[name]
