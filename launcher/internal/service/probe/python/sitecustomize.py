# gorun puts this folder first on a rank's PYTHONPATH, so every Python that the rank starts runs this file,
# however old: hence the type comments. It waits for torch.distributed, and then makes way for the sitecustomize
# that Python would have run.
import sys


class _Trigger:
    """A finder that finds nothing, and starts the probe when torch.distributed is being imported."""

    def __init__(self, folder):
        # type: (str) -> None
        self.folder = folder

    def find_spec(self, name, path=None, target=None):
        # type: (str, object, object) -> None
        if name != "torch.distributed.distributed_c10d":
            return
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]  # the old list is being read
        try:
            import zipimport

            probe = {"__name__": "gorun_gloo"}
            exec(zipimport.zipimporter(self.folder).get_code("gorun_gloo"), probe)
        except Exception:
            pass  # the program runs unobserved


def _start():
    # type: () -> None
    folder = __file__.rpartition("/")[0]
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    sys.path_importer_cache.pop(folder, None)
    if sys.hexversion >= 0x03090000:
        sys.meta_path.insert(0, _Trigger(folder))
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # if there is none, site passes over the ImportError as it always does
    finally:
        sys.modules.setdefault(__name__, this)  # the import of this file looks for it there


_start()
