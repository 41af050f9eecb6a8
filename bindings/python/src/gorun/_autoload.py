"""The entry point that `import torch` calls, so that a program needs only the backend's name."""

import warnings


def load() -> None:
    """Register the backend. A failure would end every `import torch`, also in programs that never use gorun."""
    try:
        import torch.distributed

        if torch.distributed.is_available():
            import gorun.torch  # noqa: F401
    except Exception as error:
        warnings.warn(f'the backend "gorun" does not work with this version of PyTorch: {error!r}', stacklevel=1)
