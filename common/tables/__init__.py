"""Reading CSV and XLSX files as people save them. The public API is in `reader`, `commands` and `forms`."""
