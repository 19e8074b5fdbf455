"""What the charts share. Names from traces go into their data only, never into an expression or a field name."""

from collections.abc import Sequence
from typing import Any

import altair as alt

from tracekit.reporting.page import Chart

BLUE, ORANGE, INK = "#2f6fb0", "#d9730d", "#1f2430"
_ROW_PIXELS = 44


def data(rows: Sequence[dict[str, Any]]) -> alt.Chart:
    return alt.Chart(alt.InlineData(values=list(rows)))


def chart(drawing: Any, height: int, description: str) -> Chart:
    styled = (
        drawing.properties(width="container", height=height, autosize={"type": "fit-x", "contains": "padding"})
        .configure(font="system-ui, sans-serif")
        .configure_view(stroke=None)
        .configure_axis(labelFontSize=12, titleFontSize=12, titleFontWeight="normal", gridColor="#e9ecf1")
        .configure_legend(orient="bottom", labelFontSize=12, title=None, columns=3)
    )
    return Chart(styled.to_dict(), description)


def time_unit(longest_ns: float) -> tuple[str, float]:
    units = (("s", 1e9), ("ms", 1e6), ("us", 1e3))
    return next(((name, size) for name, size in units if longest_ns >= size), ("ns", 1.0))


def labelled_bars(
    labels: Sequence[str],
    parts: Sequence[tuple[int, str, float]],
    axis: str,
    description: str,
    colours: dict[str, str] | None = None,
) -> Chart:
    """A stacked bar for each label, from parts of (label's index, series, amount).

    Labels stand above their bars, where a long one has the page's whole width.
    """
    row = alt.Y("row:O", axis=None, scale=alt.Scale(domain=list(range(len(labels)))))
    series = list(colours or dict.fromkeys(name for _, name, _ in parts))
    used = [name for name in series if any(name == part[1] for part in parts)]
    scale = alt.Scale(domain=used, range=[colours[name] for name in used]) if colours else alt.Scale(domain=used)
    rows = [{"row": row, "part": name, "rank": series.index(name), "amount": amount} for row, name, amount in parts]
    bars = (
        data(rows)
        .mark_bar(size=16, yOffset=9, stroke="white", strokeWidth=0.5)
        .encode(
            x=alt.X("amount:Q", title=axis, axis=alt.Axis(tickCount=5, grid=False)),
            y=row,
            color=alt.Color("part:N", scale=scale, legend=alt.Legend() if len(used) > 1 else None),
            order="rank:Q",
            tooltip=["part:N", alt.Tooltip("amount:Q", title=axis, format=".3~r")],
        )
    )
    names = (
        data([{"row": number, "label": label} for number, label in enumerate(labels)])
        .mark_text(align="left", dy=-9, fontSize=13, color=INK, limit=alt.ExprRef("width"))
        .encode(x=alt.value(0), y=row, text="label:N")
    )
    return chart(bars + names, _ROW_PIXELS * len(labels), description)
