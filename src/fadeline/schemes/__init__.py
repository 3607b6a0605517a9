"""Allocation schemes, and what a scheme of your own needs: its view, its allocation, and the outcome."""

from fadeline.schemes.admission import SharedView
from fadeline.schemes.allocation import Allocation
from fadeline.schemes.cells import CellsView
from fadeline.schemes.outcome import Outcome
from fadeline.schemes.subchannel_views import AirCompView, BlockView
from fadeline.schemes.views import ConditionalView, InstantaneousView, StatisticalView, View

__all__ = [
    "AirCompView",
    "Allocation",
    "BlockView",
    "CellsView",
    "ConditionalView",
    "InstantaneousView",
    "Outcome",
    "SharedView",
    "StatisticalView",
    "View",
]
