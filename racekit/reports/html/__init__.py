"""Reports as self-contained HTML files.

`markup`, `timeline`, `source`, `scan` and `guard` import only the standard library, since they must
work after `pip install --no-deps`.
"""
