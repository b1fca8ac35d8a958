"""Weka's Attribute-Relation File Format, dense and sparse."""

from gspen.formats.arff.reader import ArffReader

__all__ = ["ArffReader"]
