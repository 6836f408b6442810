"""`report.html`: its charts, listings and templates."""
