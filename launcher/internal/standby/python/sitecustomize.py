"""Makes a standby of an interpreter that was started with a rank's own command. docs/dev/standby.md has the design.

It imports only what is compiled or loaded already, since a module of the program may have any other name.
"""

from __future__ import annotations

import _ast
import _io
import _socket
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, NoReturn

# The exit status by which the trial tells the agent that this file runs, as in trial.go.
HOOK_RUNS = 73
# The functions by which torch would take a GPU or join a job.
GUARDED = {
    ("torch._C", "_cuda_init"): "initialises a GPU",
    ("torch._C", "_xpu_init"): "initialises a GPU",
    ("torch.distributed.rendezvous", "_rendezvous_helper"): "joins a process group",
}
NO_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/pts/", "/dev/shm/")

loaders: Any = sys.modules["_frozen_importlib_external"]


def stamp(path: str, folder: bool = False) -> tuple[int, ...] | None:
    """Returns what changes whenever a file does."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if folder or status.st_mode & 0o170000 == 0o100000:
        return status.st_ino, status.st_size, status.st_mtime_ns  # conda changes the ctime with each new link
    return None


def origin(name: str, folders: list[str]) -> str | None:
    spec = loaders.PathFinder.find_spec(name, folders)
    return spec and spec.origin


def libraries() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps]
    return {row[5] for row in rows if "x" in row[1] and row[-1].startswith("/")}


def devices() -> set[str]:
    names = {os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    return {name for name in names if name.startswith("/dev/") and not name.startswith(NO_DEVICES)}


def uses_mpi() -> bool:
    for path in libraries():
        if os.path.basename(path).startswith(("libmpi.", "libmpi_", "libmpich.")):
            import ctypes

            library, flag = ctypes.CDLL(path), ctypes.c_int()
            if hasattr(library, "MPI_Initialized") and library.MPI_Initialized(ctypes.byref(flag)) == 0 and flag:
                return True
    return False


def set_input(fd: int) -> None:
    """Moves fd to standard input. Python's objects for that have noted whether it can seek, so they start over."""
    os.dup2(fd, 0)
    os.close(fd)
    text: Any = sys.__stdin__
    buffer, raw = text.buffer, text.buffer.raw
    raw.__init__(0, "rb", closefd=False)
    raw.name = "<stdin>"
    buffer.__init__(raw)
    text.__init__(buffer, text.encoding, text.errors, "\n", raw.isatty() and not text.write_through, text.write_through)


