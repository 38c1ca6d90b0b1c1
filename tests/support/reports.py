"""Reads values out of a report's HTML."""

import re


def read_alarm_statuses(page):
    found = re.findall(r'data-alarm-id="(\d+)" data-status="(\w+)"', page)
    return {int(id): status for id, status in found}


def read_table_cells(page, attribute):
    """Return the HTML of each cell, by row, of the first table with this attribute."""
    rows = re.search(rf"<table {attribute}>.*?</thead>(.*?)</table>", page, re.S)[1].split("<tr>")
    return [[cell.strip() for cell in re.split("<td[^>]*>", row)[1:]] for row in rows[1:]]
