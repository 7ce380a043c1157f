"""`%%rtorchptr`."""

from typing import Any

from ._track import tracking

__all__ = ["register"]


def register(shell: Any) -> None:
    def rtorchptr(line: str, cell: str) -> None:
        """Tracks the tensor memory of this cell, and shows the report. `%%rtorchptr name` also
        keeps it."""
        from IPython.display import display

        if (name := line.strip()) and not name.isidentifier():
            raise ValueError(f"%%rtorchptr takes only the name of a variable, not {name!r}")
        # The body keeps this cell's number, and the magic's own line stays the first.
        count, shell.execution_count = (
            shell.execution_count,
            len(shell.history_manager.input_hist_raw) - 1,
        )
        try:
            with tracking("") as report:
                outcome = shell.run_cell("# %%rtorchptr\n" + cell)
        finally:
            shell.execution_count = count
        shell.user_ns.update({name: report} if name else {})
        display(report)  # type: ignore[no-untyped-call]
        if not outcome.success:
            raise RuntimeError("the cell failed, as shown above") from None

    shell.register_magic_function(rtorchptr, "cell")
