"""One self-contained page on what a model has learned, and how it does on some data.

The modules compute what the sections show, and `templates` holds the markup and the prose. A task
subclasses `page.Report`, and extends `templates/page.html`.
"""
