"""Presentation of results: statistics, plots, the HTML report and console output."""
