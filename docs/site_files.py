"""A MkDocs hook. The site has the repository's layout, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
PUBLISHED = (
    "*.md",
    "LICENSE",
    "docs/*.md",
    "docs/images/*",
    "examples/*.*",
    "benchmarks/*.*",
    "benchmarks/results/*",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [
        path.relative_to(ROOT).as_posix() for pattern in PUBLISHED for path in sorted(ROOT.glob(pattern))
    ]
    return Files([*theme, *(File(path, str(ROOT), config.site_dir, False) for path in paths)])
