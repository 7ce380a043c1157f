"""`%%rtorchptr`.

It becomes the line magic `%rtorchptr`, which tracks the rest of its cell. So the cell runs as any
other does, with `await`, its own number and its own errors.
"""

from typing import Any

from ._track import tracking

__all__ = ["register"]


def register(shell: Any) -> None:
    def rtorchptr(line: str) -> None:
        """Tracks the tensor memory of this cell, and shows the report. A name after it keeps
        that."""
        from IPython.display import display

        if (name := line.strip()) and not name.isidentifier():
            raise ValueError(f"%%rtorchptr takes only the name of a variable, not {name!r}")

        def finish(_outcome: object) -> None:
            shell.events.unregister("post_run_cell", finish)
            tracker.__exit__()
            shell.user_ns.update({name: report} if name else {})
            display(report)  # type: ignore[no-untyped-call]

        report = (tracker := tracking("")).__enter__()
        shell.events.register("post_run_cell", finish)

    def as_line_magic(lines: list[str]) -> list[str]:
        is_ours = lines and lines[0].split()[:1] == ["%%rtorchptr"]
        return [lines[0].replace("%", "", 1), *lines[1:]] if is_ours else lines

    shell.register_magic_function(rtorchptr, "line")
    shell.input_transformers_cleanup.append(as_line_magic)
