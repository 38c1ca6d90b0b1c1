"""The lane report: one self-contained HTML file."""
