"""Reads the ranges that clustertrace.h and the Python module record."""

from harness import ROOT

MODULE = {"PYTHONPATH": ROOT / "python", "PYTHONDONTWRITEBYTECODE": 1}


def names(events):
    return [event["name"] for event in events]


def lies_in(inner, outer):
    return outer["start"] <= inner["start"] and inner["end"] <= outer["end"]
