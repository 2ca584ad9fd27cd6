"""How much a table or folder may hold. Each limit lies well above real use."""

MOST_ROWS = 1_000_000
MOST_CELLS = 100_000_000  # rows times columns
MOST_BYTES = 2**30  # of a table, or of a workbook once unpacked
MOST_SCANS = 5_000_000  # files below a folder, or scans that a table names
MOST_LEVELS = 100  # of folders within folders
