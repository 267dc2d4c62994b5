"""Reads problems from files, folders, rows in memory, built-in tasks and other libraries.

A reader turns a source into records, and a layout turns each record into a problem.
"""

from jaxreflect.tasks.data.records import Columns
from jaxreflect.tasks.data.sources import load_problems, load_responses, open_problems, problem_record, test_split_of

__all__ = ["Columns", "load_problems", "load_responses", "open_problems", "problem_record", "test_split_of"]
