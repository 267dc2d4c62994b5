"""Sweeps over methods, config values and seeds, and their tables, figures and reports. See docs/guides/sweeps.md."""

from jaxreflect.lab.comparison import Comparison, compare
from jaxreflect.lab.design import Sweep, grid
from jaxreflect.lab.differences import Difference, difference
from jaxreflect.lab.figures import figure
from jaxreflect.lab.loading import dataframe, save_results
from jaxreflect.lab.reporting import Report, report
from jaxreflect.lab.running import sweep

__all__ = [
    "Comparison",
    "Difference",
    "Report",
    "Sweep",
    "compare",
    "dataframe",
    "difference",
    "figure",
    "grid",
    "report",
    "save_results",
    "sweep",
]
