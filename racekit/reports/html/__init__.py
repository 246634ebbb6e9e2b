"""Reports as self-contained HTML files.

`markup`, `timeline` and `guard` import only the standard library, since the guard must
work after `pip install --no-deps`.
"""
