"""A Griffe extension that shows each docstring's `Example:` as code."""

import re

import griffe


class ExamplesAsCode(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            fenced = r"Example:\n    ```python\n\1\n    ```"
            obj.docstring.value = re.sub(r"(?ms)^Example:\n(.*)", fenced, obj.docstring.value)
