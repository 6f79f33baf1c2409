"""Writes the reference pages: python -m manual"""

from manual.pages import REFERENCE, reference_pages

for name, text in reference_pages().items():
    (REFERENCE / name).write_text(text, encoding="utf-8")
