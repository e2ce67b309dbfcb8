"""This folder holds the base classes of the kinds of data.

Read `derived.py` for a kind whose examples are source-target pairs, and `streamed.py` for any other.
"""
