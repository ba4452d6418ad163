"""Results as text and as notebook HTML."""

from html import escape
from typing import Any, NamedTuple

from jaxlin import polynomial
from jaxlin.inputs.problem import Schema


def label(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else getattr(value, "__name__", str(value))


def term_names(schema: Schema) -> list[str]:
    """A name for each coefficient."""
    names = schema.names or [f"x{column}" for column in range(schema.features)]
    return polynomial.names(names, schema.degree)


class Report(NamedTuple):
    """Some lines, a table whose first row is its header, and a last line."""

    lines: list[str]
    table: list[list[str]]
    footer: str = ""

    def text(self) -> str:
        widths = [max(map(len, column)) + 2 for column in zip(*self.table, strict=True)]
        rows = ["".join(map(str.rjust, row, widths)) for row in self.table]
        return "\n".join([*self.lines, *rows, *[f"  {self.footer}"] * bool(self.footer)])

    def html(self) -> str:
        def safe(text: str) -> str:
            # A notebook typesets whatever lies between two dollars in one element.
            return escape(text).replace("$", "<span>$</span>")

        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{safe(cell)}</{tag}>" for cell in cells) + "</tr>"

        rows = "".join(row(cells, "td" if at else "th") for at, cells in enumerate(self.table))
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            + "<br>".join(map(safe, self.lines))
            + f"<table>{rows}</table>" * bool(rows)
            + f"{safe(self.footer)}</div>"
        )
