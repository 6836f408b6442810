"""Every sentence about a finding. They are made from a cell after its text has been redacted."""
