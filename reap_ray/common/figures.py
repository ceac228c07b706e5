"""Matplotlib figures without pyplot's global state."""

import io

import matplotlib as mpl
from matplotlib.figure import Figure


def plain(text: object) -> str:
    """Users' text as a label: matplotlib would read `$...$` as a formula."""
    return str(text).replace("$", r"\$")


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def png_bytes(figure: Figure, mark: str = "reap_ray") -> bytes:
    buffer = io.BytesIO()
    with mpl.rc_context({"text.usetex": False}):
        figure.savefig(buffer, format="png", dpi=110, metadata={"Software": mark})
    return buffer.getvalue()


def image_grid(rows: int, columns: int, inches: float = 1.3) -> tuple[Figure, list[list]]:
    """A figure of square cells with no ticks or frames."""
    figure = new_figure(columns * inches + 0.5, rows * inches + 0.6)
    cells = figure.subplots(rows, columns, squeeze=False)
    for cell in cells.flat:
        cell.set(xticks=[], yticks=[], frame_on=False)
    return figure, cells.tolist()
