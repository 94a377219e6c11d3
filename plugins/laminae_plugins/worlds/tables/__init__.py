"""The table reader and writer: files to rows, rows to numbers or object points, and back."""
