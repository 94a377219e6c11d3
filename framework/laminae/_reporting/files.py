"""The paths of a report's files, and a manifest that tells them from the user's files."""

from pathlib import Path

PAGE_FILENAME = "report.html"
_FIGURE_DIRECTORY = "figures"
_MANIFEST_FILENAME = ".drawn"


def clear_report(directory: Path) -> None:
    """Delete the page in `directory`, and the figures that its manifest lists."""
    manifest_path = directory / _FIGURE_DIRECTORY / _MANIFEST_FILENAME
    if manifest_path.is_file():
        filenames = {*manifest_path.read_text("utf-8").splitlines(), _MANIFEST_FILENAME}
        for path in manifest_path.parent.iterdir():
            if path.name in filenames:
                path.unlink(missing_ok=True)
    (directory / PAGE_FILENAME).unlink(missing_ok=True)


def register_figure_file(directory: Path, filename: str) -> Path:
    """Add `filename` to the manifest of the report in `directory`, and return its path."""
    figure_directory = directory / _FIGURE_DIRECTORY
    figure_directory.mkdir(exist_ok=True)
    with (figure_directory / _MANIFEST_FILENAME).open("a", encoding="utf-8") as manifest:
        print(filename, file=manifest)
    return figure_directory / filename
