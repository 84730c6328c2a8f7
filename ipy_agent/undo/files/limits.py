"""How far undo goes for files. Past a limit it says what it lacks."""

COPY_BYTES = 32_000_000  # A larger file is never copied ahead of a step.
SMALL_BYTES = 1_000_000  # Files up to this size are copied first, the nearest before the others.
HELD_FILES = 200  # files without a copy that are held open, so that they outlive their deletion
ENTRIES = 50_000  # files and folders in one scan
SCAN_SECONDS = 2.0
COPY_SECONDS = 4.0  # for the files that are new to a scan
CATCH_UP_SECONDS = 0.1  # for the files that earlier scans had no time for
SPARE_DISK_BYTES = 200_000_000
TEXT_BYTES = 2_000_000  # the largest text that is merged or shown as a diff
DIFFS = 100
DIFF_CHARACTERS = 20_000
