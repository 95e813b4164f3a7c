"""Small plots for a PDF."""

from collections.abc import Sequence

from reportlab.graphics.charts.lineplots import LinePlot
from reportlab.graphics.shapes import Drawing, String
from reportlab.graphics.widgets.markers import makeMarker
from reportlab.lib.colors import HexColor

from synthct.report.fonts import LATIN, font
from synthct.report.pdf import ALARM_COLOUR, TEXT_SIZE, WIDTH

Points = Sequence[tuple[float, float]]
HEIGHT, LEFT, BOTTOM, TOP = 125, 34, 26, 20
COLOURS = {"passed": HexColor("#1f5fa8"), "failed": HexColor(ALARM_COLOUR)}


def plot(
    title: str, x_label: str, series: dict[str, list[Points]], limits: Sequence[float], step: int, joins: bool
) -> Drawing:
    """`series` has the points that passed and those that failed. `limits` are dashed, and `step` parts the x ticks."""
    drawing, chart, name = Drawing(WIDTH / 2 - 8, HEIGHT), LinePlot(), font(LATIN).fontName
    chart.x, chart.y, chart.width, chart.height = LEFT, BOTTOM, drawing.width - LEFT - 8, HEIGHT - BOTTOM - TOP
    drawn = [(COLOURS[outcome], points) for outcome, group in series.items() for points in group if points]
    xs, ys = ([point[axis] for _, points in drawn for point in points] or [1] for axis in (0, 1))
    low, high = min(*ys, *limits, ys[0]), max(*ys, *limits, ys[0])
    ends, room = (min(xs) - 0.5, max(xs) + 0.5), 0.1 * (high - low) or 1
    chart.data = [*(list(points) for _, points in drawn), *([(x, limit) for x in ends] for limit in limits)]
    for number, (colour, _) in enumerate(drawn):
        chart.lines[number].strokeColor = colour if joins else None
        chart.lines[number].symbol = makeMarker("FilledCircle", size=3, fillColor=colour, strokeColor=colour)
    for number in range(len(drawn), len(chart.data)):
        chart.lines[number].strokeColor, chart.lines[number].strokeDashArray = COLOURS["failed"], (3, 2)
    chart.xValueAxis.valueMin, chart.xValueAxis.valueMax = ends
    chart.xValueAxis.valueSteps = list(range(int(min(xs)), int(max(xs)) + 1, step))
    chart.yValueAxis.valueMin, chart.yValueAxis.valueMax = low - room, high + room
    for axis in (chart.xValueAxis, chart.yValueAxis):
        axis.labels.fontName, axis.labels.fontSize, axis.labelTextFormat = name, TEXT_SIZE - 1, "%g"
    drawing.add(chart)
    drawing.add(String(LEFT, HEIGHT - 12, title, fontName=name, fontSize=TEXT_SIZE))
    drawing.add(String(LEFT + chart.width / 2, 3, x_label, fontName=name, fontSize=TEXT_SIZE - 1, textAnchor="middle"))
    return drawing
