"""Chooses which releases to measure, until each change lies between two adjacent ones."""
