"""Reads problems from files, built-in tasks, reasoning-gym and tensorflow-datasets.

A reader turns a source into records, and a layout turns each record into a problem.
"""

from jaxreflect.tasks.data.records import Columns
from jaxreflect.tasks.data.sources import load_problems, load_responses, problem_record, test_split_of

__all__ = ["Columns", "load_problems", "load_responses", "problem_record", "test_split_of"]
