"""Makes the pages in docs/reference from the code, and helps MkDocs to build the site. `make docs` does both."""