class Inputs:
    """What the imports have depended on."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[int, ...] | None] = {}
        self.modules: dict[str, tuple[list[str], str | None]] = {}
        self.variables: set[bytes] = set()
        self.sites = {path: stamp(path, folder=True) for path in sys.path if path.endswith("-packages")}
        self.folder = os.stat(".")

    def add_file(self, path: str) -> None:
        if path.endswith(".pyc") and ("__pycache__" in path or sys.pycache_prefix):
            path = loaders.source_from_cache(path)
        path = os.path.join(os.getcwd(), path)
        if path not in self.files and not path.startswith(("/proc/", "/sys/")):
            self.files[path] = stamp(path)

    def watch_variables(self) -> Callable[[], None]:
        """Notes each variable that is read or set, until the result is called."""
        kind: Any = type(os.environ)
        get, put = kind.__getitem__, kind.__setitem__

        def noting(method: Callable[..., Any]) -> Callable[..., Any]:
            def call(environ: Any, name: Any, *value: Any) -> Any:
                self.variables.add(environ.encodekey(name))
                return method(environ, name, *value)

            return call

        def restore() -> None:
            kind.__getitem__, kind.__setitem__ = get, put

        kind.__getitem__, kind.__setitem__ = noting(get), noting(put)
        return restore

    def complete(self) -> None:
        self.files = {path: old for path, old in self.files.items() if old is None or stamp(path)}  # less scratch
        for module in list(sys.modules.values()):
            if isinstance(module, type(sys)):  # asking it for the attribute would load a lazy one
                path = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(path, str):
                    self.add_file(path)
        for path in libraries():
            self.add_file(path)

    def change(self, folder: bytes, variables: dict[bytes, bytes]) -> str:
        """Says why the imports could turn out otherwise today, if they could."""
        for variable in sorted(self.variables & variables.keys()):
            return f"the imports have used {os.fsdecode(variable)}, which has changed"
        if not os.path.samestat(self.folder, os.stat(folder)):
            return "the working directory has been replaced"
        changed = [path for path, old in self.files.items() if stamp(path) != old]
        changed += [path for path, old in self.sites.items() if stamp(path, folder=True) != old]
        changed += [f"the module {name}" for name, (path, old) in self.modules.items() if origin(name, path) != old]
        return f"{changed[0]} has changed" if changed else ""


class Standby:
    def __init__(self, end_line: int, reads_input: bool) -> None:
        self.end_line = end_line or sys.maxsize
        self.agent = _socket.socket(fileno=os.dup(0))
        self.agent.setblocking(True)
        set_input(os.open(os.devnull, os.O_WRONLY if reads_input else os.O_RDWR))  # input is for the running rank
        self.inherited = devices()
        self.replaced: dict[tuple[ModuleType, str], object] = {}
        self.waiting, self.importing = True, False

    def tell(self, message: str) -> None:
        self.agent.send(os.fsencode(message)[:1000])

    def refuse(self, reason: str) -> NoReturn:
        try:
            self.tell("no " + reason)
        finally:
            os._exit(1)

    def on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if self.importing:
            self.observe(event, args)
        elif self.waiting and event in ("cpython.run_file", "cpython.run_module"):
            self.waiting = False
            try:
                self.prepare(event == "cpython.run_module", args[0])
                self.await_attempt()
            except BaseException as error:
                self.refuse(f"fails with {type(error).__name__}")

    def observe(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int) and args[2] & os.O_ACCMODE == os.O_RDONLY:
            try:
                self.inputs.add_file(os.fsdecode(args[0]))
            except ValueError:
                pass  # it is named like a cached module, and is none
        elif event == "import":
            if args[0] == "mpi4py.MPI" and getattr(sys.modules["mpi4py"].rc, "initialize", True):
                self.refuse("initialises MPI")
            if args[1]:
                self.inputs.add_file(args[1])
            elif "." not in args[0]:
                self.inputs.modules[args[0]] = list(sys.path), origin(args[0], sys.path)
            for (module, name), reason in GUARDED.items():
                self.guard(sys.modules.get(module), name, reason)

    def guard(self, module: ModuleType | None, name: str, reason: str) -> None:
        if module is None or name not in vars(module) or (module, name) in self.replaced:
            return
        function = self.replaced[module, name] = vars(module)[name]
        setattr(module, name, lambda *args, **more: self.refuse(reason) if self.importing else function(*args, **more))

    def prepare(self, is_module: bool, name: str) -> None:
        """Runs the program's leading imports in its own namespace, which Python then sets up as always."""
        main = vars(sys.modules["__main__"])
        self.inputs = Inputs()
        restore = self.inputs.watch_variables()
        self.importing = True
        if is_module:
            _, spec, _ = __import__("runpy")._get_module_details(name)  # imports the packages around it
            self.check()
            path, source = spec.origin, spec.loader.get_data(spec.origin)
            main.update(__spec__=spec, __package__=spec.parent)
            if name != "__main__":
                sys.argv[0] = path
        elif stamp(name):
            self.inputs.add_file(sys.argv[0])
            with open(name, "rb") as file:
                path, source = name, file.read()
        else:
            self.refuse("is no regular file")
        main["__file__"] = path
        self.run_imports(path, source, main)
        main.pop("__file__", None)
        self.importing = False
        restore()
        for (module, attribute), function in self.replaced.items():
            setattr(module, attribute, function)
        self.inputs.complete()

    def run_imports(self, path: str, source: bytes, main: dict[str, Any]) -> None:
        stderr, sys.stderr = sys.stderr, _io.StringIO()  # Python will give its warnings about the source again
        tree: Any = compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
        sys.stderr = stderr
        done = []
        for index, statement in enumerate(tree.body):
            if index == 0 and isinstance(statement, _ast.Expr) and isinstance(statement.value, _ast.Constant):
                continue
            if not isinstance(statement, (_ast.Import, _ast.ImportFrom)) or statement.lineno >= self.end_line:
                break
            self.tell(f"at {statement.lineno}")
            done.append(compile(_ast.Module([statement], []), path, "exec", dont_inherit=True))
            exec(done[-1], main)
            self.check()
            # The script runs these statements again, and must get the same objects from them.
            again = dict(main)
            for code in done:
                exec(code, again)
            if any(again[name] is not value for name, value in main.items()):
                self.refuse("replaces what an earlier import has given")

    def check(self) -> None:
        for device in sorted(devices() - self.inherited):
            self.refuse(f"opens {device}")
        if uses_mpi():
            self.refuse("initialises MPI")

    def await_attempt(self) -> None:
        self.tell("ready")
        offer, attached, _, _ = self.agent.recvmsg(1 << 20, 1024)
        folder, targets, *pairs = offer.split(b"\0")
        variables = {name: value for name, _, value in (pair.partition(b"=") for pair in pairs)}
        change = self.inputs.change(folder, variables)
        if change:
            self.refuse(change)
        os.environb.update(variables)
        files = memoryview(attached[0][2] if attached else b"").cast("i")
        for target, fd in zip(map(int, targets.split()), files, strict=True):
            if target == 0:
                set_input(fd)
            else:
                os.dup2(fd, target)
                os.close(fd)
        self.tell("fit")
        if self.agent.recv(16) != b"go":
            os._exit(1)
        self.agent.close()


def start() -> None:
    own = os.environ["PYTHONPATH"].partition(":")
    os.environ["PYTHONPATH"] = own[2]
    if not own[2]:
        del os.environ["PYTHONPATH"]
    sys.path.remove(own[0])
    sys.path_importer_cache.pop(own[0], None)
    end_line, reads_input = os.environ.pop("GORUN_STANDBY").split()
    if sys.hexversion < 0x030A0000:
        os._exit(1)
    elif sys.argv[0] == "-c":
        sys.addaudithook(lambda event, _: os._exit(HOOK_RUNS) if event == "cpython.run_command" else None)
    else:
        sys.addaudithook(Standby(int(end_line), reads_input == "true").on_event)


try:
    start()
except BaseException:
    os._exit(1)  # site would pass over it, and the program would run beside its rank

this = sys.modules.pop(__name__)
try:
    __import__(__name__)  # the sitecustomize that this one hides; site passes over an ImportError
finally:
    sys.modules.setdefault(__name__, this)  # the import of this file looks for it there
