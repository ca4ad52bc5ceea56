"""Data sets as people have them, read into arrays. Reading never runs code from a file."""

from nas.data.prepare import load_data
from nas.data.records import Column, Data, DataError, Schema, Split

__all__ = ["Column", "Data", "DataError", "Schema", "Split", "load_data"]
