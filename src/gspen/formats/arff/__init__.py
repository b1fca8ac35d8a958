"""Weka's Attribute-Relation File Format, dense and sparse."""
