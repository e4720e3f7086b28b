"""Parsers of column names and text lines, which ports and files share."""
