"""Runs the function that `--model FILE.py:NAME` names, and turns whatever it raises into one line."""

import hashlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from firmware_bridge import UserError
from firmware_bridge.text import first_line, valid_unicode


@dataclass(frozen=True)
class Factory:
    """A user's function NAME(window, classes), which gives a PyTorch module or a scikit-learn estimator."""

    file: Path
    function: str

    @staticmethod
    def parse(name: str) -> "Factory | None":
        """Read FILE.py:NAME, or return None if `name` is not of that kind."""
        file, _, function = name.rpartition(":")
        if name.endswith((".py", ".py:")):
            raise UserError(f"--model {name} names no function; write FILE.py:NAME, for a NAME(window, classes) in it")
        return Factory(Path(file), function) if file.endswith(".py") else None

    def __str__(self) -> str:
        """Leave the folder out, since a model file never names a path."""
        return valid_unicode(f"{self.file.name}:{self.function}")

    def __call__(self, window: int, classes: int) -> object:
        function = getattr(self._module, self.function, None)
        if not callable(function):
            own = vars(self._module).items()
            found = [name for name, value in own if getattr(value, "__module__", "") == self._module.__name__]
            raise UserError(f"{self.file} has no function {self.function!r}; it defines {', '.join(found) or 'none'}")
        with self.blamed_for(f"when called as {self.function}(window, classes) with {window} and {classes}"):
            return function(window, classes)

    def source_digest(self) -> str:
        """Hash the file, and the modules from its folder that it has imported."""
        folder, digest = self.file.resolve().parent, hashlib.sha256(self.file.read_bytes())
        for name, module in sorted(sys.modules.items()):
            path = vars(module).get("__file__") if isinstance(module, ModuleType) else None
            if path and any(
                Path(path).is_relative_to(folder / f"{name.partition('.')[0]}{end}") for end in ("", ".py")
            ):
                digest.update(Path(path).read_bytes())
        return digest.hexdigest()

    @contextmanager
    def blamed_for(self, moment: str, remedy: str = "correct that") -> Iterator[None]:
        """Report an exception in the block as the user's, with the last line of their file that it passed."""
        try:
            yield
        except (UserError, MemoryError):
            raise
        except (Exception, SystemExit) as error:
            while error.__cause__:  # Exporters wrap the real cause in pages of advice.
                error = error.__cause__  # type: ignore[assignment]
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" on line {frame.lineno}" for frame in frames if frame.filename == str(self.file.resolve())]
            cause = f"{type(error).__name__}{''.join(lines[-1:])}: {first_line(error)}"
            raise UserError(f"{self} failed {moment} ({cause}); {remedy}") from None

    @property
    def _module(self) -> ModuleType:
        if not self.file.is_file():
            raise UserError(f"there is no file {self.file}; give --model the path of your code, as FILE.py:NAME")
        with self.blamed_for("on loading"):
            return _run(self.file.resolve(), self.file.read_bytes())


@cache
def _run(path: Path, source: bytes) -> ModuleType:
    """Run a file as a module. It can import its neighbours, but they hide no installed package."""
    module = ModuleType(f"own_model_{hashlib.sha256(source).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module
