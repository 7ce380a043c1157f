"""The report: its document, its text, its page and its files."""
